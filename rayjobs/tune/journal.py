"""The study's journal: a small file for each trial, beside that trial's training run.

Tune's own saved state is pickled and cannot gain trials, so a study resumes from these files instead.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.runs import check_format
from rayjobs.train import Validation
from rayjobs.tune.space import Settings

FORMAT = 1

Status = Literal["complete", "stopped", "failed", "crashed", "unfinished"]
"""`failed` would happen again, as a divergence does. `crashed` might not, so a rerun tries it again."""


@dataclass
class Trial:
    number: int  # From 0, which runs the defaults.
    settings: Settings  # A value for every swept setting but the seed.
    seed: int
    minutes: float | None  # Its share of the study's time, where it has no number of steps.
    status: Status = "unfinished"
    validations: list[Validation] = field(default_factory=list)
    cpu_seconds: float = 0.0
    error: str = ""

    @property
    def is_finished(self) -> bool:
        return self.status in ("complete", "stopped", "failed")

    @property
    def best(self) -> Validation | None:
        """That of the weights that training keeps: the best of the last stage."""
        if self.status in ("failed", "crashed"):
            return None
        return min(self.validations, key=lambda validation: (-validation.stage, validation.mae), default=None)

    def add(self, validation: Validation) -> None:
        """A resumed run repeats whatever came after its last checkpoint."""
        place = validation.stage, validation.index
        self.validations = [*(old for old in self.validations if (old.stage, old.index) < place), validation]


class Journal:
    def __init__(self, out: str) -> None:
        self.out = out

    def run_folder(self, number: int) -> str:
        return storage.join(self.out, "trials", f"{number:03}")

    def _record(self, number: int) -> str:
        return storage.join(self.out, "journal", f"{number:03}.json")

    def write(self, trial: Trial) -> None:
        storage.write_bytes(self._record(trial.number), json.dumps({"format": FORMAT, "trial": asdict(trial)}).encode())

    def read(self) -> list[Trial]:
        trials: list[Trial] = []
        while storage.exists(location := self._record(len(trials))):
            try:
                record = json.loads(storage.read_bytes(location))
                check_format(record, FORMAT, location)
                validations = [Validation(**validation) for validation in record["trial"]["validations"]]
                trials.append(Trial(**record["trial"] | {"validations": validations}))
            except (ValueError, KeyError, TypeError) as error:
                raise JobError(f"{location} is damaged: restore it, or choose another output folder") from error
        return trials
