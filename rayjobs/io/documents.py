"""Users' JSON, XML and text files, read within stated limits and refused with the file's name and the cause."""

import json
from io import SEEK_END, BytesIO
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from rayjobs.errors import JobError
from rayjobs.io import storage

MIB = 2**20
MAX_BYTES = 1024 * MIB  # COCO's largest annotation file is under half of this.
MAX_DEPTH = 64  # Labelling tools nest about 8 levels.


class DocumentError(JobError):
    """A file that cannot be used, and why."""

    def __init__(self, location: str, cause: str) -> None:
        super().__init__(location, cause)
        self.location = location
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


def read_limited(location: str, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's bytes. One that is too large is refused without being read."""
    with storage.open_file(location) as file:
        if (size := file.seek(0, SEEK_END)) > max_bytes:
            raise DocumentError(location, f"is {size / MIB:,.1f} MiB, over the limit of {max_bytes / MIB:,g} MiB")
        file.seek(0)
        return file.read()


def read_text(location: str, max_bytes: int = MAX_BYTES) -> str:
    try:
        return read_limited(location, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DocumentError(location, f"is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_json(location: str, max_bytes: int = MAX_BYTES, **decoding: Any) -> Any:
    try:
        document = json.loads(read_limited(location, max_bytes), **decoding)
    except RecursionError:
        raise _too_deep(location) from None
    except ValueError as error:
        raise DocumentError(location, f"is not valid JSON: {error}") from error
    level = [document] if isinstance(document, list | dict) else []
    for _ in range(MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for siblings in children for child in siblings if isinstance(child, list | dict)]
    if level:
        raise _too_deep(location)
    return document


def read_xml(location: str, max_bytes: int = MAX_BYTES) -> Element:
    """The root element. Entities are refused: they can expand without bound or pull in other files."""
    events = iterparse(BytesIO(read_limited(location, max_bytes)), events=("start", "end"))
    depth = 0
    try:
        for event, _ in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise _too_deep(location)
    except DefusedXmlException as error:
        raise DocumentError(location, "declares XML entities, which are not accepted") from error
    except (ParseError, LookupError, ValueError) as error:
        raise DocumentError(location, f"is not valid XML: {error}") from error
    root: Element = events.root
    return root


def _too_deep(location: str) -> DocumentError:
    return DocumentError(location, f"is nested deeper than the limit of {MAX_DEPTH} levels")
