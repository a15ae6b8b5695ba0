"""The ground as a fixed camera sees it: square metres from pixels, and the densest spot."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from crowd.errors import CrowdError
from crowd.maps import block_sums

Points = tuple[tuple[float, float], ...]

HEAD_HEIGHT_M = 1.6
SPOT_SIDE_M = 2.0  # Over less than some 4 m², any single head would read as a crush.
_CELLS_A_SIDE = 4  # The spot slides in steps of a quarter of its side.
_BLOCK_PX = 4
_LEAST_SEEN = 0.75  # The share of a spot that must be in view for it to be measured.


@dataclass(frozen=True)
class Ground:
    """Four points on flat ground, in pixels and in metres, in the same order.

    The network marks heads, which are nearer the camera than the ground under them. Given `camera_height_m`, areas are
    those of the plane of the heads; without it they are too large by (H / (H - 1.6))².
    """

    pixels: Points
    metres: Points
    camera_height_m: float | None = None

    def __post_init__(self) -> None:
        for unit, points in (("pixels", self.pixels), ("metres", self.metres)):
            if len(points) != 4:
                raise CrowdError(f"the ground needs four points in {unit}, got {len(points)}")
            if _has_three_in_line(np.array(points)):
                raise CrowdError(f"three of the ground's points in {unit} lie on one line")
        if self.camera_height_m is not None and not self.camera_height_m > HEAD_HEIGHT_M:
            raise CrowdError(f"camera_height_m must be above head height ({HEAD_HEIGHT_M}), got {self.camera_height_m}")
        if not (self._depth(*np.array(self.pixels).T) > 0).all():
            raise CrowdError("the ground's points in pixels and in metres are not in the same order")

    @cached_property
    def _homography(self) -> NDArray[np.float64]:
        """(3, 3), from pixels to metres, signed so that the third coordinate is positive below the horizon."""
        metres = np.array(self.metres) - np.mean(self.metres, axis=0)  # Survey coordinates run into the millions.
        if self.camera_height_m is not None:
            metres *= 1 - HEAD_HEIGHT_M / self.camera_height_m
        matrix: NDArray[np.float64] = _from_basis(metres) @ np.linalg.inv(_from_basis(np.array(self.pixels)))
        return matrix if matrix[2] @ (*self.pixels[0], 1) > 0 else -matrix

    def _depth(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
        a, b, c = self._homography[2]
        return np.asarray(a * x + b * y + c)

    def to_metres(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
        """(2, ...) positions of pixels, in metres from the middle of the four points; NaN at or above the horizon."""
        depth = self._depth(x, y)
        return np.stack([a * x + b * y + c for a, b, c in self._homography[:2]]) / np.where(depth > 0, depth, np.nan)

    def area_m2(
        self,
        left: NDArray[np.float64],
        top: NDArray[np.float64],
        width: NDArray[np.float64] | float,
        height: NDArray[np.float64] | float,
    ) -> NDArray[np.float64]:
        """The area that each upright rectangle of pixels shows; NaN if it reaches the horizon."""
        right, bottom = left + width, top + height
        falling = self.to_metres(right, bottom) - self.to_metres(left, top)
        rising = self.to_metres(right, top) - self.to_metres(left, bottom)
        return np.asarray(np.abs(falling[0] * rising[1] - falling[1] * rising[0]) / 2)


def _from_basis(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The projective map that takes (1, 0, 0), (0, 1, 0), (0, 0, 1) and (1, 1, 1) to four points."""
    columns = np.vstack([points.T, np.ones(4)])
    return np.asarray(columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3]))


def _has_three_in_line(points: NDArray[np.float64]) -> bool:
    smallest = min(abs(np.linalg.det([b - a, c - a])) for a, b, c in combinations(points, 3))
    return bool(smallest <= 1e-4 * np.ptp(points, axis=0).max() ** 2)


@dataclass(frozen=True)
class Spot:
    """A 2 m square of ground, and its middle in pixels."""

    people_per_m2: float
    x: float
    y: float


class SpotFinder:
    """Finds the densest 2 m square in the maps of one camera and frame size."""

    def __init__(self, ground: Ground, width: int, height: int) -> None:
        left, top = np.meshgrid(np.arange(0.0, width, _BLOCK_PX), np.arange(0.0, height, _BLOCK_PX))
        wide, high = np.minimum(_BLOCK_PX, width - left), np.minimum(_BLOCK_PX, height - top)
        x, y = left + wide / 2, top + high / 2
        # Towards the horizon a block spans more ground than a spot does, and says nothing about one.
        span_m = np.hypot(*(ground.to_metres(left, top) - ground.to_metres(left + wide, top + high)))
        area = ground.area_m2(left, top, wide, high)
        seen = (span_m < SPOT_SIDE_M / 2) & np.isfinite(area)
        if not seen.any():
            raise CrowdError(f"the ground's points make every {SPOT_SIDE_M:g} m too small to see: are they in metres?")
        cells = np.floor(ground.to_metres(x[seen], y[seen]) * _CELLS_A_SIDE / SPOT_SIDE_M).astype(np.intp)
        cells -= cells.min(axis=1, keepdims=True)
        self._shape = tuple(np.maximum(cells.max(axis=1) + 1, _CELLS_A_SIDE))
        self._blocks = np.flatnonzero(seen)
        self._cells = np.ravel_multi_index(tuple(cells), self._shape)

        # Dividing by the area of the very blocks that were summed cancels the error of putting each in one cell.
        spot_area = self._spot_sums(area[seen])
        self._spots = np.flatnonzero(spot_area >= min(_LEAST_SEEN * SPOT_SIDE_M**2, spot_area.max()))
        self._area = spot_area[self._spots]
        self._x = self._spot_sums((area * x)[seen])[self._spots] / self._area
        self._y = self._spot_sums((area * y)[seen])[self._spots] / self._area

    def _spot_sums(self, of_blocks: NDArray[np.floating]) -> NDArray[np.float64]:
        grid = np.bincount(self._cells, of_blocks, self._shape[0] * self._shape[1]).reshape(self._shape)
        for _ in range(2):
            grid = np.add.reduce([grid[i : len(grid) - _CELLS_A_SIDE + 1 + i] for i in range(_CELLS_A_SIDE)]).T
        return np.asarray(grid, np.float64).ravel()

    def densest(self, density: NDArray[np.float32]) -> Spot:
        """density: (H, W) people per pixel."""
        per_m2 = self._spot_sums(block_sums(density, _BLOCK_PX).take(self._blocks))[self._spots] / self._area
        best = per_m2.argmax()
        return Spot(float(per_m2[best]), float(self._x[best]), float(self._y[best]))
