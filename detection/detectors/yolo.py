"""YOLOv3 on a Darknet network: decoding, box features and the loss."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from detection.detectors.base import Detector, Encoded, Targets, excused, wanted_scores
from detection.detectors.darknet import Convolution, Darknet, Section
from detection.detectors.spec import DetectorSpec

LETTERBOX_GREY = 0.5
MAX_LOG_SCALE = 8.0  # Keeps exp() of an untrained width finite.
MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Head:
    """One `[yolo]` section and the convolution before it."""

    layer: int  # The convolution.
    stride: int
    anchors: list[tuple[float, float]]  # Width and height in input pixels.
    classes: int
    scale_xy: float
    ignore_iou: float  # A prediction that overlaps an object by more is not punished.
    anchor_iou: float  # Anchors this like an object's shape answer for it, beside the best one.


def class_count(section: Section) -> int:
    classes = section.integer("classes", 20)
    if not 1 <= classes <= MAX_CLASSES:
        raise section.error(f"must have from 1 to {MAX_CLASSES:,} classes")
    return classes


def read_head(network: Darknet, index: int, section: Section) -> Head:
    sides = section.numbers("anchors")
    anchors = list(zip(sides[::2], sides[1::2], strict=False))
    mask = [int(number) for number in section.numbers("mask")] if "mask" in section.options else range(len(anchors))
    classes = class_count(section)
    if min(sides) <= 0:
        raise section.error("has an anchor with no size")
    if not all(0 <= number < len(anchors) for number in mask):
        raise section.error("has a mask that names a missing anchor")
    if index < 2:
        raise section.error("has no trunk before it")
    if any(
        index in sources or (index - 1 in sources and reader != index) for reader, sources in enumerate(network.inputs)
    ):
        raise section.error("or its convolution feeds a later layer, which is not supported")
    last = network.layers[index - 1]
    if not isinstance(last, Convolution) or last.norm or last.conv.out_channels != len(mask) * (5 + classes):
        raise section.error(f"must follow a convolution with {len(mask) * (5 + classes)} filters and no batch norm")
    return Head(
        layer=index - 1,
        stride=network.strides[index],
        anchors=[anchors[number] for number in mask],
        classes=classes,
        scale_xy=section.numbers("scale_x_y", 1)[0],
        ignore_iou=section.numbers("ignore_thresh", 0.5)[0],
        anchor_iou=section.numbers("iou_thresh", 1)[0],
    )


class Trunk(nn.Module):
    """A YOLO's trunk as a module of its own, to be compiled. An image's sides must be multiples of `stride`."""

    def __init__(self, detector: Yolo) -> None:
        super().__init__()
        self.network, self.stride = detector.network, detector.stride
        self._layers, self._outputs = detector.trunk_layers, detector.trunk_outputs

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.network.run({-1: image}, self._layers, self._outputs)

    def tensors(self) -> Iterable[Tensor]:
        return self.network.layers[: len(self._layers)].state_dict().values()


class Yolo(Detector):
    nms_iou = 0.45  # Darknet's.
    network: Darknet
    compiled_trunk: Callable[[Tensor], list[Tensor]] | None = None  # Stands in for `Trunk` while that is frozen.

    def __init__(self, spec: DetectorSpec) -> None:
        super().__init__(spec)
        self.network = network = Darknet(spec.architecture)
        sections = list(enumerate(network.sections))
        self.heads = [read_head(network, index, section) for index, section in sections if section.kind == "yolo"]
        for head in self.heads:
            if head.classes != len(spec.classes):
                raise network.sections[head.layer + 1].error(f"has {head.classes} classes, not {len(spec.classes)}")
        # The trunk ends with its last residual block, or else where the map is smallest.
        first_head = self.heads[0].layer
        residuals = [index for index, section in sections[:first_head] if section.kind == "shortcut"]
        cut = 1 + (residuals[-1] if residuals else max(range(first_head), key=network.strides.__getitem__))
        # Pooling has nothing to learn, so an SPP block right after the trunk is cached with it.
        while network.sections[cut].kind in ("maxpool", "route"):
            cut += 1
        outputs = {head.layer + offset for head in self.heads for offset in (0, 1)}
        self.stride = max(network.strides.values())
        self.trunk_layers = range(cut)
        self._head_layers = [index for index in range(cut, len(sections)) if index not in outputs]
        read = {source for sources in network.inputs[cut:] for source in sources}
        self.trunk_outputs = sorted(source for source in read if source < cut)

    def trunk(self, image: Tensor) -> list[Tensor]:
        padding = (0, -image.shape[3] % self.stride, 0, -image.shape[2] % self.stride)
        padded = functional.pad(image, padding, value=LETTERBOX_GREY)
        maps = self.compiled_trunk(padded) if self.compiled_trunk else Trunk(self)(_channels_last(padded))
        return list(map(_channels_last, maps))

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.network.layers[len(self.trunk_layers) :].parameters())

    def _penultimate(self, encoded: Encoded) -> list[Tensor]:
        known = dict(zip(self.trunk_outputs, encoded.maps, strict=True))
        return self.network.run(known, self._head_layers, [head.layer - 1 for head in self.heads])

    def _outputs(self, encoded: Encoded) -> list[Tensor]:
        """For each head (h, w, anchors, 6): x, y, width, height, objectness and our class. No other is computed."""
        outputs = []
        for head, features in zip(self.heads, self._penultimate(encoded), strict=True):
            columns = [0, 1, 2, 3, 4, 5 + self.spec.class_index]
            rows = [anchor * (5 + head.classes) + column for anchor in range(len(head.anchors)) for column in columns]
            raw = self.network.layers[head.layer](features, torch.tensor(rows, device=self.device))
            outputs.append(raw[0].permute(1, 2, 0).unflatten(2, (len(head.anchors), 6)))
        return outputs

    def _boxes(self, head: Head, raw: Tensor) -> Tensor:
        """(h * w * anchors, 4)."""
        cells = torch.meshgrid(*(torch.arange(raw.shape[axis], device=raw.device) for axis in (1, 0)), indexing="xy")
        offsets = (raw[..., :2].sigmoid() - 0.5) * head.scale_xy + 0.5
        centres = (torch.stack(cells, dim=-1)[:, :, None] + offsets) * head.stride
        halves = raw[..., 2:4].clamp(max=MAX_LOG_SCALE).exp() * (raw.new_tensor(head.anchors) / 2)
        return torch.cat([centres - halves, centres + halves], dim=-1).reshape(-1, 4)

    def candidates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(encoded)
        boxes = torch.cat([self._boxes(head, raw) for head, raw in zip(self.heads, outputs, strict=True)])
        return boxes, torch.cat([(raw[..., 4].sigmoid() * raw[..., 5].sigmoid()).flatten() for raw in outputs])

    def box_features(self, encoded: Encoded, boxes: Tensor) -> Tensor:
        parts = []
        for head, features in zip(self.heads, self._penultimate(encoded), strict=True):
            rows, columns = centre_cells(boxes, head.stride, features.shape[2], features.shape[3])
            parts.append(features[0, :, rows, columns].T)
        return torch.cat(parts, dim=1)

    def _answerable(self, outputs: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Darknet's assignment, as pairs of a prediction's index and a box's index."""
        anchors = boxes.new_tensor([anchor for head in self.heads for anchor in head.anchors])
        sides = boxes[:, 2:] - boxes[:, :2]
        shared = torch.minimum(sides[:, None], anchors).prod(dim=2)
        likeness = shared / (sides.prod(dim=1)[:, None] + anchors.prod(dim=1) - shared)  # (boxes, all anchors)
        best = likeness == likeness.amax(dim=1, keepdim=True)
        predictions, owners, first_prediction, first_anchor = [], [], 0, 0
        for head, raw in zip(self.heads, outputs, strict=True):
            height, width, number = raw.shape[:3]
            own = slice(first_anchor, first_anchor + number)
            owner, anchor = (best[:, own] | (likeness[:, own] > head.anchor_iou)).nonzero(as_tuple=True)
            rows, columns = centre_cells(boxes[owner], head.stride, height, width)
            predictions.append(first_prediction + (rows * width + columns) * number + anchor)
            owners.append(owner)
            first_prediction, first_anchor = first_prediction + height * width * number, first_anchor + number
        return torch.cat(predictions), torch.cat(owners)

    def loss(self, encoded: Encoded, targets: Targets, graded: bool) -> tuple[Tensor, Tensor]:
        outputs = self._outputs(encoded)
        boxes = torch.cat([self._boxes(head, raw) for head, raw in zip(self.heads, outputs, strict=True)])
        logits = torch.cat([raw[..., 4:].reshape(-1, 2) for raw in outputs])
        positive = self.tensor(targets.positive)
        located = torch.cat([positive, self.tensor(targets.negative)])
        with torch.no_grad():
            predictions, owners = self._answerable(outputs, located)
            is_object = owners < len(positive)
            objects, overlaps = predictions[is_object], box_iou(boxes, positive)
            near = (overlaps > self.heads[0].ignore_iou).any(dim=1)
            counted = ~(near | excused(boxes, self.tensor(targets.ignored)))
            counted[objects] = True
            scores = wanted_scores(overlaps[objects, owners[is_object]], graded)
            wanted = torch.zeros_like(logits[:, 0]).scatter_reduce_(0, objects, scores, "amax")
        confidence = functional.binary_cross_entropy_with_logits(logits[:, 0], wanted, counted.float(), reduction="sum")
        naming = functional.softplus(-logits[objects, 1]).sum()
        location = generalized_box_iou_loss(boxes[predictions], located[owners], reduction="sum")
        return confidence + naming, location

    def score_biases(self) -> list[tuple[Tensor, list[int]]]:
        biases = [self.network.get_parameter(f"layers.{head.layer}.conv.bias") for head in self.heads]
        return [(bias, list(range(4, len(bias), 5 + len(self.spec.classes)))) for bias in biases]


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def centre_cells(boxes: Tensor, stride: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The row and the column of a map in which each box's centre lies."""
    cells = ((boxes[:, :2] + boxes[:, 2:]) / (2 * stride)).long()
    return cells[:, 1].clamp(0, height - 1), cells[:, 0].clamp(0, width - 1)
