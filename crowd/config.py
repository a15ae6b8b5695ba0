"""What a network is, without torch: the part of a saved model that says how to rebuild it."""

from dataclasses import dataclass
from typing import Literal, get_args

from crowd.errors import CrowdError

DENSITY_SCALE = 100.0  # Both maps hold people per full-size pixel times this, which brings them near 1.
SIDE_MULTIPLE = 32  # The networks halve an image five times at most.
FUSION_STRIDE = 4  # The branches meet at 1/4 size.
SIZE_STRIDE = 8  # Of the map of head sizes.
USUAL_HEAD_PX = 24.0  # Head sizes are in octaves from this.
PADDING_COLOUR = (124, 116, 104)  # The ImageNet mean, which normalises to the zeros that convolutions pad with.
SCALES = (0.01, 8.0)  # The least and the most that a fixed working scale may be.

Architecture = Literal["fast", "paper", "best"]
Branches = Literal["both", "low", "high"]
Output = Literal["softplus", "relu"]
LowStride = Literal[1, 2, 4, 8]


def check_scale(scale: float | None, error: type[Exception] = CrowdError) -> None:
    if scale is not None and not SCALES[0] <= scale <= SCALES[1]:
        raise error(f"scale must be from {SCALES[0]:g} to {SCALES[1]:g}, got {scale}")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """An ic-CNN. The fields after `scale` are the paper's ablations, and their defaults are the full network."""

    architecture: Architecture = "fast"
    stages: int = 1
    scale: float | None = None  # Pictures are resized by this. None chooses for each if it can, or else is 1.
    low_stride: LowStride = 4  # The low-resolution map is 1 / low_stride of the image's size.
    branches: Branches = "both"
    share_features: bool = True  # The high-resolution branch sees the other's features.
    share_prediction: bool = True  # The high-resolution branch sees the other's map.
    output: Output = "softplus"  # The paper ends in a ReLU, which can die for good; a softplus cannot.

    def __post_init__(self) -> None:
        choices = {"architecture": Architecture, "low_stride": LowStride, "branches": Branches, "output": Output}
        for name, kind in choices.items():
            if getattr(self, name) not in get_args(kind):
                allowed = ", ".join(map(str, get_args(kind)))
                raise CrowdError(f"{name} must be one of {allowed}, got {getattr(self, name)!r}")
        if self.stages < 1:
            raise CrowdError(f"stages must be at least 1, got {self.stages}")
        check_scale(self.scale)

    @property
    def has_low(self) -> bool:
        return self.branches != "high"

    @property
    def has_high(self) -> bool:
        return self.branches != "low"

    @property
    def sizes_heads(self) -> bool:
        return self.has_low and self.architecture != "paper"

    @property
    def fixed_scale(self) -> float | None:
        """None if each picture gets a working scale of its own."""
        return self.scale or (None if self.sizes_heads else 1.0)

    @property
    def fuses_features(self) -> bool:
        return self.branches == "both" and self.share_features

    @property
    def fuses_prediction(self) -> bool:
        return self.branches == "both" and self.share_prediction
