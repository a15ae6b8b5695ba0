"""Scores of detections against true boxes: AP50, log-average miss rate, and false positives at a recall."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from detection.boxes import Detections, Floats, as_boxes, coverage, iou, rescale
from detection.errors import DetectionError

MATCH_IOU = 0.5


@dataclass(frozen=True)
class Truth:
    """The labels of one frame. A detection on an ignored box or inside a crowd is neither right nor wrong."""

    boxes: Floats = field(default_factory=as_boxes)
    ignored: Floats = field(default_factory=as_boxes)  # Single objects that are not scored; matched by IoU.
    crowds: Floats = field(default_factory=as_boxes)  # Regions; matched by the share of the detection inside them.

    def rescaled(self, from_hw: tuple[float, float], to_hw: tuple[float, float]) -> Truth:
        return Truth(*(rescale(boxes, from_hw, to_hw) for boxes in (self.boxes, self.ignored, self.crowds)))


def judge(found: Detections, truth: Truth) -> NDArray[np.int8]:
    """For each detection 1 if right, 0 if wrong and -1 if not scored. As in COCO, better scores choose first."""
    excuses = np.hstack([iou(found.boxes, truth.ignored), coverage(found.boxes, truth.crowds)])
    verdicts = np.where((excuses >= MATCH_IOU).any(axis=1), -1, 0).astype(np.int8)
    overlaps = iou(found.boxes, truth.boxes)
    for index in np.argsort(-found.scores, kind="stable"):
        if overlaps[index].max(initial=0) >= MATCH_IOU:
            verdicts[index] = 1
            overlaps[:, overlaps[index].argmax()] = 0
    return verdicts


@dataclass(frozen=True)
class Curve:
    """Every scored detection of a data set, best first, with running totals."""

    scores: Floats
    true_positives: NDArray[np.int64]
    false_positives: NDArray[np.int64]
    objects: int
    frames: int

    @classmethod
    def of(cls, frames: Iterable[tuple[Detections, Truth]]) -> Curve:
        judged = [(found.scores, judge(found, truth), len(truth.boxes)) for found, truth in frames]
        objects = sum(number for _, _, number in judged)
        if not objects:
            raise DetectionError("the labels hold no scored box of this class, so there is nothing to measure")
        scores = np.concatenate([scores[verdicts >= 0] for scores, verdicts, _ in judged])
        right = np.concatenate([verdicts[verdicts >= 0] for _, verdicts, _ in judged]) == 1
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], np.cumsum(right[order]), np.cumsum(~right[order]), objects, len(judged))

    @property
    def recalls(self) -> NDArray[np.float64]:
        return self.true_positives / self.objects

    def ap50(self) -> float:
        """COCO's average precision, 0 to 100: the best precision from each of 101 recalls on."""
        precisions = self.true_positives / (self.true_positives + self.false_positives)
        envelope = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0.0)
        return 100 * float(envelope[np.searchsorted(self.recalls, np.linspace(0, 1, 101))].mean())

    def log_average_miss_rate(self) -> float:
        """Caltech's measure, 0 to 100: the geometric mean miss rate at 0.01 to 1 false positives a frame."""
        reached = np.searchsorted(self.false_positives / self.frames, np.logspace(-2, 0, 9), side="right")
        misses = 1 - np.append(0.0, self.recalls)[reached]
        return 100 * float(np.exp(np.log(np.maximum(misses, 1e-10)).mean()))

    def at_threshold(self, threshold: float) -> tuple[float, int]:
        """The recall and the number of false positives of the detections over a score."""
        kept = int((self.scores > threshold).sum())
        return (float(self.recalls[kept - 1]), int(self.false_positives[kept - 1])) if kept else (0.0, 0)

    def false_positives_at(self, recall: float) -> int | None:
        """How many wrong boxes come before the detector reaches a recall; None if it never does."""
        if recall <= 0:
            return 0
        index = int(np.searchsorted(self.recalls, recall - 1e-9))
        return int(self.false_positives[index]) if index < len(self.scores) else None

    def threshold_for(self, false_positives_per_frame: float) -> float:
        """The lowest score over which there are at most that many false positives a frame."""
        allowed = int(np.searchsorted(self.false_positives / self.frames, false_positives_per_frame, side="right"))
        if allowed == len(self.scores):
            raise DetectionError(
                f"the detector never makes {false_positives_per_frame:g} false positives a frame on these labels, "
                "so they fix no threshold; ask for fewer"
            )
        return float(self.scores[allowed])
