"""What a training job is asked, what it says on the way, and what it answers. Importing it does not import torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from crowd.config import Architecture, Branches, LowStride, Output, check_scale
from crowd.errors import CrowdError
from crowd.training.recipe import Recipe
from rayjobs.errors import SettingsError
from rayjobs.progress import OnProgress
from rayjobs.settings import shipped_or_given

Protocol = Literal["shanghaitech", "ucf_cc_50", "worldexpo"]


def named_config(name_or_location: str) -> str:
    """The file of a config that ships with the package, such as "paper"."""
    return shipped_or_given(name_or_location, Path(__file__).with_name("configs"))


@dataclass(frozen=True, kw_only=True)
class TrainJob(Recipe):
    """A recipe, and what to apply it to. The settings are flat, so a config file or a sweep can name any of them."""

    data: tuple[str, ...]
    out: str
    protocol: Protocol | None = None  # Also score the result on the data's test images, as the paper does.
    fold_order: str | None = None  # A file of image names, whose consecutive fifths are ucf_cc_50's test folds.

    # A network setting left at None follows `init`, or else is the full `fast` network's.
    model: Architecture | None = None
    stages: int | None = None
    scale: float | None = None  # A fixed working scale, for training and for counting with the result.
    low_stride: LowStride | None = None
    branches: Branches | None = None
    share_features: bool | None = None
    share_prediction: bool | None = None
    output: Output | None = None
    init: str | None = None  # A trained model to start from: a name, a run folder or a file.
    trunk: str = "imagenet"  # Without `init`: "imagenet", "random", or a safetensors file of the trunk.
    teacher: str | None = None  # A trained model whose maps are learnt beside the labels.

    steps: int | None = None  # For each stage.
    minutes: float | None = None  # For the whole job.
    validation: float = 0.1  # Below 1, the share of the images that is held out; otherwise their number.
    validations: int = 5  # For each stage, evenly spaced, the last at its end.
    start_competes: bool = True  # A trained start is kept if it validates best. Unfair if it has seen those images.

    address: str | None = None
    workers: int | None = None  # One for each GPU, or one.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = None  # For each worker.
    cache_gb: float | None = None  # Decoded images that a worker may hold. More than this streams through Ray Data.
    checkpoint_seconds: float = 60.0
    retries: int = 3  # How many times lost workers are replaced.
    calibrate: bool = True  # Prepare the finished model for int8 counting.

    def __post_init__(self) -> None:
        try:
            super().__post_init__()
            check_scale(self.scale)
            counts = ("stages", "steps", "minutes", "validation", "validations", "workers", "threads")
            self.require("finite and above 0", lambda value: 0 < value < math.inf, *counts)
            self.require("at least 0", lambda value: value >= 0, "cache_gb", "checkpoint_seconds", "retries")
        except CrowdError as error:
            raise SettingsError(str(error)) from error
        if not self.data:
            raise SettingsError("data is required (--data)")
        if self.steps and self.minutes:
            raise SettingsError("give steps or minutes, not both")
        if self.workers and self.workers > self.batch:
            raise SettingsError(f"{self.workers} workers cannot share a batch of {self.batch}: raise batch")

    def recipe_settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Recipe)}


@dataclass(frozen=True)
class Validation:
    stage: int  # From 1.
    index: int  # From 1 to the job's `validations`. 0 is a trained start, before any step.
    step: int
    progress: float  # From 0 to 1 through the stage.
    seconds: float  # Spent on the stage so far.
    mae: float
    rmse: float
    low_mae: float  # Of the low-resolution branch.


OnValidation = Callable[[Validation], bool | None]
"""Returns True to stop the run, which keeps its best model and can be resumed."""


@dataclass(frozen=True)
class Listener:
    """Whoever started the job."""

    progress: OnProgress
    validated: OnValidation
    warn: Callable[[str], None]


@dataclass(frozen=True)
class StageResult:
    best: Validation  # Of the weights that were kept.
    steps: int
    crops: int
    seconds: float
    cpu_seconds: float  # Of all workers together.
    waited_seconds: float  # That the first worker's steps spent waiting for crops.


@dataclass(frozen=True)
class Score:
    """A protocol's result on one part of the test data: a stage, a fold, a scene or all of them."""

    part: str
    images: int
    mae: float
    rmse: float


@dataclass(frozen=True)
class TrainResult:
    model: str | None  # Its location. Five folds make five models, in their own folders, and none here.
    stages: tuple[StageResult, ...]  # With folds, each fold's last stage.
    stopped: bool = False  # By `on_validation`.
    scores: tuple[Score, ...] = ()

    @property
    def val_mae(self) -> float:
        """The last stage's, or the mean of the folds'."""
        return fmean(stage.best.mae for stage in (self.stages[-1:] if self.model else self.stages))

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)
