"""A saved model as one ONNX graph from pixels to people, checked against torch."""

import logging
import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from crowd.config import FUSION_STRIDE, PADDING_COLOUR, SIDE_MULTIPLE
from crowd.counter import Counter
from crowd.engines.graph import InferenceGraph
from crowd.errors import CrowdError
from crowd.networks import load_network
from crowd.saved import SavedModel

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to Microsoft unless this is set before its import.

_AXES = ("batch", "height", "width")
OPSET = 18
TOLERANCE = 1e-3
CHECKED_SIZES = ((96, 128), (251, 333), (480, 210))  # Height and width: whole blocks, ragged, and upright.


@dataclass(frozen=True)
class Agreement:
    height: int
    width: int
    torch_count: float
    onnx_count: float

    @property
    def difference(self) -> float:
        """As a share of torch's count, or of one person if that is less."""
        return abs(self.onnx_count - self.torch_count) / max(abs(self.torch_count), 1)


class _PixelsToPeople(nn.Module):
    """Holds the normalising, padding and cropping too, so that a caller cannot get them wrong."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.maps = InferenceGraph(load_network(saved))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        height, width = image.shape[1:3]
        below, right = ((side + SIDE_MULTIPLE - 1) // SIDE_MULTIPLE * SIDE_MULTIPLE - side for side in (height, width))
        padding = torch.tensor(PADDING_COLOUR, dtype=torch.float32)
        _, squares, _ = self.maps(nn.functional.pad(image - padding, (0, 0, 0, right, 0, below)) + padding)
        density = nn.functional.pixel_shuffle(squares, FUSION_STRIDE)[:, 0, :height, :width]
        return density.sum(dim=2).sum(dim=1), density  # Row by row: one long float32 sum would drift.


def to_onnx(saved: SavedModel) -> bytes:
    """The graph takes `image`, uint8 RGB (N, H, W, 3) of any size, and gives `count` (N) and `density` (N, H, W)."""
    from onnxscript import ir  # After the telemetry switch above, as it may import ONNX Runtime.

    sizes = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns of its own internals.
        program = torch.onnx.export(
            _PixelsToPeople(saved).eval(),
            (torch.zeros(2, 100, 150, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=["count", "density"],
            dynamic_shapes=(sizes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    program.rename_axes(dict(zip(map(str, graph.inputs[0].shape or ()), _AXES, strict=False)))
    graph.outputs[1].shape = ir.Shape(_AXES)  # The exporter leaves the cropping's arithmetic as their names.
    for node in graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props["headcount_model_sha256"] = saved.sha256
    return bytes(program.model_proto.SerializeToString())


def open_session(graph: bytes) -> Any:
    """An ONNX Runtime session on the CPU, with its telemetry off."""
    import onnxruntime

    return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])


def check_against_torch(saved: SavedModel, graph: bytes, images: list[NDArray[np.uint8]]) -> list[Agreement]:
    """Count (H, W, 3) images with ONNX Runtime and with `crowd.Counter` on torch, and refuse a graph that differs."""
    session = open_session(graph)
    reference = Counter(saved, engine="torch", scale=1)
    agreements = []
    for image in images:
        (counts,) = session.run(["count"], {"image": image[None]})
        agreement = Agreement(image.shape[0], image.shape[1], reference.count(image).count, float(counts[0]))
        if not agreement.difference <= TOLERANCE:
            raise CrowdError(f"the exported model does not count as torch does: {agreement}")
        agreements.append(agreement)
    return agreements


def sample_images() -> list[NDArray[np.uint8]]:
    """Blotches about the size of heads, at each of CHECKED_SIZES."""
    random = np.random.default_rng(0)
    blotches = (random.integers(0, 256, (height // 6, width // 6, 3), np.uint8) for height, width in CHECKED_SIZES)
    return [
        np.asarray(Image.fromarray(small).resize(size[::-1]))
        for small, size in zip(blotches, CHECKED_SIZES, strict=True)
    ]
