"""Charts as inline SVG. Colours are classes of page.css, and hovering shows a mark's <title>."""

from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from rayjobs.report.axes import Axis
from rayjobs.report.page import show

SQUARE, WIDE = (520, 300), (1080, 190)
_LEFT, _RIGHT, _TOP = 58, 24, 22
_PLAIN_BOTTOM, _TITLED_BOTTOM = 24, 42


class Plot:
    def __init__(self, x: Axis, y: Axis, size: tuple[int, int] = SQUARE) -> None:
        self.x, self.y = x, y
        self._width, self._floor = size[0], size[1] - _PLAIN_BOTTOM
        self._height = self._floor + (_TITLED_BOTTOM if x.title else _PLAIN_BOTTOM)
        self._marks: list[Markup] = []

    def _across(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.round(_LEFT + self.x.share(values) * (self._width - _LEFT - _RIGHT), 1)

    def _down(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.round(self._floor - self.y.share(values) * (self._floor - _TOP), 1)

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> list[str]:
        return [f"{x:g} {y:g}" for x, y in zip(self._across(xs).tolist(), self._down(ys).tolist(), strict=True)]

    def _add(self, template: str, *values: object) -> None:
        self._marks.append(Markup(template).format(*values))

    def line(self, xs: ArrayLike, ys: ArrayLike, style: str, breaks: Sequence[int] = ()) -> None:
        """breaks: the points before which the pen lifts. A point on its own shows as a dot."""
        points = self._points(xs, ys)
        pieces = (points[start:stop] for start, stop in _pieces(len(points), breaks))
        path = "".join(f"M{' '.join(piece)}{'h0' if len(piece) == 1 else ''}" for piece in pieces)
        self._add('<path class="line {}" d="{}"/>', style, path)

    def band(self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, style: str, breaks: Sequence[int] = ()) -> None:
        lower, upper = self._points(xs, lows), self._points(xs, highs)
        outlines = (upper[start:stop] + lower[start:stop][::-1] for start, stop in _pieces(len(lower), breaks))
        self._add('<path class="band {}" d="{}"/>', style, "".join(f"M{' '.join(outline)}z" for outline in outlines))

    def dots(
        self, xs: ArrayLike, ys: ArrayLike, style: str, tips: Iterable[str] | None = None, radius: float = 3.5
    ) -> None:
        self._add('<g class="dots {}">', style)
        across = self._across(xs)
        for x, y, tip in zip(across, self._down(ys), [""] * len(across) if tips is None else tips, strict=True):
            self._add('<circle cx="{:g}" cy="{:g}" r="{}">{}</circle>', x, y, radius, _title(tip))
        self._add("</g>")

    def bars(self, xs: ArrayLike, ys: ArrayLike, width: float, style: str, tips: Iterable[str]) -> None:
        lefts, rights = self._across(np.subtract(xs, width / 2)), self._across(np.add(xs, width / 2))
        for left, right, top, tip in zip(lefts, rights, self._down(ys), tips, strict=True):
            self._rectangle(f"bar {style}", left, right, top, tip)

    def span(self, start: float, end: float, style: str) -> None:
        """Shade a stretch of the x axis, wide enough to be seen however short it is."""
        left, right = self._across([start, end])
        self._rectangle(f"span {style}", left, max(right, left + 2), _TOP, "")

    def probes(self, edges: ArrayLike, tips: Iterable[str]) -> None:
        """Invisible strips between `edges`, each with a tip."""
        across = self._across(edges)
        self._add('<g class="probe">')
        for left, right, tip in zip(across[:-1], across[1:], tips, strict=True):
            if tip:
                self._rectangle("", left, right, _TOP, tip)
        self._add("</g>")

    def _rectangle(self, style: str, left: float, right: float, top: float, tip: str) -> None:
        shape = '<rect class="{}" x="{:g}" y="{:g}" width="{:g}" height="{:g}">{}</rect>'
        self._add(shape, style, left, top, right - left, self._floor - top, _title(tip))

    def rule(self, y: float, style: str) -> None:
        self.line([self.x.low, self.x.high], [y, y], style)

    def mark(self, x: float, y: float, text: str) -> None:
        """A dot with a label above it."""
        self._add('<circle class="bar alarm" cx="{:g}" cy="{:g}" r="3.5"/>', self._across(x), self._down(y))
        half = 3.6 * len(text)
        across = np.clip(self._across(x), _LEFT + half - 4, self._width - half)
        self._add('<text class="mark" x="{:g}" y="{:g}">{}</text>', across, self._down(y) - 9, text)

    def svg(self, description: str) -> Markup:
        text = Markup('<text x="{:g}" y="{:g}">{}</text>')
        grid = "".join(f"M{_LEFT} {self._down(at):g}H{self._width - _RIGHT}" for at, _ in self.y.ticks)
        grid += "".join(f"M{self._across(at):g} {self._floor}v4" for at, _ in self.x.ticks)
        y_labels = [text.format(_LEFT - 8, self._down(at) + 4, label) for at, label in self.y.ticks]
        labels = [text.format(self._across(at), self._floor + 18, label) for at, label in self.x.ticks]
        if self.x.title:
            labels.append(text.format((_LEFT + self._width - _RIGHT) / 2, self._height - 5, self.x.title))
        if self.y.title:
            turned = Markup('<text transform="translate(10 {:g})rotate(-90)">{}</text>')
            labels.append(turned.format((_TOP + self._floor) / 2, self.y.title))
        return Markup(
            '<svg viewBox="0 0 {} {}" role="img" aria-label="{}"><path class="grid" d="{}"/><g class="y">{}</g>{}</svg>'
        ).format(
            self._width,
            self._height,
            show(description),
            grid,
            Markup().join(y_labels),
            Markup().join(labels + self._marks),
        )


def _pieces(length: int, breaks: Sequence[int]) -> list[tuple[int, int]]:
    return [(start, stop) for start, stop in zip([0, *breaks], [*breaks, length], strict=True) if stop > start]


def _title(tip: str) -> Markup:
    return Markup("<title>{}</title>").format(show(tip)) if tip else Markup()
