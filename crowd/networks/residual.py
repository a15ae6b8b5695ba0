"""`fast` and `best`: ic-CNN on a ResNet trunk, with the heavy work at 1/8 and 1/16 size and sub-pixel outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import ModelConfig
from crowd.networks.stage import FUSION_STRIDE, Stage, output_layer, restride

LOW_FEATURE_STRIDE = 8
BLOCKS_A_LAYER = {"fast": (2, 2, 2), "best": (3, 4, 6)}  # ResNet-18's and ResNet-34's.
HEAD_WIDTH = {"fast": 32, "best": 64}


def block(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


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


def layer(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(outputs if index else inputs, outputs) for index in range(blocks)))


class Trunk(nn.Module):
    """A ResNet down to 1/16 size, or to 1/4 if that is all that is needed, under its usual parameter names."""

    def __init__(self, blocks: tuple[int, int, int], deep: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = layer(64, 64, blocks[0])
        if deep:
            self.layer2, self.layer3 = layer(64, 128, blocks[1]), layer(128, 256, blocks[2])

    def forward(self, images: Tensor) -> Tensor:
        """To 1/4 size. Pooling and ReLU commute, and in this order the ReLU has a quarter of the values to visit."""
        return self.layer1(F.relu(F.max_pool2d(self.bn1(self.conv1(images)), 3, 2, 1)))


class ResidualStage(Stage):
    def __init__(self, config: ModelConfig, earlier_maps: int) -> None:
        super().__init__(config)
        width = HEAD_WIDTH[config.architecture]
        self.trunk = Trunk(BLOCKS_A_LAYER[config.architecture], deep=config.has_low)
        if config.has_low:
            self.context = nn.Sequential(block(256, 4 * width, dilation=2), block(4 * width, 4 * width, dilation=3))
            self.lr_head = nn.Sequential(block(128 + 4 * width + earlier_maps, 3 * width), block(3 * width, width))
            self.lr_out = output_layer(width, (LOW_FEATURE_STRIDE // config.low_stride) ** 2, config)
        if config.has_high:
            own = width - 1  # With the low-resolution map, the fused channels come to a round number.
            self.hr_trunk = block(64, own, kernel=1)
            fused = own + self.fused_channels(width, earlier_maps)
            self.hr_head = nn.Sequential(block(fused, width), block(width, width))
            self.hr_out = output_layer(width, FUSION_STRIDE**2, config)

    def encode(self, images: Tensor) -> Tensor:
        return self.trunk(images)

    def low_branch(self, encoded: Tensor, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
        eighth = self.trunk.layer2(encoded)
        context = restride(self.context(self.trunk.layer3(eighth)), 16, LOW_FEATURE_STRIDE)
        maps = [restride(pair, FUSION_STRIDE, LOW_FEATURE_STRIDE).to(eighth.dtype) for pair in earlier]
        features = self.lr_head(torch.cat([eighth, context, *maps], 1))
        logits = F.pixel_shuffle(self.lr_out(features), LOW_FEATURE_STRIDE // self.config.low_stride)
        return restride(features, LOW_FEATURE_STRIDE, FUSION_STRIDE), logits

    def high_branch(self, encoded: Tensor, shared: list[Tensor]) -> Tensor:
        own = self.hr_trunk(encoded)
        fused = self.hr_head(torch.cat([own, *(part.to(own.dtype) for part in shared)], 1))
        return F.pixel_shuffle(self.hr_out(fused), FUSION_STRIDE)
