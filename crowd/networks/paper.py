"""The layers of Ranjan, Le and Hoai, "Iterative Crowd Counting" (ECCV 2018), section 3.1."""

import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, ModelConfig
from crowd.networks.stage import Stage, joined, output_layer, restride

POOL = None
Layer = tuple[int, int] | None  # A convolution's kernel side and filters, or a max pooling.
VGG_LAYERS: list[Layer] = [(3, 64), (3, 64), POOL, (3, 128), (3, 128), POOL, (3, 256), (3, 256), (3, 256)]
HIGH_LAYERS: list[Layer] = [(7, 16), POOL, (5, 24), POOL, (3, 48), (3, 48), (3, 24)]


def stack(channels: int, layers: list[Layer]) -> nn.Sequential:
    """Numbered as VGG16's `features` are, so that its weights load by name."""
    modules: list[nn.Module] = []
    for layer in layers:
        if layer is None:
            modules.append(nn.MaxPool2d(2))
        else:
            kernel, filters = layer
            modules += [nn.Conv2d(channels, filters, kernel, padding=kernel // 2), nn.ReLU(inplace=True)]
            channels = filters
    return nn.Sequential(*modules)


class DensityHead(nn.Module):
    """Conv7-196, Conv5-96, Conv3-32, Conv1-1: from 1/4 size to a map at 1 / stride."""

    def __init__(self, channels: int, stride: int, config: ModelConfig) -> None:
        super().__init__()
        self.stride = stride
        self.wide = stack(channels, [POOL] * (stride > FUSION_STRIDE) + [(7, 196), (5, 96)])
        self.narrow = stack(96, [(3, 32)])
        self.out = output_layer(32, 1, config)

    def forward(self, inputs: list[Tensor]) -> Tensor:
        middle = max(self.stride, 2)
        features = self.wide(joined(*inputs))
        features = self.narrow(restride(features, max(self.stride, FUSION_STRIDE), middle))
        # The paper upsamples before its last 1x1 convolution. The two commute, and this order moves 1 channel, not 32.
        return restride(self.out(features), middle, self.stride)


class PaperStage(Stage):
    def __init__(self, config: ModelConfig, earlier_maps: int) -> None:
        super().__init__(config)
        if config.has_low:
            self.trunk = stack(3, VGG_LAYERS)
            self.lr_head = DensityHead(256 + earlier_maps, config.low_stride, config)
        if config.has_high:
            self.hr_trunk = stack(3, HIGH_LAYERS)
            self.hr_head = DensityHead(24 + self.fused_channels(256, earlier_maps), 1, config)

    def encode(self, images: Tensor) -> list[Tensor]:
        return [images]

    def low_branch(self, encoded: list[Tensor], earlier: list[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        features = self.trunk(encoded[0])
        return features, self.lr_head([features, *earlier]), None

    def high_branch(self, encoded: list[Tensor], shared: list[Tensor]) -> Tensor:
        return F.pixel_unshuffle(self.hr_head([self.hr_trunk(encoded[0]), *shared]), FUSION_STRIDE)
