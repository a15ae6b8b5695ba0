"""What a detecting worker does with each frame."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from detection.saved import SavedDetector
from rayjobs.io.frames import Frame
from rayjobs.scan import Machine

CORNERS = ("x1", "y1", "x2", "y2")
COLUMNS = pa.schema([(name, pa.list_(pa.float32())) for name in (*CORNERS, "score")])
MAX_CPU_LANES, GPU_LANES = 4, 2


class DetectAnalyser:
    enough_pixels: int | None = None
    batch = 1

    def __init__(self, saved: SavedDetector, threshold: float, machine: Machine) -> None:
        import torch  # Not at the top: `cli eval` imports this package whatever the model.

        from rayjobs.detect.frozen import load_frozen

        self.lanes = (
            GPU_LANES if machine.has_gpu else 1 if machine.is_single_frame else min(machine.cpus, MAX_CPU_LANES)
        )
        torch.set_num_threads(max(1, machine.cpus // self.lanes))
        self._detector = load_frozen(saved, machine, self.lanes)
        self._threshold = threshold

    def __call__(self, frames: Sequence[Frame]) -> list[dict[str, Any]]:
        found = [self._detector.detect(frame.pixels, self._threshold) for frame in frames]
        return [
            dict(zip(CORNERS, each.boxes.T.round(2).tolist(), strict=True), score=each.scores.tolist())
            for each in found
        ]
