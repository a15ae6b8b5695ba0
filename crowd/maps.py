"""Shrinking a density map without changing its sum."""

import numpy as np
from numpy.typing import NDArray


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
