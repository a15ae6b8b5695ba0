"""The report of `cli train`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crowd.saved import MODEL_FILE
from rayjobs.answers.columns import numbers
from rayjobs.answers.publish import Notes
from rayjobs.report.accuracy import accuracy_sections
from rayjobs.report.curves import curves
from rayjobs.report.folder import Folder
from rayjobs.report.moments import duration
from rayjobs.report.page import Charts, Page, Section, Table, Tile, plural, settings_section, show
from rayjobs.report.previews import Previews

_MOST_COUNTED = 200  # Validation images that the report counts itself.


def build(folder: Folder) -> Page:
    scores = folder.optional_table("scores", "part", "images", "mae", "rmse")
    metrics = folder.optional_table("metrics", "stage", "step")
    tiles, sections = ([], []) if not metrics else _progress(metrics)
    if scores:
        rows = [(str(row["part"]), row["images"], row["mae"], row["rmse"]) for row in scores.to_pylist()]
        tiles.insert(0, Tile("Test MAE", rows[-1][2], rows[-1][0]))
        sections.insert(0, Section("Test scores", [Table(("Part", "Images", "MAE", "RMSE"), rows)]))
    lead = f"Network: {folder.settings['architecture']}." if "architecture" in folder.settings else ""
    if "validation" in folder.settings:
        lead += f" Its weights are chosen on {plural(folder.settings['validation'], 'validation image')}."
    return Page("Training run", lead, tiles, [*sections, *_validation(folder), settings_section(folder.settings)])


def _end_to_end(values: NDArray[np.float64], stages: NDArray[np.float64]) -> tuple[NDArray[np.float64], list[float]]:
    """Values that restart with each stage as one running total, and the total at each stage's end."""
    distinct, stage_of = np.unique(stages, return_inverse=True)
    ends = np.cumsum([np.nan_to_num(values[stages == stage]).max() for stage in distinct])
    return values + np.r_[0, ends][stage_of], ends.tolist()


def _progress(metrics: pa.Table) -> tuple[list[Tile], list[Section]]:
    def lines(**columns: str) -> dict[str, NDArray[np.float64]]:
        return {label: numbers(metrics, name) for name, label in columns.items()}

    stages, mae = numbers(metrics, "stage"), numbers(metrics, "val_mae")
    (steps, ends), seconds = (
        _end_to_end(numbers(metrics, "step"), stages),
        _end_to_end(numbers(metrics, "seconds"), stages)[1],
    )
    tiles, kept = [], None
    if len(validated := np.flatnonzero(np.isfinite(mae))):
        best = validated[np.lexsort((mae[validated], -stages[validated]))[0]]  # Training keeps its last stage's best.
        kept = (steps[best], mae[best], show(mae[best]))
        tiles.append(Tile("Validation MAE", mae[best], f"of the kept weights, at step {steps[best]:,.0f}"))
        tiles.append(Tile("First validation", mae[validated[0]], f"MAE at step {steps[validated[0]]:,.0f}"))
    tiles += [Tile("Steps", int(ends[-1]), f"in {plural(len(ends), 'stage')}"), Tile("Time", duration(seconds[-1]))]

    errors = lines(val_mae="MAE", val_rmse="RMSE", val_low_mae="MAE of the low branch")
    losses = lines(loss="Total", loss_high="High branch", loss_low="Low branch")
    charts = [
        curves("Validation error, in people", "Step", steps, errors, breaks=ends[:-1], marked=kept),
        curves("Training loss", "Step", steps, losses, breaks=ends[:-1]),
        curves("Learning rate", "Step", steps, lines(learning_rate="Rate"), breaks=ends[:-1]),
        curves("Crops a second", "Step", steps, lines(crops_per_s="Crops"), breaks=ends[:-1]),
    ]
    note = "Dashed lines divide the stages." if len(ends) > 1 else ""
    return tiles, [Section("Curves", [Charts([chart for chart in charts if chart])], note)]


def _validation(folder: Folder) -> list[Section]:
    table = folder.optional_table("validation", "image")
    if not table or "true_count" not in table.column_names:
        return []
    previews = Previews(folder, Notes(model=f"{folder.location}/{MODEL_FILE}"), None)
    if (counter := previews.counter) is None:
        return []
    found = []
    for row in table.to_pylist()[:: -(-len(table) // _MOST_COUNTED)]:
        # A picture with a region of interest has people outside it whom nobody labelled.
        if not row.get("has_roi") and (pixels := previews.read_pixels(row["image"])) is not None:
            found.append((row["image"], counter.count(pixels).count, row["true_count"]))
    if not found:
        return []
    images, counts, true = zip(*found, strict=True)
    note = f"On {len(found):,} of the {len(table):,} validation images. They chose the weights, so they flatter them."
    return accuracy_sections(images, np.array(counts), np.array(true, float), previews, note)
