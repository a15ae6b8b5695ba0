"""The report job: one self-contained page about any job's folder."""

import posixpath
from dataclasses import dataclass
from importlib import import_module

from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.io.runs import read_run
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.report.folder import Folder
from rayjobs.report.page import render

REPORT_FILE = "report.html"

_MODULE_BY_FILE = {  # The first that is there tells the kind of job. Each module has `build(folder) -> Page`.
    "counts.parquet": "counts",
    "counts.csv": "counts",
    "trials.csv": "study",
    "metrics.csv": "training",
    "scores.csv": "training",
    "metrics.json": "evaluation",
    "frames.csv": "boxes",
    "samples.csv": "samples",
}


@dataclass(frozen=True, kw_only=True)
class ReportJob:
    folder: str
    """What another job was given as `out`."""
    out: str | None = None
    """The page to write; by default `report.html` in the folder."""
    address: str | None = None
    """Unused: a report is one process's work."""


@dataclass(frozen=True)
class ReportResult:
    location: str
    size_bytes: int


def report(job: ReportJob, on_progress: OnProgress = ignore_progress) -> ReportResult:
    """Write the page, from the tables that the folder holds now."""
    location = storage.absolute(job.folder)
    run = read_run(location)
    folder = Folder(location, run.settings if run else {})
    module = next((module for file, module in _MODULE_BY_FILE.items() if folder.has(file)), None)
    if module and run and run.job == "rerank":  # Its frames.csv is not that of a detection.
        module = "reranking"
    if module is None:
        cause = (
            f"'cli {run.job}' has published nothing there yet: run it again" if run else "it is no job's output folder"
        )
        raise JobError(f"nothing to report in {location}: {cause}")
    out = storage.absolute(job.out or storage.join(location, REPORT_FILE))
    if not out.lower().endswith((".html", ".htm")):
        raise SettingsError(f"out must be a file ending in .html, got {job.out}")
    storage.check_writable(posixpath.dirname(out))

    on_progress(Progress("Writing the report", 0, None))
    page = render(import_module(f"{__name__}.{module}").build(folder), posixpath.basename(location))
    data = page.encode(errors="replace")
    storage.write_bytes(out, data)
    return ReportResult(out, len(data))
