"""How a report says when and where a frame was taken."""

import posixpath
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from rayjobs.answers.columns import encoded, numbers, zone_name_of
from rayjobs.io.clock import time_zone
from rayjobs.io.containers import is_video
from rayjobs.report.axes import elapsed
from rayjobs.report.page import plural


class Moments:
    """Words for the rows of a table of frames."""

    def __init__(self, frames: pa.Table) -> None:
        self.zone_name = zone_name_of(frames)
        self.zone = time_zone(self.zone_name)
        self.clock, self._time_s = numbers(frames, "captured_at"), numbers(frames, "time_s")
        self.source_of, self.sources = encoded(frames, "source")

    def place(self, row: int) -> str:
        """The file's name, with the time into it for a video."""
        name, time_s = posixpath.basename(self.sources[int(self.source_of[row])].as_py()), self._time_s[row]
        return f"{name} at {elapsed(time_s)}" if is_video(name) and np.isfinite(time_s) else name

    def time(self, row: int) -> str:
        """The capture time, or '' if there is none."""
        if np.isnan(self.clock[row]):
            return ""
        moment = datetime.fromtimestamp(self.clock[row], UTC).astimezone(self.zone)
        return f"{moment.day} {moment:%b %Y, %H:%M:%S}".replace(" ", "\N{NO-BREAK SPACE}")

    def when(self, row: int | None) -> str:
        return "" if row is None else self.time(row) or self.place(row)

    def describe(self, cameras: int) -> str:
        """One sentence on what the table covers."""
        extent = f"{plural(len(self.sources), 'file')} from {plural(cameras, 'camera')}"
        if np.isnan(self.clock).all():
            return f"{extent}."
        first, last = self.time(int(np.nanargmin(self.clock))), self.time(int(np.nanargmax(self.clock)))
        return f"{extent}, {first} to {last}. Times are in {self.zone_name}."


def duration(seconds: float | None) -> str:
    """`2 h 5 min`: the two largest units."""
    if seconds is None:
        return ""
    parts: list[tuple[int, str]] = []
    rest = round(seconds)
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if parts or rest >= length:
            parts.append((rest // length, unit))
        rest %= length
    words = " ".join(f"{number} {unit}" for number, unit in parts[:2] if number) or f"{seconds:.1g} s"
    return words.replace(" ", "\N{NO-BREAK SPACE}")
