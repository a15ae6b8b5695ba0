"""A shard that reads its own frames. It is a Ray actor, or a plain object when the job is small."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from detection.detectors.base import fit
from detection.detectors.loading import load_detector
from detection.saved import SavedDetector
from detection.shard import Shard
from rayjobs.detect.frozen import load_frozen
from rayjobs.io.frames import Failure, Piece, Place
from rayjobs.io.storage import Entry
from rayjobs.scan import Machine
from rayjobs.scan.reader import Reader, prefetch


@dataclass(frozen=True)
class Held(Place):
    original_hw: tuple[int, int]
    held_hw: tuple[int, int]


class Worker(Shard):
    def __init__(self, saved: SavedDetector, train_trunk: bool, cache_bytes: int, machine: Machine) -> None:
        torch.set_num_threads(machine.cpus)
        detector = load_detector(saved, machine.device) if train_trunk else load_frozen(saved, machine)
        super().__init__(detector, train_trunk, cache_bytes)

    def frame_numbers(self, videos: Sequence[Entry], fps: float | None) -> dict[Entry, NDArray[np.int32]]:
        """Nothing is decoded. A video that cannot be split counts as one frame, whose reading will say why."""
        with closing(Reader(fps)) as reader:
            return {video: _frame_numbers(reader.spans_or_whole(Piece(video))) for video in videos}

    def read(self, wanted: Mapping[Entry, Mapping[int, int]]) -> dict[int, Held | Failure]:
        """wanted: for each file, the job's number for each of its frames."""
        outcomes: dict[int, Held | Failure] = {}
        with closing(Reader(None)) as reader:
            for whole in prefetch(map(Piece, wanted)):
                numbers = wanted[whole.entry]
                for piece in reader.spans_or_whole(whole, list(numbers)) if whole.needs_splitting else [whole]:
                    for _, item in reader.read(piece):
                        if (number := numbers.get(item.frame)) is None:
                            continue
                        if isinstance(item, Failure):
                            outcomes[number] = item
                            continue
                        image = self.frames[number] = fit(item.pixels, self.detector.spec.size)
                        outcomes[number] = Held(
                            item.source, item.frame, item.time_s, item.pixels.shape[:2], image.shape[:2]
                        )
                for frame, number in numbers.items():
                    lost = Failure(whole.places()[0].source, frame, None, "missing", "the file has no such frame")
                    outcomes.setdefault(number, lost)
        return outcomes


def _frame_numbers(spans: Sequence[Piece]) -> NDArray[np.int32]:
    return np.fromiter((place.frame for span in spans for place in span.places()), np.int32)
