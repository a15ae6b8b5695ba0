"""Heat overlays: a frame with its density map, its zones and its count drawn on it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from crowd.ground import Spot
from crowd.maps import block_sums
from crowd.zones import Layout, ZoneCount

OVERLAY_SIDE = 1280
THUMBNAIL_SIDE = 320
_SMALLEST_OVERLAY_SIDE = 320  # Room for the caption.

# A thumbnail's photo is shrunk to a long side that leaves a face some 8 pixels at most. The finer sides apply where a
# cell, an eighth of the long side, holds this many people.
_COARSEST_SIDE, _CELLS = 24, 8
_FINER_SIDES = {64: 0.4, 128: 2.5}

# Heat is people per 1,000 pixels of the picture scaled to 1024 x 768, on a fixed logarithmic scale, so that a colour
# means the same in every frame of a clip and in every thumbnail of a report.
_REFERENCE_KILOPIXELS = 1024 * 768 / 1000
_COLDEST, _HOTTEST = 0.06, 12.0
_RAMP = {
    0.0: (70, 60, 220, 0),
    0.2: (110, 50, 220, 120),
    0.45: (225, 45, 130, 175),
    0.7: (255, 135, 30, 205),
    1.0: (255, 245, 140, 225),
}
_COLOURS = np.stack(
    [np.interp(np.linspace(0, 1, 256), list(_RAMP), channel) for channel in zip(*_RAMP.values(), strict=True)], axis=1
).astype(np.uint8)


def overlay(
    pixels: NDArray[np.uint8],
    density: NDArray[np.float32],
    caption: str,
    layout: Layout | None = None,
    zone_counts: Sequence[ZoneCount] = (),
    densest: Spot | None = None,
) -> Image.Image:
    """An (H, W, 3) frame, at most 1280 pixels long, under its (H, W) map."""
    height, width = pixels.shape[:2]
    picture = _resized(Image.fromarray(pixels), min(max(width, height, _SMALLEST_OVERLAY_SIDE), OVERLAY_SIDE))
    _add_heat(picture, density)
    draw = ImageDraw.Draw(picture, "RGBA")
    scale, em = picture.width / width, max(12, max(picture.size) // 55)
    if layout is not None:
        for area in layout.ignore:
            draw.polygon((area.corners(width, height) * scale).ravel().tolist(), fill=(40, 40, 40, 170))
        middles = {}
        for zone in layout.zones:
            corners = zone.corners(width, height) * scale
            middles[zone.name] = (corners.min(axis=0) + corners.max(axis=0)) / 2
            closed = np.vstack([corners, corners[0]]).ravel().tolist()
            draw.line(closed, fill=(0, 200, 230), width=max(2, em // 6))
        for found in zone_counts:
            per_m2 = "" if found.people_per_m2 is None else f", {found.people_per_m2:.2f}/m2"
            x, y = middles[found.zone]
            _write(draw, f"{found.zone}: {found.count:,.0f}{per_m2}", (x, y), em, "mm")
    if densest is not None:
        draw.circle((densest.x * scale, densest.y * scale), em, outline="white", width=2)
        caption += f", densest {densest.people_per_m2:.1f}/m2"
    _write(draw, caption, (em, em), round(1.3 * em), "lt")
    return picture


def thumbnail(pixels: NDArray[np.uint8], density: NDArray[np.float32] | None) -> Image.Image:
    """A small overlay to pass around, in which the map is sharp and the photo too coarse to recognise a face.

    The map may be of any size. Where people are few a face can be large, so there the photo is coarsest: a speaker
    in front of a crowd is blurred as a portrait is.
    """
    photo = _resized(Image.fromarray(pixels), THUMBNAIL_SIDE).convert("L")

    def coarse(long_side: int) -> Image.Image:
        return _resized(photo, long_side).resize(photo.size, Image.Resampling.BICUBIC)

    picture = coarse(_COARSEST_SIDE)
    if density is None:
        return picture.convert("RGB")
    cells = _fitted(photo, _CELLS)
    per_pixel = np.asarray(Image.fromarray(density).resize(cells, Image.Resampling.BOX))
    per_cell = per_pixel * (density.size / per_pixel.size)
    for long_side, people in _FINER_SIDES.items():
        crowded = Image.fromarray((255 * np.clip(2 * per_cell / people - 1, 0, 1)).astype(np.uint8))
        picture.paste(coarse(long_side), mask=crowded.resize(photo.size, Image.Resampling.BILINEAR))
    picture = picture.convert("RGB")
    _add_heat(picture, density)
    return picture


def boxed_thumbnail(pixels: NDArray[np.uint8], boxes_xyxy: NDArray[np.float64]) -> Image.Image:
    """A thumbnail with (N, 4) boxes drawn on it. The photo, and each box within it, has as few pixels as a portrait."""
    photo, picture = _resized(Image.fromarray(pixels), THUMBNAIL_SIDE), thumbnail(pixels, None)
    corners = np.round(boxes_xyxy * photo.width / pixels.shape[1]).astype(int).reshape(-1, 2, 2)
    corners[:, 1] = np.maximum(corners[:, 1], corners[:, 0] + 1)
    for (left, top), (right, bottom) in corners.tolist():
        crop = photo.crop((left, top, right, bottom)).convert("L")
        side = min(_COARSEST_SIDE, max(crop.size) // 2 + 1)  # A small box may lie on a large face.
        picture.paste(_resized(crop, side).resize(crop.size, Image.Resampling.BICUBIC), (left, top))
    draw = ImageDraw.Draw(picture)
    for box in corners.reshape(-1, 4).tolist():
        draw.rectangle(box, outline=(255, 135, 30))
    return picture


def coarse_strip(pixels: NDArray[np.uint8]) -> Image.Image:
    """A row of cropped boxes, each left with as few pixels as a portrait."""
    strip = Image.fromarray(pixels)
    width = max(1, round(strip.width * _COARSEST_SIDE / strip.height))
    small = strip.resize((width, _COARSEST_SIDE), Image.Resampling.BILINEAR)
    return small.resize((3 * width, 3 * _COARSEST_SIDE), Image.Resampling.BICUBIC)


def _fitted(picture: Image.Image, long_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * long_side / max(picture.size))) for side in picture.size)
    return width, height


def _resized(picture: Image.Image, long_side: int) -> Image.Image:
    return picture.resize(_fitted(picture, long_side), Image.Resampling.BILINEAR, reducing_gap=2)


def _add_heat(picture: Image.Image, density: NDArray[np.float32]) -> None:
    side = max(1, max(density.shape) // 256)
    per_kilopixel = block_sums(density, side) * (density.size / side**2 / _REFERENCE_KILOPIXELS)
    level = np.log(np.clip(per_kilopixel, _COLDEST, _HOTTEST) / _COLDEST) / math.log(_HOTTEST / _COLDEST)
    levels = Image.fromarray((255 * level).astype(np.uint8)).filter(ImageFilter.SMOOTH)
    covered = (0, 0, density.shape[1] / side, density.shape[0] / side)
    heat = levels.resize(picture.size, Image.Resampling.BILINEAR, box=covered)
    heat.putpalette(_COLOURS.tobytes(), "RGBA")
    heat = heat.convert("RGBA")
    picture.paste(heat, mask=heat)


def _write(draw: ImageDraw.ImageDraw, text: str, at: tuple[float, float], size: int, anchor: str) -> None:
    text, font, margin = " ".join(text.split()), ImageFont.load_default(size), size // 3
    left, top, right, bottom = draw.textbbox(at, text, font, anchor)
    draw.rounded_rectangle((left - margin, top - margin, right + margin, bottom + margin), margin, (15, 18, 28, 200))
    draw.text(at, text, "white", font, anchor)
