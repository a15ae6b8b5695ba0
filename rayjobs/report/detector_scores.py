"""The report of `cli eval` for a detector."""

from typing import Any

from rayjobs.report.folder import Folder
from rayjobs.report.page import Page, Section, Table, Tile, settings_section


def build(folder: Folder, metrics: dict[str, Any]) -> Page:
    rows = [
        (name.replace("_", " ").capitalize(), value)
        for name, value in metrics.items()
        if isinstance(value, int | float | str) and name not in ("format", "ap50")
    ]
    sections = [Section("Scores", [Table(("Measure", "Value"), rows)]), settings_section(folder.settings)]
    tiles = [Tile("AP50", metrics["ap50"], "average precision at an overlap of 0.5")]
    return Page("Detector evaluation", "Boxes scored against labels.", tiles, sections)
