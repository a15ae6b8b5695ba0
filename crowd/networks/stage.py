"""What every ic-CNN has in common: two branches, their fusion, and stages that build on earlier ones.

- Maps hold people per full-size pixel at every resolution, so averaging or interpolating one keeps its count.
- The branches fuse at 1/4 size, and earlier stages' maps join both of them there, as the last input channels.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import ModelConfig

FUSION_STRIDE = 4
# A fresh network starts near a typical density. A ReLU must start above zero to learn at all.
OUTPUT_BIAS = {"softplus": -2.0, "relu": 0.1}


def restride(maps: Tensor, stride: int, to: int) -> Tensor:
    """Resample (N, C, H / stride, W / stride) to (N, C, H / to, W / to), keeping each channel's mean."""
    if to > stride:
        return F.avg_pool2d(maps, to // stride)
    if to < stride:
        return F.interpolate(maps, scale_factor=float(stride // to), mode="bilinear")
    return maps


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
    def encode(self, images: Tensor) -> Tensor:
        """Whatever both branches start from."""

    @abstractmethod
    def low_branch(self, encoded: Tensor, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The features to share, at 1/4 size, and the low-resolution map before its activation."""

    @abstractmethod
    def high_branch(self, encoded: Tensor, shared: list[Tensor]) -> Tensor:
        """The full-size map before its activation. `shared` holds tensors at 1/4 size."""

    def fused_channels(self, features: int, earlier_maps: int) -> int:
        """How many channels `shared` brings to the high-resolution branch."""
        return features * self.config.fuses_features + self.config.fuses_prediction + earlier_maps

    def activate(self, logits: Tensor) -> Tensor:
        logits = logits.float()  # Counts are sums of very many small values, too many for half precision.
        return F.relu(logits) if self.config.output == "relu" else F.softplus(logits)

    def forward(self, images: Tensor, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
        """A branch that the config leaves out answers with the other's map, resampled."""
        config, encoded = self.config, self.encode(images)
        if not config.has_low:
            high = self.activate(self.high_branch(encoded, earlier))
            return restride(high, 1, config.low_stride), high
        features, logits = self.low_branch(encoded, earlier)
        low = self.activate(logits)
        if not config.has_high:
            return low, restride(low, config.low_stride, 1)
        shared = [features] if config.fuses_features else []
        if config.fuses_prediction:
            shared.append(restride(low, config.low_stride, FUSION_STRIDE).to(features.dtype))
        return low, self.activate(self.high_branch(encoded, shared + earlier))


class IterativeCounter(nn.Module):
    """Stages in a row, each fed the image and every earlier stage's two maps."""

    def __init__(self, config: ModelConfig, stages: list[Stage]) -> None:
        super().__init__()
        self.config = config
        self.stages = nn.ModuleList(stages)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised (N, 3, H, W), sides multiples of 16, to the last stage's low and full-size maps."""
        earlier: list[Tensor] = []
        low, high = self.stages[0](images, earlier)
        for stage in list(self.stages)[1:]:
            maps = [restride(low, self.config.low_stride, FUSION_STRIDE), restride(high, 1, FUSION_STRIDE)]
            earlier = [*earlier, torch.cat(maps, 1).detach()]
            low, high = stage(images, earlier)
        return low, high
