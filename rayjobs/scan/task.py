"""What a job asks of a scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from rayjobs.io.frames import Frame


class Analyser(Protocol):
    """The model, as one worker holds it."""

    lanes: int  # How many threads may call it at once.
    batch: int  # How many frames it likes in a call.
    enough_pixels: int | None  # If set, a JPEG may be decoded at reduced size, and comes with its bytes.

    def __call__(self, frames: Sequence[Frame]) -> Sequence[Mapping[str, Any]]:
        """The job's own columns for each frame. Raising `BadInputError` makes a frame an error row."""
        ...


@dataclass(frozen=True)
class Machine:
    """A worker's share of the hardware."""

    cpus: int
    has_gpu: bool
    is_single_frame: bool = False  # There is one photo to do, so only its latency matters.
    decodes_video: bool = False  # Sampling it takes longer than the model does.

    @property
    def device(self) -> str:
        return "cuda" if self.has_gpu else "cpu"


@dataclass(frozen=True, kw_only=True)
class ScanTask:
    """Everything that a worker needs. It is pickled, so `make_analyser` carries the model's bytes, not a path."""

    out: str
    fps: float | None  # None takes every frame.
    columns: pa.Schema  # The analyser's. They are null in error rows.
    make_analyser: Callable[[Machine], Analyser]
    gpu: bool | None = None  # None uses GPUs where there are any.
