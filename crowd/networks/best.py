"""`best`: ic-CNN on the feature pyramid of a ConvNeXt."""

import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, ModelConfig
from crowd.networks.stage import LOW_FEATURE_STRIDE, Stage, block, joined, output_layer, restride

TRUNK_CHANNELS = (96, 192, 384, 768)
WIDTH = 64


class Trunk(nn.Module):
    """timm's `convnext_tiny`: features at 1/4, 1/8, 1/16 and 1/32 size, or at 1/4 alone unless it is `deep`."""

    def __init__(self, deep: bool) -> None:
        from timm.models.convnext import ConvNeXt  # Its import would add seconds to a count with `fast`.

        super().__init__()
        whole = ConvNeXt(dims=TRUNK_CHANNELS, num_classes=0)
        self.stem, self.stages = whole.stem, nn.ModuleList(whole.stages[: None if deep else 1])

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.stem(images)
        return [features := stage(features) for stage in self.stages]


class _Residual(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.change = nn.Sequential(block(channels, channels, 3, dilation), block(channels, channels, 3, dilation)[:-1])

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.change(features), inplace=True)


def _doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2.0, mode="nearest").to(features.dtype)


class BestStage(Stage):
    def __init__(self, config: ModelConfig, earlier_maps: int) -> None:
        super().__init__(config)
        self.trunk = Trunk(deep=config.has_low)
        quarter, eighth, sixteenth, coarsest = TRUNK_CHANNELS
        if config.has_low:
            self.detail = nn.Sequential(block(eighth, 2 * WIDTH, 1), _Residual(2 * WIDTH))
            self.down = block(2 * WIDTH, 2 * WIDTH, stride=2)
            self.context = nn.Sequential(
                block(2 * WIDTH + sixteenth + coarsest, 4 * WIDTH, 1),
                _Residual(4 * WIDTH),
                _Residual(4 * WIDTH, dilation=2),
                block(4 * WIDTH, 2 * WIDTH, 1),
            )
            self.lr_head = nn.Sequential(block(4 * WIDTH + earlier_maps, 2 * WIDTH), block(2 * WIDTH, WIDTH))
            self.lr_out = output_layer(WIDTH, (LOW_FEATURE_STRIDE // config.low_stride) ** 2, config)
            self.size_out = nn.Conv2d(2 * WIDTH, 1, 1)
        if config.has_high:
            self.hr_trunk = block(quarter, WIDTH, 1)
            fused = WIDTH + self.fused_channels(WIDTH, earlier_maps)
            self.hr_head = nn.Sequential(block(fused, WIDTH, 1), block(WIDTH, WIDTH))
            self.hr_out = output_layer(WIDTH, FUSION_STRIDE**2, config)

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
