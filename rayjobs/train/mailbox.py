"""Carries what remote workers say to the caller's listener, in the caller's own thread, and its answers back."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

from rayjobs.progress import Progress
from rayjobs.train.job import Listener, Validation

POLL_SECONDS = 0.2


class _Letters:
    def __init__(self) -> None:
        self._letters: list[Any] = []
        self._answers: dict[Validation, asyncio.Future[bool]] = {}

    async def post(self, letter: Any) -> None:
        self._letters.append(letter)

    async def ask(self, validation: Validation) -> bool:
        self._answers[validation] = asyncio.get_running_loop().create_future()
        self._letters.append(validation)
        return await self._answers[validation]

    async def answer(self, validation: Validation, stop: bool) -> None:
        self._answers.pop(validation).set_result(stop)

    async def collect(self) -> list[Any]:
        letters, self._letters = self._letters, []
        return letters


class Mailbox:
    """A handle that can be sent to workers."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def post(self, letter: object) -> None:
        import ray

        ray.get(self._actor.post.remote(letter))

    def listener(self) -> Listener:
        """For a worker."""
        import ray

        return Listener(self.post, lambda validation: ray.get(self._actor.ask.remote(validation)), self.post)

    def relay(self, work: Callable[[], Any], listener: Listener) -> tuple[Future[Any], list[Any]]:
        """Run `work` to its end. Returns how it ended, and the letters that were not for the listener."""
        import ray

        ended: Future[Any] = Future()

        def run() -> None:
            try:
                ended.set_result(work())
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=run, daemon=True).start()  # A daemon, so that Ctrl-C does not wait for it.
        others, is_over = [], False
        while not is_over:
            is_over = bool(wait([ended], POLL_SECONDS).done)
            for letter in ray.get(self._actor.collect.remote()):
                if isinstance(letter, Progress):
                    listener.progress(letter)
                elif isinstance(letter, Validation):
                    self._actor.answer.remote(letter, bool(listener.validated(letter)))
                elif isinstance(letter, str):
                    listener.warn(letter)
                else:
                    others.append(letter)
        return ended, others


@contextmanager
def open_mailbox() -> Iterator[Mailbox]:
    import ray

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # Any other node may be lost.
    actor = ray.remote(num_cpus=0, label_selector=here)(_Letters).remote()
    try:
        yield Mailbox(actor)
    finally:
        ray.kill(actor)  # If the caller leaves early, this ends the workers, at their next letter.
