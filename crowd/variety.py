"""Choosing a few frames that differ from one another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_TIME_WEIGHT = 0.5  # Beside looks, whose spread is scaled to 1: among frames that look alike, prefer other moments.


def choose_varied(looks: NDArray[np.float32], number: int, kept: Sequence[int] = ()) -> list[int]:
    """Indices of up to `number` of N frames in time order, each as far as can be from those chosen before it.

    looks: (N, D) descriptors. The first choice is the most typical frame, which is the one to draw zones on.
    Exact repeats of a chosen frame are never chosen. kept: earlier choices, which stay.
    """
    centred = looks - looks.mean(axis=0)
    spread = np.sqrt((centred**2).sum(axis=1).mean())
    centred /= spread or 1
    moments = np.linspace(-1, 1, len(looks)) * _TIME_WEIGHT
    chosen = list(kept) or [int((centred**2).sum(axis=1).argmin())]
    nearest = np.full(len(looks), np.inf)
    for latest in chosen:  # Which grows as we go.
        unlike = ((centred - centred[latest]) ** 2).sum(axis=1)
        nearest = np.minimum(nearest, np.where(unlike > 0, unlike + (moments - moments[latest]) ** 2, 0))
        if latest == chosen[-1] and len(chosen) < number and nearest.any():
            chosen.append(int(nearest.argmax()))
    return chosen
