"""The CPU engine: a counting network as an OpenVINO graph, in the cheapest precision that suits it and the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crowd.config import SIDE_MULTIPLE
from crowd.engines.compiled import CompiledGraph, cached_graph
from crowd.engines.host import HostEngine
from crowd.engines.openvino_library import ov
from crowd.errors import CrowdError
from crowd.saved import SavedModel


class OpenVinoEngine(HostEngine):
    def __init__(self, saved: SavedModel, precision: str | None, threads: int | None, lanes: int) -> None:
        precision = precision or _best_precision(saved)
        if precision == "int8" and not saved.int8_ranges:
            raise CrowdError("this model has no int8 calibration: use another engine")
        self.name = f"openvino-{precision}"
        example = np.zeros((1, SIDE_MULTIPLE, SIDE_MULTIPLE, 3), np.uint8)
        self._compiled = CompiledGraph(_graph(saved, precision == "int8"), example, threads, lanes, precision == "bf16")

    def predict(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        return self._compiled(pixels)


def gains_from_int8() -> bool:
    """OpenVINO's 8-bit kernels are those of x86, from AVX2 on."""
    return bool(np._core._multiarray_umath.__cpu_features__.get("AVX2"))  # type: ignore[attr-defined]


def _best_precision(saved: SavedModel) -> str:
    if saved.int8_ranges and gains_from_int8():
        return "int8"
    # OpenVINO defaults to bf16 only on CPUs that compute in it natively.
    return "bf16" if ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16 else "fp32"


def _graph(saved: SavedModel, int8: bool) -> Any:
    def converted() -> Any:
        from crowd.engines.convert import convert  # It imports torch.

        return convert(saved, int8)

    package = Path(__file__).parent.parent
    sources = [package / "config.py", *package.glob("networks/*.py"), *package.glob("engines/*.py")]
    return cached_graph(f"{saved.sha256} {int8=}", sources, converted)
