"""What every ic-CNN has in common: two branches, their fusion, and stages that build on earlier ones.

- Maps hold people per full-size pixel at every resolution, so averaging or interpolating one keeps its count.
- The branches fuse at 1/4 size, and earlier stages' maps join both of them there, as the last input channels.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, SIZE_STRIDE, ModelConfig

LOW_FEATURE_STRIDE = 8  # Of the last features of the low-resolution branch, in `fast` and `best`.
# A fresh network starts near a typical density. A ReLU must start above zero to learn at all.
OUTPUT_BIAS = {"softplus": -2.0, "relu": 0.1}


class Maps(NamedTuple):
    low: Tensor  # (N, 1, H / low_stride, W / low_stride)
    squares: Tensor  # (N, 16, H / 4, W / 4): the full-size map, with each 4 x 4 square's pixels as channels.
    octaves: Tensor  # (N, 1, H / 8, W / 8): log2(head size / USUAL_HEAD_PX). Zero if the network does not size heads.

    @property
    def high(self) -> Tensor:
        """(N, 1, H, W). A count does without it."""
        return F.pixel_shuffle(self.squares, FUSION_STRIDE)


def restride(maps: Tensor, stride: int, to: int) -> Tensor:
    """Resample (N, C, H / stride, W / stride) to (N, C, H / to, W / to), keeping each channel's mean."""
    if to > stride:
        return F.avg_pool2d(maps, to // stride)
    if to < stride:
        return F.interpolate(maps, scale_factor=float(stride // to), mode="bilinear")
    return maps


def joined(*parts: Tensor) -> Tensor:
    """Side by side as channels. A one-channel map has no layout of its own, and would spoil the others'."""
    return torch.cat([part.to(parts[0].dtype, memory_format=torch.channels_last) for part in parts], 1)


def block(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def output_layer(inputs: int, outputs: int, config: ModelConfig) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, OUTPUT_BIAS[config.output])
    if config.output == "relu":
        nn.init.normal_(layer.weight, std=1e-3)  # Or the weights could outvote the bias everywhere.
    return layer


class Stage(nn.Module, ABC):
    """One ic-CNN block. Subclasses hold the layers, and name their pretrained part `trunk`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def encode(self, images: Tensor) -> list[Tensor]:
        """Whatever both branches start from."""

    @abstractmethod
    def low_branch(self, encoded: list[Tensor], earlier: list[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        """The features to share, at 1/4 size, the low-resolution map before its activation, and any `octaves`."""

    @abstractmethod
    def high_branch(self, encoded: list[Tensor], shared: list[Tensor]) -> Tensor:
        """`squares` before its activation. `shared` holds tensors at 1/4 size."""

    def fused_channels(self, features: int, earlier_maps: int) -> int:
        """How many channels `shared` brings to the high-resolution branch."""
        return features * self.config.fuses_features + self.config.fuses_prediction + earlier_maps

    def activate(self, logits: Tensor) -> Tensor:
        logits = logits.float()  # Counts are sums of very many small values, too many for half precision.
        return F.relu(logits) if self.config.output == "relu" else F.softplus(logits)

    def forward(self, images: Tensor, earlier: list[Tensor]) -> Maps:
        """A branch that the config leaves out answers with the other's map, resampled."""
        config, encoded, octaves = self.config, self.encode(images), None
        if not config.has_low:
            squares = self.activate(self.high_branch(encoded, earlier))
            low = restride(F.pixel_shuffle(squares, FUSION_STRIDE), 1, config.low_stride)
        else:
            features, logits, octaves = self.low_branch(encoded, earlier)
            low = self.activate(logits)
            if config.has_high:
                shared = [features] if config.fuses_features else []
                if config.fuses_prediction:
                    shared.append(restride(low, config.low_stride, FUSION_STRIDE).to(features.dtype))
                squares = self.activate(self.high_branch(encoded, shared + earlier))
            else:
                squares = F.pixel_unshuffle(restride(low, config.low_stride, 1), FUSION_STRIDE)
        if octaves is None:
            octaves = torch.zeros_like(restride(low, config.low_stride, SIZE_STRIDE))
        return Maps(low, squares, octaves.float())


class IterativeCounter(nn.Module):
    """Stages in a row, each fed the image and every earlier stage's two maps."""

    def __init__(self, config: ModelConfig, stages: list[Stage]) -> None:
        super().__init__()
        self.config = config
        self.stages = nn.ModuleList(stages)

    def forward(self, images: Tensor) -> Maps:
        """Normalised (N, 3, H, W), sides multiples of 32, to the last stage's maps."""
        earlier: list[Tensor] = []
        maps = self.stages[0](images, earlier)
        for stage in list(self.stages)[1:]:
            pair = [restride(maps.low, self.config.low_stride, FUSION_STRIDE), maps.squares.mean(1, keepdim=True)]
            earlier = [*earlier, torch.cat(pair, 1).detach()]
            maps = stage(images, earlier)
        return maps
