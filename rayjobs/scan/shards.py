"""Estimates work, and groups files into shards of like amounts of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rayjobs.io.containers import is_video
from rayjobs.io.frames import Piece
from rayjobs.io.storage import Entry

PHOTO_BYTES = 300_000  # The unit of work is one photo of about this size, or a second or so of video.
WHOLE_CLIP_BYTES = 2 << 20  # A larger video is split among workers.
MIN_SHARD_WORK, MAX_SHARD_WORK = 16, 1024
SHARDS_PER_WORKER = 16


@dataclass(frozen=True)
class Shard:
    pieces: list[Piece]
    target_work: float  # Also for the shards that a long video in it is split into.


def estimated_work(entry: Entry) -> float:
    """From the size alone, which the listing gives for nothing. Photos compress less as they grow."""
    ratio = entry.size / PHOTO_BYTES
    return max(1.0, ratio if is_video(entry.location) else min(ratio, 50))


def is_long_video(piece: Piece) -> bool:
    return piece.needs_splitting and piece.entry.size > WHOLE_CLIP_BYTES


def make_shards(pieces: Iterable[Piece], workers: int) -> Iterator[Shard]:
    """Shards grow as the listing goes on: a small job still fills every worker, and a huge one writes few parts."""
    listed = work = 0.0
    target: float = MIN_SHARD_WORK
    held: list[Piece] = []
    for piece in pieces:
        listed += estimated_work(piece.entry)
        target = min(max(listed / (workers * SHARDS_PER_WORKER), MIN_SHARD_WORK), MAX_SHARD_WORK)
        if is_long_video(piece):
            yield Shard([piece], target)
            continue
        held.append(piece)
        work += estimated_work(piece.entry)
        if work >= target:
            yield Shard(held, target)
            held, work = [], 0
    if held:
        yield Shard(held, target)


def regroup(spans: list[Piece], target_work: float) -> Iterator[Shard]:
    """Shards of one video's consecutive spans."""
    size = max(1, round(target_work / len(spans[0].places()))) if spans else 1
    for start in range(0, len(spans), size):
        yield Shard(spans[start : start + size], target_work)
