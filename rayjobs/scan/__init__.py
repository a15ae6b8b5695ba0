"""Runs a model over every frame of some photos and videos, in this process or on Ray, and resumes.

`cli count` and `cli detect` are each a scan with their own analyser, followed by publishing its rows.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from crowd.engines import gpu_count
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.frames import Piece
from rayjobs.io.inputs import MediaListing
from rayjobs.io.runs import RUN_FILE, claim_run
from rayjobs.io.storage import Entry
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.runtime import local_cpus, ray_session, wants_ray
from rayjobs.scan import journal
from rayjobs.scan.shards import estimated_work
from rayjobs.scan.task import Analyser, Machine, ScanTask
from rayjobs.scan.worker import Tally, Worker

__all__ = ["Analyser", "Machine", "ScanResult", "ScanTask", "scan"]

# In photos. Ray takes ten seconds or more to start, so it pays only for a job of some minutes.
RAY_WORK_PER_CPU = 2500
RAY_WORK_PER_GPU = 50_000
CPUS_ONE_PROCESS_CAN_FILL = 8


@dataclass(frozen=True)
class ScanResult:
    rows: pa.Table  # One for each frame, sorted, from this run and earlier ones.
    failures: pa.Table  # The rows that failed in this run.
    files: int  # Photos and videos among the inputs.
    files_done_before: int
    files_skipped: int  # Neither photos nor videos.
    frames: int  # Analysed in this run.
    seconds: float
    used_ray: bool


class _Backlog:
    """Streams the pieces that are left to do, and keeps totals of what it has listed so far."""

    def __init__(self, entries: Iterable[Entry], done: journal.Done) -> None:
        self.files = self.files_done = 0
        self.work = 0.0
        self.is_listed = False
        self._held: list[Piece] = []
        self._rest = self._list(entries, done)

    def _list(self, entries: Iterable[Entry], done: journal.Done) -> Iterator[Piece]:
        for entry in entries:
            self.files += 1
            if piece := done.remainder(entry):
                self.work += estimated_work(entry)
                yield piece
            else:
                self.files_done += 1
        self.is_listed = True

    def exceeds(self, work: float) -> bool:
        """List only as far as it takes to tell."""
        while self.work <= work and (piece := next(self._rest, None)):
            self._held.append(piece)
        return self.work > work

    @property
    def has_video(self) -> bool:
        return any(piece.needs_splitting for piece in self._held)

    @property
    def is_one_photo(self) -> bool:
        return self.is_listed and len(self._held) == 1 and not self.has_video

    def __iter__(self) -> Iterator[Piece]:
        return chain(self._held, self._rest)


def scan(
    listing: MediaListing,
    task: ScanTask,
    *,
    job: str,
    settings: Mapping[str, Any],
    label: str,
    select: Callable[[Iterator[Entry]], Iterator[Entry]] = iter,
    address: str | None = None,
    workers: int | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ScanResult:
    """Analyse whatever in `listing` is new, changed or failed. `job` and `settings` are those of `claim_run`.

    `select` may leave files out or check them as they are listed. `label` names the work in progress reports.
    """
    start = time.monotonic()
    entries = select(iter(listing))
    first = next(entries, None)  # An input with nothing to read fails here, before the output is touched.
    claim_run(task.out, job, {**settings, "fps": task.fps})
    done = journal.read_done(task.out)
    backlog = _Backlog(chain([first] if first else [], entries), done)
    run_number = done.runs + 1
    del done  # The backlog lets go of it when the listing ends, before the rows need the memory.
    has_work = backlog.exceeds(0)
    use_ray = has_work and (wants_ray(address) or bool(workers) or backlog.exceeds(_work_worth_ray(task)))
    tallies = (
        _on_ray(listing, task, backlog, run_number, address, workers) if use_ray else _here(task, backlog, run_number)
    )
    if has_work:
        with _released_if_fruitless(task.out), closing(tallies):
            _report(tallies, backlog, label, on_progress)
    rows = journal.read_rows(task.out, task.columns)
    public = rows.column_names[: -len(journal.BOOKKEEPING)]
    is_new, is_ok = pc.greater_equal(rows["run"], run_number), pc.equal(rows["status"], "ok")
    return ScanResult(
        rows=_without_stale_failures(rows, pc.invert(pc.or_(is_new, is_ok))).select(public),
        failures=rows.filter(pc.and_not(is_new, is_ok)).select(public),
        files=backlog.files,
        files_done_before=backlog.files_done,
        files_skipped=listing.skipped,
        frames=pc.sum(pc.and_(is_new, is_ok), min_count=0).as_py(),
        seconds=time.monotonic() - start,
        used_ray=use_ray,
    )


@contextmanager
def _released_if_fruitless(out: str) -> Iterator[None]:
    """A run that failed before its first row must not bind the folder to the settings that made it fail."""
    try:
        yield
    except Exception:
        with suppress(JobError, OSError):
            if journal.is_empty(out):
                storage.delete(storage.join(out, RUN_FILE))
        raise


def _work_worth_ray(task: ScanTask) -> float:
    if task.gpu is not False and (gpus := gpu_count()):
        return RAY_WORK_PER_GPU / gpus
    return RAY_WORK_PER_CPU * min(local_cpus(), CPUS_ONE_PROCESS_CAN_FILL)


def _here(task: ScanTask, backlog: _Backlog, run_number: int) -> Generator[Tally]:
    has_gpu = gpu_count() > 0 if task.gpu is None else task.gpu
    machine = Machine(local_cpus(), has_gpu, backlog.is_one_photo, backlog.has_video)
    with closing(Worker(task, machine, run_number)) as worker:
        yield from worker.scan(backlog)


def _on_ray(
    listing: MediaListing, task: ScanTask, backlog: _Backlog, run_number: int, address: str | None, workers: int | None
) -> Generator[Tally]:
    with ray_session(address) as cluster:
        from rayjobs.scan.pool import scan_on_ray

        cluster.require_shared(task.out, "the output")
        for example in listing.examples[:16]:  # A shell's glob may have made thousands.
            cluster.require_shared(example.location, "the input")
        yield from scan_on_ray(task, backlog, cluster, run_number, workers)


def _report(tallies: Iterable[Tally], backlog: _Backlog, label: str, on_progress: OnProgress) -> None:
    total = Tally()
    first: tuple[float, int] | None = None  # The rate counts from the first tally, after the workers have started.
    for tally in tallies:
        total.work += tally.work
        total.statuses += tally.statuses
        frames, failed = total.statuses["ok"], total.statuses.total() - total.statuses["ok"]
        note = f"{frames:,} done"
        note += f", {(frames - first[1]) / (time.monotonic() - first[0]):.1f} frames a second" if first else ""
        first = first or (time.monotonic(), frames)
        note += f", {failed:,} failed" if failed else ""
        on_progress(Progress(label, total.work, backlog.work if backlog.is_listed else None, note))


def _without_stale_failures(rows: pa.Table, failed_before: pa.ChunkedArray) -> pa.Table:
    """Deleting a bad file clears its error. Results outlive their files, which users archive once counted."""
    gone = [
        source for source in pc.unique(rows["source"].filter(failed_before)).to_pylist() if not storage.exists(source)
    ]
    return (
        rows.filter(pc.invert(pc.and_(failed_before, pc.is_in(rows["source"], pa.array(gone, pa.string())))))
        if gone
        else rows
    )
