"""Boxes as NumPy arrays of x1, y1, x2, y2, and what is measured between them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Detections:
    """What a detector found in one frame, best first. Finding nothing is an ordinary value."""

    boxes: Floats  # (N, 4)
    scores: Floats  # (N,), 0 to 1

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self.scores), 4):
            raise ValueError(f"{len(self.scores)} scores need boxes of shape (N, 4), got {self.boxes.shape}")

    def __len__(self) -> int:
        return len(self.scores)

    def over(self, threshold: float) -> Detections:
        keep = self.scores > threshold
        return Detections(self.boxes[keep], self.scores[keep])

    def within(self, size_hw: tuple[int, int]) -> Detections:
        """Cut at the edges of an image, without the boxes that lie wholly outside it."""
        boxes = as_boxes(self.boxes.clip(0, [size_hw[1], size_hw[0]] * 2))
        keep = areas(boxes) > 0
        return Detections(boxes[keep], self.scores[keep])


def as_boxes(rows: object = ()) -> Floats:
    """Any rows of four numbers, or none, as an (N, 4) array."""
    return np.asarray(rows, dtype=np.float32).reshape(-1, 4)


def rescale(boxes: Floats, from_hw: tuple[float, float], to_hw: tuple[float, float]) -> Floats:
    factor_x, factor_y = to_hw[1] / from_hw[1], to_hw[0] / from_hw[0]
    return boxes * np.array([factor_x, factor_y, factor_x, factor_y], dtype=np.float32)


def areas(boxes: Floats) -> Floats:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: Floats, second: Floats) -> Floats:
    """(N, M) shared areas."""
    sides = np.minimum(first[:, None, 2:], second[None, :, 2:]) - np.maximum(first[:, None, :2], second[None, :, :2])
    return sides.clip(min=0).prod(axis=2)


def iou(first: Floats, second: Floats) -> Floats:
    """(N, M) intersection over union; 0 between boxes with no area."""
    shared = intersections(first, second)
    return shared / (areas(first)[:, None] + areas(second)[None] - shared).clip(min=1e-9)


def coverage(boxes: Floats, regions: Floats) -> Floats:
    """(N, M) share of each box that lies inside each region."""
    return intersections(boxes, regions) / areas(boxes)[:, None].clip(min=1e-9)


def matched_scores(boxes: Floats, found: Detections, min_iou: float) -> Floats:
    """Each box's new confidence: that of the detection which overlaps it most, or 0 if none does by over min_iou."""
    if not len(found):
        return np.zeros(len(boxes), dtype=np.float32)
    overlaps = iou(boxes, found.boxes)
    return np.where(overlaps.max(axis=1) > min_iou, found.scores[overlaps.argmax(axis=1)], np.float32(0))


def merge(first: Detections, second: Detections, min_iou: float) -> Detections:
    """Two looks at one frame as one. Boxes that overlap become their weighted mean, with the best of their scores."""
    boxes, scores = np.vstack([first.boxes, second.boxes]), np.append(first.scores, second.scores)
    overlaps = iou(boxes, boxes) > min_iou
    is_left, merged, best = np.ones(len(scores), dtype=bool), [], []
    for index in np.argsort(-scores, kind="stable"):
        if is_left[index]:
            group = is_left & overlaps[index]
            group[index] = True
            is_left &= ~group
            merged.append(np.average(boxes[group], axis=0, weights=scores[group]))
            best.append(index)
    return Detections(as_boxes(merged), scores[best])
