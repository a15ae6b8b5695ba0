"""Runs an OpenVINO graph on the CPU, compiled once for every image size.

Converting a network needs torch and takes seconds, so the result is kept in the user's cache folder.
"""

import hashlib
import os
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from crowd.engines.openvino_library import ov

CACHED_GRAPHS = 8  # Training and studies make many models that are run once.


class CompiledGraph:
    """Up to `lanes` threads may call it at once, sharing `threads` cores. `example` is any small input."""

    def __init__(self, graph: Any, example: NDArray, threads: int | None, lanes: int, bf16: bool = False) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "NUM_STREAMS": lanes,
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,  # Workers on one machine would all pin themselves to the first cores.
        }
        self._compiled = ov.Core().compile_model(graph, "CPU", settings)
        self._thread = threading.local()
        if lanes > 1:
            # The bindings build their tables of types on first use, and two threads that do so at once deadlock.
            self(example)

    def __call__(self, values: NDArray) -> list[NDArray[np.float32]]:
        """The outputs last until the same thread's next call."""
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compiled.create_infer_request()
        request = self._thread.request
        # A synchronous call would run on the first stream, whichever thread made it.
        request.start_async([np.ascontiguousarray(values)], share_inputs=True)
        request.wait()
        return [output.data for output in request.output_tensors]


def cached_graph(name: str, sources: Iterable[Path], convert: Callable[[], Any]) -> Any:
    """`name` stands for the weights and `sources` for the code that shapes the graph, so none is ever stale."""
    key = hashlib.sha256(b"".join([f"{name} {ov.__version__}".encode(), *map(Path.read_bytes, sorted(sources))]))
    xml = user_cache_path("headcount") / f"{key.hexdigest()[:32]}.xml"
    with suppress(OSError, RuntimeError):  # Absent, or being removed by another process.
        graph = ov.Core().read_model(xml, xml.with_suffix(".bin"))
        os.utime(xml)
        return graph
    graph = convert()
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
