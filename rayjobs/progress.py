"""How a job tells its caller where it has got to."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    label: str  # The phase, such as "Counting".
    done: float
    total: float | None  # In the unit of `done`; None while unknown.
    note: str = ""  # Such as the rate or the loss. Time left follows from `done` and `total`.


OnProgress = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The default `on_progress`."""
