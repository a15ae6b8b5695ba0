"""Which crops each step trains on, and cutting them.

A step's crops depend on the seed, the stage and the step alone. So the position in the data is just the step number,
and any number of workers, threads or Ray Data tasks cut the same batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowd.config import SIDE_MULTIPLE
from crowd.counter import PADDING_COLOUR
from crowd.metrics import region_mask
from crowd.training.recipe import DEFAULT_CROP_PX, Recipe

LUMA = np.array([0.299, 0.587, 0.114])
EDGE_SLACK_PX = 16  # A head labelled this far outside the image is at its edge. Further out, it is not in the picture.


@dataclass(frozen=True)
class Example:
    pixels: NDArray[np.uint8]  # (H, W, 3)
    heads_xy: NDArray[np.float32]  # (N, 2); pixel i spans [i, i + 1).
    roi_xy: NDArray[np.float32] | None = None  # The polygon in which people are labelled; None for everywhere.


@dataclass(frozen=True)
class Crop:
    image: int
    box: tuple[int, int, int, int]  # Left, top, right, bottom in the image.
    size_wh: tuple[int, int]  # What the box is resized to.
    flip: bool
    colour: tuple[float, ...]  # A 3 x 4 matrix on RGB, row by row.


@dataclass(frozen=True)
class Batch:
    """Crops at the top left of equal canvases."""

    pixels: NDArray[np.uint8]  # (B, H, W, 3)
    mask: NDArray[np.bool_]  # (B, H, W): False on padding and outside a region of interest.
    sizes_wh: NDArray[np.int64]  # (B, 2)
    heads_xy: NDArray[np.float32]  # (B, most heads in a crop, 2)
    head_counts: NDArray[np.int64]  # (B,): how many of each crop's heads_xy are real.


@lru_cache(maxsize=4)
def _epoch_order(seed: int, stage: int, epoch: int, images: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, stage, 0, epoch]).permutation(images)


def _draw_colour(recipe: Recipe, random: np.random.Generator) -> tuple[float, ...]:
    brightness, contrast, saturation = 1 + random.uniform(-1, 1, 3) * recipe.colour_jitter
    if random.random() < recipe.grey:
        saturation = 0.0
    matrix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = np.full((3, 1), brightness * (1 - contrast) * 128)
    return tuple(np.hstack([matrix, offset]).ravel().tolist())


def _draw_crop(recipe: Recipe, image: int, size_wh: tuple[int, int], random: np.random.Generator) -> Crop:
    crop = recipe.crop or DEFAULT_CROP_PX
    scale = math.exp(random.uniform(math.log(recipe.scale_min), math.log(recipe.scale_max)))
    starts, spans, sides = [], [], []
    for length in size_wh:
        side = max(1, round(min(crop if crop > 1 else crop * length, length * scale)))
        span = min(length, max(1, round(side / scale)))
        # Crops that must fit seldom reach an edge, and the top edge is where the smallest heads are.
        reach = round(span * recipe.overhang)
        starts.append(int(np.clip(random.integers(-reach, length - span + reach + 1), 0, length - span)))
        spans.append(span)
        sides.append(side)
    box = (starts[0], starts[1], starts[0] + spans[0], starts[1] + spans[1])
    return Crop(image, box, (sides[0], sides[1]), recipe.flip and random.random() < 0.5, _draw_colour(recipe, random))


def plan_step(recipe: Recipe, sizes_wh: Sequence[tuple[int, int]], stage: int, step: int) -> list[Crop]:
    """The global batch of a step. Each epoch visits every image once."""
    crops = []
    for sample in range(step * recipe.batch, (step + 1) * recipe.batch):
        epoch, position = divmod(sample, len(sizes_wh))
        image = int(_epoch_order(recipe.seed, stage, epoch, len(sizes_wh))[position])
        crops.append(_draw_crop(recipe, image, sizes_wh[image], np.random.default_rng([recipe.seed, stage, 1, sample])))
    return crops


def canvas_for(crops: Sequence[Crop]) -> tuple[int, int]:
    """Width and height that hold every crop and suit the networks."""
    sides = np.max([crop.size_wh for crop in crops], axis=0)
    # Batch normalisation needs more than one value a channel, even at 1/16 size with one crop.
    width, height = np.maximum(sides + -sides % SIDE_MULTIPLE, 2 * SIDE_MULTIPLE).tolist()
    return width, height


def _visible_heads(example: Example) -> NDArray[np.float32]:
    limit = np.array(example.pixels.shape[1::-1], np.float32) - 0.01
    inside = np.clip(example.heads_xy, 0, limit)
    return inside[(np.abs(inside - example.heads_xy) <= EDGE_SLACK_PX).all(axis=1)]


def cut(example: Example, crop: Crop) -> Example:
    """The crop's pixels, with the heads that lie in it and the region of interest in its own coordinates."""
    left, top, right, bottom = crop.box
    picture = Image.fromarray(example.pixels[top:bottom, left:right])
    pixels = np.asarray(picture.resize(crop.size_wh, Image.Resampling.BILINEAR).convert("RGB", crop.colour))

    def moved(points_xy: NDArray[np.float32]) -> NDArray[np.float32]:
        points = (points_xy - (left, top)) * np.divide(crop.size_wh, (right - left, bottom - top))
        if crop.flip:
            points[:, 0] = crop.size_wh[0] - points[:, 0]
        return points.astype(np.float32)

    heads = _visible_heads(example)
    heads = heads[((heads >= (left, top)) & (heads < (right, bottom))).all(axis=1)]
    roi = None if example.roi_xy is None else moved(example.roi_xy)
    return Example(pixels[:, ::-1] if crop.flip else pixels, moved(heads), roi)


def collate(examples: Sequence[Example], canvas_wh: tuple[int, int]) -> Batch:
    shape = (len(examples), canvas_wh[1], canvas_wh[0])
    head_counts = np.array([len(example.heads_xy) for example in examples])
    sizes_wh = np.array([example.pixels.shape[1::-1] for example in examples])
    pixels, mask = np.empty((*shape, 3), np.uint8), np.zeros(shape, np.bool_)
    heads_xy = np.zeros((len(examples), head_counts.max(), 2), np.float32)
    for index, example in enumerate(examples):
        height, width = example.pixels.shape[:2]
        if (width, height) != canvas_wh:
            pixels[index] = PADDING_COLOUR
        pixels[index, :height, :width] = example.pixels
        mask[index, :height, :width] = True if example.roi_xy is None else region_mask(example.roi_xy, (height, width))
        heads_xy[index, : head_counts[index]] = example.heads_xy
    return Batch(pixels, mask, sizes_wh, heads_xy, head_counts)
