"""What a label file says about one image, before it is checked against that image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rayjobs.io.documents import MIB
from rayjobs.io.labels.types import Points

MAX_IMAGE_LABEL_BYTES = 64 * MIB  # For files that label one image. The densest public image, 25,791 heads, is under 1.
PERSON = "person"
"""The label of marks in formats that hold nothing but people."""
_REGION_LABEL = "roi"

Box = tuple[float, float, float, float]
"""Two opposite corners: x1, y1, x2, y2."""


@dataclass(kw_only=True)
class Marks:
    format: str
    label_file: str
    """Path inside the folder."""
    name: str
    """The image as the label file names it."""
    image: str | None
    """Path inside the folder; None if no single image has that name."""
    heads: Points = field(default_factory=lambda: as_points([]))
    """Points that the format itself says are people."""
    points: list[tuple[str, tuple[float, float]]] = field(default_factory=list)
    boxes: list[tuple[str, Box]] = field(default_factory=list)
    """Like `points`, each with the label that decides whether it is a person."""
    box_heads: dict[int, tuple[float, float]] = field(default_factory=dict)
    """Where the head is, by index into `boxes`, if keypoints show it."""
    declared_labels: frozenset[str] = frozenset()
    """The labels that the project offers, used or not."""
    canvas: tuple[float, float] | None = None
    """The width and height that the labelling tool saw, if it says."""
    normalised: bool = False
    """Coordinates are fractions of the image's sides."""
    crowd_labels: list[str] = field(default_factory=list)
    unread_shapes: set[str] = field(default_factory=set)
    """The kinds of shape in the file that give neither a point nor a box."""
    roi: Points | None = None
    scene: str | None = None
    split: str | None = None
    """The subset's name, if the file says."""

    def add_polygon(self, label: str, corners: Sequence[tuple[float, float]]) -> None:
        """An outline of something, or the region of interest."""
        if label.casefold() != _REGION_LABEL:
            self.boxes.append((label, enclosing_box(corners)))
        elif self.roi is None:
            self.roi = as_polygon(corners)
        else:
            raise ValueError(f"{self.name} has two polygons labelled {label}; draw one around all of the region")


def as_points(values: ArrayLike) -> Points:
    with np.errstate(over="ignore"):
        points = np.asarray(values, dtype=np.float32)
    if points.size == 0:
        return points.reshape(0, 2)
    if points.shape == (2,):  # MATLAB readers squeeze a single point.
        points = points[None]
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"points must be pairs of x and y, not an array of shape {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    return points


def as_point(x: float | str, y: float | str) -> tuple[float, float]:
    point = float(x), float(y)
    if not (abs(point[0]) < 1e9 and abs(point[1]) < 1e9):  # Also false for NaN.
        raise ValueError(f"({x}, {y}) is not a place in an image")
    return point


def enclosing_box(corners: Iterable[Iterable[float | str]]) -> Box:
    xs, ys = zip(*(as_point(*corner) for corner in corners), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def as_polygon(corners: ArrayLike) -> Points:
    if len(polygon := as_points(corners)) < 3:
        raise ValueError("a region of interest needs at least three corners")
    return polygon


def as_canvas(width: float | str | None, height: float | str | None) -> tuple[float, float] | None:
    canvas = as_point(width or 0, height or 0)
    return canvas if min(canvas) > 0 else None
