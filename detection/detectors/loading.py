"""Detectors from and to bytes. A family's library is imported only when it is asked for."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torchvision.models import get_model
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import FrozenBatchNorm2d

from detection.detectors.base import Detector
from detection.detectors.darknet import parse_cfg
from detection.detectors.faster_rcnn import CLASSIFIER, FasterRcnn, architecture_of
from detection.detectors.spec import DetectorSpec
from detection.detectors.yolo import Yolo, class_count
from detection.errors import DetectionError
from detection.saved import SavedDetector

COCO_91: list[str] = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # Background first, and with gaps.
COCO_80 = [name for name in COCO_91[1:] if name != "N/A"]
NOTE = "# Adapted by headcount to find {} at a long side of {}\n"  # A cfg has no place for either.


def _build(spec: DetectorSpec) -> Detector:
    if spec.family == "detr":
        from detection.detectors.detr import Detr

        return Detr(spec)
    return Yolo(spec) if spec.family == "yolo" else FasterRcnn(spec)


def _filled(spec: DetectorSpec, state: Mapping[str, torch.Tensor]) -> Detector:
    detector = _build(spec)
    try:
        detector.network.load_state_dict(state)
    except RuntimeError as error:
        raise DetectionError(f"the weights do not fit the network: {' '.join(str(error).split()):.300}") from error
    return detector


def load_detector(saved: SavedDetector, device: str = "cpu") -> Detector:
    state = {name: torch.from_numpy(values) for name, values in saved.arrays().items()}
    return _filled(saved.spec, state).to(device).eval()


def _save(spec: DetectorSpec, network: torch.nn.Module) -> SavedDetector:
    return SavedDetector.pack(
        spec, {name: tensor.contiguous().numpy() for name, tensor in network.state_dict().items()}
    )


def _class_names(
    number: int, names: Sequence[str] | None, coco: Sequence[str], label: str, first: int
) -> tuple[str, ...]:
    """Weights hold no names. Unless some are given, the number of classes tells COCO; else they go by index."""
    if names is not None:
        if len(names) != number:
            raise DetectionError(f"the detector has {number} classes, but its names file lists {len(names)}")
        return tuple(names)
    return tuple(coco if number == len(coco) else [label] if number == 1 else map(str, range(first, first + number)))


def darknet_classes(cfg: str) -> int:
    for section in parse_cfg(cfg):
        if section.kind == "yolo":
            return class_count(section)
    raise DetectionError("the cfg has no [yolo] section: YOLOv2 and classifiers are not supported")


def from_darknet(cfg: str, weights: bytes, names: Sequence[str] | None, label: str) -> SavedDetector:
    classes = _class_names(darknet_classes(cfg), names, COCO_80, label, first=0)
    adapted: dict[str, Any] = {"label": label}
    if noted := re.match(NOTE.format("(.+)", r"(\d+)").strip(), cfg):
        adapted = {"label": noted[1], "size": int(noted[2]), "tuned": True}
    detector = Yolo(DetectorSpec(family="yolo", architecture=cfg, classes=classes, **adapted))
    detector.network.read_weights(weights)
    return _save(detector.spec, detector.network)


def to_darknet(saved: SavedDetector) -> tuple[str, bytes]:
    """A `.cfg` and its `.weights`. The cfg asks Darknet for our input size, with the aspect kept."""
    detector = load_detector(saved)
    if not isinstance(detector, Yolo):
        raise DetectionError("only a YOLO can be written as Darknet weights")
    side = saved.spec.size + -saved.spec.size % max(detector.network.strides.values())
    cfg = "\n".join([*saved.spec.architecture.splitlines(), ""])
    cfg = re.sub(r"(?im)^([ \t]*(width|height|letter_box)[ \t]*=|# Adapted by headcount).*\n", "", cfg)
    cfg = re.sub(r"(?im)^[ \t]*\[ *net(work)? *\]", f"[net]\nwidth={side}\nheight={side}\nletter_box=1", cfg, count=1)
    return NOTE.format(saved.spec.label, saved.spec.size) + cfg, detector.network.write_weights()


def from_state_dict(data: bytes, names: Sequence[str] | None, label: str) -> SavedDetector:
    """A Faster R-CNN saved by torch or safetensors, bare or inside a checkpoint. `names` leaves out the background."""
    state: Any
    try:
        is_safetensors = data[8:9] == b"{"
        state = (
            safetensors.torch.load(data) if is_safetensors else torch.load(io.BytesIO(data), "cpu", weights_only=True)
        )
    except Exception as error:  # An unpickler that is fed other bytes raises whatever it trips over.
        raise DetectionError(
            "it is damaged, or holds more than tensors and is unsafe to load: save model.state_dict() alone"
        ) from error
    if not isinstance(state, Mapping):
        raise DetectionError("it is not a state dict")
    inner = (state.get(key) for key in ("model", "state_dict", "model_state_dict"))
    state = next((found for found in inner if isinstance(found, Mapping)), state)
    # Data-parallel training prefixes every name. Without its metadata, torchvision converts old layer names.
    state = {str(name).removeprefix("module."): tensor for name, tensor in state.items()}
    architecture = architecture_of(state)
    classes = ("background", *_class_names(len(state[CLASSIFIER]) - 1, names, COCO_91[1:], label, first=1))
    spec = DetectorSpec(family="faster-rcnn", architecture=architecture, classes=classes, label=label)
    return _save(spec, _filled(spec, state).network)


def from_torchvision(name: str, label: str) -> SavedDetector:
    """torchvision's own COCO weights, which it downloads once into its cache."""
    spec = DetectorSpec(family="faster-rcnn", architecture=name, classes=tuple(COCO_91), label=label)
    network = get_model(name, weights="DEFAULT", progress=False)
    for norm in network.modules():
        if isinstance(norm, FrozenBatchNorm2d):  # One set of weights needs an epsilon of 0, which no file records.
            norm.running_var += norm.eps - 1e-5
    return _save(spec, _filled(spec, dict(network.state_dict())).network)


def from_transformers(folder: str, label: str) -> SavedDetector:
    """A local folder with a DETR's `config.json` and `model.safetensors`."""
    from transformers import DetrConfig, DetrForObjectDetection
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        if (kind := DetrConfig.get_config_dict(folder)[0].get("model_type")) != "detr":
            raise DetectionError(f"its model_type is '{kind}', and only 'detr' is supported")
        network, report = DetrForObjectDetection.from_pretrained(
            folder, local_files_only=True, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise DetectionError(f"it cannot be loaded: {' '.join(str(error).split()):.300}") from error
    if report["missing_keys"]:  # transformers would fill them at random.
        raise DetectionError(f"its weights lack {min(report['missing_keys'])}")
    classes = tuple(name for _, name in sorted(network.config.id2label.items()))
    config = network.config.to_json_string()
    return _save(DetectorSpec(family="detr", architecture=config, classes=classes, label=label), network)
