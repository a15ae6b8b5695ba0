"""DETR from the transformers library. Its trunk is the backbone and the whole transformer; its heads are two MLPs."""

import json

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, generalized_box_iou, generalized_box_iou_loss
from torchvision.transforms.functional import normalize
from transformers import DetrConfig, DetrForObjectDetection

from detection.detectors.base import Detector, Encoded, Targets, excused, wanted_scores
from detection.detectors.spec import DetectorSpec

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Detr(Detector):
    # DETR needs no suppression at high scores, but at low ones its queries repeat an object, and would be counted.
    nms_iou = 0.7
    network: DetrForObjectDetection

    def __init__(self, spec: DetectorSpec) -> None:
        super().__init__(spec)
        self.network = DetrForObjectDetection(DetrConfig.from_dict(json.loads(spec.architecture)))

    def trunk(self, image: Tensor) -> list[Tensor]:
        """One map, (1, queries, width)."""
        return [self.network.model(normalize(image, IMAGENET_MEAN, IMAGENET_STD)).last_hidden_state]

    def head_parameters(self) -> list[nn.Parameter]:
        return [*self.network.class_labels_classifier.parameters(), *self.network.bbox_predictor.parameters()]

    def _outputs(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """(queries, 4) boxes and (queries,) log-odds of our class against all else."""
        queries = encoded.maps[0][0]
        height, width = encoded.size_hw
        shares = box_convert(self.network.bbox_predictor(queries).sigmoid(), "cxcywh", "xyxy")
        odds = self.log_odds(self.network.class_labels_classifier(queries))
        return shares * shares.new_tensor([width, height, width, height]), odds

    def candidates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        boxes, odds = self._outputs(encoded)
        return boxes, odds.sigmoid()

    def box_features(self, encoded: Encoded, boxes: Tensor) -> Tensor:
        """The decoder's output for the query that gave each box."""
        return encoded.maps[0][0, box_iou(boxes, self._outputs(encoded)[0]).argmax(dim=1)]

    def loss(self, encoded: Encoded, targets: Targets, graded: bool) -> tuple[Tensor, Tensor]:
        boxes, odds = self._outputs(encoded)
        located = torch.cat([self.tensor(targets.positive), self.tensor(targets.negative)])
        config = self.network.config
        with torch.no_grad():
            # A negative box stays with the query that drew it, however low that query's score has been pushed.
            is_positive = torch.arange(len(located), device=self.device) < len(targets.positive)
            fitness = config.giou_cost * generalized_box_iou(boxes, located)
            fitness += config.class_cost * odds.sigmoid()[:, None] * is_positive
            pairs = linear_sum_assignment(fitness.cpu().numpy(), maximize=True)
            queries, owners = (torch.tensor(indices, device=self.device) for indices in pairs)
            objects = queries[is_positive[owners]]
            weights = config.eos_coefficient * ~excused(boxes, self.tensor(targets.ignored))
            weights[objects] = 1
            wanted = torch.zeros_like(odds)
            wanted[objects] = wanted_scores(box_iou(boxes, located)[queries, owners][is_positive[owners]], graded)
        confidence = functional.binary_cross_entropy_with_logits(odds, wanted, weights, reduction="sum")
        location = generalized_box_iou_loss(boxes[queries], located[owners], reduction="sum")
        return confidence, location

    def score_biases(self) -> list[tuple[Tensor, list[int]]]:
        return [(self.network.class_labels_classifier.bias, [self.spec.class_index])]
