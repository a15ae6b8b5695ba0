"""One listing of a labelled folder, and finding in it the images that label files name."""

import posixpath
import unicodedata
from collections import defaultdict
from pathlib import PurePosixPath

from rayjobs.io import storage
from rayjobs.io.images import is_image


def _key(path: str) -> str:
    """Windows ignores letter case, macOS decomposes accents and spreadsheets harden spaces: none changes a name."""
    return unicodedata.normalize("NFKC", posixpath.normpath(path.strip().replace("\\", "/"))).casefold()


def _endings(path: str) -> list[str]:
    """a/b/c, b/c, c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Folder:
    """Paths are relative to the root, with forward slashes. Only files under the root are ever opened."""

    def __init__(self, location: str) -> None:
        self.root = storage.absolute(location).rstrip("/")
        listing = ((entry.location[len(self.root) + 1 :], entry.size) for entry in storage.walk(self.root))
        self.sizes = dict(sorted((path, size) for path, size in listing if path and not _is_hidden(path)))
        self.images = [path for path in self.sizes if is_image(path)]
        self._files = {_key(path): path for path in self.sizes}
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._image_folders: set[str] = set()
        for path in self.images:
            self._index(path)
        self._folder_names = {posixpath.basename(folder) for folder in self._image_folders}

    def _index(self, image: str) -> None:
        key = _key(image)
        stem = posixpath.splitext(key)[0]
        self._by_stem[stem].append(image)
        for parent in map(str, PurePosixPath(key).parents):
            self._image_folders.add(parent)
            below = 0 if parent == "." else len(parent) + 1
            for ending in _endings(key[below:]) + _endings(stem[below:]):
                self._by_ending[parent, ending].append(image)

    def location(self, path: str) -> str:
        return storage.join(self.root, path)

    def file(self, path: str) -> str | None:
        return path if path in self.sizes else self._files.get(_key(path))

    def image_at(self, *stems: str) -> str | None:
        """The image at the first of these paths, which lack their extension, that has one."""
        return next((found[0] for stem in stems if (found := self._by_stem.get(_key(stem)))), None)

    def image_named(self, name: str, label_file: str, subset: str | None = None) -> str | None:
        """The one image that a label file can mean by `name`, which may carry the folders of another machine.

        The search keeps to the nearest folder above the label file that holds images, so that a frame missing from
        one camera's folder is not mistaken for its namesake from another camera. Namesakes inside that folder are told
        apart by `subset`, a folder that the export may have put its images in.
        """
        beside = self.file(posixpath.join(posixpath.dirname(label_file), name))
        if beside and is_image(beside):
            return beside
        parents = map(str, PurePosixPath(_key(label_file)).parents)
        scope = next((parent for parent in parents if parent in self._image_folders), ".")
        key = _key(name)
        for ending in ([f"{_key(subset)}/{key}"] if subset else []) + _endings(key):
            if found := self._by_ending.get((scope, ending)):
                dropped_folder = posixpath.basename(key.removesuffix(ending).rstrip("/"))
                at_the_top = _key(found[0]) == posixpath.normpath(f"{scope}/{ending}")
                in_another_folder = dropped_folder in self._folder_names and not at_the_top
                return found[0] if len(found) == 1 and not in_another_folder else None
        return None


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))
