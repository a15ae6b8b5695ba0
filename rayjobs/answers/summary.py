"""What the tracks add up to: means and peaks, periods over a threshold, and times when a camera showed nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crowd.series import periods_over, runs
from rayjobs.answers.columns import numbers, timestamps, zone_name_of
from rayjobs.answers.tracks import DEAD_FEEDS, Series, Track
from rayjobs.errors import SettingsError

Row = int
"""An index into the table of counts. A published table gives its time, source and frame."""

_MOMENT = {"moment": True}


@dataclass(frozen=True)
class Threshold:
    limit: float
    per_m2: bool
    least_s: float

    @classmethod
    def parse(cls, text: str, least_s: float = 0) -> Threshold:
        """From `200` (people) or `4/m2`."""
        match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:people)?((?:/|per)m\^?[2²])?", text.lower().replace(" ", ""))
        if match is None:
            raise SettingsError(f"cannot read the threshold {text!r}: write 200 for people, or 4/m2 or 2.5/m2")
        return cls(float(match[1]), match[2] is not None, least_s)

    @property
    def unit(self) -> str:
        return "people/m2" if self.per_m2 else "people"

    @property
    def label(self) -> str:
        return f"{self.limit:g} {self.unit.replace('2', '²')}"

    def values(self, series: Series) -> NDArray[np.float64]:
        return series.per_m2 if self.per_m2 else series.counts


@dataclass(frozen=True)
class Summary:
    """One camera's whole frame (zone None) or one zone. Means and peaks are over the live frames."""

    camera: str
    zone: str | None
    frames: int
    dead_frames: int
    failed_frames: int
    mean: float | None
    peak: float | None
    peak_row: Row | None = field(metadata=_MOMENT)
    mean_per_m2: float | None
    peak_per_m2: float | None


@dataclass(frozen=True)
class Period:
    camera: str
    zone: str | None
    over: float
    unit: str
    duration_s: float | None
    peak: float
    start_row: Row = field(metadata=_MOMENT)
    end_row: Row = field(metadata=_MOMENT)
    peak_row: Row = field(metadata=_MOMENT)


@dataclass(frozen=True)
class Outage:
    """A run of dead frames, or a gap between the two frames at its start and end."""

    camera: str
    kind: str
    frames: int
    duration_s: float | None
    start_row: Row = field(metadata=_MOMENT)
    end_row: Row = field(metadata=_MOMENT)


@dataclass
class Findings:
    summaries: list[Summary] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    outages: list[Outage] = field(default_factory=list)
    untested: int = 0  # Cameras and zones that lack the area or the times that a threshold needs.


def examine(tracks: Iterable[Track], thresholds: Sequence[Threshold]) -> Findings:
    found = Findings()
    for track in tracks:
        found.outages += _find_outages(track)
        found.untested += _count_untested(track, thresholds)
        for series in track.series:
            found.summaries.append(_summarise(track, series))
            found.periods += _find_periods(track, series, thresholds)
    return found


def _summarise(track: Track, series: Series) -> Summary:
    mean, peak = _mean_and_peak(series.counts)
    peak_row = None if peak is None else int(track.rows[np.nanargmax(series.counts)])
    live = int(np.isfinite(series.counts).sum())
    dead, failed = sum(int(track.is_in(feed).sum()) for feed in DEAD_FEEDS), int(track.is_in("failed").sum())
    return Summary(track.camera, series.zone, live, dead, failed, mean, peak, peak_row, *_mean_and_peak(series.per_m2))


def _mean_and_peak(values: NDArray[np.float64]) -> tuple[float | None, float | None]:
    known = values[np.isfinite(values)]
    return (float(known.mean()), float(known.max())) if len(known) else (None, None)


def _find_periods(track: Track, series: Series, thresholds: Iterable[Threshold]) -> Iterator[Period]:
    for threshold in thresholds:
        values = threshold.values(series)
        found = periods_over(values, track.seconds, track.joined, threshold.limit, threshold.least_s)
        for first, last, highest in zip(*found, strict=True):
            duration_s, rows = _between(track, first, last), track.rows[[first, last, highest]].tolist()
            yield Period(track.camera, series.zone, threshold.limit, threshold.unit, duration_s, values[highest], *rows)


def _count_untested(track: Track, thresholds: Sequence[Threshold]) -> int:
    """How many of a track's series could be over a threshold unseen, for want of an area or of times."""
    if any(threshold.least_s for threshold in thresholds) and np.isnan(track.seconds[track.live]).any():
        return len(track.series)
    if any(threshold.per_m2 for threshold in thresholds):
        places = track.series[1:] or track.series
        return sum(bool(np.isnan(series.per_m2).all() and np.isfinite(series.counts).any()) for series in places)
    return 0


def _find_outages(track: Track) -> list[Outage]:
    spans = [(after - 1, after, "gap", 0) for after in np.flatnonzero(track.after_gap).tolist()]
    joined = track.joined | np.isnan(track.seconds)
    for feed in DEAD_FEEDS:
        starts, stops = runs(track.is_in(feed), joined)
        spans += [(start, stop - 1, feed, stop - start) for start, stop in zip(starts, stops, strict=True)]
    return [
        Outage(track.camera, kind, int(frames), _between(track, first, last), *track.rows[[first, last]].tolist())
        for first, last, kind, frames in sorted(spans)
    ]


def _between(track: Track, first: int, last: int) -> float | None:
    seconds = float(track.seconds[last] - track.seconds[first])
    return None if np.isnan(seconds) else round(seconds, 3)


def to_table(kind: type, records: Sequence[Any], counts: pa.Table) -> pa.Table:
    """Summaries, periods or outages as a table, with each row of `counts` spelled out as a time and a place."""
    columns = {}
    for column in fields(kind):
        values = [getattr(record, column.name) for record in records]
        if not column.metadata:
            columns[column.name] = pa.array(values)
            continue
        name, frames = column.name.removesuffix("_row"), counts.take(pa.array(values, pa.int64()))
        columns[f"{name}_at"] = timestamps(numbers(frames, "captured_at"), zone_name_of(counts))
        columns |= {f"{name}_{part}": frames[part] for part in ("source", "frame", "time_s")}
    return pa.table(columns)
