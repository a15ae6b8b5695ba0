"""What a study is asked."""

import math
from dataclasses import dataclass, fields
from typing import Literal

from crowd.errors import CrowdError
from rayjobs.errors import SettingsError
from rayjobs.train import TrainJob

Search = Literal["auto", "grid", "optuna", "random"]

MAX_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True)
class TuneJob(TrainJob):
    """The training settings are the defaults: the first trial runs them, and the others depart from them.

    `steps` is for each trial and `minutes` for the whole study, so a study may have both.
    """

    space: str | None = None  # A search-space file, or a shipped one's name.
    search: Search = "auto"
    trials: int | None = None  # Settings to try, the defaults included. Default: the whole grid, or 12.
    seeds: int | None = None  # Train each of them this many times, from `seed` upwards.
    early_stopping: bool | None = None  # Default: in a search, but not in a grid, whose rows are there to be compared.
    parallel: int | None = None  # Trials at a time. Default: what the cluster has room for.
    trials_per_gpu: int = 1

    def __post_init__(self) -> None:
        self.training()
        try:
            self.require("finite and above 0", lambda value: 0 < value < math.inf, "minutes")
            counts = ("trials", "seeds", "parallel", "trials_per_gpu")
            self.require(f"from 1 to {MAX_TRIALS}", lambda value: 1 <= value <= MAX_TRIALS, *counts)
        except CrowdError as error:
            raise SettingsError(str(error)) from error
        if self.protocol:
            raise SettingsError("a study never looks at test images, so it takes no protocol")
        if self.trials_per_gpu > 1 and (self.workers or 1) > 1:
            raise SettingsError("give a trial several workers, or a GPU several trials, not both")

    def training(self) -> TrainJob:
        names = [field.name for field in fields(TrainJob) if field.name != "minutes"]
        return TrainJob(**{name: getattr(self, name) for name in names})
