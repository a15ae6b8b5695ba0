"""A table of counts as one track for each camera: its frames in time order, with the counts of each zone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crowd.series import Indices, after_gap
from rayjobs.answers.cameras import Cameras, short_names
from rayjobs.answers.columns import categories, equals, files_of, numbers, rows_of_frames
from rayjobs.io.clock import KeyFacts

DEAD_FEEDS = ("black", "covered", "frozen")
STATES = ("live", *DEAD_FEEDS, "failed")


@dataclass(frozen=True)
class Series:
    """One value for each frame of a track. Failed and dead frames are NaN."""

    zone: str | None
    """None for the whole frame, whose `per_m2` is that of its densest spot."""
    counts: NDArray[np.float64]
    per_m2: NDArray[np.float64]


@dataclass(frozen=True)
class Track:
    """One camera's frames: first those with a capture time, in its order, then the others by source and frame."""

    camera: str
    rows: Indices
    """Into the table of counts."""
    states: Indices
    """Into STATES."""
    clocked: NDArray[np.bool_]
    seconds: NDArray[np.float64]
    """Since 1970 where `clocked`, else into the video, else NaN."""
    comparable: NDArray[np.bool_]
    """Whether `seconds` is on the same clock as that of the frame before."""
    after_gap: NDArray[np.bool_]
    series: list[Series]

    @property
    def live(self) -> NDArray[np.bool_]:
        """Whether a frame was read, and is not from a dead feed."""
        return self.is_in("live")

    def is_in(self, state: str) -> NDArray[np.bool_]:
        return np.asarray(self.states == STATES.index(state))

    @property
    def joined(self) -> NDArray[np.bool_]:
        """Whether a frame follows straight on from the one before."""
        return self.comparable & ~self.after_gap


def split_tracks(counts: pa.Table, zones: pa.Table | None = None) -> Iterator[Track]:
    """The tracks in order of camera. `counts` is sorted by source and frame, and needs only its standard columns."""
    source_of = files_of(counts)[0]
    clock, time_s = numbers(counts, "captured_at"), numbers(counts, "time_s")
    camera_of, cameras = _cameras(counts)
    order = np.lexsort((clock, camera_of))
    states = np.where(equals(counts, "status", "ok"), STATES.index("live"), STATES.index("failed"))
    for feed in DEAD_FEEDS:
        states[equals(counts, "feed", feed)] = STATES.index(feed)
    live = states == STATES.index("live")
    people, densest = (np.where(live, numbers(counts, name), np.nan) for name in ("count", "densest_per_m2"))
    zone_rows = _ZoneRows(zones, counts, camera_of, order) if zones and counts else None

    for camera, (start, stop) in enumerate(pairwise(np.searchsorted(camera_of[order], np.arange(len(cameras) + 1)))):
        rows = order[start:stop]
        clocked = ~np.isnan(clock[rows])
        seconds = np.where(clocked, clock[rows], time_s[rows])
        comparable = np.zeros(len(rows), bool)
        comparable[1:] = clocked[1:] | (np.diff(source_of[rows]) == 0)
        series = [Series(None, people[rows], densest[rows])]
        if zone_rows is not None:
            series += zone_rows.series(camera, start, live[rows])
        gaps = after_gap(seconds, comparable)
        yield Track(cameras[camera], rows, states[rows], clocked, seconds, comparable, gaps, series)


def _cameras(counts: pa.Table) -> tuple[Indices, list[str]]:
    """Each row's index into the sorted camera names."""
    if "camera" in counts.column_names:
        codes, names = categories(counts, "camera")
    else:
        codes, sources = categories(counts, "source")
        found = [Cameras().identity(source, KeyFacts()) for source in sources]
        short = short_names(found)
        names = [short[identity] for identity in found]
    rank = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.array([rank[name] for name in names], np.intp)[codes], list(rank)


class _ZoneRows:
    """The table of zones, matched to that of counts by source and frame and grouped by camera."""

    def __init__(self, zones: pa.Table, counts: pa.Table, camera_of: Indices, order: Indices) -> None:
        frames = rows_of_frames(zones, counts)
        places = np.argsort(order)[frames]
        zone_of, self._names = categories(zones, "zone")
        groups = camera_of[frames] * len(self._names) + zone_of
        matched = np.flatnonzero(frames >= 0)
        rows = matched[np.argsort(groups[matched], kind="stable")]
        self._groups, self._places = groups[rows], places[rows]
        self._values = np.stack([numbers(zones, "count")[rows], numbers(zones, "people_per_m2")[rows]])

    def series(self, camera: int, first_place: int, live: NDArray[np.bool_]) -> Iterator[Series]:
        bounds = np.searchsorted(self._groups, camera * len(self._names) + np.arange(len(self._names) + 1))
        for zone in np.flatnonzero(np.diff(bounds)):
            own = slice(bounds[zone], bounds[zone + 1])
            values = np.full((2, len(live)), np.nan)
            values[:, self._places[own] - first_place] = self._values[:, own]
            values[:, ~live] = np.nan
            yield Series(self._names[zone], *values)
