"""A count with its 90% interval.

How an error grows with the count and with crowding is fixed here. How large it is for a model is one
number, `interval_width`, which is measured on images that the model was not trained on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

COVERAGE = 0.9
ENOUGH_FOR_A_QUANTILE = 30
CROWDING = (150.0, 4000.0)  # Over this range, a denser crowd means a larger share of error.
USUAL_CROWDING = 1000.0
FEW_PEOPLE = 10  # Errors are a share of a crowd, but do not shrink to nothing with a handful.


@dataclass(frozen=True)
class Estimate:
    count: float
    scale: float  # By which the picture was resized for the network.
    crowding: float  # People in a megapixel at that scale.
    interval_width: float | None  # None if the model has no calibration.

    @property
    def spread(self) -> float:
        """What errors are in proportion to."""
        return (self.count + FEW_PEOPLE) * math.sqrt(min(max(self.crowding, CROWDING[0]), CROWDING[1]) / USUAL_CROWDING)

    @property
    def count_low(self) -> float | None:
        return None if self.interval_width is None else max(0.0, self.count - self.interval_width * self.spread)

    @property
    def count_high(self) -> float | None:
        return None if self.interval_width is None else self.count + self.interval_width * self.spread


def calibrated_width(errors: Sequence[float]) -> float:
    """The width that holds 90% of new images, from held-out images' |count - true count| / spread."""
    number = len(errors)
    if number >= ENOUGH_FOR_A_QUANTILE:  # Split conformal prediction.
        return sorted(errors)[math.ceil(COVERAGE * (number + 1)) - 1]
    # Exact for exponentially distributed errors, and wider the fewer there are.
    return sum(errors) * ((1 - COVERAGE) ** (-1 / number) - 1)
