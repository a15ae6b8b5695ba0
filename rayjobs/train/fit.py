"""Trains one model on a list of images: chooses where the loop runs, and prepares its result for counting."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from crowd.saved import SavedModel
from rayjobs.errors import BadInputError, JobError
from rayjobs.io import storage
from rayjobs.progress import Progress
from rayjobs.runtime import local_cpus, torch_threads_restored, wants_ray
from rayjobs.train.distributed import inside_ray_worker, run_on_ray, sharers_of_this_node
from rayjobs.train.files import RunFiles
from rayjobs.train.job import Listener, TrainResult
from rayjobs.train.loader import read_example
from rayjobs.train.loop import run_stages
from rayjobs.train.plan import Plan
from rayjobs.train.team import Team

CALIBRATION_IMAGES = 24


def fit(plan: Plan, listener: Listener) -> TrainResult:
    files = RunFiles(plan.job.out)
    result = TrainResult(files.model, tuple(files.finished_stages()))
    if len(result.stages) < plan.config.stages:
        result = _run(plan, listener)
    if plan.job.calibrate and not result.stopped:
        _calibrate(plan, files, listener)
    return result


def _run(plan: Plan, listener: Listener) -> TrainResult:
    job, nested = plan.job, inside_ray_worker()
    gpus = 0 if job.device == "cpu" else torch.cuda.device_count()
    streams = plan.exceeds_cache(sharers_of_this_node())
    # A trial or a fold already has its place in a cluster, and must not wait for another.
    if (job.workers or gpus) > 1 or (not nested and (streams or wants_ray(job.address))):
        return run_on_ray(plan, listener)
    if job.device == "cuda" and not gpus:
        raise JobError("device is cuda, but this machine has no GPU that torch can use")
    with torch_threads_restored() as threads:
        team = Team(torch.device("cuda" if gpus else "cpu"), job.threads or min(threads, local_cpus()))
        return run_stages(replace(plan, stream=streams), team, listener)


def _calibrate(plan: Plan, files: RunFiles, listener: Listener) -> None:
    """Add int8 ranges, from as many training images as there is time for. Without them the model counts in floats."""
    from crowd.engines.calibrate import calibrate

    saved = SavedModel(storage.read_bytes(files.model))
    if saved.int8_ranges:
        return

    def pictures() -> Iterator[NDArray[np.uint8]]:
        for image in plan.training[:: max(1, len(plan.training) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES]:
            with suppress(BadInputError):  # Training has warned of it.
                yield read_example(image).pixels

    listener.progress(Progress("Calibrating for int8", 0, None))
    storage.write_bytes(files.model, calibrate(saved, pictures(), plan.ends_at).data)
