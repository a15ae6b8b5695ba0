"""The counting job: photos and videos in, a table of counts out."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial

from crowd.engines import EngineName
from rayjobs.count.analyser import COLUMNS, CountAnalyser
from rayjobs.errors import SettingsError
from rayjobs.io import storage
from rayjobs.io.frames import sampling_rate
from rayjobs.io.inputs import MediaListing
from rayjobs.io.models import fetch_model
from rayjobs.io.tables import write_csv, write_parquet
from rayjobs.progress import OnProgress, ignore_progress
from rayjobs.scan import ScanResult, ScanTask, scan


@dataclass(frozen=True, kw_only=True)
class CountJob:
    inputs: tuple[str, ...]  # Files, folders, globs or s3:// prefixes.
    out: str | None = None  # Without it, nothing is kept.
    model: str = "fast"
    fps: float | str = 1.0  # Frames to count in each second of video, or "all".
    engine: EngineName = "auto"
    workers: int | None = None  # Ray actors. By default, as many as the cluster holds.
    address: str | None = None

    def __post_init__(self) -> None:
        sampling_rate(self.fps)
        if self.workers is not None and self.workers < 1:
            raise SettingsError(f"workers must be at least 1, got {self.workers}")


def count(job: CountJob, on_progress: OnProgress = ignore_progress) -> ScanResult:
    """Count what is new, changed or failed, and publish `counts.parquet` and `counts.csv` with every row so far."""
    if job.out is None:
        with tempfile.TemporaryDirectory() as scratch:
            return count(replace(job, out=scratch), on_progress)
    out = storage.absolute(job.out)
    listing = MediaListing(job.inputs)
    saved = fetch_model(job.model)
    task = ScanTask(
        out=out,
        fps=sampling_rate(job.fps),
        columns=COLUMNS,
        make_analyser=partial(CountAnalyser, saved, job.engine),
        gpu=None if job.engine == "auto" else job.engine == "cuda",
    )
    result = scan(
        listing,
        task,
        job="count",
        settings={"model_sha256": saved.sha256, "engine": job.engine},
        label="Counting",
        address=job.address,
        workers=job.workers,
        on_progress=on_progress,
    )
    write_parquet(storage.join(out, "counts.parquet"), result.rows)
    write_csv(storage.join(out, "counts.csv"), result.rows)
    return result
