"""Which crops each step trains on, and cutting them.

A step's crops depend on the seed, the stage and the step alone. So the position in the data is just the step number,
and any number of workers, threads or Ray Data tasks cut the same batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from crowd.config import PADDING_COLOUR, SIDE_MULTIPLE
from crowd.images import resized
from crowd.metrics import region_mask
from crowd.tiling import round_up
from crowd.training.recipe import DEFAULT_CROP_PX, Recipe

FAR_SCALES = (0.25, 5.0)
MOST_BLUR = 3.0  # The factor by which a blurred crop was shrunk and enlarged again.
FULL_WEIGHT_SCALE = 0.7
LUMA = np.array([0.299, 0.587, 0.114])
EDGE_SLACK_PX = 16  # A head labelled this far outside the image is at its edge. Further out, it is not in the picture.


@dataclass(frozen=True)
class Example:
    pixels: NDArray[np.uint8]  # (H, W, 3)
    heads_xy: NDArray[np.float32]  # (N, 2); pixel i spans [i, i + 1).
    roi_xy: NDArray[np.float32] | None = None  # The polygon in which people are labelled; None for everywhere.
    octaves: NDArray[np.float32] | None = None  # (N,): log2(each head's size / USUAL_HEAD_PX); None for zeros.
    weight: float = 1.0  # In the loss.


@dataclass(frozen=True)
class Source:
    """What planning a crop needs to know of an image."""

    size_wh: tuple[int, int]
    scale: float = 1.0  # Its working scale, around which crops' scales are drawn.
    heads_xy: NDArray[np.float32] | tuple[()] = ()


@dataclass(frozen=True)
class Crop:
    image: int
    box: tuple[int, int, int, int]  # Left, top, right, bottom in the image.
    size_wh: tuple[int, int]  # What the box is resized to.
    flip: bool
    colour: tuple[float, ...]  # A 3 x 4 matrix on RGB, row by row.
    blur: float = 1.0
    weight: float = 1.0


@dataclass(frozen=True)
class Batch:
    """Crops at the top left of equal canvases."""

    pixels: NDArray[np.uint8]  # (B, H, W, 3)
    mask: NDArray[np.bool_]  # (B, H, W): False on padding and outside a region of interest.
    sizes_wh: NDArray[np.int64]  # (B, 2)
    heads_xy: NDArray[np.float32]  # (B, most heads in a crop, 2)
    head_counts: NDArray[np.int64]  # (B,): how many of each crop's heads_xy are real.
    octaves: NDArray[np.float32]  # (B, most heads in a crop)
    weights: NDArray[np.float32]  # (B,)


@lru_cache(maxsize=4)
def _epoch_order(seed: int, stage: int, epoch: int, images: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, stage, 0, epoch]).permutation(images)


def _draw_colour(recipe: Recipe, random: np.random.Generator) -> tuple[float, ...]:
    brightness, contrast, saturation = 1 + random.uniform(-1, 1, 3) * recipe.colour_jitter
    if random.random() < recipe.grey:
        saturation = 0.0
    cast = 1 + random.uniform(-1, 1, (3, 1)) * recipe.colour_jitter / 3 * (saturation > 0)
    matrix = brightness * contrast * cast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    offset = np.full((3, 1), brightness * (1 - contrast) * 128)
    return tuple(np.hstack([matrix, offset]).ravel().tolist())


def _draw_crop(recipe: Recipe, image: int, source: Source, random: np.random.Generator) -> Crop:
    crop = recipe.crop or DEFAULT_CROP_PX
    least, most = FAR_SCALES if random.random() < (recipe.far_share or 0) else (recipe.scale_min, recipe.scale_max)
    zoom, stretch = least * (most / least) ** random.random(), (1 + recipe.stretch) ** random.uniform(-0.5, 0.5)
    on_a_head = recipe.head_share and len(source.heads_xy) and random.random() < recipe.head_share
    head = source.heads_xy[random.integers(len(source.heads_xy))] if on_a_head else None
    starts, spans, sides = [], [], []
    for axis, (length, factor) in enumerate(zip(source.size_wh, (stretch, 1 / stretch), strict=True)):
        scale = source.scale * zoom * factor
        side = max(1, round(min(crop if crop > 1 else crop * length * source.scale, length * scale)))
        span = min(length, max(1, round(side / scale)))
        # Crops that must fit seldom reach an edge, and the top edge is where the smallest heads are.
        reach = round(span * recipe.overhang)
        first, last = (-reach, length - span + reach) if head is None else (int(head[axis]) - span + 1, int(head[axis]))
        starts.append(min(max(int(random.integers(first, last + 1)), 0), length - span))
        spans.append(span)
        sides.append(side)
    box = (starts[0], starts[1], starts[0] + spans[0], starts[1] + spans[1])
    flip, colour = recipe.flip and random.random() < 0.5, _draw_colour(recipe, random)
    blur = MOST_BLUR ** random.random() if random.random() < recipe.blur else 1.0
    # A shrunk crop holds many times the heads, whose loss would drown that of the scales that are counted at.
    return Crop(image, box, (sides[0], sides[1]), flip, colour, blur, min(1.0, zoom / FULL_WEIGHT_SCALE) ** 2)


def epoch_visits(recipe: Recipe, head_counts: Sequence[int]) -> list[int]:
    """The images of an epoch, each as often as it is visited."""
    return [image for image, heads in enumerate(head_counts) for _ in range(round((1 + heads) ** recipe.crowd_bias))]


def plan_step(recipe: Recipe, sources: Sequence[Source], visits: Sequence[int], stage: int, step: int) -> list[Crop]:
    """The global batch of a step."""
    crops = []
    for sample in range(step * recipe.batch, (step + 1) * recipe.batch):
        epoch, position = divmod(sample, len(visits))
        image = visits[_epoch_order(recipe.seed, stage, epoch, len(visits))[position]]
        crops.append(_draw_crop(recipe, image, sources[image], np.random.default_rng([recipe.seed, stage, 1, sample])))
    return crops


def canvas_for(crops: Sequence[Crop]) -> tuple[int, int]:
    """Width and height that hold every crop and suit the networks."""
    width, height = (max(crop.size_wh[axis] for crop in crops) for axis in range(2))
    # Batch normalisation needs more than one value a channel, even at 1/32 size with one crop.
    return max(round_up(width), 2 * SIDE_MULTIPLE), max(round_up(height), 2 * SIDE_MULTIPLE)


def cut(example: Example, crop: Crop) -> Example:
    """The crop's pixels, with the heads that lie in it and the region of interest in its own coordinates."""
    (left, top, right, bottom), (width, height) = crop.box, crop.size_wh
    pixels = example.pixels[top:bottom, left:right]
    if crop.blur > 1:
        pixels = resized(pixels, (math.ceil(height / crop.blur), math.ceil(width / crop.blur)))
    coloured = cv2.transform(resized(pixels, (height, width)), np.reshape(crop.colour, (3, 4)))
    pixels = np.asarray(cv2.flip(coloured, 1) if crop.flip else coloured, np.uint8)
    growth = np.divide(crop.size_wh, (right - left, bottom - top))

    def moved(points_xy: NDArray[np.float32]) -> NDArray[np.float32]:
        points = (points_xy - (left, top)) * growth
        if crop.flip:
            points[:, 0] = width - points[:, 0]
        return points.astype(np.float32)

    heads = example.heads_xy.clip(0, np.array(example.pixels.shape[1::-1], np.float32) - 0.01)
    is_near = np.abs(heads - example.heads_xy) <= EDGE_SLACK_PX
    inside = (is_near & (heads >= (left, top)) & (heads < (right, bottom))).all(axis=1)
    roi = None if example.roi_xy is None else moved(example.roi_xy)
    octaves = None if example.octaves is None else example.octaves[inside] + np.float32(math.log2(growth.prod()) / 2)
    return Example(pixels, moved(heads[inside]), roi, octaves, crop.weight)


