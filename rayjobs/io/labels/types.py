"""What reading a labelled folder gives."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

_EXAMPLES = 3  # Of each kind of problem.

Points = NDArray[np.float32]
"""(N, 2) x, y in pixels. N may be 0."""


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One image and its heads, in pixels of the upright image.

    A point may lie outside the image or the region: published scores count every point, so none is dropped here.
    """

    image: str
    points: Points
    size: tuple[int, int]
    """Upright width, height."""
    roi: Points | None = None
    """The polygon inside which people were labelled; None for the whole image."""
    scene: str | None = None


class Fault(StrEnum):
    """A kind of problem, in words that also say what was done about it."""

    UNREADABLE_LABELS = "label files that cannot be read (left out)"
    UNREADABLE_IMAGE = "images that cannot be read (left out)"
    NO_IMAGE = "labels without an image (left out)"
    NO_LABELS = "images without labels (left out)"
    OUTLINES_ONLY = "LabelMe files that outline no people, such as zones (left out)"
    OTHER_SIZE = "images that were labelled at another shape (left out)"
    TEST_COPY = "training images that are also test images (left out)"
    LABELLED_TWICE = "images labelled twice with different counts (the first is used)"
    OUTSIDE = "images with points outside them (the points still count)"
    MOVED = "images that were labelled sideways or at another size (the points were moved to fit)"
    NOT_PEOPLE = "labels that are not counted as people (list the ones to count in people.txt)"
    UNCOUNTED_CROWD = "images with a crowd region whose people are not labelled one by one (the count is too low)"
    UNREAD_SHAPES = "images with shapes of a kind that is not read (those are not counted)"
    NO_MARKS = "images that an export lists with no marks (taken as empty: remove any that nobody has labelled yet)"
    NO_SPLIT = "folders without the split that was asked for"


@dataclass(frozen=True)
class Problem:
    kind: Fault
    location: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.location}: {self.detail}" if self.detail else self.location


@dataclass(frozen=True)
class LabelledSet:
    images: tuple[LabelledImage, ...]
    format: str
    problems: tuple[Problem, ...]

    def warnings(self) -> list[str]:
        return describe_problems(self.problems)


def describe_problems(problems: Iterable[Problem]) -> list[str]:
    """One line for each kind of problem, with how many there are and the first few."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    lines = []
    for kind in Fault:
        if found := by_kind[kind]:
            more = f"; and {len(found) - _EXAMPLES} more" if len(found) > _EXAMPLES else ""
            lines.append(f"{kind}: {'; '.join(map(str, found[:_EXAMPLES]))}{more}")
    return lines
