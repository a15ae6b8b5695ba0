"""What a detector is, apart from its weights. Free of torch."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from detection.errors import DetectionError

Family = Literal["yolo", "faster-rcnn", "detr"]
MIN_SIZE, MAX_SIZE = 32, 4096


@dataclass(frozen=True, kw_only=True)
class DetectorSpec:
    family: Family
    architecture: str  # YOLO: the cfg. Faster R-CNN: torchvision's name for it. DETR: its config.json.
    classes: tuple[str, ...]  # In the order of the network's outputs.
    label: str = "person"
    size: int = 640  # The long side of the network's input, in pixels.
    tuned: bool = False  # Fine-tuned on `label` alone, so its other classes are no longer to be trusted.

    def __post_init__(self) -> None:
        if not MIN_SIZE <= self.size <= MAX_SIZE:
            raise DetectionError(f"the input size must be from {MIN_SIZE} to {MAX_SIZE} pixels, got {self.size}")
        if self.label.casefold() not in self._names:
            close = get_close_matches(self.label.casefold(), self._names, n=3) or self._names[:8]
            raise DetectionError(f"the detector has no class '{self.label}'; its classes include {', '.join(close)}")

    @property
    def _names(self) -> list[str]:
        return [name.casefold() for name in self.classes]

    @property
    def class_index(self) -> int:
        return self._names.index(self.label.casefold())
