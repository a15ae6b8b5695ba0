"""A camera's or zone's counts over time, thinned to the chart's width without losing a peak or a dead stretch."""

from collections.abc import Sequence
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from crowd.series import Indices, envelope, runs
from rayjobs.answers.summary import Threshold
from rayjobs.answers.tracks import Series, Track
from rayjobs.report.axes import Axis, number_axis, time_axis
from rayjobs.report.moments import Moments
from rayjobs.report.page import Chart, Charts, Section, plural, show
from rayjobs.report.plot import WIDE, Plot

_MOST_CHARTS = 1000
_MOST_COLUMNS = 500
_COLUMNS_A_PAGE = 60_000  # At up to 100 bytes each.
_MOST_PROBED = 60
_MOSTLY = 0.9
_FEW_POINTS = 80
_COLUMNS_A_PROBE = 5
_SHADES = {"black": "Black", "covered": "Covered", "frozen": "Frozen", "failed": "Failed", "gap": "No footage"}


def timelines(
    tracks: Sequence[Track], moments: Moments, thresholds: Sequence[Threshold] = (), unit: str = "People"
) -> Section:
    """A chart for each camera and zone, and for each camera's densest spot. The more charts, the coarser each is."""
    wanted = []
    for track in tracks:
        wanted += [(track, series, False) for series in track.series]
        wanted += [(track, track.series[0], True)] if np.isfinite(track.series[0].per_m2).any() else []
    peaks = [np.nan_to_num(series.counts).max() for _, series, _ in wanted]
    shown = [wanted[index] for index in sorted(nlargest(_MOST_CHARTS, range(len(wanted)), key=peaks.__getitem__))]

    columns = min(_MOST_COLUMNS, _COLUMNS_A_PAGE // max(len(shown), 1))
    charted, probed = {track.camera: track for track, _, _ in shown}, len(shown) <= _MOST_PROBED
    axes = {camera: _Timeline(track, moments, columns, probed) for camera, track in charted.items()}
    charts = [axes[track.camera].chart(series, thresholds, None if per_m2 else unit) for track, series, per_m2 in shown]
    note = "Where frames outnumber the chart's points, the line is their mean and the band runs from lowest to highest."
    if len(shown) < len(wanted):
        note += f" These are the busiest {len(shown):,} of {len(wanted):,}."
    return Section("Timelines", [Charts(charts, wide=True)], note)


class _Timeline:
    """The x axis that a camera's series share, cut into `columns`."""

    def __init__(self, track: Track, moments: Moments, columns: int, probed: bool) -> None:
        self._track, self._moments, self._columns, self._probed = track, moments, columns, probed
        self._shown, self._x, self._axis = self._positions()
        self._column_of = np.minimum((self._axis.share(self._x) * columns).astype(np.intp), columns - 1)
        self._edges = np.linspace(self._axis.low, self._axis.high, columns + 1)

    def _positions(self) -> tuple[Indices, NDArray[np.float64], Axis]:
        """By the clock if nearly every frame has one, else by the time into a lone video, else in order."""
        track = self._track
        everything, read = np.arange(len(track.rows)), ~track.is_in("failed")
        if track.clocked.any() and track.clocked.sum() >= _MOSTLY * read.sum():
            shown, zone = np.flatnonzero(track.clocked), self._moments.zone
        elif track.comparable[1:].all() and np.isfinite(track.seconds).any():
            shown, zone = np.flatnonzero(np.isfinite(track.seconds)), None
        else:
            ticks = [
                tick
                for tick in number_axis([0, len(everything)], ticks=10, whole=True).ticks
                if 1 <= tick[0] <= len(everything)
            ]
            return (
                everything,
                everything.astype(np.float64) + 1,
                Axis(0.5, len(everything) + 0.5, ticks, "Frames in order"),
            )
        seconds = track.seconds[shown]
        return shown, seconds, time_axis(seconds.min(), seconds.max(), zone)

    def chart(self, series: Series, thresholds: Sequence[Threshold], unit: str | None) -> Chart:
        """The counts of a series, which are of `unit`; without one, its people per m²."""
        per_m2 = unit is None
        everywhere = series.per_m2 if per_m2 else series.counts
        values = everywhere[self._shown]
        limits = _limits(series, thresholds, per_m2)
        y = number_axis(np.append(values, list(limits)), unit or "People/m²", from_zero=True, ticks=4)
        plot = Plot(self._axis, y, WIDE)
        legend = self._shade(plot)
        for limit, label in limits.items():
            plot.rule(limit, "limit")
            legend["limit"] = f"{legend['limit']}, {label}" if "limit" in legend else label
        if np.isfinite(values).any():
            self._draw(plot, values)

        title = self._track.camera + (
            " · densest spot" if per_m2 else f" · {series.zone}" if series.zone is not None else ""
        )
        return Chart(title, plot.svg(title), self._detail(everywhere), legend)

    def _detail(self, values: NDArray[np.float64]) -> str:
        if not np.isfinite(values).any():
            return "No live frame"
        when = self._moments.when(self._track.rows[np.nanargmax(values)])
        detail = f"Mean {show(float(np.nanmean(values)))}, peak {show(float(np.nanmax(values)))} ({when})"
        untimed = np.isfinite(values).sum() - np.isfinite(values[self._shown]).sum()
        return f"{detail}; {plural(int(untimed), 'frame')} with no time left out" if untimed else detail

    def _draw(self, plot: Plot, values: NDArray[np.float64]) -> None:
        live = np.flatnonzero(np.isfinite(values))
        first, lows, means, highs = envelope(self._column_of[live], values[live])
        xs = self._x[live[first]]
        # The pen lifts over whatever is missing between the last frame of one column and the first of the next.
        faults = np.cumsum(np.isnan(values) | self._track.after_gap[self._shown])[live]
        parted = (faults[first[1:]] > faults[first[1:] - 1]).nonzero()[0] + 1
        if len(first) < len(live):
            plot.band(xs, lows, highs, "first", parted.tolist())
        # Between photos with no time, a line would suggest an order that means something.
        unrelated = not self._track.comparable.any()
        if not unrelated or len(first) < len(live):
            plot.line(xs, means, "first", parted.tolist())
        if len(first) <= _FEW_POINTS or (unrelated and len(first) == len(live)):
            plot.dots(xs, means, "first", radius=2.5)
        peak = live[values[live].argmax()]
        plot.mark(self._x[peak], values[peak], show(values[peak]))
        if self._probed:
            self._probe(plot, live, values[live])

    def _probe(self, plot: Plot, live: Indices, values: NDArray[np.float64]) -> None:
        strips = self._column_of[live] // _COLUMNS_A_PROBE
        tips = [""] * (self._columns // _COLUMNS_A_PROBE)
        for members in np.split(np.arange(len(live)), np.flatnonzero(np.diff(strips)) + 1):
            top = members[values[members].argmax()]
            words = f"{show(values[top])}, {self._moments.when(self._track.rows[self._shown[live[top]]])}"
            tips[strips[top]] = words if len(members) == 1 else f"Highest {words}; mean {show(values[members].mean())}"
        plot.probes(self._edges[::_COLUMNS_A_PROBE], tips)

    def _shade(self, plot: Plot) -> dict[str, str]:
        """Shade dead and failed frames and the gaps, and return their legend."""
        legend = {}
        for kind, label in _SHADES.items():
            if kind == "gap":
                stops = np.flatnonzero(self._track.after_gap[self._shown][1:]) + 1
                starts, stops = stops - 1, stops + 1
            else:
                starts, stops = runs(self._track.is_in(kind)[self._shown], ~self._track.after_gap[self._shown])
            if len(starts):
                legend[kind] = label
                # Stretches that touch on the chart become one shape, which bounds the page's size.
                apart = self._column_of[starts[1:]] > self._column_of[stops[:-1] - 1] + 1
                for start, stop in zip(starts[np.r_[True, apart]], stops[np.r_[apart, True]], strict=True):
                    plot.span(self._x[start], self._x[stop - 1], kind)
        return legend


def _limits(series: Series, thresholds: Sequence[Threshold], per_m2: bool) -> dict[float, str]:
    """Each threshold's height on the chart. One in people/m² is drawn on a zone's count, through the zone's area."""
    limits = {}
    for threshold in thresholds:
        if threshold.per_m2 == per_m2:
            limits[threshold.limit] = threshold.label
        elif threshold.per_m2 and series.zone is not None and (series.per_m2 > 0).any():
            peak = np.nanargmax(series.per_m2)
            limits[threshold.limit * series.counts[peak] / series.per_m2[peak]] = threshold.label
    # A limit far above the counts would flatten them.
    values = series.per_m2 if per_m2 else series.counts
    return {height: label for height, label in limits.items() if (values > height / 3).any()}
