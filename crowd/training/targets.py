"""Density targets, drawn on the training device from the heads of a whole batch at once."""

import torch
from torch import Tensor

from crowd.config import DENSITY_SCALE


def _shares(centres_px: Tensor, lengths: Tensor, canvas: int, sigma_px: float) -> Tensor:
    """(B, N, canvas): how each head spreads along one axis. Each row sums to one within its crop's length."""
    positions = torch.arange(canvas, device=centres_px.device) + 0.5
    exponent = -0.5 * ((positions - centres_px[..., None]) / sigma_px) ** 2
    outside = positions > lengths.clamp(min=1)[:, None, None]  # An empty crop would otherwise divide 0 by 0.
    shares = exponent.masked_fill(outside, -torch.inf).softmax(-1)
    return shares.masked_fill(shares < 1e-12, 0)  # Their products would be subnormal, which is slow on many CPUs.


def density_targets(
    heads_xy: Tensor, head_counts: Tensor, sizes_wh: Tensor, canvas_wh: tuple[int, int], sigma_px: float
) -> Tensor:
    """(B, 1, H, W) in the networks' units. Each head is a Gaussian of mass one, even at a crop's edge.

    heads_xy: (B, N, 2) pixels, of which each crop's first head_counts are real. sizes_wh: (B, 2), the crops' own sizes.
    """
    real = torch.arange(heads_xy.shape[1], device=heads_xy.device) < head_counts[:, None]
    across = _shares(heads_xy[..., 0], sizes_wh[:, 0], canvas_wh[0], sigma_px)
    down = _shares(heads_xy[..., 1], sizes_wh[:, 1], canvas_wh[1], sigma_px) * real[..., None]
    return (down.mT @ across)[:, None] * DENSITY_SCALE
