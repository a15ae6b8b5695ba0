"""Counts images of any size: pads them, cuts large ones into overlapping tiles, and sums the density."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowd.config import SIDE_MULTIPLE, ModelConfig
from crowd.engines import EngineName, make_engine
from crowd.errors import CrowdError
from crowd.images import Pixels, to_pixels
from crowd.saved import SavedModel

PADDING_COLOUR = (124, 116, 104)  # The ImageNet mean, which normalises to the zeros that convolutions pad with.


@dataclass(frozen=True)
class Count:
    count: float
    density: NDArray[np.float32]  # (H, W) people per pixel of the upright image; sums to `count`.
    low_density: NDArray[np.float32]  # The low-resolution branch's map, in people per square of `low_stride` pixels.

    @property
    def low_count(self) -> float:
        return float(self.low_density.sum())


@dataclass(frozen=True)
class Tiling:
    max_pixels: int  # A larger image is cut up, which bounds the network's memory.
    margin: int  # Pixels of context on each inner side of a tile, computed and then thrown away.

    @classmethod
    def for_model(cls, config: ModelConfig) -> "Tiling":
        # `paper` holds 64 channels at full size, and sees less far than the residual trunks.
        max_pixels, margin = (1024 * 1024, 80) if config.architecture == "paper" else (1536 * 1536, 160)
        return cls(max_pixels, margin * config.stages)

    def tiles(self, height: int, width: int) -> Iterator["_Tile"]:
        """Cover an image with as few tiles as fit. They start on multiples of 16, as the network's strides do."""
        side = math.isqrt(self.max_pixels)
        if height * width <= self.max_pixels:
            tallest, widest = height, width
        else:
            tallest, widest = max(side, self.max_pixels // width), max(side, self.max_pixels // height)
        for (rows, kept_rows), (columns, kept_columns) in product(self._cut(height, tallest), self._cut(width, widest)):
            yield _Tile((rows, columns), (kept_rows, kept_columns))

    def _cut(self, length: int, longest: int) -> list[tuple[slice, slice]]:
        pieces = max(1, math.ceil((length - 2 * self.margin) / max(longest - 2 * self.margin, self.margin)))
        step = (length - 2 * self.margin) / pieces  # The end pieces need one margin fewer, so they keep more.
        cuts = [_round_up(round(self.margin + step * index)) for index in range(1, pieces)]
        return [
            (slice(max(start - self.margin, 0), min(stop + self.margin, length)), slice(start, stop))
            for start, stop in pairwise([0, *cuts, length])
        ]


class _Tile(NamedTuple):
    """Rows and columns of the image."""

    seen: tuple[slice, slice]
    kept: tuple[slice, slice]

    @property
    def padded_size(self) -> tuple[int, int]:
        rows, columns = self.seen
        return _round_up(rows.stop - rows.start), _round_up(columns.stop - columns.start)

    @property
    def kept_within(self) -> tuple[slice, ...]:
        """`kept`, measured from the tile's own corner."""
        pairs = zip(self.kept, self.seen, strict=True)
        return tuple(slice(kept.start - seen.start, kept.stop - seen.start) for kept, seen in pairs)


def _round_up(length: int) -> int:
    return -(-length // SIDE_MULTIPLE) * SIDE_MULTIPLE


def _in_cells(window: tuple[slice, ...], stride: int) -> tuple[slice, ...]:
    return tuple(slice(span.start // stride, -(-span.stop // stride)) for span in window)


class Counter:
    """A loaded model. Up to `lanes` threads may count at once, sharing `threads` cores (default: all)."""

    def __init__(
        self, saved: SavedModel, engine: EngineName = "auto", threads: int | None = None, lanes: int = 1
    ) -> None:
        self.engine = make_engine(saved, engine, threads, lanes)
        self.tiling = Tiling.for_model(saved.config)
        self._low_stride = saved.config.low_stride

    def count(self, image: Image.Image | NDArray) -> Count:
        return self.count_many([image])[0]

    def count_many(self, images: Sequence[Image.Image | NDArray]) -> list[Count]:
        """Count several images. On a GPU, those of one size go through the network together."""
        pictures = [to_pixels(image) for image in images]
        stride = self._low_stride
        highs = [np.empty(pixels.shape[:2], np.float32) for pixels in pictures]
        lows = [np.empty(high[::stride, ::stride].shape, np.float32) for high in highs]
        for batch in self._batches(pictures):
            predicted = self.engine.predict(_stack([(pictures[index], tile) for index, tile in batch]))
            for (index, tile), low, high in zip(batch, *predicted, strict=True):
                highs[index][tile.kept] = high[tile.kept_within]
                lows[index][_in_cells(tile.kept, stride)] = low[_in_cells(tile.kept_within, stride)]
        counts = [
            Count(float(high.sum()), high, _people_by_cell(low, high.shape, stride))
            for low, high in zip(lows, highs, strict=True)
        ]
        if not all(math.isfinite(counted.count) for counted in counts):
            raise CrowdError(f"the model's output is not finite on the {self.engine.name} engine")
        return counts

    def _batches(self, pictures: Sequence[Pixels]) -> Iterator[list[tuple[int, _Tile]]]:
        by_size = defaultdict(list)
        for index, pixels in enumerate(pictures):
            for tile in self.tiling.tiles(*pixels.shape[:2]):
                by_size[tile.padded_size].append((index, tile))
        for (height, width), tiles in by_size.items():
            size = max(1, self.engine.batch_pixels // (height * width))
            yield from (tiles[start : start + size] for start in range(0, len(tiles), size))


def _stack(tiles: Sequence[tuple[Pixels, _Tile]]) -> NDArray[np.uint8]:
    batch = np.empty((len(tiles), *tiles[0][1].padded_size, 3), np.uint8)
    for padded, (pixels, tile) in zip(batch, tiles, strict=True):
        seen = pixels[tile.seen]
        height, width = seen.shape[:2]
        padded[:height, :width] = seen
        padded[height:] = padded[:, width:] = PADDING_COLOUR
    return batch


def _people_by_cell(low: NDArray[np.float32], size_hw: Sequence[int], stride: int) -> NDArray[np.float32]:
    """From people per full-size pixel. A cell on the bottom or right edge may hold fewer pixels than the others."""
    rows, columns = (np.bincount(np.arange(side) // stride).astype(np.float32) for side in size_hw)
    return low * rows[:, None] * columns
