"""How large labelled heads are, from their points alone.

In a crowd, heads are about as large as they are far apart. A head with room around it says nothing of its size, and is
taken to be of the usual size in its own picture. Resizing the crops then teaches the network every other size.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from crowd.config import USUAL_HEAD_PX
from crowd.scale import fitting_scale

NEIGHBOURS = 8
SMALLEST_HEAD_PX = 3.0
CLOSEST_SHARE = 0.2
TRAINING_PIXELS = 1 << 20


def spacings_px(heads_xy: NDArray[np.float32]) -> NDArray[np.float64]:
    """(N,): the distance from a head to its two nearest, as the median over its neighbourhood."""
    if len(heads_xy) < 3:
        return np.full(len(heads_xy), np.inf)
    distances, neighbours = KDTree(heads_xy).query(heads_xy, min(NEIGHBOURS, len(heads_xy)))
    return np.asarray(np.median(distances[:, 1:3].mean(axis=1)[neighbours], axis=1)).clip(min=SMALLEST_HEAD_PX)


def training_scale(size_hw: Sequence[int], spacings: NDArray[np.float64]) -> float:
    """A large picture is shrunk towards a megapixel, as far as its closest heads allow."""
    closest = np.quantile(spacings, CLOSEST_SHARE, method="lower") if len(spacings) else np.inf
    return float(np.clip(USUAL_HEAD_PX / closest, min(1, fitting_scale(size_hw, TRAINING_PIXELS)), 1))


def head_octaves(spacings: NDArray[np.float64], scale: float) -> NDArray[np.float32]:
    """log2(size / USUAL_HEAD_PX) in the pixels of a picture whose working scale is `scale`."""
    return np.log2(np.minimum(spacings / USUAL_HEAD_PX, 1 / scale)).astype(np.float32)
