"""The report of `cli eval`."""

from rayjobs.answers.columns import equals, numbers
from rayjobs.answers.publish import Notes
from rayjobs.errors import JobError
from rayjobs.report import detector_scores
from rayjobs.report.accuracy import accuracy_sections
from rayjobs.report.failures import failures
from rayjobs.report.folder import Folder
from rayjobs.report.page import Page, Section, Table, Tile, plural, settings_section
from rayjobs.report.previews import Previews


def build(folder: Folder) -> Page:
    metrics = folder.json("metrics.json")
    if "ap50" in metrics:
        return detector_scores.build(folder, metrics)
    if "mae" not in metrics:
        raise JobError(f"{folder.location}/metrics.json was not written by 'cli eval'")
    rows = folder.table("images", "image", "true_count", "count", "status")
    scored = rows.filter(equals(rows, "status", "ok"))
    counts, true = numbers(scored, "count"), numbers(scored, "true_count")
    failed, failure_section = failures(rows.rename_columns({"image": "source"}), "images.csv")
    tiles = [
        Tile("MAE", metrics["mae"], "mean absolute error, in people"),
        Tile("RMSE", metrics["rmse"], "root mean square error"),
        Tile("Bias", metrics["bias"], "it undercounts" if metrics["bias"] < 0 else "it overcounts"),
        Tile("Mean true count", true.mean(), f"from {true.min():,.0f} to {true.max():,.0f}"),
        failed,
    ]
    if found := metrics.get("intervals"):
        note = f"% of true counts; {found['mean_width']:,.1f} people wide on average"
        tiles.insert(3, Tile("90% intervals hold", 100 * found["coverage"], note))
    previews = Previews(folder, Notes(model=metrics.get("model")), folder.settings.get("model"))

    parts = {"All images": metrics, "Low-resolution branch": metrics["low"]}
    parts |= {f"Scene {scene['scene']}": scene for scene in metrics["scenes"]}
    errors = [(name, part["mae"], part["rmse"], part["bias"]) for name, part in parts.items() if part]
    if metrics["scene_mean_mae"] is not None:
        errors.append(("Mean of the scenes", metrics["scene_mean_mae"], None, None))
    game = [(f"GAME({level}), {2**level} × {2**level} cells", value) for level, value in enumerate(metrics["game"])]
    tables = [
        Table(("Of", "MAE", "RMSE", "Bias"), errors),
        Table(
            ("Grid", "Error"),
            game,
            "GAME sums the error of each cell, so people found in the wrong place count against it.",
        ),
    ]
    sections = [
        *accuracy_sections(scored["image"].to_pylist(), counts, true, previews),
        Section("Errors", tables),
        failure_section,
        settings_section(folder.settings),
    ]
    return Page(
        "Evaluation", f"{plural(len(scored), 'labelled image')}, counted on {metrics['engine']}.", tiles, sections
    )
