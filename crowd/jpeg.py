"""A JPEG that is decoded only as far as a count needs: at a half, a quarter or an eighth of its size, or on a GPU."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import simplejpeg
from PIL import Image

from crowd.errors import CrowdError
from crowd.images import Pixels, halvings, orientation_of, resized, to_pixels

_MOST_HALVINGS = 3
# By EXIF orientation, after any swap.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


@dataclass(frozen=True)
class Jpeg:
    """Of grey or three-colour pixels."""

    data: bytes
    shape: tuple[int, int]  # Upright height and width.
    orientation: int = 1
    decoded: Pixels | None = None  # Upright pixels at any size, if they are at hand.

    @classmethod
    def read(cls, data: bytes) -> Self:
        """Looks at the header alone."""
        try:
            with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
                if image.mode not in ("L", "RGB"):
                    raise CrowdError(f"a {image.mode} JPEG must be given as a PIL image")
                orientation = orientation_of(image)
                return cls(data, image.size if orientation >= 5 else image.size[::-1], orientation)
        except (OSError, Image.DecompressionBombError) as error:
            raise CrowdError(f"not a JPEG that can be read: {error}") from error

    def upright[Array](self, stored: Array, flip: Callable[[Any, tuple[int, ...]], Array]) -> Array:
        """Turn (H, W, 3) pixels as EXIF says, with NumPy's `flip` or torch's."""
        turned = stored.swapaxes(0, 1) if self.orientation >= 5 else stored  # type: ignore[attr-defined]
        return flip(turned, axes) if (axes := _FLIPPED_AXES.get(self.orientation)) else turned

    def at_least(self, size_hw: tuple[int, int]) -> Pixels:
        """The smallest decoding that is no smaller, or else the full one. Raises ValueError if the data is flawed."""
        size = [self.shape, *halvings(self.shape, size_hw)[:_MOST_HALVINGS]][-1]
        if self.decoded is not None and self.decoded.shape[:2] == size:
            return self.decoded
        height, width = size[::-1] if self.orientation >= 5 else size
        least = {} if size == self.shape else {"min_height": height, "min_width": width}
        return np.ascontiguousarray(self.upright(simplejpeg.decode_jpeg(self.data, **least), np.flip))


Picture = Pixels | Jpeg


def pixels_of(picture: Picture, size_hw: tuple[int, int]) -> Pixels:
    if not isinstance(picture, Jpeg):
        return resized(picture, size_hw)
    with suppress(ValueError):  # Pillow is more forgiving.
        return resized(picture.at_least(size_hw), size_hw)
    try:
        return resized(to_pixels(Image.open(io.BytesIO(picture.data))), size_hw)
    except OSError as error:
        raise CrowdError(f"the JPEG is damaged: {error}") from error
