"""Opens video files safely, and tells when one has been cut short."""

import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import BinaryIO

import av
from av.container import InputContainer

from crowd.images import MAX_PIXELS
from rayjobs.errors import BadInputError

EXTENSIONS = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
}

# FFmpeg picks a demuxer by content, and some, such as playlists, open whatever files and URLs they name.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mxf,mpegts,mpeg,mpegvideo,m4v,dhav,h264,hevc",
    "protocol_whitelist": "none",
}
_MATROSKA_HEADER = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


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


def declared_size(file: BinaryIO) -> int:
    """The bytes that an AVI, Matroska or ASF file says it has; 0 for a live recording, which cannot say.

    Frame counts and durations in headers are often wrong in whole files, so only sizes in bytes are believed.
    """
    file.seek(0)
    head = file.read(1 << 16)
    if head.startswith(b"RIFF"):
        return _riff_size(file)
    if head.startswith(_ASF_HEADER):
        properties = head.partition(_ASF_FILE_PROPERTIES)[2]
        is_live = int.from_bytes(properties[72:76], "little") & 1
        return 0 if is_live else int.from_bytes(properties[24:32], "little")
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not (head.startswith(_MATROSKA_HEADER) and after):
        return 0
    length = 9 - after[0].bit_length()  # An EBML number has as many bytes as its first has leading zeros, plus one.
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(after[:length]) & unknown
    return 0 if size == unknown else len(before + found) + length + size


def _riff_size(file: BinaryIO) -> int:
    """Past a gigabyte, an AVI goes on in further RIFF chunks."""
    end = file.seek(0)
    while (header := file.read(8)).startswith(b"RIFF") and header[4:] != b"\xff" * 4:
        end = file.seek(end + 8 + int.from_bytes(header[4:], "little"))
    return end


def indexed_size(container: InputContainer) -> int:
    """Where an MP4's tables of frames, as far as they have been read, say that the last one ends."""
    tables = [stream.index_entries for stream in container.streams] if "mp4" in container.format.name else []
    return max((table[-1].pos + table[-1].size for table in tables if len(table)), default=0)


def indexed_frames(container: InputContainer, stream: av.VideoStream) -> int:
    """How many frames an AVI's index lists. They have no times of their own, so a lost one would shift the rest."""
    return sum(entry.size > 0 for entry in stream.index_entries) if container.format.name == "avi" else 0


def creation_time(container: InputContainer) -> datetime | None:
    # Apple's tag keeps the time zone, and survives the exports that reset the other.
    for tag in ("com.apple.quicktime.creationdate", "creation_time"):
        with suppress(KeyError, ValueError):
            moment = datetime.fromisoformat(container.metadata[tag])
            return moment if moment.year > 1970 else None  # An unset clock gives 1904 or 1970.
    return None
