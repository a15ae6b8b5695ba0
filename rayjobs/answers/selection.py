"""What the listing settles: whether the zones and the pattern fit it, and which files a time window needs."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from crowd.errors import CrowdError
from crowd.zones import ZoneMeter
from rayjobs.answers.cameras import Cameras
from rayjobs.errors import BadInputError, JobError, SettingsError
from rayjobs.io.clock import parse_moment, time_zone
from rayjobs.io.containers import is_video
from rayjobs.io.frames import source_name
from rayjobs.io.isolation import IsolatedProcess
from rayjobs.io.probes import Probe, probe, probe_all
from rayjobs.io.storage import Entry

_LONGEST_VIDEO_S = 86_400  # Unless the file is large enough to be longer at _LEAST_BYTES_PER_S.
_LEAST_BYTES_PER_S = 1000
_PROBES_AT_ONCE = 256
_PROBE_TIMEOUT_S = 180.0


def check_pattern(entries: Iterable[Entry], cameras: Cameras) -> None:
    """Refuse a pattern that fits no key. Lists only as far as the first that it fits."""
    if cameras.pattern is None:
        return
    for entry in entries:
        if cameras.pattern.read(source := source_name(entry.location)):
            return
    raise JobError(f"the pattern {cameras.pattern.text!r} fits none of the inputs, such as {source}")


def check_zones(entries: Iterable[Entry], cameras: Cameras) -> None:
    """Refuse a glob that matches nothing, and zones that do not fit the first readable file that their glob matches."""
    if (plan := cameras.plan) is None:
        return
    unmatched, untried = set(range(len(plan.entries))), set(range(len(plan.entries)))
    for entry in entries:
        indices = cameras.zone_entries(source := source_name(entry.location))
        unmatched.difference_update(indices)
        if untried.intersection(indices) and (found := probe(entry.location)):
            try:
                ZoneMeter(plan.layout(indices), found.width, found.height)
            except CrowdError as error:
                raise JobError(f"{plan.location}: {error} ({source})") from error
            untried.difference_update(indices)
        if not untried:
            return
    if unmatched:
        globs = ", ".join(repr(plan.entries[index].glob.text) for index in sorted(unmatched))
        raise JobError(f"{plan.location}: {globs} matches none of the inputs, such as {source}")


@dataclass(frozen=True)
class Window:
    """From `since` up to but not including `until`, in seconds since 1970."""

    since: float = -math.inf
    until: float = math.inf

    @classmethod
    def parse(cls, since: str | datetime | None, until: str | datetime | None, timezone: str) -> Window:
        zone = time_zone(timezone)
        window = cls(
            parse_moment(str(since), zone) if since else -math.inf,
            parse_moment(str(until), zone) if until else math.inf,
        )
        if window.since >= window.until:
            raise SettingsError(f"since ({since}) must be before until ({until}); a bare date is the start of that day")
        return window

    def overlaps(self, start_s: float, duration_s: float) -> bool:
        return start_s < self.until and start_s + duration_s >= self.since


class WindowFilter:
    """Passes the files that may have a frame in the window, and tallies the others."""

    def __init__(self, cameras: Cameras, window: Window) -> None:
        self._cameras, self._window = cameras, window
        self.outside = self.untimed = 0

    def __call__(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        return entries if self._window == Window() else self._filter(entries)

    def _filter(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        passed = 0
        with closing(IsolatedProcess()) as prober:
            while batch := list(islice(entries, _PROBES_AT_ONCE)):
                verdicts = [self._by_key(entry) for entry in batch]
                unsure = [entry.location for entry, verdict in zip(batch, verdicts, strict=True) if verdict is None]
                try:
                    probes = iter(list(prober.run(probe_all, unsure, timeout_s=_PROBE_TIMEOUT_S)) if unsure else [])
                except BadInputError:  # One of them crashed the decoder. Counting them all will tell which.
                    probes = iter([])
                for entry, verdict in zip(batch, verdicts, strict=True):
                    if verdict is None:
                        verdict = self._by_header(entry, next(probes, None))
                    else:
                        self.outside += not verdict
                    if verdict:
                        passed += 1
                        yield entry
        if not passed:
            untimed = f" and {self.untimed:,} have no capture time (see --pattern)" if self.untimed else ""
            raise JobError(f"no input is between --since and --until: {self.outside:,} files are outside{untimed}")

    def _by_key(self, entry: Entry) -> bool | None:
        """None if only the file itself can tell."""
        pattern = self._cameras.pattern
        if pattern is None or not pattern.has_time_of_day:
            return None
        start_s = self._cameras.start_s(self._cameras.read_key(source_name(entry.location)), None)
        if start_s is None:
            return None
        longest_s = max(_LONGEST_VIDEO_S, entry.size / _LEAST_BYTES_PER_S) if is_video(entry.location) else 0
        surely = self._window.overlaps(start_s, 0) and self._window.overlaps(start_s + pattern.precision_s, 0)
        possibly = self._window.overlaps(start_s, pattern.precision_s + longest_s)
        return surely if surely == possibly else None

    def _by_header(self, entry: Entry, found: Probe | None) -> bool:
        if found is None:
            return True
        start_s = self._cameras.start_s(self._cameras.read_key(source_name(entry.location)), found.recorded)
        if start_s is None:
            self.untimed += 1
            return False
        # Headers misstate durations, and a file too many costs only time: the rows are trimmed exactly afterwards.
        inside = self._window.overlaps(start_s, math.inf if found.duration_s is None else 2 * found.duration_s)
        self.outside += not inside
        return inside
