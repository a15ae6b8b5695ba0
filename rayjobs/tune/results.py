"""What a study leaves for its user: the tables, the best config and the best model."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import pyarrow as pa
import yaml

from crowd.saved import MODEL_FILE
from rayjobs.io import storage
from rayjobs.io.tables import write_csv
from rayjobs.tune.journal import Trial
from rayjobs.tune.ranking import Candidate, ranked
from rayjobs.tune.study import Study

BEST_CONFIG = "best.yaml"


@dataclass(frozen=True)
class TuneResult:
    out: str
    trials: tuple[Trial, ...]
    ranking: tuple[Candidate, ...]  # Best first.
    best: Trial  # Whose model and config the study's folder holds.
    trials_left: int  # For a rerun: those that crashed, or that there was no time for.


def write_tables(study: Study) -> None:
    """`trials.csv`, and with several seeds `settings.csv`, their means."""
    order = ranked(study.trials)
    ranks = {trial.number: rank for rank, candidate in enumerate(order, start=1) for trial in candidate.trials}
    _write(study, "trials.csv", [_trial_row(study, trial, ranks.get(trial.number)) for trial in study.trials])
    if len(study.seeds) > 1:
        rows = [
            {"rank": rank, **candidate.settings, "seeds": len(candidate.trials)}
            | {"val_mae_mean": _rounded(candidate.mae), "val_mae_std": _rounded(candidate.spread)}
            for rank, candidate in enumerate(order, start=1)
        ]
        _write(study, "settings.csv", rows)


def _write(study: Study, name: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        write_csv(storage.join(study.out, name), pa.Table.from_pylist(rows))


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _trial_row(study: Study, trial: Trial, rank: int | None) -> dict[str, Any]:
    best = trial.best
    ends = {validation.stage: validation for validation in sorted(trial.validations, key=attrgetter("step"))}
    has_low = trial.settings.get("branches", study.defaults.branches) != "high"
    return {
        "trial": trial.number,
        "rank": rank,
        "status": trial.status,
        **trial.settings,
        "seed": trial.seed,
        "val_mae": _rounded(best.mae) if best else None,
        "val_rmse": _rounded(best.rmse) if best else None,
        "val_low_mae": _rounded(best.low_mae) if best and has_low else None,
        "best_step": best.step if best else None,
        "steps_run": sum(end.step for end in ends.values()),
        "seconds": round(sum(end.seconds for end in ends.values()), 1),
        "cpu_seconds": round(trial.cpu_seconds, 1),
        "error": trial.error,
    }


def choose_best(study: Study) -> Trial | None:
    """Of the settings with the best mean, the seed with the best model."""
    for candidate in ranked(study.trials):
        scored = sorted((trial.best.mae, trial.number) for trial in candidate.trials if trial.best)
        for _, number in scored:
            if study.trials[number].status != "stopped" and storage.exists(_model(study, number)):
                return study.trials[number]
    return None


def _model(study: Study, number: int) -> str:
    return storage.join(study.journal.run_folder(number), MODEL_FILE)


def publish_best(study: Study, best: Trial) -> None:
    storage.write_bytes(storage.join(study.out, MODEL_FILE), storage.read_bytes(_model(study, best.number)))
    settings = study.training_settings(best) | {"data": list(study.defaults.data), "out": None}
    given = {name: value for name, value in settings.items() if value is not None}
    heading = f"# Trial {best.number}. Train it again with: cli train --config {BEST_CONFIG} --out RUN\n"
    storage.write_bytes(
        storage.join(study.out, BEST_CONFIG), (heading + yaml.safe_dump(given, sort_keys=False)).encode()
    )
