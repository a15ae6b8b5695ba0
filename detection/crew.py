"""Shards that work together, wherever they run, and the fine-tuning that they share."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from detection.augment import Lesson
from detection.recipe import Augmentation
from detection.shard import Shard, View, Weights

VIEWS: dict[Augmentation, tuple[View, ...]] = {
    "none": ("plain",),
    "flip": ("plain", "mirrored"),
    "strong": ("mirrored", "strong", "strong", "strong"),
}
TRAINER = 0  # The one worker that takes the optimiser's steps.
WARM_UP_STEPS = 4


class Pool(Protocol):
    """Calls methods of shards. Each shard does its calls in the order given."""

    size: int

    def submit(self, worker: int, method: str, *arguments: Any) -> Any:
        """Start a call. What it returns stands for the result, also as an argument of another call."""
        ...

    def result(self, submitted: Any) -> Any: ...


class LocalPool:
    """Shards in this process."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self.size = len(shards)

    def submit(self, worker: int, method: str, *arguments: Any) -> Any:
        return getattr(self._shards[worker], method)(*arguments)

    def result(self, submitted: Any) -> Any:
        return submitted


@dataclass(frozen=True, kw_only=True)
class Fit:
    steps: int
    batch: int
    learning_rate: float
    location_weight: float
    augmentation: Augmentation
    graded: bool = False
    decays: bool = False  # Warm up, then fall to zero.

    def rate_at(self, step: int) -> float:
        return self.learning_rate * (min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / self.steps) if self.decays else 1)


class Crew:
    """No choice made here depends on how many workers there are, so neither does the result."""

    def __init__(self, pool: Pool, owners: Mapping[int, int]) -> None:
        """owners: the worker that holds each frame."""
        self._pool = pool
        self.owners = owners

    def _everyone(self, method: str, *arguments: Any) -> list[Any]:
        calls = [self._pool.submit(worker, method, *arguments) for worker in range(self._pool.size)]
        return [self._pool.result(call) for call in calls]

    def gather(self, method: str, *arguments: Any) -> dict[int, Any]:
        """Every shard's answers, by frame, in order."""
        return dict(sorted(item for answers in self._everyone(method, *arguments) for item in answers.items()))

    def count(self, frames: Sequence[int], threshold: float) -> int:
        return sum(map(len, self.gather("predict", frames, threshold).values()))

    def load(self, weights: Weights | None, score_shift: float = 0.0) -> None:
        self._everyone("load", weights, score_shift)

    def weights(self) -> Weights:
        return self._pool.result(self._pool.submit(TRAINER, "weights"))

    def fine_tune(
        self, lessons: Mapping[int, Lesson], fit: Fit, seed: Sequence[int], on_step: Callable[[int], None]
    ) -> float:
        """Train one worker on examples that all of them prepare, then share its weights. Returns the mean loss."""
        rng = np.random.default_rng(seed)
        choices = [(frame, view) for frame in lessons for view in VIEWS[fit.augmentation]]
        epochs = [rng.permutation(len(choices)) for _ in range(fit.steps * fit.batch // len(choices) + 1)]
        draws = (choices[index] for index in np.concatenate(epochs))
        self._pool.result(self._pool.submit(TRAINER, "start_training", int(rng.integers(2**31))))
        pending: deque[Any] = deque()
        losses = []
        for step in range(fit.steps):
            examples = [
                self._pool.submit(self.owners[frame], "example", frame, view, lessons[frame], int(rng.integers(2**31)))
                for _, (frame, view) in zip(range(fit.batch), draws, strict=False)
            ]
            settings = fit.rate_at(step), fit.location_weight, fit.graded
            pending.append(self._pool.submit(TRAINER, "step", *settings, *examples))
            # Far enough ahead to keep every worker busy, and no further: an example may be tens of megabytes.
            if len(pending) > 1 + self._pool.size // fit.batch:
                losses.append(self._pool.result(pending.popleft()))
            on_step(step + 1)
        losses += [self._pool.result(call) for call in pending]
        self._everyone("load", self._pool.submit(TRAINER, "weights"))
        return float(np.mean(losses))
