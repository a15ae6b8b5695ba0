"""The files of an adaptation's folder."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from crowd.saved import MODEL_FILE
from detection.clusters import by_frame
from detection.crew import Crew
from detection.detectors.loading import to_darknet
from detection.errors import DetectionError
from detection.saved import SavedDetector
from detection.state import State
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.documents import read_json
from rayjobs.io.frames import Failure
from rayjobs.io.pictures import to_jpeg
from rayjobs.io.runs import RUN_FILE, claim_run, read_run
from rayjobs.io.storage import Entry
from rayjobs.io.tables import write_csv
from rayjobs.rerank.job import RerankResult
from rayjobs.rerank.worker import Held

FORMAT = 1
CHECKPOINT, SAMPLE, RESULT = "parts/checkpoint.safetensors", "parts/sample.json", "result.json"
CFG, NAMES, WEIGHTS = "model.cfg", "model.names", "model.weights"
ROUNDS, CLUSTERS, CLUSTER_ROUNDS = "rounds.csv", "clusters.csv", "cluster_rounds.csv"
FRAMES = "frames.csv"
CROPS_PER_THUMBNAIL = 6


def _thumbnail(cluster: int) -> str:
    return f"thumbnails/cluster-{cluster:03}.jpg"


@dataclass(frozen=True)
class Record:
    out: str

    def _at(self, name: str) -> str:
        return storage.join(self.out, name)

    def claim(self, settings: Mapping[str, Any]) -> None:
        """A run that ended before its first round holds nothing to mix, and its error often asks for other settings."""
        run = read_run(self.out)
        has_model = any(map(storage.exists, map(self._at, (MODEL_FILE, CFG, NAMES, WEIGHTS))))
        if run and run.job == "rerank" and not has_model and not ((state := self.read_state()) and state.rounds):
            for name in (CHECKPOINT, SAMPLE, ROUNDS, CLUSTERS, CLUSTER_ROUNDS, FRAMES, RESULT, RUN_FILE):
                storage.delete(self._at(name))
        claim_run(self.out, "rerank", settings)

    def read_sample(self, entries: Sequence[Entry]) -> list[tuple[Entry, int]]:
        """A checkpoint knows frames by their place in the sample. Sampled again, one unreadable video shifts all."""
        stored = read_json(self._at(SAMPLE)) if storage.exists(self._at(SAMPLE)) else []
        return [(entries[index], frame) for index, frame in stored]

    def write_sample(self, entries: Sequence[Entry], chosen: Sequence[tuple[Entry, int]]) -> None:
        indices = {entry: index for index, entry in enumerate(entries)}
        storage.write_bytes(self._at(SAMPLE), json.dumps([(indices[entry], frame) for entry, frame in chosen]).encode())

    def read_state(self) -> State | None:
        location = self._at(CHECKPOINT)
        try:
            return State.from_bytes(storage.read_bytes(location)) if storage.exists(location) else None
        except DetectionError as error:
            raise JobError(f"{location}: {error}") from error

    def write_state(self, state: State) -> None:
        """The checkpoint first: the tables can be made again from it."""
        storage.write_bytes(self._at(CHECKPOINT), state.to_bytes())
        for name, table in _tables(state).items():
            write_csv(self._at(name), table)

    def write_frames(self, outcomes: Mapping[int, Held | Failure], state: State | None = None) -> None:
        roles = dict.fromkeys(state.training if state else outcomes, "training")
        roles |= dict.fromkeys(state.validation if state else [], "validation")
        rows = [
            {"source": item.source, "frame": item.frame, "time_s": item.time_s}
            | (
                {"role": None, "status": item.status, "error": item.cause}
                if isinstance(item, Failure)
                else {"role": roles.get(number), "status": "ok", "error": None}
            )
            for number, item in outcomes.items()
        ]
        write_csv(self._at(FRAMES), pa.Table.from_pylist(rows))

    def write_thumbnails(self, crew: Crew, state: State) -> None:
        """For each cluster, a strip of the boxes nearest to its centroid."""
        boxes = state.boxes
        nearest_first = np.lexsort((boxes.distances, boxes.clusters))
        members = np.split(nearest_first, np.cumsum(boxes.sizes)[:-1])
        shown = np.sort(np.concatenate([rows[:CROPS_PER_THUMBNAIL] for rows in members]))
        cut = crew.gather("thumbnails", by_frame(boxes.frames[shown], boxes.boxes[shown]))
        crops = dict(zip(shown, (crop for frame in cut.values() for crop in frame), strict=True))

        def write(cluster: int) -> None:
            strip = np.hstack([crops[row] for row in members[cluster][:CROPS_PER_THUMBNAIL]])
            storage.write_bytes(self._at(_thumbnail(cluster)), to_jpeg(Image.fromarray(strip)))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(write, range(len(members))))

    def write_model(self, saved: SavedDetector) -> str:
        if saved.spec.family == "yolo":
            cfg, weights = to_darknet(saved)
            storage.write_bytes(self._at(CFG), cfg.encode())
            storage.write_bytes(self._at(NAMES), "\n".join([*saved.spec.classes, ""]).encode())
            storage.write_bytes(self._at(WEIGHTS), weights)
        storage.write_bytes(self._at(MODEL_FILE), saved.data)
        return self._at(MODEL_FILE)

    def write_result(self, result: RerankResult) -> None:
        storage.write_bytes(self._at(RESULT), json.dumps({"format": FORMAT, **asdict(result)}, indent=2).encode())

    def read_result(self) -> RerankResult | None:
        """None unless the run is finished and its model is still there."""
        if not (storage.exists(self._at(RESULT)) and storage.exists(self._at(MODEL_FILE))):
            return None
        stored = read_json(self._at(RESULT)) | {"model": self._at(MODEL_FILE)}
        return RerankResult(**{name: value for name, value in stored.items() if name != "format"})


def _tables(state: State) -> dict[str, pa.Table]:
    boxes, rounds = state.boxes, state.rounds
    clusters, numbers = np.arange(len(boxes.sizes)), np.arange(1, len(rounds) + 1)
    positive = np.array([state.positive_in(round_) for round_ in rounds], dtype=bool).reshape(-1, len(clusters))
    scores = np.array([round_.scores for round_ in rounds]).reshape(positive.shape).round(4)
    source_scores = boxes.means(boxes.scores).round(4)
    return {
        ROUNDS: pa.table(
            {
                "round": numbers,
                "positive_clusters": positive.sum(axis=1),
                "positive_boxes": positive @ boxes.sizes,
                "validation_boxes": [round_.validation_boxes for round_ in rounds],
                "source_boxes": [state.source_boxes] * len(rounds),
                "loss": [round(round_.loss, 4) for round_ in rounds],
                "seconds": [round(round_.seconds, 2) for round_ in rounds],
            }
        ),
        CLUSTERS: pa.table(
            {
                "cluster": clusters,
                "boxes": boxes.sizes,
                "source_score": source_scores,
                "last_score": scores[-1] if rounds else source_scores,
                # A cluster never stops being positive. Seeds are so from round 1.
                "positive_from_round": pa.array(len(rounds) + 1 - positive.sum(axis=0), mask=~positive.any(axis=0)),
                "thumbnail": [_thumbnail(cluster) for cluster in clusters.tolist()],
            }
        ),
        CLUSTER_ROUNDS: pa.table(
            {
                "round": numbers.repeat(len(clusters)),
                "cluster": np.tile(clusters, len(rounds)),
                "positive": positive.ravel(),
                "score": scores.ravel(),
            }
        ),
    }
