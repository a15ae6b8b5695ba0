"""Trains ic-CNN on labelled images, in this process or on Ray Train."""

import logging
import time
from collections.abc import Callable

from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.train.job import (
    Listener,
    OnValidation,
    Score,
    StageResult,
    TrainJob,
    TrainResult,
    Validation,
    named_config,
)

__all__ = ["OnValidation", "Score", "StageResult", "TrainJob", "TrainResult", "Validation", "named_config", "train"]

_log = logging.getLogger(__name__)


def train(
    job: TrainJob,
    on_progress: OnProgress = ignore_progress,
    on_validation: OnValidation | None = None,
    on_warning: Callable[[str], None] = _log.warning,
) -> TrainResult:
    """Train, or go on with the run that `job.out` holds. The callbacks are called in this thread.

    Faults in the labels reach `on_warning` before the first step.
    """
    ends_at = time.time() + 60 * job.minutes if job.minutes else None
    on_progress(Progress("Reading labels", 0, None))
    # These import torch, which takes seconds that belong to the budget.
    from rayjobs.io.labels import read_mixed
    from rayjobs.train.fit import fit
    from rayjobs.train.plan import make_plan
    from rayjobs.train.protocols import run_protocol

    warned: set[str] = set()

    def warn_once(warning: str) -> None:
        if warning not in warned:
            warned.add(warning)
            on_warning(warning)

    listener = Listener(on_progress, on_validation or (lambda validation: False), warn_once)
    if job.protocol:
        return run_protocol(job, job.protocol, ends_at, listener)
    return fit(make_plan(job, read_mixed(job.data, "train", warn_once), ends_at), listener)
