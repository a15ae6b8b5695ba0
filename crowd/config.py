"""What a network is, without torch: the part of a saved model that says how to rebuild it."""

from dataclasses import dataclass
from typing import Literal, get_args

from crowd.errors import CrowdError

DENSITY_SCALE = 100.0  # Both maps hold people per full-size pixel times this, which brings them near 1.
SIDE_MULTIPLE = 16  # The networks halve an image four times at most.

Architecture = Literal["fast", "paper", "best"]
Branches = Literal["both", "low", "high"]
Output = Literal["softplus", "relu"]
LowStride = Literal[1, 2, 4, 8]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """An ic-CNN. The fields after `stages` are the paper's ablations, and their defaults are the full network."""

    architecture: Architecture = "fast"
    stages: int = 1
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

    @property
    def has_low(self) -> bool:
        return self.branches != "high"

    @property
    def has_high(self) -> bool:
        return self.branches != "low"

    @property
    def fuses_features(self) -> bool:
        return self.branches == "both" and self.share_features

    @property
    def fuses_prediction(self) -> bool:
        return self.branches == "both" and self.share_prediction
