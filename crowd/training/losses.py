"""The paper's L(prediction, target), as its squared error or as a Poisson deviance, for a map of any resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.training.recipe import Recipe

BLOCK_SIDES_PX = (16, 32, 64, 128)
EPSILON = 1e-6


def block_error(difference: Tensor, stride: int) -> Tensor:
    """Mean absolute error of the counts in square blocks, per pixel and averaged over the block sizes."""
    errors = []
    for side in BLOCK_SIDES_PX:
        difference = F.avg_pool2d(difference, side // stride, ceil_mode=True)
        errors.append(difference.abs().mean())
        stride = side
    return torch.stack(errors).mean()


def map_loss(predicted: Tensor, target: Tensor, stride: int, recipe: Recipe, progress: float) -> Tensor:
    """A mean over crops and cells. Both maps are (B, 1, H / stride, W / stride), in the networks' units."""
    if recipe.loss == "squared":
        # In the paper both maps sum to the count, so a low-resolution cell holds stride² pixels' worth of people.
        loss = F.mse_loss(predicted, target) * stride**4
    else:
        loss = (predicted - target + target * torch.log((target + EPSILON) / (predicted + EPSILON))).mean()
    if recipe.block_weight:
        # L1 learns quickly but seeks the median, which undercounts sparse crowds. So it is gone by the end.
        loss = loss + recipe.block_weight * (1 - progress) * block_error(predicted - target, stride)
    return loss
