"""`fast`: ic-CNN on ResNet-18.

- The heavy work is in plain 3 x 3 convolutions, which 8-bit arithmetic runs best.
- Both maps come from sub-pixel outputs, so nothing but the first layer works above 1/4 size.
- The low-resolution branch also says how large the heads are, from which the working scale is chosen.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, ModelConfig
from crowd.networks.stage import LOW_FEATURE_STRIDE, Stage, block, joined, output_layer, restride

WIDTH = 32


class ResidualBlock(nn.Module):
    """torchvision's `BasicBlock`, whose import alone would add a second or two to every job."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(features)), inplace=True)))
        return F.relu(change + self.downsample(features), inplace=True)


def layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs))


class Trunk(nn.Module):
    """ResNet-18 down to 1/16 size, or to 1/4 if that is all that is needed, under its usual parameter names."""

    def __init__(self, deep: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = layer(64, 64)
        if deep:
            self.layer2, self.layer3 = layer(64, 128), layer(128, 256)

    def forward(self, images: Tensor) -> Tensor:
        """To 1/4 size. Pooling and ReLU commute, and in this order the ReLU has a quarter of the values to visit."""
        return self.layer1(F.relu(F.max_pool2d(self.bn1(self.conv1(images)), 3, 2, 1)))


class FastStage(Stage):
    def __init__(self, config: ModelConfig, earlier_maps: int) -> None:
        super().__init__(config)
        self.trunk = Trunk(deep=config.has_low)
        if config.has_low:
            self.context = nn.Sequential(block(256, 4 * WIDTH, dilation=2), block(4 * WIDTH, 4 * WIDTH, dilation=3))
            self.lr_head = nn.Sequential(block(128 + 4 * WIDTH + earlier_maps, 3 * WIDTH), block(3 * WIDTH, WIDTH))
            self.lr_out = output_layer(WIDTH, (LOW_FEATURE_STRIDE // config.low_stride) ** 2, config)
            self.size_out = nn.Conv2d(4 * WIDTH, 1, 1)
        if config.has_high:
            own = WIDTH - 1  # With the low-resolution map, the fused channels come to a round number.
            self.hr_trunk = block(64, own, kernel=1)
            fused = own + self.fused_channels(WIDTH, earlier_maps)
            self.hr_head = nn.Sequential(block(fused, WIDTH), block(WIDTH, WIDTH))
            self.hr_out = output_layer(WIDTH, FUSION_STRIDE**2, config)

    def encode(self, images: Tensor) -> list[Tensor]:
        return [self.trunk(images)]

    def low_branch(self, encoded: list[Tensor], earlier: list[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        eighth = self.trunk.layer2(encoded[0])
        context = restride(self.context(self.trunk.layer3(eighth)), 16, LOW_FEATURE_STRIDE)
        maps = [restride(pair, FUSION_STRIDE, LOW_FEATURE_STRIDE) for pair in earlier]
        features = self.lr_head(joined(eighth, context, *maps))
        logits = F.pixel_shuffle(self.lr_out(features), LOW_FEATURE_STRIDE // self.config.low_stride)
        return restride(features, LOW_FEATURE_STRIDE, FUSION_STRIDE), logits, self.size_out(context)

    def high_branch(self, encoded: list[Tensor], shared: list[Tensor]) -> Tensor:
        return self.hr_out(self.hr_head(joined(self.hr_trunk(encoded[0]), *shared)))
