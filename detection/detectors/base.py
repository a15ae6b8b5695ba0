"""What every detector offers: a trunk, and heads that find boxes, describe them and learn."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area, nms

from detection.boxes import Detections, Floats, as_boxes, rescale
from detection.detectors.spec import DetectorSpec

Pixels = NDArray[np.uint8]  # (H, W, 3), RGB
MAX_CANDIDATES = 5000  # Bounds the quadratic cost of suppression at very low thresholds.


@dataclass(frozen=True)
class Encoded:
    """The trunk's output for one image. While the trunk is frozen, it stands in for the image."""

    maps: list[Tensor]  # Each (1, C, h, w).
    size_hw: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self.maps)

    def to(self, device: torch.device | str) -> Encoded:
        return Encoded([x.to(device) for x in self.maps], self.size_hw)


@dataclass(frozen=True)
class Targets:
    """What one image teaches, in its own pixels. Everything else in the image is background."""

    positive: Floats = field(default_factory=as_boxes)
    negative: Floats = field(default_factory=as_boxes)  # Background too, but kept as targets of box regression.
    ignored: Floats = field(default_factory=as_boxes)  # No confidence loss on or inside these.


def fit(pixels: Pixels, long_side: int) -> Pixels:
    """Resize to a long side, keeping the aspect."""
    height, width = pixels.shape[:2]
    if max(height, width) == long_side:
        return pixels
    scale = long_side / max(height, width)
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    planes = torch.tensor(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    # Pillow's filter, six times as fast.
    return functional.interpolate(planes, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()


class Detector(nn.Module, ABC):
    """A detector of one class. It stays in eval mode even while it learns, so norms and dropout never move.

    Images go through one at a time: a frame's boxes then never depend on its neighbours or on the sharding.
    """

    nms_iou: ClassVar[float]
    network: nn.Module

    def __init__(self, spec: DetectorSpec) -> None:
        super().__init__()
        self.spec = spec

    @abstractmethod
    def trunk(self, image: Tensor) -> list[Tensor]:
        """(1, 3, H, W) in 0 to 1, of any size, to the maps that the heads read."""

    @abstractmethod
    def candidates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """(N, 4) boxes and (N,) scores of the class, before any threshold or suppression."""

    @abstractmethod
    def box_features(self, encoded: Encoded, boxes: Tensor) -> Tensor:
        """(N, D) appearance of (N, 4) boxes, for clustering."""

    @abstractmethod
    def loss(self, encoded: Encoded, targets: Targets, graded: bool) -> tuple[Tensor, Tensor]:
        """One image's confidence loss and localisation loss. graded: see `wanted_scores`."""

    @abstractmethod
    def score_biases(self) -> list[tuple[Tensor, list[int]]]:
        """The biases, and the places in each, that raise every score of the class together."""

    @abstractmethod
    def head_parameters(self) -> list[nn.Parameter]:
        """What is fine-tuned while the trunk is frozen."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, values: Floats) -> Tensor:
        return torch.tensor(values, device=self.device)

    def log_odds(self, logits: Tensor) -> Tensor:
        """(N, classes) softmax logits to the (N,) log-odds of our class against all else."""
        ours = self.spec.class_index
        return logits[:, ours] - torch.cat([logits[:, :ours], logits[:, ours + 1 :]], dim=1).logsumexp(dim=1)

    def encode(self, image: Pixels) -> Encoded:
        """Run the trunk on an image that is already at the input size."""
        batch = torch.tensor(np.ascontiguousarray(image), device=self.device)[None].permute(0, 3, 1, 2) / 255
        return Encoded(self.trunk(batch), (image.shape[0], image.shape[1]))

    @torch.no_grad()
    def predict(self, encoded: Encoded, threshold: float) -> Detections:
        """Boxes over a score, in the pixels of the encoded image. They may reach past its edge, as objects do."""
        boxes, scores = self.candidates(encoded)
        over = scores > threshold
        scores, order = scores[over].sort(descending=True, stable=True)
        boxes, scores = boxes[over][order[:MAX_CANDIDATES]], scores[:MAX_CANDIDATES]
        kept = nms(boxes, scores, self.nms_iou)
        return Detections(boxes[kept].cpu().numpy(), scores[kept].cpu().numpy())

    @torch.no_grad()
    def detect(self, pixels: Pixels, threshold: float) -> Detections:
        """Boxes over a score in an image of any size, in its pixels."""
        encoded = self.encode(fit(pixels, self.spec.size))
        found, size_hw = self.predict(encoded, threshold), (pixels.shape[0], pixels.shape[1])
        return Detections(rescale(found.boxes, encoded.size_hw, size_hw), found.scores).within(size_hw)


def wanted_scores(overlaps: Tensor, graded: bool) -> Tensor:
    """The confidence to teach predictions that answer for an object and overlap it by these IoUs.

    Graded, a loose box is taught a lower score than a tight one, and so ranks below it. It is 0.5 at an IoU of 0.5.
    """
    return ((overlaps - 0.2) / 0.6).clamp(0, 1) if graded else torch.ones_like(overlaps)


def excused(predicted: Tensor, ignored: Tensor) -> Tensor:
    """(N,) whether each predicted box lies mostly inside an ignored one, which may be a whole crowd."""
    corners = (
        torch.maximum(predicted[:, None, :2], ignored[:, :2]),
        torch.minimum(predicted[:, None, 2:], ignored[:, 2:]),
    )
    shared = (corners[1] - corners[0]).clamp(min=0).prod(dim=2)
    return (shared > 0.5 * box_area(predicted)[:, None]).any(dim=1)
