"""Shows a job's progress on stderr: a bar in a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from datetime import timedelta

from rayjobs.progress import OnProgress, Progress

LOG_INTERVAL_S = 15.0


class _Phase:
    """Times the steps that share a label. A resumed job starts part done, so the rate counts from the first report."""

    def __init__(self, first: Progress) -> None:
        self.label = first.label
        self._first_done = first.done
        self._start = time.monotonic()

    def describe(self, progress: Progress) -> str:
        parts = [progress.note] if progress.note else []
        gained = progress.done - self._first_done
        if progress.total and gained > 0:
            left_s = max(progress.total - progress.done, 0) * (time.monotonic() - self._start) / gained
            parts.append(f"{timedelta(seconds=round(left_s))} left")
        return ", ".join(parts)


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """Yield a callback for a job's `on_progress`."""
    from rich import progress as bars
    from rich.console import Console

    in_terminal = sys.stderr.isatty()
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("Starting", total=None, note="")
    phase: _Phase | None = None
    logged_at = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal phase, logged_at
        if phase is None or phase.label != progress.label:
            phase = _Phase(progress)
        note = phase.describe(progress)
        if in_terminal:
            bar.update(task, description=progress.label, completed=progress.done, total=progress.total, note=note)
        elif time.monotonic() - logged_at >= LOG_INTERVAL_S:
            logged_at = time.monotonic()
            share = f" {progress.done / progress.total:.0%}" if progress.total else ""
            detail = f": {note}" if note else ""
            print(f"{progress.label}{share}{detail}", file=sys.stderr, flush=True)

    # Ray prints some of its notices, such as of a lost worker, to stdout, where the results go.
    with redirect_stdout(sys.stderr), bar if in_terminal else nullcontext():
        yield show
