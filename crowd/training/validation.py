"""Scoring a network while it trains, on its own device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.counter import Counter
from crowd.engines import Engine
from crowd.engines.pytorch import TorchEngine
from crowd.networks import Normalise, save_network
from crowd.networks.stage import IterativeCounter
from crowd.tiling import round_up
from crowd.training.crops import Example

PROBE_PX = 192
# In the networks' units. A picture that moves no pixel's density by this much moves a megapixel's count by under 0.1.
LEAST_RESPONSE = 1e-5


def _device_of(network: IterativeCounter) -> torch.device:
    return next(network.parameters()).device


def _padded(maps: Tensor) -> Tensor:
    height, width = maps.shape[-2:]
    return F.pad(maps, (0, round_up(width) - width, 0, round_up(height) - height))


@contextmanager
def counter_of(network: IterativeCounter, bf16: bool) -> Iterator[Counter]:
    """The counter that `cli count` would make of the network as it is now, without the wait for a conversion.

    `bf16` is for a CPU. A GPU always counts in fp16.
    """
    engine: Engine
    if (device := _device_of(network)).type == "cuda":
        from crowd.engines.cuda import CudaEngine

        engine = CudaEngine(copy.deepcopy(network), device)
    else:
        engine = TorchEngine(copy.deepcopy(network), bf16=bf16)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # It would tune anew for each image's shape.
        yield Counter(save_network(network, network.config), engine)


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
