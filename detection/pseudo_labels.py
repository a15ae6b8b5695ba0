"""From clusters and their ranking to what each frame teaches."""

from collections.abc import Iterable

import numpy as np

from detection.augment import Lesson
from detection.boxes import coverage
from detection.clusters import Clustered, Flags
from detection.detectors.base import Targets
from detection.recipe import Recipe
from detection.state import State

CROWDED = 0.2  # A doubtful box with this much of it inside a positive one may be a half-hidden neighbour.


def round_lessons(
    boxes: Clustered, frames: Iterable[int], positive_clusters: Flags, sigmas: float
) -> dict[int, Lesson]:
    """The paper's labels: a box is whatever its cluster is, and outliers are ignored."""
    ignored = boxes.outliers(sigmas)
    positive = positive_clusters[boxes.clusters] & ~ignored
    return {frame: _lesson(boxes, frame, positive, ignored, positive) for frame in frames}


def final_lessons(state: State, recipe: Recipe) -> dict[int, Lesson]:
    """Labels box by box, from its own score and its cluster's mean score over the rounds.

    The clusters that complete the alignment are mostly wrong, since the source's count includes its false positives.
    So only the head of the ranking is positive, and the doubtful middle is left out. In noisy frames the source
    errs the other way, by missing objects: more of the ranking is positive, and none of its boxes is background.
    """
    boxes = state.boxes
    earned = np.mean([round_.scores for round_ in state.rounds], axis=0)[boxes.clusters]
    ranks = np.argsort(np.argsort(-(earned + boxes.scores), kind="stable"))
    counted = max(1, int((boxes.scores > recipe.threshold).sum()))
    positive = ranks < (recipe.final_noisy_share if state.is_noisy else recipe.final_share) * counted
    doubtful = (ranks < counted) | (earned > recipe.final_doubt) | state.is_noisy
    for frame in np.unique(boxes.frames):
        rows = boxes.rows(frame)
        doubtful[rows] |= (coverage(boxes.boxes[rows], boxes.boxes[rows][positive[rows]]) > CROWDED).any(axis=1)
    surest = positive & (boxes.scores > recipe.seed_score)
    return {frame: _lesson(boxes, frame, positive, doubtful & ~positive, surest) for frame in state.training}


def _lesson(boxes: Clustered, frame: int, positive: Flags, ignored: Flags, surest: Flags) -> Lesson:
    rows = boxes.rows(frame)
    here = boxes.boxes[rows]
    targets = Targets(here[positive[rows]], here[~positive[rows] & ~ignored[rows]], here[ignored[rows]])
    return Lesson(targets, here[surest[rows]])
