"""A trained network that labels crops for its pupil, even crops so altered that their own labels no longer hold."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.engines.graph import InferenceGraph
from crowd.networks.stage import IterativeCounter
from crowd.training.recipe import Recipe

MOST_OPACITY = 0.5
MOST_TILT = math.radians(20)


@dataclass(frozen=True)
class Lesson:
    """The parts of a `Batch` that a teacher may change, on the device."""

    pixels: Tensor
    mask: Tensor
    weights: Tensor
    head_counts: Tensor
    target: Tensor  # (B, 1, H, W)


class Teacher:
    def __init__(self, network: IterativeCounter, recipe: Recipe, device: torch.device, bf16: bool) -> None:
        precision = torch.bfloat16 if bf16 else torch.float32
        self._graph = InferenceGraph(network).to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._recipe = recipe

    def teach(self, lesson: Lesson, step: int) -> Lesson:
        blends = round(self._recipe.blend_share * len(lesson.pixels))
        # Where the labels show nobody at all, they are better than any teacher.
        has_people = lesson.head_counts > 0
        shares = self._recipe.teacher_share * has_people.float()
        if blends:
            may_have_people = has_people | ~lesson.mask.all((1, 2))  # Nobody labels outside a region of interest.
            shares[:blends] = (may_have_people | may_have_people.roll(1))[:blends]
            lesson = _blended(lesson, blends, np.random.default_rng([self._recipe.seed, 2, step]))
        taught = self._graph.network(self._graph.normalise(lesson.pixels)).high
        return replace(lesson, target=lesson.target.lerp(taught, shares.view(-1, 1, 1, 1)))


def _blended(lesson: Lesson, number: int, random: np.random.Generator) -> Lesson:
    """Tilt the first crops, and lay another faintly over each.

    A few hundred photos are soon learnt by heart. These are pictures that neither network has seen.
    """
    _, height, width, _ = lesson.pixels.shape
    tilts, opacities = random.uniform(-MOST_TILT, MOST_TILT, number), random.uniform(0, MOST_OPACITY, number)
    cos, sin, zero = np.cos(tilts), np.sin(tilts), np.zeros(number)
    # The grid runs from -1 to 1 along each side, whatever its length.
    turns = np.array([[cos, -sin * height / width, zero], [sin * width / height, cos, zero]]).transpose(2, 0, 1)
    planes = lesson.pixels.permute(0, 3, 1, 2)
    under, over = planes[:number].float(), planes.roll(1, 0)[:number].float()
    grid = F.affine_grid(under.new_tensor(turns), list(under.shape), align_corners=False)
    under = F.grid_sample(under, grid, padding_mode="reflection", align_corners=False)
    blends = under.lerp(over, under.new_tensor(opacities).view(-1, 1, 1, 1)).round().byte().permute(0, 2, 3, 1)

    def ahead(first: Tensor, whole: Tensor) -> Tensor:
        return torch.cat([first[:number], whole[number:]])

    return replace(
        lesson,
        pixels=ahead(blends, lesson.pixels),
        mask=ahead(torch.ones_like(lesson.mask), lesson.mask),
        weights=ahead(lesson.weights.minimum(lesson.weights.roll(1)), lesson.weights),
        head_counts=ahead(torch.zeros_like(lesson.head_counts), lesson.head_counts),
    )
