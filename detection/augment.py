"""Changed views of a frame, with their boxes moved to match."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image, ImageFilter

from detection.boxes import Floats, as_boxes, coverage, iou
from detection.detectors.base import Pixels, Targets

BLUR_PX = 1.0
PASTES = 4
MAX_LOG_ZOOM = 0.3
MAX_SHIFT_PX = 16  # Beyond what the zoom allows: enough to move objects across the cells of a head.
MIN_VISIBLE = 0.6  # An object of which less is left in the view is neither object nor background.


@dataclass(frozen=True)
class Lesson:
    """What to learn from one frame."""

    targets: Targets
    surest: Floats = field(default_factory=as_boxes)  # The positive boxes that may be copied about.


def mirror_boxes(boxes: Floats, width: int) -> Floats:
    return as_boxes(boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0])


def mirror_targets(targets: Targets, width: int) -> Targets:
    return Targets(**{name: mirror_boxes(boxes, width) for name, boxes in vars(targets).items()})


def blur(image: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(BLUR_PX)))


def strong_view(image: Pixels, lesson: Lesson, rng: np.random.Generator) -> tuple[Pixels, Targets]:
    """Paste, mirror, zoom, shift, recolour and add noise."""
    picture, targets = _paste_neighbours(Image.fromarray(image), lesson, rng)
    if rng.random() < 0.5:
        picture, targets = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), mirror_targets(targets, picture.width)
    picture, targets = _zoom_and_shift(picture, targets, rng)
    mean = np.float32(image[::8, ::8].mean())
    gain = (rng.uniform(0.7, 1.3) * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
    recoloured = ((np.asarray(picture) - mean) * np.float32(rng.uniform(0.6, 1.3)) + mean) * gain
    # In proportion to the brightness, or it would drown a night scene.
    noise = rng.standard_normal(image.shape, dtype=np.float32) * np.float32(rng.uniform(0, 0.07) * mean)
    return (recoloured + noise).clip(0, 255).astype(np.uint8), targets


def _zoom_and_shift(picture: Image.Image, targets: Targets, rng: np.random.Generator) -> tuple[Image.Image, Targets]:
    size = np.array(picture.size)
    zoomed = np.maximum(1, (size * np.exp(rng.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM))).round()).astype(int)
    slack = size - zoomed
    corner = rng.integers(np.minimum(slack, 0) - MAX_SHIFT_PX, np.maximum(slack, 0) + MAX_SHIFT_PX, endpoint=True)
    canvas = Image.new("RGB", picture.size, (128, 128, 128))
    canvas.paste(picture.resize(tuple(zoomed), Image.Resampling.BILINEAR), tuple(corner.tolist()))
    positive, negative, ignored = (
        as_boxes(boxes * np.tile(zoomed / size, 2) + np.tile(corner, 2))
        for boxes in (targets.positive, targets.negative, targets.ignored)
    )
    shown, negative_shown = (
        coverage(boxes, as_boxes([0, 0, *size]))[:, 0] > MIN_VISIBLE for boxes in (positive, negative)
    )
    return canvas, Targets(positive[shown], negative[negative_shown], np.vstack([ignored, positive[~shown]]))


def _paste_neighbours(picture: Image.Image, lesson: Lesson, rng: np.random.Generator) -> tuple[Image.Image, Targets]:
    """Put copies of lone objects half in front of others.

    A detector's own boxes are worst where objects overlap, so they cannot teach it that. These boxes are known.
    """
    surest, positive = lesson.surest, lesson.targets.positive
    is_whole = (surest[:, :2] >= 1).all(axis=1) & (surest[:, 2:] <= np.array(picture.size) - 1).all(axis=1)
    donors = surest[is_whole & ((iou(surest, positive) > 0.1).sum(axis=1) == 1)]
    pasted = picture.copy()
    for _ in range(PASTES if len(donors) else 0):
        donor, host = np.asarray(rng.choice(donors)), np.asarray(rng.choice(surest))
        donor_size, host_size = donor[2:] - donor[:2], host[2:] - host[:2]
        zoom = min(1.3, host_size[1] / donor_size[1] * rng.uniform(0.85, 1.15))  # Neighbours are about as far away.
        size = np.maximum(4, (donor_size * zoom).round()).astype(int)
        aside = rng.choice([-1, 1]) * rng.uniform(0.4, 1.1) * (size[0] + host_size[0]) / 2
        corner = ((host[:2] + host[2:] - size) / 2 + [aside, rng.uniform(-0.1, 0.2) * size[1]]).round().astype(int)
        box = as_boxes([*corner, *(corner + size)])
        if coverage(positive, box).max() > 0.7:  # It would hide someone.
            continue
        copy = picture.resize(tuple(size), Image.Resampling.BILINEAR, box=tuple(donor.tolist()))
        if rng.random() < 0.5:
            copy = copy.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pasted.paste(copy, tuple(corner.tolist()), _soft_outline(*size))
        positive = np.vstack([positive, box])
    return pasted, replace(lesson.targets, positive=positive)


def _soft_outline(width: int, height: int) -> Image.Image:
    """A rounded, feathered mask: a hard rectangle of background would give the copy away."""
    across, down = np.abs(np.linspace(-1, 1, width)), np.abs(np.linspace(-1, 1, height))[:, None]
    opacity = ((1.05 - (across**2.5 + down**6) ** 0.4) / 0.35).clip(0, 1)
    return Image.fromarray((opacity * 255).astype(np.uint8))
