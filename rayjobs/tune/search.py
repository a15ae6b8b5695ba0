"""Chooses the next settings to try. It keeps no state, so a resumed study searches as an unbroken one does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rayjobs.tune.job import Search
from rayjobs.tune.ranking import Candidate
from rayjobs.tune.space import Settings, Space

RANDOM_STARTS = 4  # Optuna's own 10 would leave a study of 12 trials nearly all random.
DRAWS = 20  # For settings that have not been tried.
SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class Proposer:
    space: Space
    defaults: Settings  # The default of every swept setting.
    search: Search
    seed: int

    def propose(self, tried: Sequence[Candidate]) -> Settings | None:
        """None once everything has been tried."""
        if not tried:
            return self.defaults
        seen = {tuple(candidate.settings.items()) for candidate in tried}
        draws = () if self.search == "grid" else self._draws(tried)
        for source in (draws, () if self.space.ranges else self.space.grid()):
            for changes in source:
                if tuple((settings := self.defaults | changes).items()) not in seen:
                    return settings
        return None

    def _draws(self, tried: Sequence[Candidate]) -> Iterator[Settings]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = (self.seed * 100_003 + len(tried)) % 2**32
        if self.search == "random":
            sampler = optuna.samplers.RandomSampler(seed)
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_STARTS)
        study, distributions = optuna.create_study(sampler=sampler), self._distributions()
        for candidate in tried:
            if all(trial.is_finished for trial in candidate.trials):
                point = self._point(candidate.settings)
                # A failure counts as the worst result, or the search would keep coming back to it.
                value = float("inf") if candidate.mae is None else candidate.mae
                known = {name: distributions[name] for name in point}
                study.add_trial(optuna.trial.create_trial(params=point, distributions=known, value=value))
        for _ in range(DRAWS):
            yield self._settings(study.ask(distributions).params)

    def _distributions(self) -> dict[str, Any]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        return {axis: CategoricalDistribution(range(len(options))) for axis, options in self.space.choices.items()} | {
            name: (IntDistribution if isinstance(span.min, int) else FloatDistribution)(span.min, span.max, span.log)
            for name, span in self.space.ranges.items()
        }

    def _point(self, settings: Settings) -> dict[str, Any]:
        """Where the settings lie in the space. The defaults may lie off some of its axes."""
        point = {
            name: settings[name]
            for name, span in self.space.ranges.items()
            if settings[name] is not None and span.min <= settings[name] <= span.max
        }
        for axis, options in self.space.choices.items():
            matching = [index for index, option in enumerate(options) if option.items() <= settings.items()]
            if matching:
                point[axis] = max(matching, key=lambda index: len(options[index]))
        return point

    def _settings(self, point: dict[str, Any]) -> Settings:
        settings: Settings = {}
        for axis, options in self.space.choices.items():
            settings |= options[point[axis]]
        for name, span in self.space.ranges.items():
            value = point[name] if isinstance(span.min, int) else float(f"{point[name]:.{SIGNIFICANT_DIGITS}g}")
            settings[name] = min(max(value, span.min), span.max)
        return settings
