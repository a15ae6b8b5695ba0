"""Hyperparameter studies: many training runs on Ray Tune, ranked by validation MAE."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from rayjobs.errors import JobError
from rayjobs.io.labels import read_mixed
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.runtime import ray_session
from rayjobs.train import TrainJob, train
from rayjobs.tune.job import TuneJob
from rayjobs.tune.journal import Trial
from rayjobs.tune.placement import place
from rayjobs.tune.ranking import Candidate, ranked
from rayjobs.tune.results import TuneResult, choose_best, publish_best, write_tables
from rayjobs.tune.study import Study

__all__ = ["Candidate", "Trial", "TuneJob", "TuneResult", "tune"]

_log = logging.getLogger(__name__)

# Kept back from a budget in minutes: seconds, and at most this share of it.
STARTING_RESERVE = (15.0, 0.1)  # Tune's actors start and import torch.
OVERRUN_RESERVE = (10.0, 0.05)  # A trial's last validation may take longer than it expected.
CLOSING_RESERVE = (10.0, 0.1)  # Tune and Ray shut down, and the best model is copied.
CALIBRATION_SECONDS = 120.0  # With less time left, the best model is not prepared for int8.


def tune(
    job: TuneJob,
    on_progress: OnProgress = ignore_progress,
    on_trial: Callable[[Trial], None] = lambda trial: None,
    on_warning: Callable[[str], None] = _log.warning,
) -> TuneResult:
    """Run the study, or go on with the one that `job.out` holds. `on_trial` hears of each trial as it ends."""
    ends_at = time.time() + 60 * job.minutes if job.minutes else None
    on_progress(Progress("Reading labels", 0, None))
    # This imports torch, which takes seconds that belong to the budget.
    from rayjobs.train.plan import fingerprint, hold_out

    study = Study(job)
    images = read_mixed(job.data, "train", on_warning)
    hold_out(images, job.validation)  # Too few images would fail every trial.
    study.open(fingerprint(images))
    if study.trials_left:
        _run(study, ends_at, on_progress, on_trial)
    write_tables(study)

    if not (best := choose_best(study)):
        causes = (f"trial {trial.number}: {trial.error}" for trial in study.trials if trial.error)
        raise JobError(f"no trial has a model ({next(causes, 'time ran out, and the same command resumes the study')})")
    publish_best(study, best)
    has_time = ends_at is None or ends_at - time.time() > CALIBRATION_SECONDS
    if job.calibrate and best.status == "complete" and has_time:
        # The run is finished, so this only calibrates it. Doing so in every trial would slow the study.
        train(replace(TrainJob(**study.settings_for_workers(best)), workers=1), on_progress, on_warning=lambda _: None)
        publish_best(study, best)
    return TuneResult(study.out, tuple(study.trials), tuple(ranked(study.trials)), best, study.trials_left)


def _run(study: Study, ends_at: float | None, on_progress: OnProgress, on_trial: Callable[[Trial], None]) -> None:
    def reserve(seconds: float, share: float) -> float:
        return min(seconds, share * 60 * (study.job.minutes or 0))

    on_progress(Progress("Starting Ray", 0, None))
    with ray_session(study.job.address) as cluster:
        import ray

        from rayjobs.tune.tuner import run_trials

        cluster.require_shared(study.out, "the output")
        for folder in study.defaults.data:
            cluster.require_shared(folder, "the data")
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        placement = place(study.job, study.trials_wanted, study.search != "grid", nodes)
        cutoff = deadline = None
        if ends_at is not None:
            cutoff = ends_at - reserve(*CLOSING_RESERVE)
            deadline = cutoff - reserve(*OVERRUN_RESERVE)
            study.share_time(deadline - time.time() - reserve(*STARTING_RESERVE), placement.parallel)
        run_trials(study, placement, deadline, cutoff, on_progress, on_trial)
