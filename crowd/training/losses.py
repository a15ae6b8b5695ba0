"""The paper's L(prediction, target), as its squared error or as a Poisson deviance, for a map of any resolution."""

import torch
import torch.nn.functional as F
from torch import Tensor

from crowd.config import SIZE_STRIDE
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
        # Only the last term needs a gradient cell by cell.
        constant = (target * ((target + EPSILON).log_() - 1)).mean()
        loss = constant + predicted.mean() - (target * (predicted + EPSILON).log()).mean()
    if recipe.block_weight:
        # L1 learns quickly but seeks the median, which undercounts sparse crowds. So it fades.
        loss = loss + recipe.block_weight * (1 - recipe.block_fade * progress) * block_error(predicted - target, stride)
    return loss


def size_loss(predicted: Tensor, heads_xy: Tensor, head_counts: Tensor, octaves: Tensor, mask: Tensor) -> Tensor:
    """The absolute error of (B, 1, H / 8, W / 8) `predicted` at the heads, in octaves. Each crop weighs the same."""
    rows, columns = predicted.shape[2:]
    x, y = (heads_xy / SIZE_STRIDE).long().unbind(-1)
    cells = y.clamp(max=rows - 1) * columns + x.clamp(max=columns - 1)
    at_heads = predicted.flatten(1).gather(1, cells)
    real = torch.arange(heads_xy.shape[1], device=heads_xy.device) < head_counts[:, None]
    real &= mask[:, ::SIZE_STRIDE, ::SIZE_STRIDE].flatten(1).gather(1, cells)  # (B, H, W), as in `Batch`.
    return (((at_heads - octaves).abs() * real).sum(1) / real.sum(1).clamp(min=1)).mean()
