"""Fits a stage's schedule to a deadline."""

import time
from dataclasses import dataclass

MOST_TIME_VALIDATING = 0.25
FIRST_STEP_SECONDS = 1.0


@dataclass
class Budget:
    deadline: float  # Seconds since the epoch, so that it means the same to a worker that replaces a lost one.
    validation_seconds: float = 0.0
    has_stepped: bool = False

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.time(), 0.0)

    def affordable(self, validations: int) -> int:
        """How many of the validations still planned there is time for. The last one always runs."""
        fitting = MOST_TIME_VALIDATING * self.seconds_left / max(self.validation_seconds, 1e-6)
        return max(1, min(validations, int(fitting)))

    def advance(self, progress: float, step_seconds: float, validations: int) -> float:
        """Progress after a step: what remains of the schedule is spread over the training time that remains.

        So a pause, a slower machine or a resumed run changes the pace, and never makes the learning rate jump.
        """
        if not self.has_stepped:  # A first step may spend so long choosing kernels that it would use up the warm-up.
            self.has_stepped, step_seconds = True, min(step_seconds, FIRST_STEP_SECONDS)
        training_seconds = self.seconds_left - self.affordable(validations) * self.validation_seconds
        if training_seconds < step_seconds:
            return 1.0
        return progress + (1 - progress) * step_seconds / (training_seconds + step_seconds)
