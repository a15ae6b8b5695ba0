"""Which images are for training and which for testing."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.documents import MIB, DocumentError, read_text
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.types import LabelledImage

Split = Literal["train", "val", "test", "all"]
FOLDS = 5

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER_WORDS = {"data", "set", "frame", "frames", "label", "labels", "image", "images", "obj", "instances", "person"}
_FILLER_WORDS |= {"keypoints", "annotations"}
SPLIT_LISTS = {f"{word}.txt": split for word, split in _SPLIT_WORDS.items()}


def split_named(*names: str | None) -> str | None:
    """The split that the first of these names stands for: `train_data` and `val2017` do, `train_station` does not."""
    for name in names:
        words = set(re.findall(r"[^\W\d_]+", (name or "").casefold())) - _FILLER_WORDS
        if len(words) == 1 and (split := _SPLIT_WORDS.get(words.pop())):
            return split
    return None


def split_of_path(path: str) -> str | None:
    return split_named(*reversed(PurePosixPath(path).parent.parts))


def listed_splits(folder: Folder) -> dict[str, str]:
    """Splits by image, from the lists of NWPU-Crowd (an id, then other numbers) and of Darknet (a path)."""
    splits = {}
    for path in folder.sizes:
        if split := SPLIT_LISTS.get(PurePosixPath(path.lower()).name):
            for line in filter(str.strip, read_text(folder.location(path)).splitlines()):
                if image := folder.image_named(line, path) or folder.image_named(line.split()[0], path):
                    splits[image] = split
    return splits


def splits_serving(wanted: Split, present: set[str | None]) -> set[str | None]:
    """Those of the splits present that stand for `wanted`. None is an image outside any split."""
    if wanted == "all":
        return present
    if wanted == "train":
        return present & {"train", None}
    if wanted == "test" and "test" not in present:
        return present & {"val"}  # NWPU-Crowd and COCO withhold their test labels.
    return present & {wanted}


def split_fold(
    images: Sequence[LabelledImage], fold: int, order_file: str | None = None
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """The training and the test images of one of five folds, numbered from 0.

    Each test fold is a consecutive fifth of `order_file`, which has an image name a line. Without that file the order
    is a fixed shuffle of the names, the same on every machine.
    """
    if len(images) < FOLDS:
        raise JobError(f"{FOLDS} folds need at least {FOLDS} images, and there are {len(images)}")
    names = [PurePosixPath(image.image).stem.casefold() for image in images]
    if order_file is None:
        order = sorted(range(len(images)), key=lambda index: hashlib.sha256(names[index].encode()).digest())
    else:
        lines = filter(None, map(str.strip, read_text(storage.absolute(order_file), 16 * MIB).splitlines()))
        rank = {PurePosixPath(line).stem.casefold(): place for place, line in enumerate(lines)}
        if missing := [image.image for image, name in zip(images, names, strict=True) if name not in rank]:
            raise DocumentError(order_file, f"does not list {missing[0]}")
        order = sorted(range(len(images)), key=lambda index: rank[names[index]])
    held_out = set(order[fold * len(order) // FOLDS : (fold + 1) * len(order) // FOLDS])
    return (
        [image for index, image in enumerate(images) if index not in held_out],
        [image for index, image in enumerate(images) if index in held_out],
    )
