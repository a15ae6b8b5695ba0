"""Chooses the scale at which a picture is counted, from the size of the heads that the network sees in it.

The first look is at about a megapixel, and is also the count if its heads are of a size that the network knows well.
Otherwise the picture is looked at again, at the scale that should make them so. Nothing but the picture's own pixels
comes into it, so a video's frames count the same however they are shared out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

FIRST_LOOK_PIXELS = 1 << 20
MOST_LOOKS = 4
EASY_HEAD_PX = (12.0, 36.0)
WANTED_HEAD_PX = (18.0, 24.0)  # For heads that were too small, and too large.
MOST_ENLARGEMENT = 2.0
MOST_ENLARGED_PIXELS = 1 << 22
LEAST_SIDE_PX = 192  # Of the longer side.
NOBODY = 0.5  # People.
HIDING_SCALE = 0.3  # Below this, people who could be counted at full size may have vanished.


class Sighting(NamedTuple):
    scale: float
    people: float
    head_px: float  # At that scale: the geometric mean over the people.


def scaled_size(size_hw: Sequence[int], scale: float) -> tuple[int, int]:
    return max(1, round(size_hw[0] * scale)), max(1, round(size_hw[1] * scale))


def first_scale(size_hw: Sequence[int]) -> float:
    return min(1.0, math.sqrt(FIRST_LOOK_PIXELS / (size_hw[0] * size_hw[1])))


def next_scale(size_hw: Sequence[int], sightings: Sequence[Sighting]) -> float | None:
    """The scale of the next look, or None if the last one stands."""
    first, last = sightings[0], sightings[-1]
    if len(sightings) == MOST_LOOKS:
        return None
    if last.people < NOBODY:
        return 2 * last.scale if first.scale <= last.scale < HIDING_SCALE else None
    if EASY_HEAD_PX[0] <= last.head_px <= EASY_HEAD_PX[1]:
        return None
    wanted = WANTED_HEAD_PX[last.head_px > EASY_HEAD_PX[1]]
    # Half octaves, so that a camera's frames come in few sizes.
    scale = last.scale * 2 ** (round(2 * math.log2(wanted / last.head_px)) / 2)
    largest = min(MOST_ENLARGEMENT, max(1.0, math.sqrt(MOST_ENLARGED_PIXELS / (size_hw[0] * size_hw[1]))))
    scale = min(max(scale, min(1.0, LEAST_SIDE_PX / max(size_hw))), largest)
    scale = 1.0 if abs(math.log2(scale)) < 0.35 else scale
    turns_back = (scale - last.scale) * (last.scale - first.scale) < 0
    return None if turns_back or abs(math.log2(scale / last.scale)) < 0.25 else scale
