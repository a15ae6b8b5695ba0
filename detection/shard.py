"""One worker's part of an adaptation: some frames, a copy of the detector, and the trunk's cached output."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import pairwise_distances_argmin_min
from torch import Tensor

from detection.augment import Lesson, blur, mirror_boxes, mirror_targets, strong_view
from detection.boxes import Detections, Floats, matched_scores
from detection.detectors.base import Detector, Encoded, Pixels, Targets
from detection.errors import DetectionError

View = Literal["plain", "mirrored", "strong"]
Weights = dict[str, Floats]

MATCHED_SCORE_FLOOR = 0.01  # A re-predicted box under this leaves its initial box at zero.
THUMBNAIL_HEIGHT = 96


@dataclass(frozen=True)
class Example:
    """What the trainer gets: the trunk's output, or the image itself if the trunk is to learn."""

    content: Encoded | Pixels
    targets: Targets


class Shard:
    """Frames are known by their number in the whole job. Each method answers for those of them that are held here."""

    def __init__(self, detector: Detector, train_trunk: bool, cache_bytes: int) -> None:
        self.detector = detector
        self.frames: dict[int, Pixels] = {}  # At the detector's input size.
        self._train_trunk = train_trunk
        self._cache: dict[tuple[int, View], Encoded] = {}
        self._cache_room = 0 if train_trunk else cache_bytes
        learning = set(detector.parameters() if train_trunk else detector.head_parameters())
        self._learning = {name: tensor for name, tensor in detector.network.named_parameters() if tensor in learning}
        self._source = self.weights()
        self._optimiser: torch.optim.Optimizer | None = None
        for parameter in detector.parameters():
            parameter.requires_grad_(parameter in learning)

    @torch.no_grad()
    def _encoded(self, frame: int, view: View = "plain") -> Encoded:
        """Every round reads the frames in the same order, so evicting would lose every entry just before its use."""
        encoded = self._cache.get((frame, view))
        if encoded is None:
            encoded = self.detector.encode(self._image(frame, view))
            if encoded.nbytes <= self._cache_room:
                self._cache[frame, view] = encoded.to("cpu")
                self._cache_room -= encoded.nbytes
        return encoded.to(self.detector.device)

    def _image(self, frame: int, view: View) -> Pixels:
        return self.frames[frame][:, ::-1] if view == "mirrored" else self.frames[frame]

    def _held(self, frames: Collection[int]) -> list[int]:
        return [frame for frame in frames if frame in self.frames]

    def predict(self, frames: Collection[int], threshold: float) -> dict[int, Detections]:
        return {frame: self.detector.predict(self._encoded(frame), threshold) for frame in self._held(frames)}

    def second_look(self, frames: Collection[int], threshold: float) -> dict[int, Detections]:
        """Boxes found in a mirrored, blurred copy of each frame, put back where they belong."""
        found = {}
        for frame in self._held(frames):
            mirrored = self.detector.detect(blur(self._image(frame, "mirrored")), threshold)
            found[frame] = Detections(mirror_boxes(mirrored.boxes, self.frames[frame].shape[1]), mirrored.scores)
        return found

    def rescore(self, boxes: Mapping[int, Floats], min_iou: float) -> dict[int, Floats]:
        found = self.predict(boxes, MATCHED_SCORE_FLOOR)
        return {frame: matched_scores(boxes[frame], found[frame], min_iou) for frame in found}

    @torch.no_grad()
    def features(self, boxes: Mapping[int, Floats]) -> dict[int, Floats]:
        return {
            frame: self.detector.box_features(self._encoded(frame), self.detector.tensor(boxes[frame])).cpu().numpy()
            for frame in self._held(boxes)
        }

    def assign(self, boxes: Mapping[int, Floats], centroids: Floats) -> dict[int, tuple[NDArray[np.intp], Floats]]:
        """Each box's nearest centroid, and its distance from it."""
        return {
            frame: pairwise_distances_argmin_min(self.features({frame: boxes[frame]})[frame], centroids)
            for frame in self._held(boxes)
        }

    def thumbnails(self, boxes: Mapping[int, Floats]) -> dict[int, list[Image.Image]]:
        return {frame: [_crop(self.frames[frame], box) for box in boxes[frame]] for frame in self._held(boxes)}

    @torch.no_grad()
    def example(self, frame: int, view: View, lesson: Lesson, seed: int) -> Example:
        if view == "strong":
            image, targets = strong_view(self.frames[frame], lesson, np.random.default_rng(seed))
            return Example(image if self._train_trunk else self.detector.encode(image).to("cpu"), targets)
        image = self._image(frame, view)
        targets = mirror_targets(lesson.targets, image.shape[1]) if view == "mirrored" else lesson.targets
        return Example(image if self._train_trunk else self._encoded(frame, view).to("cpu"), targets)

    def start_training(self, seed: int) -> None:
        """Adam starts afresh, so that the weights are all that a checkpoint needs."""
        torch.manual_seed(seed)
        self._optimiser = torch.optim.Adam(self._learning.values())

    def step(self, learning_rate: float, location_weight: float, graded: bool, *examples: Example) -> float:
        assert self._optimiser, "start_training comes first"
        self._optimiser.param_groups[0]["lr"] = learning_rate
        self._optimiser.zero_grad()
        total = 0.0
        for example in examples:
            content = example.content
            encoded = (
                content.to(self.detector.device) if isinstance(content, Encoded) else self.detector.encode(content)
            )
            confidence, location = self.detector.loss(encoded, example.targets, graded)
            loss: Tensor = (confidence + location_weight * location) / len(examples)
            if not loss.isfinite():
                raise DetectionError(f"fine-tuning diverged at a learning rate of {learning_rate:g}: lower it")
            loss.backward()
            total += loss.item()
        self._optimiser.step()
        return total

    def weights(self) -> Weights:
        """Only those that learn."""
        return {name: parameter.detach().cpu().numpy().copy() for name, parameter in self._learning.items()}

    @torch.no_grad()
    def load(self, weights: Weights | None, score_shift: float = 0.0) -> None:
        """None restores the source's. score_shift is added to the log-odds of every box."""
        for name, values in (weights or self._source).items():
            self._learning[name].copy_(torch.tensor(values))
        for bias, places in self.detector.score_biases():
            bias[places] += score_shift


def _crop(image: Pixels, box: Floats) -> Image.Image:
    left, top, right, bottom = (round(side) for side in box.tolist())
    crop = Image.fromarray(image).crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    width = min(2 * THUMBNAIL_HEIGHT, max(8, round(crop.width * THUMBNAIL_HEIGHT / crop.height)))
    return crop.resize((width, THUMBNAIL_HEIGHT))
