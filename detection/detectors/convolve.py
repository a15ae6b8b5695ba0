"""conv2d, with faster routes for the two kinds of layer that small detectors are made of.

Measured on one CPU thread with one image: torch keeps a 1x1 away from oneDNN, which runs it twice as fast,
and the backward pass of depthwise filters over 3x3 falls back to code some thirty times slower than the forward pass.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _WideDepthwise(torch.autograd.Function):
    """A same-size depthwise convolution of one image, whose gradients are two more forward convolutions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return functional.conv2d(x, weight, bias, padding=weight.shape[2] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (gradient,), (x, weight) = gradients, ctx.saved_tensors
        padding, channels = weight.shape[2] // 2, len(weight)
        to_input = functional.conv2d(gradient, weight.flip(2, 3), padding=padding, groups=channels)
        padded = functional.pad(x, (padding,) * 4)
        to_weight = functional.conv2d(padded, gradient.transpose(0, 1), groups=channels).transpose(0, 1)
        return to_input, to_weight, gradient.sum(dim=(0, 2, 3))


def convolve(x: Tensor, layer: nn.Conv2d, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a layer's geometry with other weights."""
    size = layer.kernel_size[0]
    keeps_size = layer.stride == (1, 1) and layer.padding == (size // 2, size // 2)
    if x.is_cpu and len(x) == 1 and keeps_size and not torch.compiler.is_exporting():
        if size == 1 and layer.groups == 1 and torch.backends.mkldnn.is_available():
            return torch.mkldnn_convolution(x, weight, bias, (0, 0), (1, 1), (1, 1), 1)
        if size > 3 and size % 2 and layer.groups == layer.in_channels == len(weight):
            return _WideDepthwise.apply(x, weight, bias)
    return functional.conv2d(x, weight, bias, layer.stride, layer.padding, groups=layer.groups)
