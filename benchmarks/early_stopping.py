"""How soon a study with early stopping reaches the validation MAE of a full-length random search.

    python benchmarks/early_stopping.py ../shared/data/crowd/ShanghaiTech/part_A_final OUT

Trials run one at a time on one thread, so the scores repeat exactly and CPU time is what an idle machine would take.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rayjobs.tune import Trial, TuneJob, tune


@dataclass(frozen=True)
class Milestone:
    """A study's totals when one of its trials ended."""

    trials: int
    best_mae: float
    steps: int
    cpu_seconds: float
    wall_seconds: float

    def __str__(self) -> str:
        return (
            f"MAE {self.best_mae:.3f} after {self.trials} trials, {self.steps} steps, "
            f"{self.cpu_seconds:.0f} s of CPU and {self.wall_seconds:.0f} s of wall time"
        )


def run(job: TuneJob) -> list[Milestone]:
    """From the study's journal, so an interrupted benchmark resumes."""
    trials = tune(job, on_trial=lambda trial: print(trial.number, trial.settings, trial.status, flush=True)).trials
    return [_totals(trials[:count]) for count in range(1, len(trials) + 1)]


def _totals(trials: Sequence[Trial]) -> Milestone:
    ends = [trial.validations[-1] for trial in trials if trial.validations]
    return Milestone(
        trials=len(trials),
        best_mae=min(trial.best.mae for trial in trials if trial.best),
        steps=sum(end.step for end in ends),
        cpu_seconds=sum(trial.cpu_seconds for trial in trials),
        wall_seconds=sum(end.seconds for end in ends),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labelled images")
    parser.add_argument("out", help="a new folder for both studies")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    small = {"crop": 128, "batch": 4, "steps": 150, "validation": 8, "parallel": 1, "threads": 1, "calibrate": False}
    space = str(Path(__file__).with_suffix(".yaml"))
    job = TuneJob(data=(options.data,), out=options.out, space=space, trials=12, seed=options.seed, **small)

    full = run(replace(job, out=f"{options.out}/random", search="random", early_stopping=False))[-1]
    early = run(replace(job, out=f"{options.out}/early"))

    print(f"Full-length random search: {full}")
    print(f"Optuna with early stopping: {early[-1]}")
    if reached := next((milestone for milestone in early if milestone.best_mae <= full.best_mae), None):
        cpu, wall = reached.cpu_seconds / full.cpu_seconds, reached.wall_seconds / full.wall_seconds
        print(f"It matched the random search with {reached}: {cpu:.0%} of its CPU time, {wall:.0%} of its wall time")
    else:
        print("It did not match the random search")


if __name__ == "__main__":
    main()
