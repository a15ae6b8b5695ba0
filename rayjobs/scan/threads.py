"""Pipeline stages on threads, with one item in hand between stages, since an item may be a 50-megapixel photo."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any

_POLL_S = 0.1


class _SharedIterator[In]:
    def __init__(self, items: Iterable[In], stopped: threading.Event) -> None:
        self._items = iter(items)
        self._stopped = stopped
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[In]:
        return self

    def __next__(self) -> In:
        with self._lock:
            if self._stopped.is_set():
                raise StopIteration
            return next(self._items)


def fan_out[In, Out](
    work: Callable[[Iterator[In]], Iterator[Out]],
    items: Iterable[In],
    threads: int,
    stopped: threading.Event,
    daemon: bool = True,
) -> Generator[Out]:
    """Run the generator `work` on several threads that share `items`, and yield its results as they come.

    An error in a thread is raised here. Setting `stopped`, which all stages of a pipeline share, winds them down.
    """
    shared = _SharedIterator(items, stopped)
    results: Queue[list[Any] | Exception | None] = Queue(maxsize=1)

    def put(message: list[Any] | Exception | None) -> None:
        while not stopped.is_set():
            with suppress(Full):
                return results.put(message, timeout=_POLL_S)
        return None

    def run() -> None:
        try:
            for result in work(shared):
                put([result])
                del result
                if stopped.is_set():
                    return
            put(None)
        except Exception as error:
            put(error)

    for _ in range(threads):
        threading.Thread(target=run, daemon=daemon).start()
    while threads and not stopped.is_set():
        try:
            message = results.get(timeout=_POLL_S)
        except Empty:
            continue
        if isinstance(message, Exception):
            raise message
        if message is None:
            threads -= 1
        else:
            yield message.pop()
