"""torchvision's Faster R-CNN. Its trunk is the backbone, the pyramid and the proposals; its head is the ROI head."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou
from torchvision.transforms.functional import normalize

from detection.detectors.base import Detector, Encoded, Targets, excused, wanted_scores
from detection.detectors.spec import DetectorSpec
from detection.errors import DetectionError

CLASSIFIER = "roi_heads.box_predictor.cls_score.weight"
PROPOSALS = 300  # The Faster R-CNN paper's number. torchvision's 1,000 triple the head's cost.
SAMPLED_BACKGROUND = 96
MATCH_IOU = 0.5


def architecture_of(state: Mapping[str, Tensor]) -> str:
    """Which of torchvision's models a state dict belongs to."""
    if CLASSIFIER not in state:
        raise DetectionError(f"it is not the state dict of a torchvision Faster R-CNN: it has no {CLASSIFIER}")
    if "backbone.body.conv1.weight" not in state:
        return "fasterrcnn_mobilenet_v3_large_fpn"
    return "fasterrcnn_resnet50_fpn" if "roi_heads.box_head.fc6.weight" in state else "fasterrcnn_resnet50_fpn_v2"


class FasterRcnn(Detector):
    nms_iou = 0.5  # torchvision's.
    network: FasterRCNN

    def __init__(self, spec: DetectorSpec) -> None:
        super().__init__(spec)
        if not spec.architecture.startswith("fasterrcnn_"):
            raise DetectionError(f"{spec.architecture} is not one of torchvision's Faster R-CNN models")
        options = {} if "320" in spec.architecture else {"rpn_post_nms_top_n_test": PROPOSALS}
        self.network = get_model(
            spec.architecture, weights=None, weights_backbone=None, num_classes=len(spec.classes), **options
        )

    def trunk(self, image: Tensor) -> list[Tensor]:
        """The pyramid's levels, then (N, 4) proposals."""
        transform = self.network.transform
        batch = transform.batch_images([normalize(image[0], transform.image_mean, transform.image_std)])
        levels = self.network.backbone(batch)
        with torch.no_grad():
            proposals, _ = self.network.rpn(ImageList(batch, [(image.shape[2], image.shape[3])]), levels)
        return [*levels.values(), proposals[0]]

    def head_parameters(self) -> list[nn.Parameter]:
        return list(self.network.roi_heads.parameters())

    def _levels(self, encoded: Encoded) -> tuple[dict[str, Tensor], tuple[int, int]]:
        """The levels by torchvision's names, and the size of the padded image that they cover."""
        *numbered, pooled, _ = encoded.maps
        height, width = (side + -side % self.network.transform.size_divisible for side in encoded.size_hw)
        return {str(number): level for number, level in enumerate(numbered)} | {"pool": pooled}, (height, width)

    def box_features(self, encoded: Encoded, boxes: Tensor) -> Tensor:
        """The ROI-pooled map as the box head sums it up: 1,024 numbers rather than 12,544."""
        levels, padded_hw = self._levels(encoded)
        return self.network.roi_heads.box_head(self.network.roi_heads.box_roi_pool(levels, [boxes], [padded_hw]))

    def _outputs(self, encoded: Encoded, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each proposal, our class's four offsets, the box that they make, and its log-odds."""
        heads = self.network.roi_heads
        logits, every_class = heads.box_predictor(self.box_features(encoded, proposals))
        offsets = every_class.unflatten(1, (-1, 4))[:, self.spec.class_index]
        return offsets, heads.box_coder.decode_single(offsets, proposals), self.log_odds(logits)

    def candidates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        _, boxes, odds = self._outputs(encoded, encoded.maps[-1])
        return boxes, odds.sigmoid()

    def loss(self, encoded: Encoded, targets: Targets, graded: bool) -> tuple[Tensor, Tensor]:
        positive = self.tensor(targets.positive)
        located = torch.cat([positive, self.tensor(targets.negative)])
        proposals = torch.cat([located, encoded.maps[-1]])
        is_object = (box_iou(proposals, positive) >= MATCH_IOU).any(dim=1)
        is_background = ~is_object & ~excused(proposals, self.tensor(targets.ignored))
        # Proposals come best first, so the first background is the hardest; and no random choice is needed.
        kept = is_object | (is_background & (is_background.cumsum(dim=0) <= SAMPLED_BACKGROUND))
        proposals, is_object = proposals[kept], is_object[kept]
        offsets, boxes, odds = self._outputs(encoded, proposals)
        wanted = torch.zeros_like(odds)
        if len(positive):
            wanted = is_object * wanted_scores(box_iou(boxes.detach(), positive).amax(dim=1), graded)
        confidence = functional.binary_cross_entropy_with_logits(odds, wanted, reduction="sum")
        location = odds.new_zeros(())
        if len(located):
            overlaps, owners = box_iou(proposals, located).max(dim=1)
            near = overlaps >= MATCH_IOU
            aims = self.network.roi_heads.box_coder.encode_single(located[owners[near]], proposals[near])
            location = functional.smooth_l1_loss(offsets[near], aims, beta=1 / 9, reduction="sum")
        if encoded.maps[0].requires_grad:
            confidence = confidence + len(proposals) * self._proposal_loss(encoded, located)
        return confidence, location

    def _proposal_loss(self, encoded: Encoded, boxes: Tensor) -> Tensor:
        """When the trunk learns, the proposals must keep up with it. A mean over anchors."""
        levels, padded_hw = self._levels(encoded)
        image = ImageList(boxes.new_empty((1, 0, *padded_hw)), [encoded.size_hw])  # Only its shape is read.
        _, losses = self.network.rpn.train()(image, levels, [{"boxes": boxes}])
        self.network.rpn.eval()
        return losses["loss_objectness"] + losses["loss_rpn_box_reg"]

    def score_biases(self) -> list[tuple[Tensor, list[int]]]:
        return [(self.network.roi_heads.box_predictor.cls_score.bias, [self.spec.class_index])]
