"""Any picture as the pixels that the networks expect: upright, RGB, 8 bits."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from crowd.errors import CrowdError

Pixels = NDArray[np.uint8]  # (H, W, 3)

MAX_PIXELS = 250_000_000

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def exif_tags(image: Image.Image) -> dict[int, Any]:
    """The orientation and the exposure's tags, as far as they can be read: broken EXIF does not spoil a picture."""
    tags: dict[int, Any] = {}
    with suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        exif = image.getexif()
        tags[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
    return tags


def orientation_of(image: Image.Image) -> int:
    """The EXIF turn, 1 to 8, from stored to upright pixels."""
    orientation = exif_tags(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def to_pixels(image: Image.Image | NDArray) -> Pixels:
    """A PIL image in any mode, or an array (H, W) or (H, W, 1 to 4) in grey or RGB order, alpha last."""
    if not isinstance(image, Image.Image):
        return _from_array(np.asarray(image))
    image.load()  # Pillow turns a TIFF upright as it loads, and then drops the tag.
    # ImageOps.exif_transpose would also write the EXIF block again, which fails on some cameras' tags.
    turn = _UPRIGHT.get(orientation_of(image))
    if turn is not None:
        image = image.transpose(turn)
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")  # What a viewer shows: pixels under the alpha are not there.
        image.paste(overlay, mask=overlay)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resized(pixels: Pixels, size_hw: tuple[int, int]) -> Pixels:
    """Bilinear, after as many exact halvings as fit, which keep it from skipping pixels."""
    if pixels.shape[:2] == size_hw:
        return pixels
    import cv2  # A tenth of a second, which most single photos never need.

    for height, width in (*halvings(pixels.shape[:2], size_hw), size_hw):
        pixels = np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)
    return pixels


def halvings(size_hw: Sequence[int], least_hw: Sequence[int]) -> list[tuple[int, int]]:
    """The sizes on the way down to `least_hw`, each half of the one before."""
    (height, width), sizes = size_hw, []
    while height >= 2 * least_hw[0] and width >= 2 * least_hw[1]:
        height, width = -(-height // 2), -(-width // 2)
        sizes.append((height, width))
    return sizes


def _from_array(array: NDArray) -> Pixels:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels > 4 or array.size == 0 or array.dtype.kind not in "buif":
        raise CrowdError(f"expected an image of shape (H, W) or (H, W, 1 to 4), got {array.dtype} {array.shape}")
    if array.dtype != np.uint8:
        array = _to_8_bits(array)
    if channels == 3:
        return array
    return to_pixels(Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array))


def _to_8_bits(array: NDArray) -> NDArray[np.uint8]:
    """Floats run to 1 or to 255, and cameras store 10 or 12 bits in 16, so the brightest value tells the scale."""
    brightest = float(array.max())
    if not np.isfinite(brightest):
        raise CrowdError("the image has values that are not finite")
    if array.dtype.kind in "bf" and brightest < 2:  # Resampling overshoots 1 a little.
        white = 1.0
    else:
        white = next((full for full in (255, 1023, 4095, 65535) if brightest <= full), brightest)
    scaled = np.multiply(array, 255 / white, dtype=np.float32)
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
