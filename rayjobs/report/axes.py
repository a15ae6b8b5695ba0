"""Chart axes with round ticks: numbers, powers of ten, categories, and time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

_DAY_S = 86_400
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_TIME_TICKS = 10


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""
    logarithmic: bool = False

    def share(self, values: ArrayLike) -> NDArray[np.float64]:
        """Where values lie, from 0 at `low` to 1 at `high`."""
        scale = np.log if self.logarithmic else np.asarray
        return np.asarray((scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low)), np.float64)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= least)


def _label(tick: float) -> str:
    return f"{tick:,.6f}".rstrip("0").rstrip(".") if abs(tick) >= 1e-5 else f"{tick:g}"


def _finite(values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values, np.float64)
    return array[np.isfinite(array)] if np.isfinite(array).any() else np.ones(1)


def number_axis(
    values: ArrayLike, title: str = "", *, from_zero: bool = False, ticks: int = 6, whole: bool = False
) -> Axis:
    """An axis that ends on round numbers. whole: no tick between whole numbers."""
    known = _finite(values)
    low, high = float(min(known.min(), 0) if from_zero else known.min()), float(known.max())
    if high - low <= 1e-9 * abs(high):
        low, high = (0, max(high, 1)) if from_zero else (low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1))
    step = _round_step(max((high - low) / ticks, 1 if whole else 0))
    marks = [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(marks[0], marks[-1], [(mark, _label(mark)) for mark in marks], title)


def fitting_axis(values: ArrayLike, title: str = "", *, from_zero: bool = False) -> Axis:
    """Logarithmic if the values are positive and span well over a power of ten."""
    known = _finite(values)
    if known.min() <= 0 or known.max() < 30 * known.min():
        return number_axis(known, title, from_zero=from_zero)
    first, last = math.floor(math.log10(known.min())), math.ceil(math.log10(known.max()))
    marks = [10.0**power for power in range(first, last + 1, (last - first) // 8 + 1)]
    return Axis(10.0**first, 10.0**last, [(mark, _label(mark)) for mark in marks], title, logarithmic=True)


def category_axis(names: Sequence[str], title: str = "") -> Axis:
    """Category i lies at i."""
    longest = max(4, 70 // len(names))
    labels = [name if len(name) <= longest else name[: longest - 1] + "…" for name in names]
    return Axis(-0.5, len(names) - 0.5, list(enumerate(labels))[:: len(names) // 16 + 1], title)


def elapsed(seconds: float) -> str:
    """`4:05`, or `1:04:05`."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def time_axis(low: float, high: float, zone: tzinfo | None) -> Axis:
    """Seconds since 1970, labelled by the clock in `zone`; without a zone, seconds into a video."""
    low, high = (low, high) if high > low else (low, low + 1)
    least = (high - low) / _TIME_TICKS
    step = next((step for step in _TIME_STEPS_S if step >= least), None) or _DAY_S * _round_step(max(least / _DAY_S, 1))
    if zone is None:
        marks = np.arange(math.ceil(low / step), high // step + 1) * step
        return Axis(low, high, [(mark, elapsed(mark)) for mark in marks], "Time into the video")

    # Ticks are round on the wall clock, which a change to summer time moves against the seconds.
    first = datetime.fromtimestamp(low, UTC).astimezone(zone)
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    skipped = int((first - midnight).total_seconds() // step)
    moments = (midnight + timedelta(seconds=step * (skipped + index)) for index in range(_TIME_TICKS + 2))
    inside = {moment.timestamp(): moment for moment in moments if low <= moment.timestamp() <= high}
    return Axis(low, high, [(at, _clock_label(moment, step)) for at, moment in inside.items()])


def _clock_label(moment: datetime, step_s: float) -> str:
    if step_s >= 20 * _DAY_S:
        return f"{moment.day} {moment:%b %Y}"
    if step_s >= 60 and moment.hour == moment.minute == 0:
        return f"{moment:%a} {moment.day} {moment:%b}"
    return f"{moment:%H:%M}" if step_s >= 60 else f"{moment:%H:%M:%S}"
