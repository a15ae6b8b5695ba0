"""How a network is trained, without torch. The defaults are the modern recipe."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from crowd.config import SIDE_MULTIPLE
from crowd.errors import CrowdError

DEFAULT_CROP_PX = 256
MAX_CROP_PX = 8192


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every field that changes the weights. None leaves the choice to the network and where it starts from."""

    loss: Literal["poisson", "squared"] = "poisson"
    lambda_l: float = 0.3  # Weight of the low-resolution loss.
    lambda_h: float = 1.0  # Weight of the high-resolution loss.
    block_weight: float = 1.0  # Weight of the L1 error of block counts, at the start.
    block_fade: float = 1.0  # The share of that weight that is gone by the end.
    sigma: float = 5.0  # Of each head's Gaussian, in pixels.
    size_weight: float = 0.01  # Weight of the error of the heads' sizes, in octaves.
    teacher_share: float = 0.5  # With a teacher, the share of each target that is its map.

    crop: float | None = None  # Up to 1, a share of each side of the image; above that, a side in pixels.
    overhang: float = 0.5  # A crop may be drawn this share of itself past an edge, and is then pushed back in.
    head_share: float = 0.0  # Share of crops that are placed over a head, which visits crowded parts more often.
    scale_min: float = 0.7
    scale_max: float = 1.4
    far_share: float | None = None  # Share of crops at any scale from 1/4 to 5, which teach choosing the scale.
    stretch: float = 0.1  # Largest relative change of a crop's proportions.
    blur: float = 0.1  # Share of crops that lose their fine detail.
    flip: bool = True
    colour_jitter: float = 0.25  # Largest relative change of brightness, contrast and saturation.
    grey: float = 0.1  # Share of crops that lose their colour.

    crowd_bias: float = 0.0  # An epoch visits an image (1 + its heads) to this power times.
    batch: int = 8  # Crops a step, over all workers together.
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float | None = None
    trunk_rate: float = 0.3  # The pretrained trunk learns at this share of the learning rate.
    momentum: float = 0.9
    weight_decay: float = 0.05
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: float = 0.04  # Share of a stage over which the learning rate rises from zero.
    clip_norm: float = 1.0  # Largest gradient norm; 0 for no limit.
    average: float = 0.999  # Decay of the moving average of the weights; 0 for none.
    freeze_norm: bool | None = None  # Keep batch normalisation's statistics as they are.
    settle: float = 0.2  # Otherwise they are kept for this last share of a stage.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        self.require("finite and above 0", lambda value: 0 < value < math.inf, "sigma", "learning_rate", "batch")
        self.require("from 0.05 to 20", lambda value: 0.05 <= value <= 20, "scale_min", "scale_max")
        self.require("from 0 to 1", lambda value: 0 <= value <= 1, "overhang", "grey", "warmup", "block_fade", "settle")
        self.require("from 0 to 1", lambda value: 0 <= value <= 1, "teacher_share", "far_share", "stretch", "blur")
        self.require("from 0 to 1", lambda value: 0 <= value <= 1, "head_share")
        self.require("from 0 to 0.5", lambda value: 0 <= value <= 0.5, "crowd_bias")
        self.require("at least 0 and below 1", lambda value: 0 <= value < 1, "colour_jitter", "momentum", "average")
        weights = (
            "lambda_l",
            "lambda_h",
            "block_weight",
            "size_weight",
            "trunk_rate",
            "weight_decay",
            "clip_norm",
            "seed",
        )
        self.require("finite and at least 0", lambda value: 0 <= value < math.inf, *weights)
        self.require(
            f"a share of the image up to 1, or {SIDE_MULTIPLE} to {MAX_CROP_PX} pixels",
            lambda value: 0 < value <= 1 or SIDE_MULTIPLE <= value <= MAX_CROP_PX,
            "crop",
        )
        if self.scale_min > self.scale_max:
            raise CrowdError(f"scale_min ({self.scale_min}) is above scale_max ({self.scale_max})")
        if self.lambda_l == self.lambda_h == 0:
            raise CrowdError("lambda_l and lambda_h are both 0, so nothing would be learnt")

    def require(self, rule: str, holds: Callable[[float], bool], *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not holds(value):
                raise CrowdError(f"{name} must be {rule}, got {value}")

    def rate_factor(self, progress: float) -> float:
        """The share of the learning rate to use at `progress`, from 0 to 1, through a stage."""
        rise = min(1.0, max(progress, 1e-4) / self.warmup) if self.warmup else 1.0
        return rise * (0.5 + 0.5 * math.cos(math.pi * progress) if self.schedule == "cosine" else 1.0)
