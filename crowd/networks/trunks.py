"""ImageNet networks without their classifiers, under timm's parameter names so that its weights load as they are.

Each gives features at 1/4, 1/8, 1/16 and 1/32 size, or at 1/4 alone unless it is `deep`.
"""

from collections import OrderedDict

from torch import Tensor, nn

# Outputs, the depthwise kernels before and after the expansion (0 for none), and the expansion.
_SIXTEENTH = [(96, 5, 5, 3), *[(96, 0, 3, 2)] * 4, (96, 3, 0, 4)]
_THIRTY_SECOND = [(128, 3, 3, 6), (128, 5, 5, 4), (128, 0, 5, 4), (128, 0, 5, 3), (128, 0, 3, 4), (128, 0, 3, 4)]


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, relu: bool = True, norm: str = "bn"
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    activation = nn.ReLU(inplace=True) if relu else nn.Identity()
    return nn.Sequential(OrderedDict([("conv", conv), (norm, nn.BatchNorm2d(outputs)), ("act", activation)]))


class _InvertedBottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, before: int, after: int, expansion: int) -> None:
        super().__init__()
        wide, self.keeps_size = inputs * expansion, inputs == outputs
        self.dw_start = _unit(inputs, inputs, before, groups=inputs, relu=False) if before else nn.Identity()
        self.pw_exp = _unit(inputs, wide, 1)
        self.dw_mid = _unit(wide, wide, after, 1 if self.keeps_size else 2, wide) if after else nn.Identity()
        self.pw_proj = _unit(wide, outputs, 1, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        change = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(features))))
        return features + change if self.keeps_size else change


def _halving(inputs: int, middle: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_unit(inputs, middle, 3, 2, norm="bn1"), _unit(middle, outputs, 1, norm="bn1"))


def _bottlenecks(inputs: int, blocks: list[tuple[int, int, int, int]]) -> nn.Sequential:
    return nn.Sequential(*(_InvertedBottleneck(block[0] if at else inputs, *block) for at, block in enumerate(blocks)))


class MobileNet(nn.Module):
    """timm's `mobilenetv4_conv_small`, whose import would add seconds to a first count."""

    channels = (32, 64, 96, 128)

    def __init__(self, deep: bool) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32)
        self.act = nn.ReLU(inplace=True)
        self.blocks = nn.ModuleList([_halving(32, 32, 32)])
        if deep:
            self.blocks.extend([_halving(32, 96, 64), _bottlenecks(64, _SIXTEENTH), _bottlenecks(96, _THIRTY_SECOND)])

    def forward(self, images: Tensor) -> list[Tensor]:
        return _each_output(self.blocks, self.act(self.bn1(self.conv_stem(images))))


class ConvNext(nn.Module):
    """timm's `convnext_tiny`."""

    channels = (96, 192, 384, 768)

    def __init__(self, deep: bool) -> None:
        from timm.models.convnext import ConvNeXt

        super().__init__()
        whole = ConvNeXt(dims=self.channels, num_classes=0)
        self.stem, self.stages = whole.stem, nn.ModuleList(whole.stages[: None if deep else 1])

    def forward(self, images: Tensor) -> list[Tensor]:
        return _each_output(self.stages, self.stem(images))


def _each_output(layers: nn.ModuleList, features: Tensor) -> list[Tensor]:
    return [features := layer(features) for layer in layers]
