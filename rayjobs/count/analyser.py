"""What a counting worker does with each frame."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from crowd.counter import Counter
from crowd.engines import EngineName
from crowd.saved import SavedModel
from rayjobs.io.frames import Frame
from rayjobs.scan import Machine

COLUMNS = pa.schema([("count", pa.float64())])

MAX_CPU_LANES = 4  # An image to a core is the most efficient, but each holds its own activations.
GPU_LANES, GPU_BATCH = 2, 16  # One lane copies while the other computes.


class CountAnalyser:
    def __init__(self, saved: SavedModel, engine: EngineName, machine: Machine) -> None:
        if machine.has_gpu:
            engine, self.lanes, self.batch = "cuda", GPU_LANES, GPU_BATCH
        else:
            engine = "openvino" if engine == "auto" else engine
            self.lanes, self.batch = 1 if machine.is_single_frame else min(machine.cpus, MAX_CPU_LANES), 1
        self._counter = Counter(saved, engine, machine.cpus, self.lanes)

    def __call__(self, frames: Sequence[Frame]) -> list[dict[str, Any]]:
        counts = self._counter.count_many([frame.pixels for frame in frames])
        return [{"count": round(counted.count, 3)} for counted in counts]