def collate(examples: Sequence[Example], canvas_wh: tuple[int, int]) -> Batch:
    shape = (len(examples), canvas_wh[1], canvas_wh[0])
    head_counts = np.array([len(example.heads_xy) for example in examples])
    sizes_wh = np.array([example.pixels.shape[1::-1] for example in examples])
    pixels, mask = np.empty((*shape, 3), np.uint8), np.zeros(shape, np.bool_)
    heads_xy = np.zeros((len(examples), head_counts.max(), 2), np.float32)
    octaves = np.zeros(heads_xy.shape[:2], np.float32)
    for index, example in enumerate(examples):
        height, width = example.pixels.shape[:2]
        if (width, height) != canvas_wh:
            pixels[index] = np.tile(np.array(PADDING_COLOUR, np.uint8), (canvas_wh[0], 1))  # Row by row is faster.
        pixels[index, :height, :width] = example.pixels
        mask[index, :height, :width] = True if example.roi_xy is None else region_mask(example.roi_xy, (height, width))
        heads_xy[index, : head_counts[index]] = example.heads_xy
        octaves[index, : head_counts[index]] = 0 if example.octaves is None else example.octaves
    weights = np.array([example.weight for example in examples], np.float32)
    return Batch(pixels, mask, sizes_wh, heads_xy, head_counts, octaves, weights)
