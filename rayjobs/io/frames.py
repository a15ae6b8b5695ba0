"""Photos and videos alike as frames. A piece is the unit of reading: a whole file, or a span of a long video."""

import io
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

from crowd.images import Pixels
from crowd.jpeg import Jpeg, Picture
from rayjobs.errors import BadInputError, SettingsError
from rayjobs.io import storage
from rayjobs.io.containers import is_video
from rayjobs.io.images import MAX_IMAGE_BYTES, decode_photo
from rayjobs.io.storage import Entry
from rayjobs.io.timeline import Span, read_timeline
from rayjobs.io.video import decode_span


@dataclass(frozen=True)
class Place:
    """Which picture is meant."""

    source: str
    frame: int  # From 0, in showing order; 0 for a photo.
    time_s: float | None  # From the video's first frame; None for a photo.


@dataclass(frozen=True)
class Frame(Place):
    pixels: Pixels
    recorded: datetime | None = None  # When the file says that it starts. Naive if it names no time zone.
    jpeg: Jpeg | None = None  # Only if the reader was told that fewer pixels would do. `pixels` may then be reduced.

    @property
    def picture(self) -> Picture:
        return self.jpeg or self.pixels


@dataclass(frozen=True)
class Failure(Place):
    status: str
    cause: str


@dataclass(frozen=True)
class Piece:
    entry: Entry
    skip: frozenset[int] = frozenset()  # Frames that are already done.
    data: bytes | None = None  # The file's content, if it was fetched ahead.
    span: Span | None = None
    frames_in_file: int = 1  # That are sampled, over all of the file's spans.
    recorded: datetime | None = None

    @property
    def needs_splitting(self) -> bool:
        return self.span is None and is_video(self.entry.location)

    def places(self) -> list[Place]:
        """One for each item that reading this piece gives."""
        source = source_name(self.entry.location)
        if self.span is None:
            return [Place(source, 0, None)]
        times_s = self.span.times_s.round(6).tolist()
        return [Place(source, *place) for place in zip(self.span.frames.tolist(), times_s, strict=True)]

    def failures(self, error: BadInputError) -> list[Failure]:
        return [Failure(**vars(place), status=error.status, cause=error.cause) for place in self.places()]


def source_name(location: str) -> str:
    """Tables hold UTF-8, so the bytes of a file name that are not are written as \\xNN."""
    return location.encode(errors="surrogateescape").decode(errors="backslashreplace")


def sampling_rate(fps: float | str | None) -> float | None:
    """A user's `--fps` as frames a second, or None for every frame."""
    if fps is None or str(fps).lower() == "all":
        return None
    with suppress(ValueError, ZeroDivisionError):
        frames, _, seconds = str(fps).partition("/")
        if 0 < (rate := float(frames) / float(seconds or 1)) < math.inf:
            return rate
    raise SettingsError(f"fps must be a positive number, a fraction such as 1/60, or 'all'; got {fps}")


def read_frames(entry: Entry, fps: float | None, only: Collection[int] | None = None) -> Iterator[Frame | Failure]:
    """A file's frames, sampled at `fps` or numbered in `only`, decoded in this process."""
    whole = Piece(entry)
    try:
        pieces = list(split_video(whole, fps, only)) if whole.needs_splitting else [whole]
    except BadInputError as error:
        yield from whole.failures(error)
        return
    for piece in pieces:
        delivered = 0
        try:
            for item in decode_piece(piece):
                delivered += 1
                yield item
        except BadInputError as error:
            yield from piece.failures(error)[delivered:]


def split_video(piece: Piece, fps: float | None, only: Collection[int] | None = None) -> Iterator[Piece]:
    """A video's spans, without their content."""
    with _open(piece) as file:
        timeline = read_timeline(file)
    sampled = set(timeline.sample(fps).tolist()) if only is None else {n for n in only if n < len(timeline.times_s)}
    for span in timeline.spans(sampled - piece.skip):
        yield Piece(piece.entry, span=span, frames_in_file=len(sampled), recorded=timeline.recorded)


def decode_piece(piece: Piece, enough_pixels: int | None = None) -> Iterator[Frame | Failure]:
    """The frames of a photo or a span. Raises `BadInputError` if the rest of them cannot be read."""
    if piece.span is None:
        yield _photo(piece, enough_pixels)
        return
    with _open(piece) as file:
        for place, pixels in zip(piece.places(), decode_span(file, piece.span), strict=True):
            if isinstance(pixels, BadInputError):
                yield Failure(**vars(place), status=pixels.status, cause=pixels.cause)
            else:
                yield Frame(**vars(place), pixels=pixels, recorded=piece.recorded)


def _photo(piece: Piece, enough_pixels: int | None) -> Frame:
    if piece.entry.size > MAX_IMAGE_BYTES:
        raise BadInputError("too_large", f"the image file has over {MAX_IMAGE_BYTES >> 30} GiB")
    with _open(piece) as file:
        picture, header = decode_photo(file, enough_pixels)
    pixels, jpeg = (picture.decoded, picture) if isinstance(picture, Jpeg) else (picture, None)
    assert pixels is not None
    return Frame(
        **vars(piece.places()[0]), pixels=pixels, recorded=header.recorded, jpeg=jpeg if enough_pixels else None
    )


@contextmanager
def _open(piece: Piece) -> Iterator[BinaryIO]:
    if piece.data is not None:
        yield io.BytesIO(piece.data)
        return
    location = piece.entry.location
    try:
        # A span describes the file as it was listed. In another, its frames would get wrong numbers and times.
        if piece.span and (now := storage.stat(location)) and now.version != piece.entry.version:
            raise BadInputError("changed", "the video changed while it was being read")
        with storage.open_file(location) as file:
            yield file
    except OSError as error:
        status = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
        raise BadInputError(status, error.strerror or str(error)) from error
