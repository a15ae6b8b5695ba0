"""Opens video files safely, and tells when one has been cut short."""

import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import BinaryIO

import av
from av.container import InputContainer

from rayjobs.errors import BadInputError
from rayjobs.io.images import MAX_PIXELS

EXTENSIONS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
}

# FFmpeg picks a demuxer by content, and some, such as playlists, open whatever files and URLs they name.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mxf,mpegts,mpeg,mpegvideo,m4v,dhav,h264,hevc",
    "protocol_whitelist": "none",
}
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


def is_video(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in EXTENSIONS


@contextmanager
def open_video(file: BinaryIO) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The container and its main video stream. FFmpeg's errors inside the block become `BadInputError`."""
    if file.seek(0, io.SEEK_END) == 0:
        raise BadInputError("empty", "the file is empty")
    file.seek(0)
    try:
        with av.open(file, "r", container_options=dict(_SELF_CONTAINED)) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise BadInputError("undecodable", "the file has no video stream of a known codec")
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise BadInputError("too_large", f"the frames have over {MAX_PIXELS // 10**6} megapixels")
            yield container, stream
    except av.FFmpegError as error:
        raise BadInputError("undecodable", f"not a readable video, or cut short: {error.strerror}") from error


def declared_size(head: bytes) -> int:
    """The bytes that an AVI or Matroska file says it has, from its first 256; 0 for a live recording, which cannot say.

    Frame counts and durations in headers are often wrong in whole files, so only sizes in bytes are believed.
    """
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size + 8
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not (head.startswith(bytes.fromhex("1a45dfa3")) and after):
        return 0
    length = 9 - after[0].bit_length()  # An EBML number has as many bytes as its first has leading zeros, plus one.
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length]) & unknown
    return 0 if size == unknown else len(before + found) + length + size


def indexed_size(container: InputContainer, stream: av.VideoStream) -> int:
    """Where an MP4's table of frames says that the last one ends."""
    entries = stream.index_entries
    return entries[-1].pos + entries[-1].size if "mp4" in container.format.name and len(entries) else 0


def creation_time(container: InputContainer) -> datetime | None:
    # Apple's tag keeps the time zone, and survives the exports that reset the other.
    for tag in ("com.apple.quicktime.creationdate", "creation_time"):
        with suppress(KeyError, ValueError):
            moment = datetime.fromisoformat(container.metadata[tag])
            return moment if moment.year > 1970 else None  # An unset clock gives 1904 or 1970.
    return None
