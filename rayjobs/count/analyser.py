"""What a counting worker does with each frame."""

from collections.abc import Sequence
from typing import Any

from crowd.counter import Counter
from crowd.engines import EngineName
from crowd.saved import SavedModel
from rayjobs.answers.cameras import Cameras
from rayjobs.answers.frame import RowMaker
from rayjobs.io.frames import Frame
from rayjobs.scan import Machine

MAX_CPU_LANES = 4  # An image to a core is the most efficient, but each holds its own activations.
GPU_LANES, GPU_BATCH = 2, 16  # One lane pads and sums on the CPU while the other waits for the GPU.


class CountAnalyser:
    def __init__(
        self, saved: SavedModel, engine: EngineName, cameras: Cameras, pictures_in: str | None, machine: Machine
    ) -> None:
        if machine.has_gpu:
            engine, self.lanes, self.batch = "cuda", GPU_LANES, GPU_BATCH
        else:
            engine = "openvino" if engine == "auto" else engine
            self.lanes, self.batch = 1 if machine.is_single_frame else min(machine.cpus, MAX_CPU_LANES), 1
        self._counter = Counter(saved, engine, machine.cpus, self.lanes)
        self._rows = RowMaker(cameras, pictures_in)

    def __call__(self, frames: Sequence[Frame]) -> list[dict[str, Any]]:
        counts = self._counter.count_many([frame.pixels for frame in frames])
        return [self._rows.row(frame, counted) for frame, counted in zip(frames, counts, strict=True)]
