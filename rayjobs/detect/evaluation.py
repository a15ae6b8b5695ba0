"""Scores a detector against true boxes."""

import json
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from detection.boxes import Detections, as_boxes
from detection.metrics import Curve, Truth
from rayjobs.detect import DetectorJob, find_boxes, publish
from rayjobs.detect.analyser import CORNERS
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.io.box_labels import BoxLabels, LabelledFile, read_box_labels
from rayjobs.io.frames import source_name
from rayjobs.io.inputs import MediaListing
from rayjobs.io.labels.splits import Split
from rayjobs.io.tables import write_csv
from rayjobs.progress import OnProgress, Progress, ignore_progress

FORMAT = 1
SCORE_FLOOR = 0.005  # Darknet's, for its own AP.
CURVE_POINTS = 500


@dataclass(frozen=True, kw_only=True)
class DetectorEvalJob(DetectorJob):
    data: tuple[str, ...]
    out: str | None = None
    split: Split = "test"
    threshold: float = 0.4  # Recall and false positives are also given at this score.
    recall: float = 0.8  # False positives are counted at this recall.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.data:
            raise SettingsError("data is required (--data)")
        for name, value in (("threshold", self.threshold), ("recall", self.recall)):
            if not 0 < value <= 1:
                raise SettingsError(f"{name} must be over 0 and at most 1, got {value}")


@dataclass(frozen=True)
class DetectorEvaluation:
    job: DetectorEvalJob
    label: str
    size: int
    label_format: str
    curve: Curve
    failures: list[str]  # A line for each frame that could not be read, and so is in no figure.

    def metrics(self) -> dict[str, Any]:
        recall, false_positives = self.curve.at_threshold(self.job.threshold)
        return {
            "format": FORMAT,
            "model": self.job.model,
            "label": self.label,
            "size": self.size,
            "label_format": self.label_format,
            "frames": self.curve.frames,
            "failed": len(self.failures),
            "objects": self.curve.objects,
            "ap50": self.curve.ap50(),
            "log_average_miss_rate": self.curve.log_average_miss_rate(),
            "recall": self.job.recall,
            "false_positives_at_recall": self.curve.false_positives_at(self.job.recall),
            "threshold": self.job.threshold,
            "recall_at_threshold": recall,
            "false_positives_at_threshold": false_positives,
        }

    def summary(self) -> list[str]:
        figures = self.metrics()
        wrong = figures["false_positives_at_recall"]
        at_recall = "never reached" if wrong is None else f"{wrong:,} ({wrong / self.curve.frames:.2f} a frame)"
        return [
            f"{self.curve.frames:,} frames with {self.curve.objects:,} boxes of '{self.label}' ({self.label_format})",
            f"AP50: {figures['ap50']:.2f}",
            f"Log-average miss rate: {figures['log_average_miss_rate']:.2f}%",
            f"False positives at a recall of {self.job.recall:g}: {at_recall}",
            f"Over a score of {self.job.threshold:g}: recall {figures['recall_at_threshold']:.4f}, "
            f"false positives {figures['false_positives_at_threshold']:,}",
        ]

    def curve_table(self) -> pa.Table:
        curve = self.curve
        rows = np.unique(np.linspace(0, len(curve.scores) - 1, min(CURVE_POINTS, len(curve.scores))).astype(int))
        return pa.table(
            {
                "score": curve.scores[rows],
                "recall": curve.recalls[rows],
                "precision": curve.true_positives[rows] / (rows + 1),
                "false_positives_per_frame": curve.false_positives[rows] / curve.frames,
            }
        )


def evaluate_detector(job: DetectorEvalJob, on_progress: OnProgress = ignore_progress) -> DetectorEvaluation:
    """With `out`, the boxes are journalled there, so a rerun at another recall or threshold detects nothing again."""
    if job.out is None:
        with tempfile.TemporaryDirectory() as scratch:
            return evaluate_detector(replace(job, out=scratch), on_progress)
    out, saved = storage.absolute(job.out), job.detector()
    on_progress(Progress("Reading labels", 0, None))
    labels = read_box_labels(job.data, saved.spec.label, job.split)
    labelled = {file.location for file in labels.files}
    scanned = find_boxes(
        job,
        saved,
        MediaListing(job.data),
        out,
        SCORE_FLOOR,
        None,
        on_progress,
        name="eval-detector",
        settings={"data": [storage.absolute(folder) for folder in job.data], "split": job.split},
        select=lambda entries: (entry for entry in entries if entry.location in labelled),
    )
    failures: list[str] = []
    scored = list(_pairs(labels, scanned.rows, failures))
    if not scored:
        raise JobError(f"no labelled frame could be read, such as {failures[0]}")
    evaluation = DetectorEvaluation(job, saved.spec.label, saved.spec.size, labels.format, Curve.of(scored), failures)
    publish(out, scanned.rows, saved.spec.label)
    write_csv(storage.join(out, "curve.csv"), evaluation.curve_table())
    storage.write_bytes(storage.join(out, "metrics.json"), json.dumps(evaluation.metrics(), indent=2).encode())
    return evaluation


def _pairs(labels: BoxLabels, rows: pa.Table, failures: list[str]) -> Iterator[tuple[Detections, Truth]]:
    places = {
        place: index
        for index, place in enumerate(zip(*rows.select(["source", "frame"]).to_pydict().values(), strict=True))
    }
    for file in labels.files:
        for frame in file.truths:
            index = places.get((source_name(file.location), frame))
            row = {"error": "the file ends before it"} if index is None else rows.slice(index, 1).to_pylist()[0]
            if row["error"]:
                failures.append(f"{file.location}, frame {frame}: {row['error']}")
                continue
            found = Detections(
                as_boxes(np.transpose([row[name] for name in CORNERS])), np.array(row["score"], np.float32)
            )
            yield found, fitted_truth(file, frame, (int(row["height"]), int(row["width"])))


def fitted_truth(file: LabelledFile, frame: int, size_hw: tuple[int, int]) -> Truth:
    """A frame's labels for the picture as it is now, which may have been resized since they were drawn."""
    if file.size_wh is None:
        return file.truths[frame]
    width, height = file.size_wh
    if not math.isclose(width * size_hw[0], height * size_hw[1], rel_tol=0.02):
        raise JobError(
            f"{file.location} was labelled at {width:g}x{height:g} but is {size_hw[1]}x{size_hw[0]} when upright: "
            "it has been cropped or turned since"
        )
    return file.truths[frame].rescaled((height, width), size_hw)
