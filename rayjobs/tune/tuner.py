"""Runs a study's remaining trials on Ray Tune."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from rayjobs.progress import OnProgress, Progress
from rayjobs.train import Validation
from rayjobs.tune.journal import Trial
from rayjobs.tune.placement import Placement
from rayjobs.tune.ranking import ranked
from rayjobs.tune.results import choose_best, publish_best, write_tables
from rayjobs.tune.study import Study
from rayjobs.tune.trainable import TrialRunner

KEPT_ONE_IN = 3
# Until then a fresh network's normalisation statistics lag its weights, and the faster it learns the worse it scores.
SETTLING_STEPS = 50
_TUNE_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new console output prints to stdout even at verbose=0.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial's run has its own table and TensorBoard files.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # The journal is always current, so Ctrl-C has nothing to wait for.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Tune's own state is never read.
}


class _Searcher(Searcher):
    """Hands Tune the study's trials: unfinished ones, then the defaults, then the grid's or Optuna's choices."""

    def __init__(self, study: Study, placement: Placement, deadline: float | None) -> None:
        super().__init__()
        self._study, self._placement, self._deadline = study, placement, deadline

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self._study.next_trial(self._deadline)):
            return Searcher.FINISHED
        machine = {"workers": self._placement.workers, "threads": self._placement.threads, "calibrate": False}
        settings = self._study.settings_for_workers(trial) | machine
        return {"number": trial.number, "settings": settings, "deadline": self._deadline}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Recorder` tells the study."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the saved state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles what it is given, for a restore that is never asked of it.


class EarlyStopping(ASHAScheduler):
    """ASHA on each trial's best validation so far, at its 1st, 3rd, 9th... validation.

    A trial is therefore stopped only when another is already better, so the best model is never a stopped trial's.
    """

    def __init__(self, study: Study) -> None:
        self._study = study
        last_rung = max(study.job.validations - 1, 1)
        super().__init__("rung", "mae", "min", last_rung, reduction_factor=KEPT_ONE_IN, stop_last_trials=False)
        for trial in filter(lambda trial: trial.is_finished, study.trials):
            stand_in = SimpleNamespace(trial_id=f"earlier-{trial.number}")
            self.on_trial_add(None, stand_in)
            for seen in range(1, len(trial.validations) + 1):
                self._judge(stand_in, trial.validations[:seen])

    def _judge(self, tune_trial: Any, validations: list[Validation]) -> str:
        latest = validations[-1]
        is_settling = not self._study.job.init and latest.step < SETTLING_STEPS
        if is_settling or latest.stage > 1 or not 0 < latest.index < self._study.job.validations:
            return self.CONTINUE
        # Index 0 is the starting model, which every trial shares.
        best = min(validation.mae for validation in validations if validation.index)
        return super().on_trial_result(None, tune_trial, {"rung": latest.index, "mae": best})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "validation/mae" not in result:  # Tune flattens a report for its scheduler.
            return self.CONTINUE
        ours = self._study.trials[trial.config["number"]]
        prefix = "validation/"
        ours.add(Validation(**{key.removeprefix(prefix): result[key] for key in result if key.startswith(prefix)}))
        decision = self._judge(trial, ours.validations)
        # Nothing may be called better than the defaults unless they had their full chance.
        return decision if ours.number else self.CONTINUE

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Recorder(tune.Callback):
    def __init__(self, study: Study, on_progress: OnProgress, on_trial: Callable[[Trial], None]) -> None:
        self._study, self._on_progress, self._on_trial = study, on_progress, on_trial
        self._running: dict[int, float] = {}

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        ours = self._study.trials[trial.config["number"]]
        ours.status, ours.error = "unfinished", ""
        ours.cpu_seconds += result["cpu_seconds"]
        self._running[ours.number] = result["progress"]
        if "validation" in result:
            ours.add(Validation(**result["validation"]))
        if "kept" in result and (kept := Validation(**result["kept"])) not in ours.validations:
            ours.validations.append(kept)  # An earlier driver was killed before it heard of this one.
        if result["done"]:
            ours.status, ours.error = result.get("status", "stopped"), result.get("error", "")
            self._end(ours)
        elif "validation" in result:
            self._study.journal.write(ours)
        self._show()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        ours = self._study.trials[trial.config["number"]]
        lines = str(trial.get_error() or "").strip().splitlines()
        ours.status, ours.error = "crashed", f"its process died: {lines[-1] if lines else 'no cause was given'}"
        self._end(ours)

    def _end(self, trial: Trial) -> None:
        self._running.pop(trial.number, None)
        self._study.journal.write(trial)
        write_tables(self._study)
        if choose_best(self._study) is trial:  # So that the folder works as a model even if the study is then killed.
            publish_best(self._study, trial)
        self._on_trial(trial)

    def _show(self) -> None:
        study = self._study
        finished = sum(trial.is_finished for trial in study.trials)
        total = finished + study.trials_left
        note = f"{finished} of {total} trials"
        if leaders := ranked(study.trials):
            note += f", best validation MAE {leaders[0].mae:.2f}"
        self._on_progress(Progress("Tuning", finished + sum(self._running.values()), total, note))

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(
    study: Study,
    placement: Placement,
    deadline: float | None,
    cutoff: float | None,
    on_progress: OnProgress,
    on_trial: Callable[[Trial], None],
) -> None:
    """Timed trials aim to end by `deadline`. Any trial still running at `cutoff` is left for a rerun to resume."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # A trial's failure is reported as its row.
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, _TUNE_SWITCHES):
        tune.Tuner(
            tune.with_resources(TrialRunner, tune.PlacementGroupFactory([placement.reservation])),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(study, placement, deadline),
                scheduler=EarlyStopping(study) if study.stops_early else None,
                num_samples=study.trials_left,
                max_concurrent_trials=placement.parallel,
                time_budget_s=cutoff and max(cutoff - time.time(), 1),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Recorder(study, on_progress, on_trial)],
                failure_config=tune.FailureConfig(max_failures=study.job.retries),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
