"""Chooses the scale at which a picture is counted, from the size of the heads that the network sees in it.

The first look is at about 0.4 megapixels, and is also the count if its heads are of a size that the network knows.
Otherwise the picture is looked at again, at the scale that should make them so. Nothing but the picture's own pixels
comes into it, so a video's frames count the same however they are shared out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

FIRST_LOOK_PIXELS = 3 << 17
MOST_LOOKS = 4
EASY_HEAD_PX = (7.5, 30.0)
# Heads that vanish are missing from the mean, so a picture that was once too crowded must pass a stricter test.
LEAST_HEAD_AGAIN_PX = 12.0
WANTED_HEAD_PX = (14.0, 20.0)  # For heads that were too small, and too large.
MOST_ENLARGEMENT = 2.0
LEAST_CHANGE = 0.25  # Octaves. A look that differs from the last by less would tell nothing new.
# Every training crop is resampled, which softens it, so a picture's own sharper pixels would be overcounted.
NEARLY_WHOLE = 0.85
LEAST_SIDE_PX = 192  # Of the longer side.
NOBODY = 0.5  # People.
TRACE_MARGIN = 1.25
HIDING_SCALE = 0.3  # Below this, people who could be counted at full size may have vanished.


@dataclass(frozen=True)
class Sighting:
    scale: float
    people: float
    head_px: float  # At that scale: the geometric mean over the people.


def scaled_size(size_hw: Sequence[int], scale: float) -> tuple[int, int]:
    return max(1, round(size_hw[0] * scale)), max(1, round(size_hw[1] * scale))


def fitting_scale(size_hw: Sequence[int], pixels: int) -> float:
    """The scale that gives a picture this many pixels."""
    return math.sqrt(pixels / (size_hw[0] * size_hw[1]))


def first_scale(size_hw: Sequence[int]) -> float:
    return _snapped(min(1.0, fitting_scale(size_hw, FIRST_LOOK_PIXELS)))


def _snapped(scale: float) -> float:
    return NEARLY_WHOLE if NEARLY_WHOLE < scale < 1 / NEARLY_WHOLE else scale


def _finds_nobody(first: Sighting, last: Sighting) -> bool:
    """The network leaves a trace of density on every pixel, so more pixels alone give a higher count."""
    trace = TRACE_MARGIN * first.people * (last.scale / first.scale) ** 2 if first.people < NOBODY else 0
    return last.people < max(NOBODY, trace)


def standing[Seen: Sighting](sightings: Sequence[Seen]) -> Seen:
    """The look that gives the count: the last, unless looking closer only gathered more trace."""
    first, last = sightings[0], sightings[-1]
    return first if _finds_nobody(first, last) and first.people < min(NOBODY, last.people) else last


def next_scale(size_hw: Sequence[int], sightings: Sequence[Sighting]) -> float | None:
    """The scale of the next look, or None if there have been enough."""
    first, last = sightings[0], sightings[-1]
    if len(sightings) == MOST_LOOKS:
        return None
    if _finds_nobody(first, last):
        return 2 * last.scale if first.scale <= last.scale < HIDING_SCALE else None
    if (LEAST_HEAD_AGAIN_PX if last.scale > first.scale else EASY_HEAD_PX[0]) <= last.head_px <= EASY_HEAD_PX[1]:
        return None
    wanted = WANTED_HEAD_PX[last.head_px > EASY_HEAD_PX[1]]
    # Half octaves, so that a camera's frames come in few sizes.
    scale = last.scale * 2 ** (round(2 * math.log2(wanted / last.head_px)) / 2)
    # Enlarging adds no detail, and helps only small pictures.
    largest = min(MOST_ENLARGEMENT, max(1.0, fitting_scale(size_hw, FIRST_LOOK_PIXELS)))
    scale = _snapped(min(max(scale, min(1.0, LEAST_SIDE_PX / max(size_hw))), largest))
    turns_back = (scale - last.scale) * (last.scale - first.scale) < 0
    return None if turns_back or abs(math.log2(scale / last.scale)) < LEAST_CHANGE else scale
