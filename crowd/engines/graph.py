"""The network as every engine runs it: bytes in, people per pixel out, with batch normalisation folded away."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from crowd.config import DENSITY_SCALE
from crowd.networks import load_network, normalise
from crowd.saved import SavedModel


class InferenceGraph(nn.Module):
    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.network = load_network(saved)
        _fold_normalisation(self.network)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 (N, H, W, 3) to the maps of `Engine.predict`."""
        low, high = self.network(normalise(pixels))
        return low.squeeze(1).float() * (1 / DENSITY_SCALE), high.squeeze(1).float() * (1 / DENSITY_SCALE)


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
