"""Replaces the convolutions that torch trains slowly on a CPU. Their weights and their meaning stay the same."""

import torch
from torch import Tensor, nn

from crowd.training.spectral import LEAST_CHANNELS, SpectralConv2d


class FloatConv2d(nn.Conv2d):
    """oneDNN has no bf16 backward kernels for wide depthwise layers, and falls back on slow ones."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


def use_cpu_layers(network: nn.Module) -> None:
    """In place."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d:
            continue
        if layer.groups > 1 and layer.kernel_size[0] > 3:
            layer.__class__ = FloatConv2d
        elif layer.groups == 1 and layer.in_channels >= LEAST_CHANNELS and layer.kernel_size in ((5, 5), (7, 7)):
            layer.__class__ = SpectralConv2d
