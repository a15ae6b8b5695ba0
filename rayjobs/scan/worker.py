"""One worker: it holds the model, and fetches, decodes, analyses and commits with the four overlapped."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from rayjobs.errors import BadInputError
from rayjobs.io.frames import Failure, Frame, Piece
from rayjobs.scan import journal
from rayjobs.scan.reader import Reader, prefetch
from rayjobs.scan.shards import estimated_work, is_long_video
from rayjobs.scan.task import Machine, ScanTask
from rayjobs.scan.threads import fan_out

COMMIT_INTERVAL_S = 10.0
REPORT_INTERVAL_S = 0.5
FETCH_THREADS = 8
MAX_DECODERS = 16
MAX_BATCH_PIXELS = 1 << 26

Reading = tuple[Piece, Frame | Failure]
Row = dict[str, Any]


@dataclass
class Tally:
    """What a worker has done since it last said."""

    work: float = 0.0
    statuses: Counter[str] = field(default_factory=Counter)


def _pixels_in(batch: list[tuple[Piece, Frame]]) -> int:
    return sum(frame.picture.shape[0] * frame.picture.shape[1] for _, frame in batch)


class Worker:
    def __init__(self, task: ScanTask, machine: Machine, run_number: int) -> None:
        self._task = task
        self._run_number = run_number
        # Beside a model on the CPU, decoding photos is a small share of the work.
        decoders = machine.cpus if machine.has_gpu or machine.decodes_video else (machine.cpus + 1) // 2
        decoders = 1 if machine.is_single_frame else decoders
        self._readers = [Reader(task.fps) for _ in range(min(decoders, MAX_DECODERS))]
        self._analyser = task.make_analyser(machine)

    def close(self) -> None:
        for reader in self._readers:
            reader.close()

    def scan(self, pieces: Iterable[Piece]) -> Generator[Tally]:
        """Every row is in the journal by the time this ends, even if it ends in an error."""
        stopped = threading.Event()
        idle_readers: SimpleQueue[Reader] = SimpleQueue()
        for reader in self._readers:
            idle_readers.put(reader)

        def decode(ready: Iterator[Piece]) -> Iterator[Reading]:
            reader = idle_readers.get()
            for piece in ready:
                yield from reader.read(piece, self._analyser.enough_pixels)

        fetched = fan_out(prefetch, self._split_long_videos(pieces), FETCH_THREADS, stopped)
        readings = fan_out(decode, fetched, len(self._readers), stopped)
        # Python must wait for these on its way out: it aborts if it ends a thread that is inside the engine.
        analysed = fan_out(self._analyse, readings, self._analyser.lanes, stopped, daemon=False)
        rows: list[Row] = []
        tally = Tally()
        committed_at = reported_at = time.monotonic()
        try:
            for piece, row in analysed:
                rows.append(row)
                tally.work += estimated_work(piece.entry) / max(piece.frames_in_file, 1)
                tally.statuses[row["status"]] += 1
                if time.monotonic() - committed_at > COMMIT_INTERVAL_S:
                    batch, rows, committed_at = rows, [], time.monotonic()
                    journal.append(self._task.out, batch, self._task.columns)
                if time.monotonic() - reported_at > REPORT_INTERVAL_S:
                    yield tally
                    tally, reported_at = Tally(), time.monotonic()
        finally:
            stopped.set()
            journal.append(self._task.out, rows, self._task.columns)
        yield tally

    def _split_long_videos(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """So that all decoders share one video. On Ray, an earlier stage has done this."""
        splitter = None
        try:
            for piece in pieces:
                if is_long_video(piece) and len(self._readers) > 1:
                    splitter = splitter or Reader(self._task.fps)
                    yield from splitter.spans_or_whole(piece)
                else:
                    yield piece
        finally:
            if splitter:
                splitter.close()

    def _analyse(self, readings: Iterator[Reading]) -> Iterator[tuple[Piece, Row]]:
        batch: list[tuple[Piece, Frame]] = []
        for piece, item in readings:
            if isinstance(item, Failure):
                yield piece, self._row(piece, item, status=item.status, error=item.cause)
                continue
            batch.append((piece, item))
            del item
            if len(batch) >= self._analyser.batch or _pixels_in(batch) > MAX_BATCH_PIXELS:
                yield from self._rows(batch)
                batch = []
        yield from self._rows(batch) if batch else []

    def _rows(self, batch: list[tuple[Piece, Frame]]) -> list[tuple[Piece, Row]]:
        try:
            results = [{"status": "ok", **columns} for columns in self._analyser([frame for _, frame in batch])]
        except BadInputError as error:
            if len(batch) > 1:  # Find the one to blame.
                return [row for reading in batch for row in self._rows([reading])]
            results = [{"status": error.status, "error": error.cause}]
        return [
            (piece, self._row(piece, frame, width=frame.picture.shape[1], height=frame.picture.shape[0], **columns))
            for (piece, frame), columns in zip(batch, results, strict=True)
        ]

    def _row(self, piece: Piece, item: Frame | Failure, **columns: Any) -> Row:
        place = {"source": item.source, "frame": item.frame, "time_s": item.time_s}
        kept = {"version": piece.entry.version, "frames_in_file": piece.frames_in_file, "run": self._run_number}
        return place | kept | columns
