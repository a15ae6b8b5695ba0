"""Which frames a report shows as the busiest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rayjobs.answers.tracks import Track

_SHOWN = 8


class Busy(NamedTuple):
    people: float
    row: int
    camera: str


def busiest_frames(tracks: Sequence[Track]) -> list[Busy]:
    """Each camera's peak, then each one's next highest, and so on, so that one busy camera does not fill the page."""
    ranked = []
    for track in tracks:
        counts = np.nan_to_num(track.series[0].counts, nan=-1)
        apart = len(counts) // (4 * _SHOWN) if track.comparable.any() else 0  # Neighbours show the same crowd.
        for rank in range(-(-_SHOWN // len(tracks))):
            if counts[at := counts.argmax()] <= 0:
                break
            ranked.append((rank, Busy(float(counts[at]), int(track.rows[at]), track.camera)))
            counts[max(0, at - apart) : at + apart + 1] = -1
    chosen = sorted(ranked, key=lambda choice: (choice[0], -choice[1].people))[:_SHOWN]
    return sorted((busy for _, busy in chosen), key=lambda busy: -busy.people)
