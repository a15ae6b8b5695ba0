"""What the engines that run on a CPU have in common: their arrays are NumPy's."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from numpy.typing import NDArray

from crowd.jpeg import Picture, pixels_of


class HostEngine:
    batch_pixels = 0  # One image already fills the caches.

    def lane(self) -> nullcontext[None]:
        return nullcontext()

    def stack(self, pictures: Sequence[Picture], size_hw: tuple[int, int]) -> NDArray[np.uint8]:
        (picture,) = pictures
        return pixels_of(picture, size_hw)[None]

    def empty(self, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        return np.empty(shape, np.uint8)

    def to_numpy(self, array: NDArray[np.float32]) -> NDArray[np.float32]:
        return array
