"""Turns a user's files, folders, globs and S3 prefixes into a stream of photos and videos."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.containers import is_video
from rayjobs.io.images import is_image
from rayjobs.io.runs import RUN_FILE
from rayjobs.io.storage import Entry

# What jobs write beside their run.json. The names are part of it, because users have folders called `clips` too.
_GENERATED = re.compile(
    r"/(?:(?:density|overlays|clips)/[^/]+-[0-9a-f]{12}(?:/\d+)?\.\w+|thumbnails/cluster-\d+\.jpg|parts/[^/]+\.parquet)$"
)
_WILDCARD = re.compile(r"[*?\[]")


class MediaListing:
    """Iterating streams each photo and video once. `skipped` then tallies the other files.

    A wrong input raises `JobError` on construction, before any is listed in full.
    """

    def __init__(self, inputs: Sequence[str], exclude: Iterable[str] = ()) -> None:
        if not inputs:
            raise JobError("no input was given")
        self.inputs = [storage.absolute(given) for given in inputs]
        self.skipped = 0
        self._excluded = tuple(folder + "/" for folder in exclude)
        self._holds_run = lru_cache(1024)(lambda folder: storage.exists(storage.join(folder, RUN_FILE)))
        # On S3 a closing slash matters: `gate-1/` is a folder, while `gate-1` may be the start of `gate-10`.
        self._spelled = [path + "/" * str(given).endswith("/") for path, given in zip(self.inputs, inputs, strict=True)]
        self.examples = [_first(location) for location in self._spelled]  # One file of each input.

    def __iter__(self) -> Iterator[Entry]:
        self.skipped = 0
        can_repeat = len(self._spelled) > 1 or _WILDCARD.search(self._spelled[0])
        seen = set()  # Hashes take a third of the memory of a million names.
        has_media = False
        for location in self._spelled:
            for entry in _files(location):
                below_root = _names_below(location.rstrip("/"), entry.location)
                if hash(entry.location) in seen or self._is_ours(entry.location, below_root):
                    continue
                if can_repeat:
                    seen.add(hash(entry.location))
                # Hidden files are the thumbnails and "._" companions that desktops leave behind.
                is_hidden = any(name.startswith(".") and name not in (".", "..") for name in below_root)
                is_media = is_image(entry.location) or is_video(entry.location)
                if (is_media or entry.version == storage.FORBIDDEN) and not is_hidden:
                    has_media = True
                    yield entry
                else:
                    self.skipped += 1
        if not has_media:
            others = f" ({self.skipped} other files were skipped)" if self.skipped else ""
            raise JobError(f"no photos or videos in {', '.join(self.inputs[:3])}{others}")

    def _is_ours(self, location: str, below_root: list[str]) -> bool:
        """A user who names a folder of generated pictures outright does get them."""
        generated = _GENERATED.search(location)
        if generated and generated[0].count("/") <= len(below_root):
            return self._holds_run(location[: generated.start()]) or location.startswith(self._excluded)
        return location.startswith(self._excluded)


def _names_below(given: str, found: str) -> list[str]:
    """The parts of a file's location that the user did not spell out."""
    if found == given:
        return []
    root = given if found.startswith(given + "/") else _WILDCARD.split(given)[0].rpartition("/")[0]
    return found[len(root) + 1 :].split("/")


def _first(location: str) -> Entry:
    for entry in _files(location):
        return entry
    raise JobError(f"{location}: no files are there")


def _files(location: str) -> Iterator[Entry]:
    """Names are taken literally first, since real ones contain brackets."""
    entry = None if location.endswith("/") else storage.stat(location)
    if entry:
        yield entry
    if entry and entry.size:  # Some S3 tools mark a folder with an empty object of its name.
        return
    found = storage.walk(location.rstrip("/") or "/", name_forbidden=True)
    if first := next(found, None):
        yield from chain([first], found)
    elif not entry:
        yield from _matches_on_s3(location) if storage.is_s3(location) else _matches_on_disk(location)


def _matches_on_disk(pattern: str) -> Iterator[Entry]:
    for path in sorted(glob.iglob(pattern, recursive=True)):
        entry = storage.stat(path)
        yield from [entry] if entry else storage.walk(path.rstrip("/"), name_forbidden=True)


def _matches_on_s3(pattern: str) -> Iterator[Entry]:
    """A glob, or else the start of keys, as in s3://bucket/2027-01-."""
    from rayjobs.io.s3 import list_prefix

    prefix = _WILDCARD.split(pattern)[0]
    for entry in list_prefix(prefix):
        if prefix == pattern or _matches(entry.location.split("/"), pattern.rstrip("/").split("/")):
            yield entry


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a path, or a folder above it, fits a glob. As on disk, only `**` crosses a slash."""
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_matches(names[skip:], patterns[1:]) for skip in range(len(names)))
    return bool(names) and fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
