"""Every constant of an adaptation, and the named methods."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from detection.errors import DetectionError

MethodName = Literal["default", "paper", "self-training", "true-labels"]
Augmentation = Literal["none", "flip", "strong"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the default method's."""

    threshold: float = 0.4  # The paper's o: boxes over it are counted for the alignment.
    min_score: float = 0.1  # Boxes over it are clustered and ranked.
    second_look: bool = True  # Also take boxes from a mirrored, blurred copy of each frame, which tames noise.
    validation_share: float = 0.2

    clusters: int = 100
    boxes_per_cluster: int = 5  # With fewer on average, there are fewer clusters.
    max_clustered: int = 10_000  # Past this many boxes, the centroids are fitted on a sample.
    outlier_sigmas: float = 1.0  # Boxes this many deviations past their cluster's mean distance are ignored.
    seed_score: float = 0.8  # The paper's h.

    match_iou: float = 0.3
    promote: int = 6  # Clusters a round.
    max_rounds: int = 50
    steps: int = 15  # A round.
    batch: int = 4  # Frames a step.
    learning_rate: float = 2e-4
    location_weight: float = 1.0
    augmentation: Augmentation = "flip"
    train_trunk: bool = False

    final_steps: int = 80  # Of a last fit from the source's weights on the finished ranking. 0 keeps the last round.
    final_learning_rate: float = 3e-4
    final_location_weight: float = 3.0
    final_augmentation: Augmentation = "strong"
    final_graded: bool = True  # Teach loose boxes a lower score than tight ones.
    final_share: float = 0.8  # Of the boxes over the threshold, how many of the best ranked are positive.
    final_noisy_share: float = 1.15  # The same, if the second look finds more boxes than the first.
    final_doubt: float = 0.15  # The others are background only if their cluster's score stayed below this.
    land: bool = True  # Shift the scores so that the box number is met, not overshot.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("threshold", "min_score", "validation_share", "seed_score", "match_iou", "final_doubt"):
                wanted = None if 0 < value < 1 else "between 0 and 1"
            elif name in ("final_steps", "outlier_sigmas", "location_weight", "final_location_weight"):
                wanted = None if value >= 0 else "0 or more"
            else:
                wanted = None if isinstance(value, bool | str) or 0 < value < math.inf else "more than 0"
            if wanted:
                raise DetectionError(f"{name} must be {wanted}, got {value}")


_PAPER = Recipe(
    second_look=False,
    seed_score=0.95,
    promote=3,
    steps=30,
    learning_rate=1e-4,
    augmentation="none",
    final_steps=0,
    land=False,
)

# The last two have no rounds: each is one final fit, on the source's boxes over the threshold or on true ones.
METHODS: dict[MethodName, Recipe] = {
    "default": Recipe(),
    "paper": _PAPER,
    "self-training": replace(
        _PAPER, final_steps=80, final_location_weight=1.0, final_augmentation="none", final_graded=False
    ),
    "true-labels": Recipe(second_look=False, land=False),
}
