"""One trial, in a Tune actor: `train` runs in a thread, and Tune hears of it step by step.

Tune ends a function trainable by raising inside it. Here `train` is told to stop instead, so that it saves its model
and frees its workers, and the actor lives on for the next trial with torch already imported.
"""

import math
import threading
import time
from dataclasses import asdict
from importlib import import_module
from queue import Empty, Queue
from typing import Any

from ray import tune

from crowd.errors import CrowdError, OutOfGpuMemoryError
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.progress import Progress
from rayjobs.train import TrainJob, Validation, train

HEARTBEAT_SECONDS = 2.0
STOPPING_SECONDS = 4.0  # At the end of a study Tune waits five.


class _AbandonedError(Exception):
    """The study is over, and this trial is between two validations."""


class _Training:
    def __init__(self, settings: dict[str, Any], deadline: float | None) -> None:
        self.reports: Queue[dict[str, Any]] = Queue()
        self.verdicts: Queue[bool] = Queue()
        self.stopping = threading.Event()
        self.progress = 0.0
        self.thread = threading.Thread(target=self._run, args=(settings, deadline), daemon=True)
        self.thread.start()

    def _run(self, settings: dict[str, Any], deadline: float | None) -> None:
        try:
            import_module("rayjobs.train.fit")  # Before the trial's clock starts, or an actor's first would be shorter.
            storage.known_to_work.set()
            if settings["minutes"] and deadline:
                settings = settings | {"minutes": min(settings["minutes"], max(deadline - time.time(), 1) / 60)}
            result = train(TrainJob(**settings), self._on_progress, self._on_validation, on_warning=lambda _: None)
        except Exception as error:  # Whatever it is, it is this trial's row and not the study's end.
            # Any other `JobError`, such as a failed download, a missing image or lost workers, can be mended or pass.
            would_recur = isinstance(error, SettingsError | CrowdError) and not isinstance(error, OutOfGpuMemoryError)
            cause = str(error) if isinstance(error, JobError | CrowdError) else f"{type(error).__name__}: {error}"
            self.reports.put({"done": True, "status": "failed" if would_recur else "crashed", "error": cause})
        else:
            last = result.stages[-1]
            self.reports.put({"done": True, "status": "complete", "kept": asdict(last.best)})

    def _on_progress(self, progress: Progress) -> None:
        if self.stopping.is_set():
            raise _AbandonedError
        self.progress = progress.done / progress.total if progress.total else self.progress

    def _on_validation(self, validation: Validation) -> bool:
        self.reports.put({"validation": asdict(validation)})
        return self.verdicts.get()

    def stop(self, seconds: float | None) -> None:
        self.stopping.set()
        self.verdicts.put(True)
        self.thread.join(seconds)


class TrialRunner(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._training = _Training(config["settings"], config["deadline"])
        self._awaits_verdict = False
        self._cpu_mark = time.process_time()

    def step(self) -> dict[str, Any]:
        """Tune calls this again only if the trial is to go on."""
        if self._awaits_verdict:
            self._training.verdicts.put(False)
        try:
            report = self._training.reports.get(timeout=HEARTBEAT_SECONDS)
        except Empty:
            report = {}
        self._awaits_verdict = "validation" in report
        before, self._cpu_mark = self._cpu_mark, time.process_time()
        # Tune requires the scheduler's metric in every report.
        return report | {"progress": self._training.progress, "cpu_seconds": self._cpu_mark - before, "mae": math.nan}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._training.stop(None)
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._training.stop(STOPPING_SECONDS)
