"""Runs decoders in a child process, so that a file which crashes or hangs one costs only its own rows."""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rayjobs.errors import BadInputError, JobError
from rayjobs.io import storage

_READY, _END = "ready", "end"
_WATCH_INTERVAL_S = 0.25
# Left alone, glibc hands each frame's memory back to the kernel, and faults it in again for the next.
_SETTINGS = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class IsolatedProcess:
    """One child, started now and again after each crash. Not for use by two threads at once."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        # Not multiprocessing: forking a process with threads can deadlock, and spawning reruns the user's script.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _SETTINGS | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            process_group=0,  # Ctrl-C is the parent's to handle.
        )
        self._is_ready = False
        self._deadline = math.inf
        threading.Thread(target=self._watch, args=(self._child,), daemon=True).start()

    def _watch(self, child: subprocess.Popen[bytes]) -> None:
        """One thread for the child's life: a timer for each item would take longer than decoding a thumbnail."""
        while child.poll() is None:
            if time.monotonic() > self._deadline:
                child.kill()
            time.sleep(_WATCH_INTERVAL_S)

    def run[Item](self, function: Callable[..., Iterator[Item]], *arguments: Any, timeout_s: float) -> Iterator[Item]:
        """Yield what the generator `function(*arguments)` yields in the child, waiting `timeout_s` for each item."""
        if self._child.poll() is not None:
            self.close()
            self._start()
        if not self._is_ready:
            try:
                self._is_ready = self._receive(timeout_s) == _READY
            except BadInputError as error:
                raise JobError(f"the decoding process did not start: {error}") from error
        assert self._child.stdin
        message = None
        try:
            with suppress(BrokenPipeError):  # Receiving tells why.
                pickle.dump((function, arguments), self._child.stdin, pickle.HIGHEST_PROTOCOL)
                self._child.stdin.flush()
            while isinstance(message := self._receive(timeout_s), list):
                yield message.pop()
        finally:
            if isinstance(message, list):  # Abandoned midway, so the child is still sending.
                self.close()
        if isinstance(message, Exception):
            raise message

    def _receive(self, timeout_s: float) -> Any:
        assert self._child.stdout
        self._deadline = time.monotonic() + timeout_s
        try:
            return pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError) as error:
            code = self._child.wait()
            if time.monotonic() > self._deadline:
                raise BadInputError("timeout", f"the decoder made no progress in {timeout_s:.0f} seconds") from error
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise BadInputError("crashed", f"the decoder crashed ({cause})") from error
        finally:
            self._deadline = math.inf

    def close(self) -> None:
        self._child.kill()
        with suppress(BrokenPipeError), self._child:  # Leaving the block closes the pipes and waits.
            pass


def _serve() -> None:
    from rayjobs.io import frames  # noqa: F401  Loaded while the parent loads its model.

    storage.known_to_work.set()
    replies = os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):  # Decoders print their complaints, which reach the user as rows instead.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    def send(message: Any) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    send(_READY)
    while True:  # Until the parent goes, and reading fails.
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            for item in function(*arguments):
                send([item])
                del item  # It may be a gigabyte.
            send(_END)
        except JobError as error:
            send(error)
        except MemoryError:
            send(BadInputError("too_large", "there is not enough memory to decode it"))
        except Exception as error:
            send(BadInputError("undecodable", f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    _serve()
