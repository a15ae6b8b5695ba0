"""Telling a dead feed (black, covered or frozen) from an empty square.

Black and covered are judged from one frame. Frozen needs a frame's neighbours, which another worker may hold, so each
frame leaves a fingerprint and the whole sequence is judged afterwards. All levels are grey levels out of 255.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from crowd.maps import block_sums
from crowd.series import runs

Feed = Literal["live", "black", "covered", "frozen"]

FINGERPRINT_LENGTH = 16
_ROWS, _COLUMNS, _SAMPLES = 36, 64, 4
GLANCE_PIXELS = _ROWS * _COLUMNS * _SAMPLES**2  # All that is looked at.
# Stored fingerprints depend on these signs, so they come from a hash and not from a generator that may change.
_SIGNS = np.frombuffer(hashlib.shake_128(b"headcount").digest(_ROWS * _COLUMNS), np.uint8) % 2 * np.float32(2) - 1

_BLACK, _DARK = 12, 40
_NO_DETAIL, _FAINT_DETAIL = 1.2, 5.0
_STANDS_OUT, _PRINT = 12, 235
_LEAST_SCENE = 0.015  # Of the picture.

_IDENTICAL = 0.02
_NEARLY_IDENTICAL = 0.25  # A frozen picture encoded again wavers by less, but so may a dim or a seated crowd.
_SETTLED = 0.1  # Only the frozen one keeps coming back this near to what it was a second or two before.
_KEY_FRAME = 2.0
_OCCUPIED = 3  # People.
_FROZEN_STEPS, _FROZEN_S = 2, 3.0


@dataclass(frozen=True)
class Glance:
    feed: Feed
    fingerprint: bytes
    """Sixteen float32 whose distance estimates the root mean square difference of two frames."""


def miniature(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """A (36, 64) grey picture of an (H, W, 3) frame, at a cost that hardly depends on the frame's size."""
    samples = _samples(pixels).reshape(_ROWS, _SAMPLES, -1).sum(axis=1, dtype=np.uint16)
    return np.asarray(samples.reshape(_ROWS, _COLUMNS, -1).sum(axis=2, dtype=np.float32) / (3 * _SAMPLES**2))


def _samples(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(144, 256, 3): sixteen pixels for each cell of the miniature."""
    rows, columns = (
        (2 * np.arange(cells * _SAMPLES) + 1) * length // (2 * cells * _SAMPLES)
        for cells, length in zip((_ROWS, _COLUMNS), pixels.shape, strict=False)
    )
    return pixels[rows].take(columns, axis=1)


def glance(pixels: NDArray[np.uint8], reduction: float = 1) -> Glance:
    """Judge one (H, W, 3) frame, and take its fingerprint.

    Decoding at 1 / `reduction` size averages away the noise that tells a still scene from a frozen one, by that factor.
    """
    grey = miniature(pixels)
    sketch = (grey.ravel() * _SIGNS).reshape(-1, FINGERPRINT_LENGTH).sum(axis=0) * (reduction / np.sqrt(grey.size))
    feed = _judge(grey)
    if feed != "live" and _holds_a_scene(pixels, grey):
        feed = "live"
    return Glance(feed, sketch.astype("<f4").tobytes())


def _judge(grey: NDArray[np.float32]) -> Feed:
    detail = _detail(grey)
    coarse_detail = _detail(block_sums(grey, 2)) / 4
    only_noise = detail < _FAINT_DETAIL and coarse_detail < 0.62 * detail  # Averaging four cells halves noise.
    blank = detail < _NO_DETAIL or only_noise
    if _high(grey) < (_DARK if blank else _BLACK):
        return "black"
    return "covered" if blank else "live"


def _holds_a_scene(pixels: NDArray[np.uint8], grey: NDArray[np.float32]) -> bool:
    """Whether a small part of a blank picture is real, as under a street lamp or below a plain sky.

    Print is thin strokes of full white or colour, perhaps in a box. A scene fills whole cells with middle tones.
    """
    cells = _samples(pixels).reshape(_ROWS, _SAMPLES, _COLUMNS, _SAMPLES, 3)
    stands_out = np.abs(cells.mean(axis=4) - np.median(grey)) > _STANDS_OUT
    filled = (stands_out.mean(axis=(1, 3)) >= 0.75) & (cells.max(axis=(1, 3, 4)) < _PRINT)
    inside = filled[1:, 1:] & filled[:-1, :-1] & filled[1:, :-1] & filled[:-1, 1:]
    detailed = _contrast(grey) > max(_FAINT_DETAIL / 2, 3 * _detail(grey))  # Well above the picture's own noise.
    return bool((inside & detailed).mean() >= _LEAST_SCENE)


def _contrast(grey: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of each 2 x 2 cells, leaving out a smooth gradient, such as light through a cover."""
    return np.asarray(np.abs(np.diff(np.diff(grey, axis=0), axis=1)) / 2)


def _detail(grey: NDArray[np.float32]) -> float:
    return _high(_contrast(grey))


def _high(values: NDArray[np.float32]) -> float:
    """The 85th percentile: a clock or a "no signal" printed on a dead picture stays above it."""
    rank = int(0.85 * values.size)
    return float(np.partition(values.ravel(), rank)[rank])


def find_frozen(
    fingerprints: NDArray[np.float32],
    counts: NDArray[np.float64],
    seconds: NDArray[np.float64],
    follows: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Which of N frames, in order, only repeat an earlier picture. The first showing of a picture is not frozen.

    fingerprints: (N, 16), NaN where there is no picture. seconds: NaN where unknown. follows: whether a frame comes
    from the same camera as the one before it.
    """
    change = np.where(follows, _change(fingerprints, 1), np.inf)
    steps_s = np.diff(seconds)
    steps_s = steps_s[steps_s > 0]
    frames_a_second = max(1, round(1 / np.median(steps_s))) if len(steps_s) else 1
    settled = np.fmin(*(_change(fingerprints, lag * frames_a_second) for lag in (1, 2))) < _SETTLED

    # A codec leaves an empty square almost unchanged too, but people never stand that still.
    limit = np.where(counts >= _OCCUPIED, _NEARLY_IDENTICAL, _IDENTICAL)
    still = change < limit
    still[:-1] |= still[1:] & (change[:-1] < _NEARLY_IDENTICAL)  # An encoder refines a picture before it rests.
    still[1:-1] |= still[:-2] & still[2:] & (change[1:-1] < _KEY_FRAME)
    # Exact repeats alone find a freeze that begins within a long, nearly still stretch.
    return _frozen_runs(still, settled, seconds) | _frozen_runs(change < _IDENTICAL, settled, seconds)


def _change(fingerprints: NDArray[np.float32], lag: int) -> NDArray[np.float64]:
    """How far each frame is from the one `lag` before it."""
    change = np.full(len(fingerprints), np.inf)
    change[lag:] = np.sqrt(sum((column[lag:] - column[:-lag]) ** 2 for column in fingerprints.T))
    return change


def _frozen_runs(
    still: NDArray[np.bool_], settled: NDArray[np.bool_], seconds: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """The runs of `still` frames that are long enough and mostly `settled`."""
    starts, stops = runs(still)
    too_short = (stops - starts < _FROZEN_STEPS) | (seconds[stops - 1] - seconds[starts - 1] < _FROZEN_S)
    settled_before = np.append(0, settled.cumsum())
    drifts = 2 * (settled_before[stops] - settled_before[starts]) < stops - starts
    still[still] = np.repeat(~too_short & ~drifts, stops - starts)
    return still
