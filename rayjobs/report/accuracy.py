"""Predicted against true counts, image by image: for an evaluation, and for a run's validation images."""

import posixpath
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from crowd.metrics import count_groups
from rayjobs.report.axes import category_axis, number_axis
from rayjobs.report.page import Chart, Charts, Gallery, Picture, Section, show
from rayjobs.report.plot import Plot
from rayjobs.report.previews import FACES_NOTE, Previews

_WORST = 8
_MOST_DOTS = 3000


def accuracy_sections(
    images: Sequence[str], counts: NDArray[np.float64], true: NDArray[np.float64], previews: Previews, note: str = ""
) -> list[Section]:
    worst_first = np.argsort(-np.abs(counts - true), kind="stable")
    names = [posixpath.basename(image) for image in images]
    pictures = []
    for at in worst_first[:_WORST]:
        image, trouble = previews.of_frame(images[at], counts[at])
        title = f"{show(abs(counts[at] - true[at]))} too {'many' if counts[at] > true[at] else 'few'}"
        pictures.append(
            Picture(image, title, (f"{show(counts[at])} counted, {true[at]:,.0f} true", names[at], trouble))
        )
    charts = [_scatter(names, counts, true, worst_first), _groups(counts, true)]
    return [Section("Accuracy", [Charts(charts)], note), Section("Worst images", [Gallery(pictures)], FACES_NOTE)]


def _scatter(
    names: Sequence[str], counts: NDArray[np.float64], true: NDArray[np.float64], worst_first: NDArray[np.intp]
) -> Chart:
    both = np.append(counts, true)
    plot = Plot(number_axis(both, "True count", from_zero=True), number_axis(both, "Predicted count", from_zero=True))
    plot.line([0, plot.x.high], [0, plot.x.high], "guide")
    shown = np.union1d(worst_first[:100], worst_first[:: len(counts) // _MOST_DOTS + 1])
    tips = (f"{names[at]}: {show(counts[at])} counted, {true[at]:,.0f} true" for at in shown.tolist())
    plot.dots(true[shown], counts[shown], "first", tips, radius=3)
    detail = "" if len(shown) == len(counts) else f"The worst and an even sample of {len(counts):,}"
    return Chart(
        "Predicted against true", plot.svg("Predicted against true"), detail, {"first": "An image", "guide": "Exact"}
    )


def _groups(counts: NDArray[np.float64], true: NDArray[np.float64]) -> Chart:
    groups = count_groups(counts.tolist(), true.tolist())
    means = {"grey": [group.mean_true for group in groups], "first": [group.mean_count for group in groups]}
    x = category_axis(
        [str(number + 1) for number in range(len(groups))], "Group, from the emptiest images to the fullest"
    )
    plot = Plot(x, number_axis(list(means.values()), "Mean count", from_zero=True))
    tips = [
        f"{group.images} images: {show(group.mean_count)} counted, {show(group.mean_true)} true, MAE {show(group.mae)}"
        for group in groups
    ]
    for shift, (style, heights) in zip((-0.19, 0.19), means.items(), strict=True):
        plot.bars(np.arange(len(groups)) + shift, heights, 0.36, style, tips)
    return Chart(
        "Count groups", plot.svg("Count groups"), "Groups of equal size", {"grey": "True", "first": "Predicted"}
    )
