"""Clock time: patterns that read a camera and a time from a key, and zones, times and durations as typed."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rayjobs.errors import SettingsError

_DIRECTIVES = {
    "%Y": r"\d{4}",
    "%j": r"\d{3}",
    **dict.fromkeys(("%y", "%m", "%d", "%H", "%I", "%M", "%S"), r"\d{2}"),
    "%f": r"\d{1,6}",
    "%b": r"[a-z]{3}",
    "%B": r"[a-z]{3,9}",
    "%p": r"[ap]m",
    "%z": r"Z|[+-]\d{2}:?\d{2}",
    "%s": r"\d{10}(?:\d{3})?",
}
_TOKEN = re.compile(r"%.?|\{[^{}]*\}|\*+|.", re.DOTALL)
_PRECISION_S = {"%s": 0, "%S": 0, "%M": 60, "%H": 3600, "%I": 3600}
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class KeyFacts:
    camera: str | None = None
    time: datetime | None = None
    """Naive unless the key gives an offset."""
    folder: str | None = None
    """What comes before the pattern, which is the same on every day."""


class KeyPattern:
    """A pattern such as `{camera}/%Y-%m-%d/%H%M%S.mp4`, matched against the end of a path or URI."""

    def __init__(self, pattern: str) -> None:
        self.text = pattern
        self._fields: list[str] = []
        body = "".join(self._translate(token) for token in _TOKEN.findall(pattern.removeprefix("./")))
        ending = ".+" if pattern.endswith("/") else r"(?:\.\w+)?"
        self._regex = re.compile(f"(?:(.*)/)?{body}{ending}", re.IGNORECASE | re.DOTALL)

        fields = set(self._fields)
        if not fields:
            raise SettingsError(f"the pattern {pattern!r} has neither {{camera}} nor a time such as %Y-%m-%d")
        has_day = "%j" in fields or ("%d" in fields and fields & {"%m", "%b", "%B"})
        if fields - {"{camera}"} and not ("%s" in fields or (has_day and fields & {"%Y", "%y"})):
            raise SettingsError(f"the pattern {pattern!r} needs a whole date, such as %Y-%m-%d (%M is the minute)")
        if "%I" in fields and "%p" not in fields:
            raise SettingsError(f"the pattern {pattern!r} has the 12-hour %I without %p")
        self.has_time_of_day = bool(fields & {"%H", "%I", "%s"})
        # How much later than its key's time of day a file may begin: an hour, in a folder for each hour.
        self.precision_s = min((_PRECISION_S[field] for field in fields & _PRECISION_S.keys()), default=0)

    def _translate(self, token: str) -> str:
        if token == "{camera}" or token in _DIRECTIVES:
            self._fields.append(token)
            return f"({_DIRECTIVES.get(token, '[^/]+?')})"
        if token.startswith("*"):
            return "[^/]*?"
        if token == "%%":
            return "%"
        if token[0] in "%{":
            known = " ".join(["{camera}", *_DIRECTIVES])
            raise SettingsError(f"the pattern {self.text!r} has {token}, which is none of {known}")
        return re.escape(token)

    def read(self, source: str) -> KeyFacts | None:
        """What a key says, or None if it does not fit or names a date that does not exist."""
        match = self._regex.fullmatch(source)
        if match is None:
            return None
        folder, *values = match.groups("")
        found = dict(zip(self._fields, values, strict=True))
        camera = found.pop("{camera}", None)
        if digits := found.get("%s"):
            return KeyFacts(camera, datetime.fromtimestamp(int(digits) / 10 ** (len(digits) - 10), UTC), folder)
        try:
            time = datetime.strptime(" ".join(found.values()).upper(), " ".join(found)) if found else None
        except ValueError:
            return None
        return KeyFacts(camera, time, folder)


def time_zone(name: str) -> tzinfo:
    """The zone of an IANA name such as `Europe/London`, or of an offset such as `+05:30`."""
    try:
        if re.fullmatch(r"[+-]\d\d:\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name == "UTC" else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise SettingsError(f"unknown time zone {name!r}: give a name such as Europe/London, or +05:30") from None


def epoch_seconds(time: datetime, zone: tzinfo) -> float:
    """Seconds since 1970. A time without an offset is read in `zone`."""
    return (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()


def parse_moment(text: str, zone: tzinfo) -> float:
    """Seconds since 1970 of an ISO date or time."""
    try:
        return epoch_seconds(datetime.fromisoformat(text.strip()), zone)
    except ValueError:
        raise SettingsError(f"cannot read the time {text!r}: write it as 2025-06-30 or 2025-06-30T18:00") from None


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `2m`, `1.5 hours` and the like."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([smh]|(?:sec|second|min|minute|hour)s?)", text.strip().lower())
    if match is None:
        raise SettingsError(f"cannot read the duration {text!r}: write it as 30s, 2m or 1h")
    return float(match[1]) * _SECONDS_IN[match[2][0]]
