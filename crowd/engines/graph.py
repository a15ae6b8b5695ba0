"""The network as every engine runs it: bytes in, people per pixel out, with batch normalisation folded away."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from crowd.config import DENSITY_SCALE, SIZE_STRIDE
from crowd.networks import Normalise
from crowd.networks.stage import IterativeCounter, restride


class InferenceGraph(nn.Module):
    """Takes `network` over, and changes it."""

    def __init__(self, network: IterativeCounter) -> None:
        super().__init__()
        self.normalise, self.network = Normalise(), network
        self.eval().requires_grad_(False)
        _fold_normalisation(self.network)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 (N, H, W, 3), sides multiples of 32, to three maps.

        - (N, h, w): the low-resolution map, in people per full-size pixel.
        - (N, 16, H / 4, W / 4): the full-size map in that unit, as `Maps.squares`.
        - (N, 2, H / 8, W / 8): a weight for each cell's people, and that weight times their size in octaves.
        """
        low, squares, octaves = self.network(self.normalise(pixels))
        weights = restride(low, self.network.config.low_stride, SIZE_STRIDE)
        sizes = torch.cat([weights, weights * octaves], 1)
        return low.squeeze(1) * (1 / DENSITY_SCALE), squares * (1 / DENSITY_SCALE), sizes


def _fold_normalisation(network: nn.Module) -> None:
    """In these networks a normalisation is always registered straight after the convolution that feeds it."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())


def example_pixels() -> Tensor:
    """An input to trace with."""
    return torch.zeros((1, 64, 96, 3), dtype=torch.uint8)
