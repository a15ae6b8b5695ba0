"""The report of `cli eval` for a detector."""

from typing import Any

import pyarrow as pa

from rayjobs.answers.columns import numbers
from rayjobs.report.axes import number_axis
from rayjobs.report.failures import failures
from rayjobs.report.folder import Folder
from rayjobs.report.page import Chart, Charts, Page, Section, Tile, plural, settings_section
from rayjobs.report.plot import Plot

_MOST_POINTS = 1000


def build(folder: Folder, metrics: dict[str, Any]) -> Page:
    curve = folder.table("curve", "recall", "precision", "false_positives_per_frame")
    failed, failure_section = failures(folder.table("frames", "source", "status"), "frames.csv")
    over = f"{metrics['false_positives_at_threshold']:,} false positives, over a score of {metrics['threshold']:g}"
    tiles = [
        Tile("AP50", metrics["ap50"], "average precision, of 100"),
        Tile("Miss rate", metrics["log_average_miss_rate"], "log-average, of 100"),
        Tile("False positives", metrics["false_positives_at_recall"], f"to reach a recall of {metrics['recall']:.2f}"),
        Tile("Recall", metrics["recall_at_threshold"], f"with {over}"),
        failed,
    ]
    charts = [
        _against_recall(curve, "precision", "Precision"),
        _against_recall(curve, "false_positives_per_frame", "False positives a frame"),
    ]
    lead = (
        f"{plural(metrics['objects'], 'object')} labelled {metrics['label']}, in {plural(metrics['frames'], 'frame')}."
    )
    sections = [Section("Curves", [Charts(charts)]), failure_section, settings_section(folder.settings)]
    return Page("Detector evaluation", lead, tiles, sections)


def _against_recall(curve: pa.Table, column: str, title: str) -> Chart:
    recalls, values = (numbers(curve, name)[::-1][:: len(curve) // _MOST_POINTS + 1] for name in ("recall", column))
    plot = Plot(number_axis([0, 1], "Recall"), number_axis(values, from_zero=True))
    plot.line(recalls, values, "first")
    return Chart(title, plot.svg(f"{title} against recall"))
