"""The CPU engine: an OpenVINO graph, compiled once for every image size.

Converting a model needs torch and takes seconds, so the result is kept in the user's cache folder.
"""

import hashlib
import os
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from crowd.config import SIDE_MULTIPLE
from crowd.engines.host import HostEngine
from crowd.engines.openvino_library import ov
from crowd.errors import CrowdError
from crowd.saved import SavedModel

CACHED_GRAPHS = 8  # Training and studies make many models that are run once.


class OpenVinoEngine(HostEngine):
    def __init__(self, saved: SavedModel, precision: str | None, threads: int | None, lanes: int) -> None:
        core = ov.Core()
        precision = precision or _best_precision(saved, core)
        if precision == "int8" and not saved.int8_ranges:
            raise CrowdError("this model has no int8 calibration: use another engine")
        self.name = f"openvino-{precision}"
        self._compiled = core.compile_model(
            _graph(core, saved, int8=precision == "int8"),
            "CPU",
            {
                "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
                "NUM_STREAMS": lanes,
                "INFERENCE_NUM_THREADS": threads or 0,
                "ENABLE_CPU_PINNING": False,  # Workers on one machine would all pin themselves to the first cores.
            },
        )
        self._thread = threading.local()
        if lanes > 1:
            # The bindings build their tables of types on first use, and two threads that do so at once deadlock.
            self.predict(np.zeros((1, SIDE_MULTIPLE, SIDE_MULTIPLE, 3), np.uint8))

    def predict(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        request = self._thread.request
        # A synchronous call would run on the first stream, whichever thread made it.
        request.start_async([np.ascontiguousarray(pixels)], share_inputs=True)
        request.wait()
        return [output.data for output in request.output_tensors]


def gains_from_int8() -> bool:
    """OpenVINO's 8-bit kernels are those of x86, from AVX2 on."""
    return bool(np._core._multiarray_umath.__cpu_features__.get("AVX2"))  # type: ignore[attr-defined]


def _best_precision(saved: SavedModel, core: Any) -> str:
    if saved.int8_ranges and gains_from_int8():
        return "int8"
    # OpenVINO defaults to bf16 only on CPUs that compute in it natively.
    return "bf16" if core.get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16 else "fp32"


@cache
def _code_version() -> str:
    """Changes with anything but the model that shapes the graph, so that a stale one is never loaded."""
    package = Path(__file__).parent.parent
    sources = [package / "config.py", *sorted(package.glob("networks/*.py")), *sorted(package.glob("engines/*.py"))]
    return hashlib.sha256(b"".join([ov.__version__.encode(), *map(Path.read_bytes, sources)])).hexdigest()


def _graph(core: Any, saved: SavedModel, int8: bool) -> Any:
    folder = user_cache_path("headcount")
    xml = folder / f"{saved.sha256[:24]}-{_code_version()[:12]}-{'int8' if int8 else 'float'}.xml"
    with suppress(OSError, RuntimeError):  # Absent, or being removed by another process.
        graph = core.read_model(xml, xml.with_suffix(".bin"))
        os.utime(xml)
        return graph
    from crowd.engines.convert import convert

    graph = convert(saved, int8)
    with suppress(OSError, RuntimeError):  # A read-only home costs only time.
        _keep(graph, xml)
    return graph


def _keep(graph: Any, xml: Path) -> None:
    xml.parent.mkdir(parents=True, exist_ok=True)
    draft = xml.with_stem(f"draft-{uuid.uuid4().hex}")
    ov.save_model(graph, draft, compress_to_fp16=False)
    draft.with_suffix(".bin").replace(xml.with_suffix(".bin"))
    draft.replace(xml)
    for old in sorted(xml.parent.glob("*.xml"), key=os.path.getmtime)[:-CACHED_GRAPHS]:
        old.unlink()
        old.with_suffix(".bin").unlink()
