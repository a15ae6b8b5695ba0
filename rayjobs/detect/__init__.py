"""The detection job: photos and videos in, a table of boxes out."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from detection.saved import SavedDetector
from rayjobs.detect.analyser import COLUMNS, DetectAnalyser
from rayjobs.errors import SettingsError
from rayjobs.io import storage
from rayjobs.io.detectors import fetch_detector
from rayjobs.io.frames import sampling_rate
from rayjobs.io.inputs import MediaListing
from rayjobs.io.storage import Entry
from rayjobs.io.tables import write_csv, write_parquet
from rayjobs.progress import OnProgress, ignore_progress
from rayjobs.runtime import torch_threads_restored
from rayjobs.scan import ScanResult, ScanTask, scan


@dataclass(frozen=True, kw_only=True)
class DetectorJob:
    """What every job that runs a detector is told."""

    model: str
    label: str | None = None  # By default an adapted model's own, or else "person".
    size: int | None = None  # The input's long side. By default an adapted model's own, or else 640.
    workers: int | None = None  # Ray actors. By default, as many as the cluster holds.
    address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise SettingsError(f"workers must be at least 1, got {self.workers}")

    def detector(self) -> SavedDetector:
        return fetch_detector(self.model, self.label, self.size)


@dataclass(frozen=True, kw_only=True)
class DetectJob(DetectorJob):
    inputs: tuple[str, ...]  # Files, folders, globs or s3:// prefixes.
    out: str | None = None  # Without it, nothing is kept.
    threshold: float = 0.4
    fps: float | str = 1.0  # Frames to look at in each second of video, or "all".

    def __post_init__(self) -> None:
        super().__post_init__()
        sampling_rate(self.fps)
        if not 0 <= self.threshold < 1:
            raise SettingsError(f"threshold must be from 0 to under 1, got {self.threshold}")


@dataclass(frozen=True)
class DetectResult(ScanResult):
    """`rows` is the table of frames."""

    boxes: pa.Table


def detect(job: DetectJob, on_progress: OnProgress = ignore_progress) -> DetectResult:
    """Look at what is new, changed or failed, and publish `boxes.csv` and `frames.csv` with every row so far."""
    if job.out is None:
        with tempfile.TemporaryDirectory() as scratch:
            return detect(replace(job, out=scratch), on_progress)
    out, listing = storage.absolute(job.out), MediaListing(job.inputs)
    saved = job.detector()
    scanned = find_boxes(job, saved, listing, out, job.threshold, sampling_rate(job.fps), on_progress)
    frames, boxes = publish(out, scanned.rows, saved.spec.label)
    published: dict[str, Any] = vars(scanned) | {"rows": frames}
    return DetectResult(**published, boxes=boxes)


def identity(saved: SavedDetector) -> dict[str, Any]:
    """A detector's part of `run.json`."""
    return {"model_sha256": saved.sha256, "label": saved.spec.label.casefold(), "size": saved.spec.size}


@torch_threads_restored()
def find_boxes(
    job: DetectorJob,
    saved: SavedDetector,
    listing: MediaListing,
    out: str,
    threshold: float,
    fps: float | None,
    on_progress: OnProgress,
    *,
    name: str = "detect",
    settings: Mapping[str, Any] | None = None,
    select: Callable[[Iterator[Entry]], Iterator[Entry]] = iter,
) -> ScanResult:
    """A scan whose rows hold each frame's boxes as lists."""
    return scan(
        listing,
        ScanTask(out=out, fps=fps, columns=COLUMNS, make_analyser=partial(DetectAnalyser, saved, threshold)),
        job=name,
        settings={**identity(saved), "threshold": threshold, **(settings or {})},
        label="Detecting",
        select=select,
        address=job.address,
        workers=job.workers,
        on_progress=on_progress,
    )


def publish(out: str, rows: pa.Table, label: str) -> tuple[pa.Table, pa.Table]:
    """Write a scan's rows as a table of frames and a table of boxes."""
    numbers = pc.list_value_length(rows["score"])
    frames = rows.drop_columns(COLUMNS.names)
    frames = frames.add_column(frames.column_names.index("status"), "boxes", numbers)
    boxes = rows.select(["source", "frame"]).take(pc.list_parent_indices(rows["score"]))
    for name in COLUMNS.names:
        boxes = boxes.append_column(name, pc.list_flatten(rows[name]))
    boxes = boxes.append_column("label", pa.repeat(label, len(boxes)))
    write_parquet(storage.join(out, "boxes.parquet"), boxes)
    write_csv(storage.join(out, "boxes.csv"), boxes)
    write_csv(storage.join(out, "frames.csv"), frames)
    return frames, boxes
