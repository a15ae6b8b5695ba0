"""What a photo or video says of itself, at the cost of its header and at most one frame."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import av

from rayjobs.errors import BadInputError
from rayjobs.io import storage
from rayjobs.io.containers import creation_time, is_video, open_video
from rayjobs.io.images import read_header

_THREADS = 16  # Against S3's latency.


@dataclass(frozen=True)
class Probe:
    width: int  # Upright.
    height: int
    recorded: datetime | None
    duration_s: float | None  # As the header claims it; 0 for a photo.


def probe(location: str) -> Probe | None:
    """None if the file cannot be read, which counting it will report."""
    with suppress(BadInputError, OSError), storage.open_file(location) as file:
        if not is_video(location):
            header = read_header(file)
            return Probe(header.width, header.height, header.recorded, 0)
        with open_video(file) as (container, stream):
            for frame in container.decode(stream):  # Only a frame carries the rotation.
                size = (frame.height, frame.width) if round(frame.rotation / 90) % 2 else (frame.width, frame.height)
                return Probe(*size, creation_time(container), (container.duration or 0) / av.time_base or None)
    return None


def probe_all(locations: Sequence[str]) -> Iterator[Probe | None]:
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(probe, locations)
