"""Large convolutions through the Fourier transform of small tiles, written as matrix products.

Two thirds of `paper`'s arithmetic is in its 7x7 and 5x5 convolutions, and this takes about a quarter of it. Matrix
products, unlike torch's FFT, run in bf16. The weights and their meaning stay those of `nn.Conv2d`. On a GPU, cuDNN
makes this choice by itself.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

TILE = 8  # Outputs along a tile's side. Larger tiles need fewer products but dearer transforms.
LEAST_CHANNELS = 64  # With fewer, the transforms cost more than they save.


@cache
def _transforms(kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """Real matrices such that a flattened tile's outputs are C @ ((A @ inputs) * (B @ weights)).

    Each frequency takes three rows, by Gauss's way of multiplying complex numbers. Its mirror image is left out.
    """
    side = TILE + kernel - 1
    grid = np.indices((side, side)).reshape(2, -1).T
    index, mirror = np.arange(side**2), (-grid % side) @ (side, 1)
    kept = index <= mirror
    waves = np.exp(-2j * np.pi / side * grid[kept] @ grid.T)
    x, w = waves, waves[:, (grid < kernel).all(axis=1)].conj()  # The conjugate makes it a correlation.
    y = waves[:, (grid < TILE).all(axis=1)].conj() * np.where(index == mirror, 1, 2)[kept, None] / side**2
    inputs = np.vstack([x.real + x.imag, x.real, x.imag])
    weights = np.vstack([w.real, w.imag - w.real, w.real + w.imag])
    outputs = np.vstack([y.real - y.imag, -y.imag, -y.real]).T
    a, b, c = (torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in (inputs, weights, outputs))
    return a, b, c


class SpectralConv2d(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        kernel = self.kernel_size[0]
        side, margin, rows, columns = TILE + kernel - 1, kernel // 2, -(-height // TILE), -(-width // TILE)
        to_spectrum, weights_to_spectrum, from_spectrum = _transforms(kernel)
        padding = (0, 0, margin, margin + -width % TILE, margin, margin + -height % TILE)
        padded = F.pad(images.permute(0, 2, 3, 1), padding)
        positions = torch.arange(padded.shape[:3].numel()).view(padded.shape[:3])
        order = positions.unfold(1, side, TILE).unfold(2, side, TILE).permute(3, 4, 0, 1, 2).flatten()
        tiles = padded.reshape(-1, channels).index_select(0, order).view(side**2, -1)
        spectra = (to_spectrum @ tiles).view(len(to_spectrum), -1, channels)
        taps = self.weight.permute(2, 3, 0, 1).reshape(kernel**2, -1)
        filters = (weights_to_spectrum @ taps).view(len(spectra), -1, channels).mT
        outputs = (from_spectrum @ torch.bmm(spectra, filters).flatten(1)).view(TILE, TILE, count, rows, columns, -1)
        outputs = outputs.permute(2, 3, 0, 4, 1, 5).reshape(count, rows * TILE, columns * TILE, -1)[:, :height, :width]
        return (outputs if self.bias is None else outputs + self.bias.to(outputs.dtype)).permute(0, 3, 1, 2)
