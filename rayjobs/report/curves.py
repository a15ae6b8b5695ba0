"""A chart of a few lines over one x axis."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rayjobs.report.axes import fitting_axis, number_axis
from rayjobs.report.page import Chart, show
from rayjobs.report.plot import Plot

_STYLES = ("first", "second", "third")
_FEW_POINTS = 40


def curves(
    title: str,
    x_title: str,
    xs: NDArray[np.float64],
    lines: Mapping[str, NDArray[np.float64]],
    *,
    breaks: Sequence[float] = (),
    level: tuple[float, str] | None = None,
    marked: tuple[float, float, str] | None = None,
) -> Chart | None:
    """Up to three lines, NaN where they have no value; None if none has any.

    breaks: where along x to lift the pen and draw a divider. level: a height to rule, and its name.
    """
    drawn = {
        name: (style, ys) for style, (name, ys) in zip(_STYLES, lines.items(), strict=False) if np.isfinite(ys).any()
    }
    if not drawn:
        return None
    heights = np.concatenate([ys for _, ys in drawn.values()] + [np.array(level[:1] if level else [], float)])
    plot = Plot(number_axis(xs, x_title, from_zero=True, whole=True), fitting_axis(heights, from_zero=True))
    legend = {style: name for name, (style, _) in drawn.items()}
    for at in breaks:
        plot.line([at, at], [plot.y.low, plot.y.high], "guide")
    if level:
        plot.rule(level[0], "limit")
        legend["limit"] = level[1]
    for name, (style, ys) in reversed(drawn.items()):
        x, y = xs[np.isfinite(ys)], ys[np.isfinite(ys)]
        plot.line(x, y, style, np.searchsorted(x, breaks, "right").tolist())
        if len(x) <= _FEW_POINTS:
            plot.dots(
                x, y, style, (f"{name} {show(b)} at {x_title.lower()} {a:,.0f}" for a, b in zip(x, y, strict=True)), 3
            )
    if marked:
        plot.mark(*marked)
    return Chart(title, plot.svg(title), legend=legend if len(legend) > 1 else {})
