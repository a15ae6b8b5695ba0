"""Resizing a density map without changing its sum."""

import numpy as np
from numpy.typing import NDArray


def resampled(density: NDArray[np.float32], size_hw: tuple[int, int]) -> NDArray[np.float32]:
    """An (H, W) map at another size."""
    if density.shape == size_hw:
        return density
    import cv2

    method = cv2.INTER_AREA if size_hw[0] < len(density) else cv2.INTER_LINEAR
    result = np.asarray(cv2.resize(density, size_hw[::-1], interpolation=method), np.float32)
    result *= density.sum() / max(result.sum(), 1e-30)
    return result


def block_sums(density: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """Sum each `side` x `side` block of an (H, W) map. Blocks at the right and bottom edges may be smaller."""
    rows = density[::side].copy()
    for offset in range(1, side):  # Whole-row additions: several times faster than np.add.reduceat or a reshape.
        layer = density[offset::side]
        rows[: len(layer)] += layer
    blocks = rows[:, ::side].copy()
    for offset in range(1, side):
        layer = rows[:, offset::side]
        blocks[:, : layer.shape[1]] += layer
    return blocks
