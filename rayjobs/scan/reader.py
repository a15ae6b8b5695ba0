"""Turns pieces into frames without ever failing for one file's sake."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from rayjobs.errors import BadInputError
from rayjobs.io import storage
from rayjobs.io.containers import is_video
from rayjobs.io.frames import Failure, Frame, Piece, decode_piece, split_video
from rayjobs.io.isolation import IsolatedProcess
from rayjobs.scan.shards import WHOLE_CLIP_BYTES

PREFETCH_BYTES = 16 << 20
HANG_TIMEOUT_S = 180.0  # Longer than the S3 outage that a read waits out.
SLOWEST_BYTES_PER_S = 2e6  # The next frame may lie a whole file ahead.


def prefetch(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Fetch small objects whole. Many threads do this at once, which hides S3's latency from the decoders."""
    for piece in pieces:
        location, size, _ = piece.entry
        data = None
        if storage.is_s3(location) and size <= (WHOLE_CLIP_BYTES if is_video(location) else PREFETCH_BYTES):
            with suppress(OSError):  # The decoder tries again, and makes the row.
                data = storage.read_bytes(location)
        yield piece if data is None else replace(piece, data=data)


class Reader(IsolatedProcess):
    """A decoding process. Not for use by two threads at once."""

    def __init__(self, fps: float | None) -> None:
        super().__init__()
        self._fps = fps

    def spans(self, video: Piece, only: Collection[int] | None = None) -> list[Piece]:
        found = self.run(split_video, video, self._fps, only, timeout_s=_timeout_s(video))
        return [replace(span, data=video.data) for span in found]

    def spans_or_whole(self, video: Piece, only: Collection[int] | None = None) -> list[Piece]:
        """A video that cannot be split stays whole, and reading it then gives its error row."""
        try:
            return self.spans(video, only)
        except BadInputError:
            return [video]

    def read(self, piece: Piece, enough_pixels: int | None = None) -> Iterator[tuple[Piece, Frame | Failure]]:
        """Each frame or failure, with the photo or span that it came from."""
        try:
            parts = self.spans(piece) if piece.needs_splitting else [piece]
        except BadInputError as error:
            yield replace(piece, frames_in_file=0), piece.failures(error)[0]
            return
        for part in parts:
            yield from ((part, item) for item in self._decode(part, enough_pixels))

    def _decode(self, piece: Piece, enough_pixels: int | None) -> Iterator[Frame | Failure]:
        delivered = 0
        for is_last_try in (False, True):  # A first crash may be the machine's doing, such as a lack of memory.
            try:
                items = self.run(decode_piece, piece, enough_pixels, timeout_s=_timeout_s(piece))
                for index, item in enumerate(items):
                    if index == delivered:
                        delivered += 1
                        yield item
                return
            except BadInputError as error:
                if is_last_try or error.status != "crashed":
                    yield from piece.failures(error)[delivered:]
                    return


def _timeout_s(piece: Piece) -> float:
    return HANG_TIMEOUT_S + piece.entry.size / SLOWEST_BYTES_PER_S
