"""Orders the settings that were tried by their validation MAE, averaged over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from rayjobs.tune.journal import Trial
from rayjobs.tune.space import Settings


@dataclass(frozen=True)
class Candidate:
    """One choice of settings, and its trials: one for each seed."""

    settings: Settings
    trials: tuple[Trial, ...]

    @property
    def maes(self) -> list[float]:
        return [trial.best.mae for trial in self.trials if trial.best]

    @property
    def mae(self) -> float | None:
        """None unless every seed has a score: settings that diverge on one seed are not as good as their others."""
        return fmean(self.maes) if len(self.maes) == len(self.trials) else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return stdev(self.maes) if len(self.maes) > 1 else None


def candidates(trials: Sequence[Trial]) -> list[Candidate]:
    """In the order in which they were first tried."""
    groups = defaultdict(list)
    for trial in trials:
        groups[tuple(trial.settings.items())].append(trial)
    return [Candidate(dict(settings), tuple(group)) for settings, group in groups.items()]


def ranked(trials: Sequence[Trial]) -> list[Candidate]:
    """Best first. A tie goes to the earlier, and so to the defaults. One lucky seed does not outrank a mean of all."""
    scored = [candidate for candidate in candidates(trials) if candidate.mae is not None]
    return sorted(scored, key=lambda candidate: (-len(candidate.trials), candidate.mae))
