"""A study's state on the driver: what has been tried, and which trial comes next. It knows nothing of Ray."""

import hashlib
import math
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache

from crowd.config import ModelConfig
from crowd.training.recipe import DEFAULT_CROP_PX
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.io.models import fetch_model
from rayjobs.io.runs import claim_run
from rayjobs.train.locations import located, portable
from rayjobs.tune.job import MAX_TRIALS, TuneJob
from rayjobs.tune.journal import Journal, Trial
from rayjobs.tune.ranking import candidates
from rayjobs.tune.search import Proposer
from rayjobs.tune.space import UNSWEPT, Settings, default_space, read_space

SEARCH_TRIALS = 12
ALWAYS_SHOWN = ("lambda_l", "lambda_h", "crop")
LEAST_SHARE = 0.5  # With less of its time left than this, a trial is not begun.


class Study:
    def __init__(self, job: TuneJob) -> None:
        self.job, self.out = job, storage.absolute(job.out)
        weights = portable({"init": job.init, "teacher": job.teacher, "trunk": job.trunk})
        self.defaults = replace(job.training(), data=tuple(map(storage.absolute, job.data)), **weights)
        self.space = read_space(job.space, self.defaults) if job.space else default_space(self.defaults)
        if job.seeds and self.space.seeds:
            raise SettingsError(f"give seeds as an option or in {job.space}, not both")
        self.seeds = self.space.seeds or tuple(range(job.seed, job.seed + (job.seeds or 1)))
        self._init = fetch_model(job.init) if job.init else None

        self.search = job.search
        if job.search == "auto":
            self.search = "grid" if self.space.size <= (job.trials or MAX_TRIALS) else "optuna"
        elif job.search == "grid" and self.space.ranges:
            raise SettingsError(f"a grid needs a list of values for {min(self.space.ranges)}, not a range")
        self.proposer = Proposer(self.space, self._default_values(), self.search, job.seed)
        self.settings_wanted = int(min(job.trials or self._whole_size(), self._grid_size()))
        if self.trials_wanted > MAX_TRIALS:
            raise SettingsError(f"a study may have at most {MAX_TRIALS} trials: give --trials")

        if job.early_stopping and len(self.seeds) > 1:
            raise SettingsError("a mean over seeds needs whole trials, so it cannot have early stopping")
        by_default = self.search != "grid" and len(self.seeds) == 1
        self.stops_early = by_default if job.early_stopping is None else job.early_stopping

        self.journal = Journal(self.out)
        self._shared_copy = cache(self._copy)
        self.trials: list[Trial] = []
        self._to_resume: deque[Trial] = deque()
        self.trial_minutes: float | None = None

    def _default_values(self) -> Settings:
        """With the values that training picks for itself spelled out, so that no trial repeats them."""
        from crowd.training.learner import FRESH_RATE, WARM_RATE

        network = self._init.config if self._init else ModelConfig(architecture=self.defaults.model or "fast")
        picked = asdict(network) | {"model": network.architecture, "crop": float(DEFAULT_CROP_PX)}
        picked["learning_rate"] = (WARM_RATE if self._init else FRESH_RATE)[network.architecture]
        given = {name: value for name, value in asdict(self.defaults).items() if value is not None}
        return {name: (picked | given).get(name) for name in (*ALWAYS_SHOWN, *self.space.names)}

    def _grid_size(self) -> float:
        if self.space.size > MAX_TRIALS:
            return self.space.size
        defaults = self.proposer.defaults
        return len({tuple((defaults | changes).items()) for changes in ({}, *self.space.grid())})

    def _whole_size(self) -> float:
        return self._grid_size() if self.search == "grid" else SEARCH_TRIALS

    @property
    def trials_wanted(self) -> int:
        return self.settings_wanted * len(self.seeds)

    def open(self, data_fingerprint: str) -> None:
        """Record the study in its folder, or take up the one that is there."""
        settings = {name: value for name, value in asdict(self.defaults).items() if name not in UNSWEPT}
        settings |= {"init": self._init and self._init.sha256, "data": data_fingerprint}
        settings |= {"teacher": self.job.teacher and fetch_model(self.job.teacher).sha256}
        settings |= {"validation": self.job.validation, "validations": self.job.validations}
        space = {"space": asdict(self.space) | {"seeds": self.seeds}, "timed": self._is_timed}
        claim_run(self.out, "tune", settings | space)
        self.trials = self.journal.read()
        for trial in self.trials:  # A space file's lines may have been reordered.
            trial.settings = self.proposer.defaults | trial.settings
        self._to_resume = deque(trial for trial in self.trials if not trial.is_finished)

    @property
    def _is_timed(self) -> bool:
        return bool(self.job.minutes and not self.job.steps)

    @property
    def trials_left(self) -> int:
        return max(self.trials_wanted, len(self.trials)) - sum(trial.is_finished for trial in self.trials)

    def share_time(self, seconds: float, parallel: int) -> None:
        """Trials of unequal length could not be compared, so the first trial's share holds for good."""
        if self._is_timed:
            share = max(seconds, 1) / 60 / math.ceil(self.trials_wanted / parallel)
            self.trial_minutes = self.trials[0].minutes if self.trials else round(share, 3)

    def next_trial(self, deadline: float | None) -> Trial | None:
        """None when there is nothing more to begin."""
        seconds_left = math.inf if deadline is None else deadline - time.time()
        if self._to_resume and seconds_left > 0:
            return self._to_resume.popleft()
        if self.trials and seconds_left <= LEAST_SHARE * 60 * (self.trial_minutes or 0):
            return None
        tried = candidates(self.trials)
        if tried and len(tried[-1].trials) < len(self.seeds):
            settings, seed = tried[-1].settings, self.seeds[len(tried[-1].trials)]
        elif len(tried) < self.settings_wanted and (proposed := self.proposer.propose(tried)):
            settings, seed = proposed, self.seeds[0]
        else:
            return None
        self.trials.append(trial := Trial(len(self.trials), settings, seed, self.trial_minutes))
        self.journal.write(trial)
        return trial

    def training_settings(self, trial: Trial) -> Settings:
        """Every field of the trial's `TrainJob`. Building that may fail, which is the trial's failure to report."""
        settings = asdict(self.defaults) | portable(trial.settings) | {"seed": trial.seed, "address": None}
        minutes = None if settings["steps"] else trial.minutes
        return settings | {"out": self.journal.run_folder(trial.number), "minutes": minutes}

    def settings_for_workers(self, trial: Trial) -> Settings:
        """Workers may not see this disk, so they start from copies of its weights in the study's folder."""
        settings = self.training_settings(trial)
        for name in located(settings):
            with suppress(JobError, OSError):  # The trial meets this too, and makes it its row.
                settings[name] = self._shared_copy(name, settings[name])
        return settings

    def _copy(self, name: str, location: str) -> str:
        data = fetch_model(location).data if name in ("init", "teacher") else storage.read_bytes(location)
        copy = storage.join(self.out, "starts", f"{hashlib.sha256(data).hexdigest()[:16]}.safetensors")
        storage.write_bytes(copy, data)
        return copy
