"""The counting job: photos and videos in, a table of counts out."""

import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from crowd.config import check_scale
from crowd.engines import EngineName
from rayjobs.answers.cameras import Cameras
from rayjobs.answers.clips import make_clips
from rayjobs.answers.publish import Answers, Notes, answer, with_frozen_feeds, within
from rayjobs.answers.rows import COLUMNS
from rayjobs.answers.selection import Window, WindowFilter, check_pattern, check_zones
from rayjobs.answers.summary import Threshold
from rayjobs.count.analyser import CountAnalyser
from rayjobs.errors import SettingsError
from rayjobs.io import storage
from rayjobs.io.clock import parse_duration
from rayjobs.io.frames import sampling_rate
from rayjobs.io.inputs import MediaListing
from rayjobs.io.models import fetch_model, portable_model
from rayjobs.io.runs import read_run
from rayjobs.progress import OnProgress, ignore_progress
from rayjobs.scan import ScanResult, ScanTask, scan


@dataclass(frozen=True, kw_only=True)
class CountJob:
    inputs: tuple[str, ...]  # Files, folders, globs or s3:// prefixes.
    out: str | None = None  # Without it, nothing is kept.
    model: str = "fast"
    fps: float | str = 1.0  # Frames to count in each second of video, or "all".
    scale: float | None = None  # Resize every picture by this much, in place of the model's own choice.
    engine: EngineName = "auto"
    workers: int | None = None  # Ray actors. By default, as many as the cluster holds.
    address: str | None = None
    zones: str | None = None  # A zones file, or drawings from LabelMe or CVAT.
    density: bool = False  # Save density maps, overlays and clips.
    pattern: str | None = None  # Camera and time in the keys, such as "{camera}/%Y-%m-%d/%H%M%S.mp4".
    timezone: str = "UTC"  # Of times that name none, and of the results.
    since: str | datetime | None = None  # As text, ISO 8601.
    until: str | datetime | None = None
    over: tuple[str | float, ...] | str | float = ()  # Thresholds for `periods.csv`, such as 200 or "4/m2".
    lasting: str = "0s"  # The shortest period, such as "2m".

    def __post_init__(self) -> None:
        sampling_rate(self.fps)
        check_scale(self.scale, SettingsError)
        if self.workers is not None and self.workers < 1:
            raise SettingsError(f"workers must be at least 1, got {self.workers}")
        if (self.density or self.over) and self.out is None:
            raise SettingsError("density and over write files, so they need out (--out)")
        if parse_duration(self.lasting) and not self.over:
            raise SettingsError("lasting needs a threshold (--over)")


@dataclass(frozen=True)
class CountResult(ScanResult):
    """`rows` is the table of counts."""

    answers: Answers
    files_outside: int  # Left out by `since` and `until`.
    files_untimed: int  # Left out too, for having no capture time.


def count(job: CountJob, on_progress: OnProgress = ignore_progress) -> CountResult:
    """Count what is new, changed or failed, and publish `counts.csv` and the other tables with every row so far."""
    if job.out is None:
        with tempfile.TemporaryDirectory() as scratch:
            return count(replace(job, out=scratch), on_progress)
    out = storage.absolute(job.out)
    cameras = Cameras.from_settings(job.pattern, job.timezone, job.zones)
    notes, window = _notes(job, cameras), Window.parse(job.since, job.until, job.timezone)
    listing = MediaListing(job.inputs)
    saved = fetch_model(job.model)
    check_pattern(listing, cameras)
    if read_run(out) is None:  # A rerun may bring just one camera's new files.
        check_zones(listing, cameras)
    task = ScanTask(
        out=out,
        fps=sampling_rate(job.fps),
        columns=COLUMNS,
        make_analyser=partial(CountAnalyser, saved, job.engine, job.scale, cameras, out if job.density else None),
        gpu=None if job.engine == "auto" else job.engine == "cuda",
    )
    in_window = WindowFilter(cameras, window)
    scanned = scan(
        listing,
        task,
        job="count",
        settings={"model_sha256": saved.sha256, "engine": job.engine, **_measuring_settings(job, cameras)},
        label="Counting",
        select=in_window,
        address=job.address,
        workers=job.workers,
        on_progress=on_progress,
    )
    rows = within(with_frozen_feeds(cameras.annotate(scanned.rows)), window)
    answers = answer(rows, notes)
    answers.write(out)
    if job.density:
        make_clips(out, rows, job.address, on_progress)
    published: dict[str, Any] = vars(scanned) | {"rows": answers.counts}
    return CountResult(**published, answers=answers, files_outside=in_window.outside, files_untimed=in_window.untimed)


def _notes(job: CountJob, cameras: Cameras) -> Notes:
    limits = job.over if isinstance(job.over, tuple | list) else [job.over]
    thresholds = tuple(Threshold.parse(str(limit), parse_duration(job.lasting)) for limit in limits)
    if any(threshold.per_m2 for threshold in thresholds) and not (cameras.plan and cameras.plan.knows_areas):
        raise SettingsError("a threshold in people per m2 needs a zones file (--zones) with area_m2 or ground")
    return Notes(portable_model(job.model), cameras.plan.location if cameras.plan else None, job.pattern, thresholds)


def _measuring_settings(job: CountJob, cameras: Cameras) -> dict[str, Any]:
    """What the journal's rows depend on. The rest is applied on publishing, and a rerun may change it."""
    # A zones file may name a camera that only the pattern finds.
    zones = {"zones_sha256": cameras.plan.sha256, "pattern": job.pattern} if cameras.plan else {}
    return {"density": job.density, "scale": job.scale, **zones}
