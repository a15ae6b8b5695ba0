"""Counts over time: runs, gaps, periods over a threshold, and thinning that keeps the peaks."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]

_GAP_STEPS = 2.5  # One late or lost frame is jitter; two lost in a row are a gap.
_SHORTEST_GAP_S = 3.0  # Times in file names are whole seconds, and recorders take a moment to start the next file.


def runs(mask: NDArray[np.bool_], joined: NDArray[np.bool_] | None = None) -> tuple[Indices, Indices]:
    """The start and the stop (exclusive) of each run of True. A run also ends before a row that is not `joined`."""
    continues = np.zeros(len(mask) + 1, bool)
    continues[1:-1] = mask[1:] & mask[:-1]
    if joined is not None:
        continues[:-1] &= joined
    return np.flatnonzero(mask & ~continues[:-1]), np.flatnonzero(mask & ~continues[1:]) + 1


def after_gap(seconds: NDArray[np.float64], comparable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which frames come much later after the one before than is usual for the series.

    comparable: whether a frame's time is on the same clock as that of the frame before.
    """
    steps = np.where(comparable, np.diff(seconds, prepend=np.nan), np.nan)
    forward = np.sort(steps[steps > 0])
    if not len(forward):
        return np.zeros(len(seconds), bool)
    usual = forward[(len(forward) - 1) // 2]
    return np.asarray(steps > max(_GAP_STEPS * usual, _SHORTEST_GAP_S))


def periods_over(
    values: NDArray[np.float64], seconds: NDArray[np.float64], joined: NDArray[np.bool_], limit: float, least_s: float
) -> tuple[Indices, Indices, Indices]:
    """The first, last and highest row of each period in which every value is over `limit` for `least_s` or longer.

    A NaN value or a row that is not `joined` to the one before ends a period: nothing is known of that moment.
    """
    starts, stops = runs(values > limit, joined)
    if least_s > 0:
        long_enough = seconds[stops - 1] - seconds[starts] >= least_s - 1e-3
        starts, stops = starts[long_enough], stops[long_enough]
    peaks = [start + values[start:stop].argmax() for start, stop in zip(starts, stops, strict=True)]
    return starts, stops - 1, np.array(peaks, np.intp)


def envelope(
    columns: Indices, values: NDArray[np.float64]
) -> tuple[Indices, NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """For rows sorted by chart column: each column's first row, and its lowest, mean and highest value."""
    first = np.flatnonzero(np.diff(columns, prepend=-1))
    mean = np.add.reduceat(values, first) / np.diff(first, append=len(values))
    return first, np.minimum.reduceat(values, first), mean, np.maximum.reduceat(values, first)
