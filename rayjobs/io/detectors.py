"""Finds a detector by name, file or folder, local or on S3. Torch is imported only to convert a foreign format."""

import os
import posixpath
import re
import tempfile
from pathlib import Path

from crowd.saved import HEADER_KEY as COUNTER_KEY
from crowd.saved import MODEL_FILE, MODEL_NAMES
from detection.errors import DetectionError
from detection.saved import FORMAT, HEADER_KEY, SavedDetector, read_record
from rayjobs.errors import JobError
from rayjobs.io import hub, storage
from rayjobs.io.documents import MIB, read_limited, read_text
from rayjobs.io.runs import read_run

DEFAULT_LABEL = "person"
TORCHVISION_NAMES = (
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_resnet50_fpn_v2",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
)
DETR_FILES = ("config.json", MODEL_FILE)
MAX_HEADER_BYTES = 4 * MIB
MAX_MODEL_BYTES = 2048 * MIB  # Full-size YOLOv3 takes 237. A video given by mistake may be far larger.

# Only such a name goes to the hub, so that a mistyped path is not sent to another host.
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]*detr[\w.-]*", re.IGNORECASE)
_DARKNET, _TORCH = (".cfg", ".weights"), (".pt", ".pth")


def is_detector(model: str) -> bool:
    """Whether `--model` means a detector rather than a counting model. It reads one header at most."""
    if model in MODEL_NAMES:
        return False
    location = storage.absolute(model)
    if model in TORCHVISION_NAMES or _suffix(location) in _DARKNET + _TORCH or _is_transformers_folder(location):
        return True
    file = _model_file(location)
    if file is None:
        return bool(_HUB_NAME.fullmatch(model)) or _is_unfinished_run(location)
    with storage.open_file(file) as opened:
        start = opened.read(MAX_HEADER_BYTES)
    return HEADER_KEY.encode() in start or b'"roi_heads.' in start


def fetch_detector(model: str, label: str | None = None, size: int | None = None) -> SavedDetector:
    """With no label or size, a saved detector keeps its own, and any other finds people at 640 pixels."""
    try:
        return _fetch(model, label or DEFAULT_LABEL).used_for(label, size)
    except DetectionError as error:
        raise JobError(f"{model}: {error}") from error


def _fetch(model: str, label: str) -> SavedDetector:
    location = storage.absolute(model)
    file = _model_file(location)
    if _suffix(location) in _DARKNET:
        return _darknet(location, label)
    if _is_transformers_folder(location):
        return _transformers(location, label)
    if file:
        data = read_limited(file, MAX_MODEL_BYTES)
        if read_record(data, HEADER_KEY, FORMAT):
            return SavedDetector.unpack(data)
        if read_record(data, COUNTER_KEY, 10**6):
            raise DetectionError("it is a counting model, not a detector")
        from detection.detectors.loading import from_state_dict

        return from_state_dict(data, _names(f"{posixpath.splitext(file)[0]}.names"), label)
    if model in TORCHVISION_NAMES:
        return _torchvision(model, label)
    if _is_unfinished_run(location):
        raise DetectionError("this run has no model yet: it has not finished, or did not align")
    if _HUB_NAME.fullmatch(model):
        return _from_hub(model, label)
    raise DetectionError(
        "no detector is there. Give a Darknet .cfg, a Faster R-CNN's weights, a folder made by 'cli rerank', "
        f"or a name: facebook/detr-resnet-50, {', '.join(TORCHVISION_NAMES)}"
    )


def _suffix(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


def _model_file(location: str) -> str | None:
    return next(filter(storage.exists, (location, storage.join(location, MODEL_FILE))), None)


def _is_transformers_folder(location: str) -> bool:
    """In the folder of a run, a `config.json` is the user's own."""
    return all(storage.exists(storage.join(location, name)) for name in DETR_FILES) and not read_run(location)


def _is_unfinished_run(location: str) -> bool:
    return (run := read_run(location)) is not None and run.job == "rerank"


def _names(location: str) -> list[str] | None:
    if not storage.exists(location):
        return None
    return [line.strip() for line in read_text(location, MIB).splitlines() if line.strip()]


def _darknet(location: str, label: str) -> SavedDetector:
    stem = posixpath.splitext(location)[0]
    cfg_file, weights_file = (location if suffix == _suffix(location) else stem + suffix for suffix in _DARKNET)
    for needed in (cfg_file, weights_file):
        if not storage.exists(needed):
            raise DetectionError(f"{needed} is missing; a Darknet model is a .cfg and a .weights file of one name")
    cfg = read_text(cfg_file, MIB)
    from detection.detectors.loading import darknet_classes, from_darknet

    names = _names(f"{stem}.names")
    if names is None:  # Darknet's own names for it. They may be another model's, so they count only if they fit.
        beside = (_names(storage.join(posixpath.dirname(stem), f"{name}.names")) for name in ("obj", "voc", "coco"))
        names = next((found for found in beside if found and len(found) == darknet_classes(cfg)), None)
    return from_darknet(cfg, read_limited(weights_file, MAX_MODEL_BYTES), names, label)


def _torchvision(name: str, label: str) -> SavedDetector:
    from detection.detectors.loading import from_torchvision

    try:
        return from_torchvision(name, label)
    except OSError as error:
        raise DetectionError(
            f"cannot download torchvision's weights ({error}): give their .pth file instead"
        ) from error


def _transformers(folder: str, label: str) -> SavedDetector:
    hub.silence_telemetry()
    from detection.detectors.loading import from_transformers

    if not storage.is_s3(folder):
        return from_transformers(folder, label)
    with tempfile.TemporaryDirectory() as scratch:
        for name in DETR_FILES:
            Path(scratch, name).write_bytes(storage.read_bytes(storage.join(folder, name)))
        return from_transformers(scratch, label)


def _from_hub(name: str, label: str) -> SavedDetector:
    """Just the two files: left to itself, transformers may ask a web service to convert a model's pickles."""
    try:
        paths = [hub.download(name, file) for file in DETR_FILES]
    except (OSError, ValueError) as error:
        raise DetectionError(
            f"it is no local folder, and cannot be downloaded from Hugging Face ({str(error).splitlines()[0]})"
        ) from error
    return _transformers(os.path.dirname(paths[0]), label)
