"""Checking labels against their image, and putting them in its upright pixels."""

import math

import numpy as np

from rayjobs.errors import BadInputError
from rayjobs.io import storage
from rayjobs.io.images import read_header
from rayjobs.io.labels.marks import Marks
from rayjobs.io.labels.types import Fault, LabelledImage, Points, Problem

Size = tuple[float, float]

_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.
_SHAPE_TOLERANCE = 0.02


def place(location: str, marks: Marks, heads: Points) -> tuple[LabelledImage | None, list[Problem]]:
    """Labels are taken to be upright, as labelling tools show images, unless they can only fit the stored pixels."""
    try:
        with storage.open_file(location) as file:
            header = read_header(file)
    except (BadInputError, OSError) as error:
        return None, [Problem(Fault.UNREADABLE_IMAGE, location, str(error))]
    size = header.width, header.height
    sideways = header.orientation in _SIDEWAYS and _drawn_sideways(marks, heads, size)
    drawn_on = size[::-1] if sideways else size
    canvas = marks.canvas or drawn_on
    sizes = f"labelled at {canvas[0]:g}x{canvas[1]:g}, shown at {size[0]}x{size[1]}"
    if not _same_shape(canvas, drawn_on):
        return None, [Problem(Fault.OTHER_SIZE, location, sizes)]
    scale = np.divide(drawn_on, 1 if marks.normalised else canvas)

    def upright(points: Points) -> Points:
        points = (points * scale).astype(np.float32)
        return _turn(points, header.orientation, size) if sideways else points

    points = upright(heads)
    problems = [Problem(Fault.MOVED, location, sizes)] if canvas != size else []
    if outside := _count_outside(points, size):
        problems.append(Problem(Fault.OUTSIDE, location, f"{outside} of {len(points)}"))
    return LabelledImage(
        location, points, size, None if marks.roi is None else upright(marks.roi), marks.scene
    ), problems


def _drawn_sideways(marks: Marks, heads: Points, size: Size) -> bool:
    if marks.canvas:
        return not _same_shape(marks.canvas, size) and _same_shape(marks.canvas, size[::-1])
    # One stray point must not turn a whole image's labels.
    enough = max(2, len(heads) // 50)
    return not marks.normalised and _count_outside(heads, size) - _count_outside(heads, size[::-1]) >= enough


def _same_shape(first: Size, second: Size) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=_SHAPE_TOLERANCE)


def _count_outside(points: Points, size: Size) -> int:
    return int(((points < 0) | (points > np.array(size))).any(axis=1).sum())


def _turn(stored: Points, orientation: int, upright_size: Size) -> Points:
    """Each sideways orientation swaps the axes, then mirrors neither, one or both."""
    swapped = stored[:, ::-1]
    mirrored = [orientation in (6, 7), orientation in (7, 8)]
    return np.where(mirrored, np.array(upright_size) - swapped, swapped).astype(np.float32)
