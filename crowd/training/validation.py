"""Scoring a network while it trains, on its own device and at its own precision."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.config import SIDE_MULTIPLE
from crowd.counter import Counter
from crowd.engines import Engine
from crowd.engines.pytorch import TorchEngine
from crowd.intervals import Estimate
from crowd.metrics import count_in_region, region_mask, score_image
from crowd.networks import Normalise, save_network
from crowd.networks.stage import IterativeCounter
from crowd.training.crops import Example

PROBE_PX = 192
# In the networks' units. A picture that moves no pixel's density by this much moves a megapixel's count by under 0.1.
LEAST_RESPONSE = 1e-5


def _device_of(network: IterativeCounter) -> torch.device:
    return next(network.parameters()).device


def _padded(maps: Tensor) -> Tensor:
    return F.pad(maps, (0, -maps.shape[-1] % SIDE_MULTIPLE, 0, -maps.shape[-2] % SIDE_MULTIPLE))


@contextmanager
def counter_of(network: IterativeCounter, bf16: bool) -> Iterator[Counter]:
    """The counter that `cli count` would make of the network as it is now, without the wait for a conversion."""
    engine: Engine
    if (device := _device_of(network)).type == "cuda":
        from crowd.engines.cuda import CudaEngine

        engine = CudaEngine(copy.deepcopy(network), device)
    else:
        engine = TorchEngine(copy.deepcopy(network), bf16=bf16)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # It would tune anew for each image's shape.
        yield Counter(save_network(network, network.config), engine)


def branch_counts(counter: Counter, example: Example, low_stride: int) -> tuple[int, float, Estimate]:
    """People in the image's region of interest: by its labels, the low-resolution map and the high-resolution one."""
    counted = counter.count(example.pixels)
    if example.roi_xy is None:
        return len(example.heads_xy), counted.low_count, counted
    region = region_mask(example.roi_xy, example.pixels.shape[:2])
    score = score_image(counted.density, example.heads_xy, region)
    low_count = count_in_region(counted.low_density, low_stride, region)
    return score.true_count, low_count, replace(counted, count=score.count)


@torch.no_grad()
def ignores_its_input(network: IterativeCounter, example: Example) -> bool:
    """Whether the people in `example` get the same map as a blank picture does.

    A map's own flatness would not tell: padding and sub-pixel outputs draw patterns even in a dead network.
    """
    height, width = example.pixels.shape[:2]
    x, y = example.heads_xy[len(example.heads_xy) // 2].tolist()
    left, top = (max(0, min(round(at) - PROBE_PX // 2, side - PROBE_PX)) for at, side in ((x, width), (y, height)))
    patch = torch.tensor(example.pixels[None, top : top + PROBE_PX, left : left + PROBE_PX], device=_device_of(network))
    people = _padded(Normalise().to(patch.device)(patch))
    modes = [(module, module.training) for module in network.modules()]
    try:
        high = network.eval()(torch.cat([people, torch.zeros_like(people)])).squares
    finally:
        for module, training in modes:
            module.training = training
    return bool((high[0] - high[1]).abs().max() < LEAST_RESPONSE)
