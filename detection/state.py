"""All that re-ranking knows after a round, which is also its checkpoint."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Self

import numpy as np
import safetensors.numpy

from detection.clusters import Clustered, Flags
from detection.errors import DetectionError
from detection.saved import read_record, to_safetensors
from detection.shard import Weights

FORMAT = 1
_KEY = "headcount-rerank"


@dataclass(frozen=True)
class Round:
    positive: list[int]  # The clusters that it trained on as positive.
    scores: list[float]  # Each cluster's mean re-predicted score.
    validation_boxes: int
    loss: float
    seconds: float


@dataclass
class State:
    training: list[int]  # Frames.
    validation: list[int]
    source_boxes: int  # Over the threshold on the validation frames: the number to reach.
    is_noisy: bool  # The detector found more in blurred frames, and the boxes are from those.
    boxes: Clustered
    rounds: list[Round] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)  # The last round's.

    @property
    def is_aligned(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].validation_boxes >= self.source_boxes

    def positive_in(self, round_: Round) -> Flags:
        return np.isin(np.arange(len(self.boxes.sizes)), round_.positive)

    def to_bytes(self) -> bytes:
        record = {
            "format": FORMAT,
            "training": self.training,
            "validation": self.validation,
            "source_boxes": self.source_boxes,
            "is_noisy": self.is_noisy,
            "rounds": [asdict(round_) for round_ in self.rounds],
        }
        return to_safetensors(vars(self.boxes) | self.weights, _KEY, json.dumps(record))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        record = read_record(data, _KEY, FORMAT)
        if record is None:
            raise DetectionError("it is not a checkpoint of re-ranking")
        try:
            arrays = safetensors.numpy.load(data)
        except safetensors.SafetensorError as error:
            raise DetectionError("the checkpoint is cut short or damaged") from error
        boxes = Clustered(*(arrays.pop(column.name) for column in fields(Clustered)))
        rounds = [Round(**round_) for round_ in record["rounds"]]
        plain = {key: record[key] for key in ("training", "validation", "source_boxes", "is_noisy")}
        return cls(**plain, boxes=boxes, rounds=rounds, weights=arrays)
