"""Which camera a file comes from, and when it began."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rayjobs.answers.columns import files_of, numbers, timestamps
from rayjobs.io.clock import KeyFacts, KeyPattern, epoch_seconds, time_zone
from rayjobs.io.containers import is_video
from rayjobs.io.zones import ZonePlan, read_zones

_NOTHING = KeyFacts()
_REAL_YEARS = range(1971, 2200)  # A clock that was never set writes the year 1, 1904 or 1970.
_ROWS_AT_ONCE = 1 << 14  # As Python objects.


@dataclass(frozen=True)
class Cameras:
    pattern: KeyPattern | None = None
    timezone: str = "UTC"
    plan: ZonePlan | None = None

    @classmethod
    def from_settings(cls, pattern: str | None, timezone: str = "UTC", zones: str | None = None) -> Cameras:
        time_zone(timezone)
        return cls(KeyPattern(pattern) if pattern else None, timezone, read_zones(zones) if zones else None)

    def read_key(self, source: str) -> KeyFacts:
        return (self.pattern and self.pattern.read(source)) or _NOTHING

    def zone_entries(self, source: str) -> tuple[int, ...]:
        """The entries of the zones file that apply to a source."""
        return self.plan.matching(source, self.read_key(source).camera) if self.plan else ()

    def identity(self, source: str, key: KeyFacts) -> str:
        """The pattern's camera, else the zones file's. Failing both, each video or folder of photos is one."""
        if key.camera is not None:
            return key.camera
        if self.plan is not None:
            for index in reversed(self.plan.matching(source, None)):
                if name := self.plan.entries[index].camera or self.plan.entries[index].glob.name:
                    return name
        if key.folder is not None:
            return key.folder or "/"
        return source if is_video(source) else source.rpartition("/")[0] or "/"

    def start_s(self, key: KeyFacts, recorded: datetime | None) -> float | None:
        """Seconds since 1970, from the key, else from the time `recorded` in the file, else from a bare date.

        A key that names only the hour or the minute yields to a recorded time within it.
        """
        keyed_s, recorded_s = (
            epoch_seconds(time, time_zone(self.timezone)) if time and time.year in _REAL_YEARS else None
            for time in (key.time, recorded)
        )
        if self.pattern is None or keyed_s is None or recorded_s is None:
            return keyed_s or recorded_s
        refines = not self.pattern.has_time_of_day or 0 <= recorded_s - keyed_s < self.pattern.precision_s
        return recorded_s if refines else keyed_s

    def annotate(self, rows: pa.Table) -> pa.Table:
        """Add `camera` and `captured_at` to a scan's rows, which have `recorded` in ISO 8601."""
        source_of, witnesses = files_of(rows)
        stamped = np.flatnonzero(rows["recorded"].is_valid().to_numpy())
        witnesses[source_of[stamped]] = stamped  # A video's failed frames get their time from one that was read.
        is_witness = np.bincount(witnesses, minlength=len(rows)) > 0

        identities: dict[str, int] = {}
        camera_of, starts_s = np.zeros(len(witnesses), np.intp), np.zeros(len(witnesses))
        for index, (source, stamp) in enumerate(_cells(rows.select(["source", "recorded"]), is_witness)):
            key = self.read_key(source)
            camera_of[index] = identities.setdefault(self.identity(source, key), len(identities))
            starts_s[index] = self.start_s(key, datetime.fromisoformat(stamp) if stamp else None)
        names = pa.array(list(short_names(identities).values()), pa.string())
        seconds = starts_s[source_of] + np.nan_to_num(numbers(rows, "time_s"))
        rows = rows.append_column("camera", names.take(camera_of[source_of]))
        return rows.append_column("captured_at", timestamps(seconds, self.timezone))


def _cells(table: pa.Table, wanted: NDArray[np.bool_]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = table.slice(start, _ROWS_AT_ONCE).filter(wanted[start : start + _ROWS_AT_ONCE])
        yield from zip(*part.to_pydict().values(), strict=True)


def short_names(identities: Collection[str]) -> dict[str, str]:
    """Name each camera that is known only by its path or URI by the fewest last parts that tell it from the others."""
    names = {identity: identity for identity in identities}
    paths = [identity for identity in names if identity.startswith(("/", "s3://"))]
    for parts in range(1, max((path.count("/") for path in paths), default=0) + 1):
        tails = {identity: "/".join(identity.split("/")[-parts:]) for identity in names}
        uses = Counter(tails.values())
        names |= {path: tails[path] or path for path in paths if uses[tails[path]] == 1}
        if not (paths := [path for path in paths if uses[tails[path]] > 1]):
            break
    return names
