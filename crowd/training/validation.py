"""Scoring a network while it trains, on its own device and at its own precision."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.config import DENSITY_SCALE, SIDE_MULTIPLE
from crowd.counter import Tiling
from crowd.metrics import region_mask, score_image
from crowd.networks import normalise
from crowd.networks.stage import IterativeCounter
from crowd.training.crops import Example

PROBE_PX = 192
# In the networks' units. A picture that moves no pixel's density by this much moves a megapixel's count by under 0.1.
LEAST_RESPONSE = 1e-5


def _device_of(network: IterativeCounter) -> torch.device:
    return next(network.parameters()).device


def _padded(maps: Tensor) -> Tensor:
    return F.pad(maps, (0, -maps.shape[-1] % SIDE_MULTIPLE, 0, -maps.shape[-2] % SIDE_MULTIPLE))


@torch.no_grad()
def branch_counts(network: IterativeCounter, example: Example, bf16: bool) -> tuple[int, float, float]:
    """People in the image's region of interest: by its labels, the low-resolution map and the high-resolution one."""
    device, stride = _device_of(network), network.config.low_stride
    height, width = example.pixels.shape[:2]
    region = (
        np.ones((height, width), np.bool_) if example.roi_xy is None else region_mask(example.roi_xy, (height, width))
    )
    low_count = high_count = 0.0
    for tile in Tiling.for_model(network.config).tiles(height, width):
        pixels = torch.tensor(example.pixels[tile.seen][None], device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            low, high = network(_padded(normalise(pixels)))
        counted = torch.zeros_like(high)
        counted[0, 0][tile.kept_within] = torch.from_numpy(region[tile.kept].astype(np.float32))
        low_count += (low * F.avg_pool2d(counted, stride, divisor_override=1)).sum().item()
        high_count += (high * counted).sum().item()
    people = score_image(np.zeros((height, width), np.float32), example.heads_xy, region).true_count
    return people, low_count / DENSITY_SCALE, high_count / DENSITY_SCALE


@torch.no_grad()
def ignores_its_input(network: IterativeCounter, example: Example) -> bool:
    """Whether the people in `example` get the same map as a blank picture does.

    A map's own flatness would not tell: padding and sub-pixel outputs draw patterns even in a dead network.
    """
    height, width = example.pixels.shape[:2]
    x, y = example.heads_xy[len(example.heads_xy) // 2].tolist()
    left, top = (max(0, min(round(at) - PROBE_PX // 2, side - PROBE_PX)) for at, side in ((x, width), (y, height)))
    patch = torch.tensor(example.pixels[None, top : top + PROBE_PX, left : left + PROBE_PX], device=_device_of(network))
    people = _padded(normalise(patch))
    modes = [(module, module.training) for module in network.modules()]
    try:
        _, high = network.eval()(torch.cat([people, torch.zeros_like(people)]))
    finally:
        for module, training in modes:
            module.training = training
    return bool((high[0] - high[1]).abs().max() < LEAST_RESPONSE)
