"""Finds the value ranges that let a model run in 8 bits, and keeps them only if the counts hold."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from crowd.config import SIDE_MULTIPLE
from crowd.counter import Counter
from crowd.engines.graph import InferenceGraph
from crowd.engines.openvino_engine import gains_from_int8
from crowd.images import Pixels, resized, to_pixels
from crowd.networks import load_network
from crowd.saved import Ranges, SavedModel
from crowd.scale import first_scale, scaled_size

MAX_IMAGES = 64
LEAST_IMAGES_IN_A_HURRY = 4
COMPILING_SECONDS = 8.0
MAX_SIDE = 768  # Of the middle of each image that is looked at.
MAX_DRIFT = 0.015  # The sum of |int8 count - float count|, as a share of the sum of the float counts.
CLIPPED_SHARE = 1e-5  # Letting the rarest values saturate leaves finer steps for all others.


def calibrate(saved: SavedModel, images: Iterable[Image.Image | NDArray], ends_at: float | None = None) -> SavedModel:
    """The model with int8 ranges measured on its first 64 `images`, or without any if int8 changes their counts.

    With a time to end at, in seconds since the epoch, it looks at as many as that allows.
    """
    plain = saved.with_ranges(None)
    if not gains_from_int8() or (ends_at and ends_at - time.time() < COMPILING_SECONDS):
        return plain
    crops = [_middle(_as_counted(saved, to_pixels(image))) for image in islice(images, MAX_IMAGES)]
    crops = [crop for crop in crops if crop.size]
    if crops and ends_at:
        crops = _affordable(plain, crops, ends_at)
    if not crops:
        return plain
    ranges, exact = measure_ranges(plain, crops)
    calibrated = saved.with_ranges(ranges)
    counter = Counter(calibrated, "openvino-int8", threads=torch.get_num_threads(), scale=1)
    rounded = np.array([counter.count(crop).count for crop in crops])
    return calibrated if np.abs(rounded - exact).sum() <= MAX_DRIFT * exact.sum() else plain


def _affordable(saved: SavedModel, crops: list[Pixels], ends_at: float) -> list[Pixels]:
    """Timing one includes loading the network, which leaves a margin for counting each again in int8."""
    started = time.time()
    measure_ranges(saved, [max(crops, key=np.size)])
    number = int((ends_at - time.time() - COMPILING_SECONDS) / (time.time() - started))
    return crops[:: max(1, len(crops) // number)][:number] if number >= LEAST_IMAGES_IN_A_HURRY else []


def _as_counted(saved: SavedModel, pixels: Pixels) -> Pixels:
    return resized(pixels, scaled_size(pixels.shape, saved.config.fixed_scale or first_scale(pixels.shape)))


def _middle(pixels: Pixels) -> Pixels:
    height, width = (min(side, MAX_SIDE) // SIDE_MULTIPLE * SIDE_MULTIPLE for side in pixels.shape[:2])
    top, left = (len(pixels) - height) // 2, (pixels.shape[1] - width) // 2
    return pixels[top : top + height, left : left + width].copy()


@torch.inference_mode()
def measure_ranges(saved: SavedModel, crops: Sequence[Pixels]) -> tuple[Ranges, NDArray[np.float64]]:
    """The range of each convolution's input, and each crop's fp32 count."""
    graph = InferenceGraph(load_network(saved))
    lows, highs = defaultdict(list), defaultdict(list)

    def watch(name: str, values: Tensor) -> None:
        flat = values.permute(0, 2, 3, 1).flatten()
        lows[name].append(float(flat.min()))
        peaks = flat[: len(flat) // 256 * 256].view(-1, 256).amax(1) if len(flat) >= 256 else flat
        highs[name].append(float(peaks.topk(1 + int(CLIPPED_SHARE * len(flat))).values[-1]))

    for name, layer in graph.named_modules():
        if isinstance(layer, nn.Conv2d) and _is_worth_rounding(layer):
            layer.register_forward_pre_hook(lambda _, inputs, name=name: watch(name, inputs[0]))
    counts = np.array([float(graph(torch.tensor(crop)[None])[1].sum()) for crop in crops])
    return {name: _range(min(lows[name]), max(highs[name])) for name in highs}, counts


def _is_worth_rounding(layer: nn.Conv2d) -> bool:
    """The narrow output layers cost next to nothing, and their errors reach the count directly."""
    return layer.out_channels > 16 and layer.groups == 1


def _range(low: float, high: float) -> tuple[float, float]:
    """Zero must be one of the 256 steps: unsigned after a ReLU, else signed."""
    limit = max(high, -low, 1e-6)
    return (0.0, limit) if low >= 0 else (-limit * 128 / 127, limit)
