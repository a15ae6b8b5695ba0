"""`fast` and `best`: ic-CNN on a pretrained feature pyramid.

- The heavy work is at 1/8 and 1/16 size, in plain 3 x 3 convolutions, which 8-bit arithmetic runs best.
- Both maps come from sub-pixel outputs, so nothing but the first layer works above 1/4 size.
- The low-resolution branch also says how large the heads are, from which the working scale is chosen.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, ModelConfig
from crowd.networks.stage import Stage, joined, output_layer, restride
from crowd.networks.trunks import ConvNext, MobileNet

LOW_FEATURE_STRIDE = 8
TRUNKS_AND_WIDTHS: dict[str, tuple[type[MobileNet | ConvNext], int]] = {"fast": (MobileNet, 32), "best": (ConvNext, 64)}


def block(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.change = nn.Sequential(block(channels, channels, 3, dilation), block(channels, channels, 3, dilation)[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.change(features), inplace=True)


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0, mode="nearest").to(features.dtype)


class PyramidStage(Stage):
    def __init__(self, config: ModelConfig, earlier_maps: int) -> None:
        super().__init__(config)
        trunk, width = TRUNKS_AND_WIDTHS[config.architecture]
        self.trunk = trunk(deep=config.has_low)
        quarter, eighth, sixteenth, coarsest = trunk.channels
        if config.has_low:
            narrowing = [] if eighth == 2 * width else [block(eighth, 2 * width, 1)]
            self.detail = nn.Sequential(*narrowing, ResidualBlock(2 * width))
            self.down = block(2 * width, 2 * width, stride=2)
            self.context = nn.Sequential(
                block(2 * width + sixteenth + coarsest, 4 * width, 1),
                ResidualBlock(4 * width),
                ResidualBlock(4 * width, dilation=2),
                block(4 * width, 2 * width, 1),
            )
            self.lr_head = nn.Sequential(block(4 * width + earlier_maps, 2 * width), block(2 * width, width))
            self.lr_out = output_layer(width, (LOW_FEATURE_STRIDE // config.low_stride) ** 2, config)
            self.size_out = nn.Conv2d(2 * width, 1, 1)
        if config.has_high:
            self.hr_trunk = block(quarter, width, 1)
            fused = width + self.fused_channels(width, earlier_maps)
            self.hr_head = nn.Sequential(block(fused, width, 1), block(width, width))
            self.hr_out = output_layer(width, FUSION_STRIDE**2, config)

    def encode(self, images: Tensor) -> list[Tensor]:
        return self.trunk(images)

    def low_branch(self, encoded: list[Tensor], earlier: list[Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        _, eighth, sixteenth, coarsest = encoded
        detail = self.detail(eighth)
        context = self.context(joined(self.down(detail), sixteenth, _doubled(coarsest)))
        maps = [restride(pair, FUSION_STRIDE, LOW_FEATURE_STRIDE) for pair in earlier]
        features = self.lr_head(joined(detail, _doubled(context), *maps))
        logits = F.pixel_shuffle(self.lr_out(features), LOW_FEATURE_STRIDE // self.config.low_stride)
        return _doubled(features), logits, _doubled(self.size_out(context))

    def high_branch(self, encoded: list[Tensor], shared: list[Tensor]) -> Tensor:
        return self.hr_out(self.hr_head(joined(self.hr_trunk(encoded[0]), *shared)))
