"""Cuts a large picture into overlapping tiles, which bounds the network's memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from crowd.config import SIDE_MULTIPLE, ModelConfig

Window = tuple[slice, ...]  # Rows and columns.


class Tile(NamedTuple):
    seen: Window
    kept: Window

    @property
    def kept_within(self) -> Window:
        """`kept`, measured from the tile's own corner."""
        pairs = zip(self.kept, self.seen, strict=True)
        return tuple(slice(kept.start - seen.start, kept.stop - seen.start) for kept, seen in pairs)


@dataclass(frozen=True)
class Tiling:
    max_pixels: int  # A larger image is cut up.
    margin: int  # Pixels of context on each inner side of a tile, computed and then thrown away.

    @classmethod
    def for_model(cls, config: ModelConfig) -> Tiling:
        # `paper` holds 64 channels at full size, and sees less far than the others.
        side, margin = {"paper": (1024, 96), "fast": (2048, 128), "best": (1536, 128)}[config.architecture]
        return cls(side**2, margin * config.stages)

    def tiles(self, height: int, width: int) -> Iterator[Tile]:
        """Cover an image with as few tiles as fit. They start on multiples of 32, as the network's strides do."""
        side = math.isqrt(self.max_pixels)
        padded_height, padded_width = round_up(height), round_up(width)
        if padded_height * padded_width <= self.max_pixels:
            tallest, widest = height, width
        else:
            tallest, widest = max(side, self.max_pixels // padded_width), max(side, self.max_pixels // padded_height)
        for (rows, kept_rows), (columns, kept_columns) in product(self._cut(height, tallest), self._cut(width, widest)):
            yield Tile((rows, columns), (kept_rows, kept_columns))

    def _cut(self, length: int, longest: int) -> list[tuple[slice, slice]]:
        pieces = max(1, math.ceil((length - 2 * self.margin) / max(longest - 2 * self.margin, self.margin)))
        step = (length - 2 * self.margin) / pieces  # The end pieces need one margin fewer, so they keep more.
        cuts = [round_up(round(self.margin + step * index)) for index in range(1, pieces)]
        return [
            (slice(max(start - self.margin, 0), min(stop + self.margin, length)), slice(start, stop))
            for start, stop in pairwise([0, *cuts, length])
        ]


def round_up(length: int) -> int:
    return -(-length // SIDE_MULTIPLE) * SIDE_MULTIPLE


def in_cells(window: Window, stride: int) -> Window:
    return tuple(slice(span.start // stride, -(-span.stop // stride)) for span in window)
