"""One pass of a network over pictures of one size, tile by tile.

The arrays are the engine's own kind, NumPy's or a GPU's, so that a count alone moves a few numbers and no map.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crowd.config import FUSION_STRIDE, PADDING_COLOUR, SIZE_STRIDE, USUAL_HEAD_PX
from crowd.engines import Array, Engine
from crowd.jpeg import Picture
from crowd.scale import Sighting, scaled_size
from crowd.tiling import Tiling, Window, in_cells, round_up

MOST_OCTAVES = 6


@dataclass(frozen=True)
class Look(Sighting):
    """The maps are there only if they were asked for."""

    density: NDArray[np.float32] | None = None  # (H, W) people per pixel.
    low_density: NDArray[np.float32] | None = None  # People per square of `low_stride` pixels.


def look(
    engine: Engine, tiling: Tiling, pictures: Sequence[Picture], scale: float, low_stride: int | None
) -> list[Look]:
    """Resize pictures of one size by `scale` and count them. With the model's `low_stride`, also keep their maps."""
    size_hw, scales = scaled_size(pictures[0].shape, scale), [scale] * len(pictures)
    pixels, sums = engine.stack(pictures, size_hw), np.zeros((3, len(pictures)))
    if low_stride:
        highs = [np.empty(size_hw, np.float32) for _ in pictures]
        lows = [np.empty(high[::low_stride, ::low_stride].shape, np.float32) for high in highs]
    for tile in tiling.tiles(*size_hw):
        low, squares, sizes = engine.predict(_padded(engine, pixels[:, *tile.seen]))
        squares, sizes = _kept(squares, tile.kept_within), sizes[:, :, *in_cells(tile.kept_within, SIZE_STRIDE)]
        sums[0] += engine.to_numpy(squares.sum((1, 2, 3)))
        sums[1:] += engine.to_numpy(sizes.sum((2, 3))).T
        if low_stride:
            fine = engine.to_numpy(squares)
            for index, coarse in enumerate(engine.to_numpy(low[:, *in_cells(tile.kept_within, low_stride)])):
                _unfold(fine[index], highs[index][tile.kept])
                lows[index][in_cells(tile.kept, low_stride)] = coarse
    # With nobody in the picture, this is one rounding error over another.
    octaves = (sums[2] / sums[1].clip(min=1e-12)).clip(-MOST_OCTAVES, MOST_OCTAVES)
    people, heads_px = sums[0].tolist(), (USUAL_HEAD_PX * 2**octaves).tolist()
    if not low_stride:
        return list(map(Look, scales, people, heads_px, strict=True))
    # A cell on the bottom or right edge may hold fewer pixels than the others.
    rows, columns = (np.bincount(np.arange(side) // low_stride).astype(np.float32) for side in size_hw)
    lows = [low * rows[:, None] * columns for low in lows]
    return list(map(Look, scales, people, heads_px, highs, lows, strict=True))


def _padded(engine: Engine, pixels: Array) -> Array:
    number, height, width, _ = pixels.shape
    shape = (number, round_up(height), round_up(width), 3)
    if shape == pixels.shape:
        return pixels
    padded, colour = engine.empty(shape), engine.stack([np.array([[PADDING_COLOUR]], np.uint8)], (1, 1))
    padded[:, :height, :width] = pixels
    padded[:, height:] = padded[:, :, width:] = colour
    return padded


def _kept(squares: Array, window: Window) -> Array:
    """The squares that `window` touches, emptied where they reach past it."""
    squares = squares[:, :, *in_cells(window, FUSION_STRIDE)]
    if rows := window[0].stop % FUSION_STRIDE:
        squares[:, rows * FUSION_STRIDE :, -1] = 0
    for column in range(window[1].stop % FUSION_STRIDE or FUSION_STRIDE, FUSION_STRIDE):
        squares[:, column::FUSION_STRIDE, :, -1] = 0
    return squares


def _unfold(squares: NDArray[np.float32], density: NDArray[np.float32]) -> None:
    """Write (16, rows, columns) squares into their map."""
    for place, plane in enumerate(squares):
        row, column = divmod(place, FUSION_STRIDE)
        pixels = density[row::FUSION_STRIDE, column::FUSION_STRIDE]
        pixels[:] = plane[: pixels.shape[0], : pixels.shape[1]]
