"""How far predicted counts are from true ones, for one image and over a data set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from crowd.counter import Count
from crowd.intervals import Estimate

GAME_LEVELS = 4
COUNT_GROUPS = 10


@dataclass(frozen=True)
class ImageScore:
    true_count: int
    count: float
    game: tuple[float, ...]
    """GAME(0) to GAME(3): the absolute errors of a 2^L × 2^L grid's cells, summed. GAME(0) is the count's error."""


@dataclass(frozen=True)
class Errors:
    mae: float
    rmse: float
    bias: float
    """The mean of predicted minus true: negative when the model undercounts."""


@dataclass(frozen=True)
class CountGroup:
    images: int
    mean_true: float
    mean_count: float
    mae: float


def region_mask(polygon_xy: NDArray[np.floating], size_hw: tuple[int, int]) -> NDArray[np.bool_]:
    """The (H, W) pixels on or inside a polygon."""
    mask = Image.new("1", size_hw[::-1])
    ImageDraw.Draw(mask).polygon(polygon_xy.ravel().tolist(), fill=1)
    return np.asarray(mask)


def count_in_region(cells: NDArray[np.floating], stride: int, region: NDArray[np.bool_]) -> float:
    """From a map of people per `stride` × `stride` cell. A cell on the (H, W) region's edge counts by its share."""
    shares = Image.fromarray(region.astype(np.float32)).reduce(stride)
    return float((cells * np.asarray(shares)).sum())


def score_image(
    density: NDArray[np.floating], heads_xy: NDArray[np.floating], region: NDArray[np.bool_] | None = None
) -> ImageScore:
    """Compare an (H, W) map in people per pixel with (N, 2) heads, inside `region` if there is one.

    A head outside the image counts at the nearest pixel, since published scores count every point.
    """
    height, width = density.shape
    columns, rows = np.clip(np.floor(heads_xy), 0, (width - 1, height - 1)).astype(np.intp).T
    if region is not None:
        inside = region[rows, columns]
        density, columns, rows = density * region, columns[inside], rows[inside]
    side = 2 ** (GAME_LEVELS - 1)
    row_cells, column_cells = np.arange(height) * side // height, np.arange(width) * side // width
    bands = np.stack([density[row_cells == cell].sum(axis=0, dtype=np.float64) for cell in range(side)])
    cells = bands @ np.eye(side)[column_cells]
    count = float(cells.sum())
    np.subtract.at(cells, (row_cells[rows], column_cells[columns]), 1)
    grids = (cells.reshape(2**level, side >> level, 2**level, -1).sum(axis=(1, 3)) for level in range(GAME_LEVELS))
    return ImageScore(len(rows), count, tuple(float(np.abs(grid).sum()) for grid in grids))


def score_count(
    counted: Count, heads_xy: NDArray[np.floating], roi_xy: NDArray[np.floating] | None
) -> tuple[ImageScore, float, Estimate]:
    """Inside the polygon, if there is one: the score, the low-resolution branch's count, and the estimate."""
    region = None if roi_xy is None else region_mask(roi_xy, (counted.density.shape[0], counted.density.shape[1]))
    score = score_image(counted.density, heads_xy, region)
    low = (
        counted.low_branch_count if region is None else count_in_region(counted.low_density, counted.low_stride, region)
    )
    return score, low, Estimate(score.count, counted.scale, counted.crowding, counted.interval_width)


def count_errors(counts: ArrayLike, true_counts: ArrayLike) -> Errors:
    errors = np.subtract(counts, true_counts, dtype=np.float64)
    return Errors(float(np.abs(errors).mean()), float(np.sqrt((errors**2).mean())), float(errors.mean()))


def count_groups(counts: Sequence[float], true_counts: Sequence[int]) -> list[CountGroup]:
    """Ten groups of rising true count, as in the paper's Figure 3: equal in size, with the remainder in the last."""
    order = np.argsort(true_counts, kind="stable")
    groups = min(COUNT_GROUPS, len(order))
    predicted, true = np.asarray(counts), np.asarray(true_counts)
    return [
        CountGroup(
            len(at), float(true[at].mean()), float(predicted[at].mean()), count_errors(predicted[at], true[at]).mae
        )
        for at in np.split(order, np.arange(1, groups) * (len(order) // groups))
    ]
