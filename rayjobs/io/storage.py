"""One set of file operations for local paths and `s3://` URIs. A location is a string of either kind.

A missing or forbidden file raises the usual `OSError` on both. Trouble with a whole store raises `StorageError`.
"""

import io
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from threading import Event
from types import ModuleType
from typing import IO, Any, BinaryIO, NamedTuple

from rayjobs.errors import StorageError

S3_SCHEME = "s3://"
FORBIDDEN = "forbidden"

# Until S3 has answered once, silence more likely means a wrong address than an outage, so we give up soon.
# A worker sets this as it starts, since its driver has had an answer.
known_to_work = Event()


class Entry(NamedTuple):
    """A stored file. `version` changes whenever its content may have."""

    location: str
    size: int
    version: str


def _s3() -> ModuleType:
    from rayjobs.io import s3  # boto3 takes a quarter of a second to import, which a local job need not pay.

    return s3


def is_s3(location: str) -> bool:
    return location.startswith(S3_SCHEME)


def absolute(location: str | os.PathLike[str]) -> str:
    """The one spelling of a location: an absolute path or a URI, with no slash at the end."""
    location = os.fspath(location)
    if location[: len(S3_SCHEME)].lower() == S3_SCHEME:
        return S3_SCHEME + location[len(S3_SCHEME) :].rstrip("/")
    scheme, separator, _ = location.partition("://")
    if separator and scheme.isalnum():
        raise StorageError(f"{scheme}:// locations are not supported: give a path or an s3:// URI")
    return os.path.abspath(os.path.expanduser(location))


def join(location: str, *parts: str) -> str:
    return posixpath.join(location, *parts)


def read_bytes(location: str) -> bytes:
    return _s3().read_bytes(location) if is_s3(location) else Path(location).read_bytes()


def open_file(location: str) -> BinaryIO:
    """Open for reading and seeking. On S3 only the ranges that are read are fetched."""
    return _s3().open_file(location) if is_s3(location) else open(location, "rb")


def write_bytes(location: str, data: bytes) -> None:
    write_file(location, io.BytesIO(data))


def write_file(location: str, content: IO[bytes]) -> None:
    """Write a whole file, making its folders. Readers see the old content or the new, never a mix."""
    if is_s3(location):
        _s3().write_file(location, content)
        return
    path = Path(location)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            content.seek(0)
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise StorageError(f"cannot write {location}: {error.strerror}") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def stat(location: str) -> Entry | None:
    """The file at exactly this location, or None if there is none or it is a folder."""
    if is_s3(location):
        return _s3().stat(location)
    return _local_entry(location) if os.path.isfile(location) else None


def exists(location: str) -> bool:
    """Whether a file is there. A folder does not count, since S3 has none."""
    return stat(location) is not None


def delete(location: str) -> None:
    """Remove a file if it is there."""
    if is_s3(location):
        _s3().delete(location)
    else:
        Path(location).unlink(missing_ok=True)


def walk(folder: str, name_forbidden: bool = False) -> Iterator[Entry]:
    """Stream the files under a folder at any depth, in a stable order. A missing folder has none.

    A subfolder that may not be read raises, or with `name_forbidden` is itself an entry, of version FORBIDDEN.
    """
    if is_s3(folder):
        yield from _s3().list_prefix(folder.rstrip("/") + "/")
    elif os.path.isdir(folder):
        yield from _walk_local(folder, (), name_forbidden)


def _walk_local(folder: str, ancestors: tuple[str, ...], name_forbidden: bool) -> Iterator[Entry]:
    real = os.path.join(os.path.realpath(folder), "")
    # A link such as `latest` would list its files twice, and a link back up without end.
    if real in ancestors or (real.startswith(ancestors) and os.path.islink(folder)):
        return
    try:
        with os.scandir(folder) as listing:
            children = sorted((child.path, child.is_dir()) for child in listing if _holds_data(child))
    except PermissionError:
        if os.path.basename(folder) in ("lost+found", "System Volume Information", ".Trashes"):
            return  # Every mounted disk has one, and only its administrator may look inside.
        if not (ancestors and name_forbidden):
            raise
        yield Entry(folder, 0, FORBIDDEN)
        return
    for path, is_folder in children:
        if is_folder:
            yield from _walk_local(path, (*ancestors, real), name_forbidden)
        else:
            yield _local_entry(path)


def _holds_data(child: os.DirEntry[str]) -> bool:
    """Pipes and devices would block a read. A broken link is kept, so that reading it reports it missing."""
    return child.is_file() or child.is_dir() or not os.path.exists(child.path)


def _local_entry(path: str) -> Entry:
    try:
        status = os.stat(path)
    except OSError:
        return Entry(path, 0, "")
    return Entry(path, status.st_size, f"{status.st_size}-{status.st_mtime_ns}")


def check_writable(folder: str) -> None:
    """Fail now, rather than after the work, if results could not be saved."""
    probe = join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        write_bytes(probe, b"")
        delete(probe)
    except (StorageError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rpartition(f"{probe}: ")[2]
        raise StorageError(f"cannot write to {folder}: {cause}") from error


def arrow_filesystem(location: str) -> tuple[Any, str]:
    """The `pyarrow.fs` file system and the path in it, as Ray Train and Tune take them."""
    if is_s3(location):
        return _s3().arrow_filesystem(), location.removeprefix(S3_SCHEME)
    from pyarrow.fs import LocalFileSystem

    return LocalFileSystem(), location
