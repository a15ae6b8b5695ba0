"""A detector whose trunk will not learn. On a CPU, OpenVINO runs a YOLO's trunk in under half of torch's time."""

import hashlib
from pathlib import Path
from typing import Any

import torch

from crowd.engines.compiled import CompiledGraph, cached_graph
from crowd.engines.openvino_library import ov
from crowd.memory import keep_freed_memory
from detection import detectors
from detection.detectors.base import Detector
from detection.detectors.loading import load_detector
from detection.detectors.yolo import Trunk, Yolo
from detection.saved import SavedDetector
from rayjobs.scan import Machine


def load_frozen(saved: SavedDetector, machine: Machine, lanes: int = 1) -> Detector:
    """Up to `lanes` threads may use it at once."""
    keep_freed_memory()
    detector = load_detector(saved, machine.device)
    if isinstance(detector, Yolo) and not machine.has_gpu:
        trunk = Trunk(detector)
        example = torch.zeros(1, 3, trunk.stride, trunk.stride)

        def converted() -> Any:
            return ov.convert_model(torch.export.export(trunk, (example,)), input=[([1, 3, -1, -1], ov.Type.f32)])

        # Not the whole file's hash: detectors that were adapted from one source share its trunk.
        name = hashlib.sha256(saved.spec.architecture.encode())
        for tensor in trunk.tensors():
            name.update(tensor.numpy().tobytes())
        sources = [Path(__file__), *Path(detectors.__file__).parent.glob("*.py")]
        # Not bf16: it is twice as fast, but cost 0.2 to 0.4 AP50 on each of three MOTChallenge scenes.
        graph = CompiledGraph(cached_graph(name.hexdigest(), sources, converted), example.numpy(), machine.cpus, lanes)
        detector.compiled_trunk = lambda image: [torch.tensor(maps) for maps in graph(image.numpy())]
    return detector
