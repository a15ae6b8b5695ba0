"""The report of `cli tune`."""

from collections import Counter
from typing import Any

import numpy as np

from rayjobs.answers.columns import numbers
from rayjobs.report.axes import category_axis, fitting_axis
from rayjobs.report.curves import curves
from rayjobs.report.folder import Folder
from rayjobs.report.page import Cell, Chart, Charts, Page, Section, Table, Tile, plural, settings_section, show
from rayjobs.report.plot import Plot

Trial = dict[str, Any]

_LEGEND = {"first": "A trial", "grey": "Stopped early", "second": "The defaults", "third": "Best"}


def build(folder: Folder) -> Page:
    table = folder.table("trials", "trial", "rank", "status", "seed", "val_mae")
    names = table.column_names
    swept = names[names.index("status") + 1 : names.index("seed") + 1]
    trials = sorted(table.to_pylist(), key=lambda trial: (trial["rank"] or np.inf, trial["val_mae"] or np.inf))
    scored = [trial for trial in trials if trial["val_mae"] is not None]
    varied = [name for name in swept if len({trial[name] for trial in trials}) > 1]

    statuses = Counter(trial["status"] for trial in trials)
    failed = statuses["failed"] + statuses["crashed"]
    tiles = [
        Tile("Trials", len(trials), ", ".join(f"{number} {status}" for status, number in statuses.most_common())),
        Tile("Failed", failed, alarming=failed > 0),
    ]
    sections: list[Section | None] = []
    lead = "No trial has a score yet."
    if scored:
        best = next((trial for trial in scored if trial["status"] != "stopped"), scored[0])
        tiles[:0] = [Tile("Best validation MAE", best["val_mae"], f"trial {best['trial']}")]
        tiles[1:1] = [Tile("With the defaults", trial["val_mae"], "trial 0") for trial in scored if trial["trial"] == 0]
        settings = ", ".join(f"{name} {_setting(best[name])}" for name in varied) or "the defaults"
        lead = f"The best of {plural(len(scored), 'scored trial')} has {settings}."
        errors = numbers(table, "val_mae")
        lines = {"Best so far": np.fmin.accumulate(errors), "Each trial": errors}
        charts = [
            *(_against(name, scored, best) for name in varied),
            curves("Validation MAE by trial", "Trial", numbers(table, "trial"), lines),
        ]
        sections.append(Section("Error against each setting", [Charts([chart for chart in charts if chart])]))

    columns = {"trial": "Trial", "rank": "Rank", "status": "Status", **{name: name for name in varied}}
    columns |= {
        "val_mae": "MAE",
        "val_rmse": "RMSE",
        "val_low_mae": "Low branch MAE",
        "steps_run": "Steps",
        "error": "Error",
    }
    columns = {
        name: label for name, label in columns.items() if any(trial.get(name) not in (None, "") for trial in trials)
    }
    rows: list[list[Cell]] = [
        [_setting(trial[name]) if name in varied else trial[name] for name in columns] for trial in trials
    ]
    sections += [Section("Trials", [Table(list(columns.values()), rows)]), settings_section(folder.settings)]
    return Page("Hyperparameter study", lead, tiles, sections)


def _setting(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "default" if value in (None, "") else str(value)


def _style(trial: Trial, best: Trial) -> str:
    if trial is best:
        return "third"
    return "second" if trial["trial"] == 0 else "grey" if trial["status"] == "stopped" else "first"


def _against(name: str, trials: list[Trial], best: Trial) -> Chart:
    values = [trial[name] for trial in trials]
    if all(type(value) in (int, float) for value in values) and name != "seed":
        x, places = fitting_axis(values, name), values
    else:
        choices = sorted({_setting(value) for value in values}, key=lambda text: (len(text), text))
        x, places = category_axis(choices, name), [choices.index(_setting(value)) for value in values]
    plot = Plot(x, fitting_axis([trial["val_mae"] for trial in trials], "Validation MAE"))
    legend = {}
    for style, label in _LEGEND.items():
        if own := [(place, trial) for place, trial in zip(places, trials, strict=True) if _style(trial, best) == style]:
            tips = (
                f"Trial {trial['trial']}: {name} {_setting(trial[name])}, MAE {show(trial['val_mae'])}"
                for _, trial in own
            )
            plot.dots([place for place, _ in own], [trial["val_mae"] for _, trial in own], style, tips, radius=5)
            legend[style] = label
    return Chart(name, plot.svg(f"Validation MAE against {name}"), legend=legend)
