"""Choosing a few frames that differ from one another."""

import numpy as np
from numpy.typing import NDArray

_TIME_WEIGHT = 0.5  # Beside looks, whose spread is scaled to 1: among frames that look alike, prefer other moments.


def choose_varied(looks: NDArray[np.float32], number: int) -> list[int]:
    """Indices of up to `number` of N frames in time order, each as far as can be from those chosen before it.

    looks: (N, D) descriptors. The first choice is the most typical frame, which is the one to draw zones on.
    Exact repeats of a chosen frame are never chosen.
    """
    centred = looks - looks.mean(axis=0)
    spread = np.sqrt((centred**2).sum(axis=1).mean())
    centred /= spread or 1
    moments = np.linspace(-1, 1, len(looks)) * _TIME_WEIGHT
    chosen = [int((centred**2).sum(axis=1).argmin())]
    nearest = np.full(len(looks), np.inf)
    while len(chosen) < number:
        unlike = ((centred - centred[chosen[-1]]) ** 2).sum(axis=1)
        nearest = np.minimum(nearest, np.where(unlike > 0, unlike + (moments - moments[chosen[-1]]) ** 2, 0))
        if not nearest.any():
            break
        chosen.append(int(nearest.argmax()))
    return chosen
