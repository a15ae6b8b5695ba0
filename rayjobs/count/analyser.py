"""What a counting worker does with each frame."""

from collections.abc import Sequence
from typing import Any

from crowd.counter import Counter
from crowd.engines import EngineName
from crowd.errors import TooLargeError
from crowd.feeds import GLANCE_PIXELS
from crowd.saved import SavedModel
from rayjobs.answers.cameras import Cameras
from rayjobs.answers.rows import RowMaker
from rayjobs.errors import BadInputError
from rayjobs.io.frames import Frame
from rayjobs.scan import Machine

MAX_CPU_LANES = 4  # An image to a core is the most efficient, but each holds its own activations.
GPU_LANES, GPU_BATCH = 3, 32  # One lane decodes while another counts and the third makes rows.


class CountAnalyser:
    def __init__(
        self,
        saved: SavedModel,
        engine: EngineName,
        scale: float | None,
        cameras: Cameras,
        pictures_in: str | None,
        machine: Machine,
    ) -> None:
        if machine.has_gpu:
            engine, self.lanes, self.batch = "cuda", GPU_LANES, GPU_BATCH
        else:
            engine = "openvino" if engine == "auto" else engine
            self.lanes, self.batch = 1 if machine.is_single_frame else min(machine.cpus, MAX_CPU_LANES), 1
        self._counter = Counter(saved, engine, machine.cpus, self.lanes, scale)
        self._rows = RowMaker(cameras, pictures_in)
        self._needs_maps = bool(pictures_in or cameras.plan)
        # A GPU decodes for itself, so the decoder only proves the file sound and gives the feed check its pixels.
        self.enough_pixels = None if pictures_in else GLANCE_PIXELS if machine.has_gpu else self._counter.enough_pixels

    def __call__(self, frames: Sequence[Frame]) -> list[dict[str, Any]]:
        count = self._counter.count_many if self._needs_maps else self._counter.estimate_many
        try:
            counts = count([frame.picture for frame in frames])
        except TooLargeError as error:
            raise BadInputError("too_large", str(error)) from error
        return [self._rows.row(frame, counted) for frame, counted in zip(frames, counts, strict=True)]
