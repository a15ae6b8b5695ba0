"""YOLO and JHU-Crowd++: a text file an image, an object a line."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath

from rayjobs.io.documents import MIB, read_text
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import MAX_IMAGE_LABEL_BYTES, PERSON, Box, Marks, as_point, as_points, enclosing_box
from rayjobs.io.labels.splits import SPLIT_LISTS
from rayjobs.settings import read_settings

_NAME_LISTS = ("classes.txt", "obj.names")
_DATA_SET_FILES = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
_NOT_LABELS = {*_NAME_LISTS, *SPLIT_LISTS, "people.txt", "readme.txt", "license.txt"}
_JHU_FIELDS = 6  # x y w h occlusion blur
_MAX_FRACTION = 1.5  # Boxes may overhang the image a little; pixels would be far more.

Line = tuple[int, list[float]]


def read_text_labels(folder: Folder, path: str) -> Iterator[Marks]:
    file = PurePosixPath(path)
    if file.name.lower() in _NOT_LABELS:
        return
    parts = list(file.with_suffix("").parts)
    label_folder = max((at for at, part in enumerate(parts[:-1]) if part.lower() in ("labels", "gt")), default=None)
    stems = ["/".join(parts)]
    if label_folder is not None:
        stems += ["/".join(parts[:label_folder] + images + parts[label_folder + 1 :]) for images in (["images"], [])]
    image = folder.image_at(*stems)
    try:
        lines = _numbers(read_text(folder.location(path), MAX_IMAGE_LABEL_BYTES))
    except ValueError:
        if image is None and label_folder is None:
            return  # Notes of some kind.
        raise
    marks = Marks(format="YOLO", label_file=path, name=file.stem, image=image)
    # A detector's "class x y w h score" has six fields too, but its last is not a whole number.
    has_jhu_fields = all(len(row) == _JHU_FIELDS and row[-1].is_integer() for _, row in lines)
    in_pixels = has_jhu_fields and any(row[1] > _MAX_FRACTION for _, row in lines)
    if in_pixels or (not lines and file.parent.name.lower() == "gt"):
        marks.format, marks.heads = "JHU-Crowd++", as_points([row[:2] for _, row in lines])
    else:
        names, marks.declared_labels = _class_names(folder, file.parent)
        marks.normalised = True
        marks.boxes = [(names.get(int(row[0]), f"class {row[0]:g}"), _yolo_box(number, row)) for number, row in lines]
    yield marks


def _numbers(text: str) -> list[Line]:
    lines = []
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            if row := [float(value.replace(",", ".")) for value in line.partition("#")[0].split()]:
                lines.append((number, row))
        except ValueError:
            raise ValueError(f"line {number} is not numbers separated by spaces: {line[:40]!r}") from None
    return lines


def _yolo_box(number: int, row: list[float]) -> Box:
    """From a box (perhaps with a score), a pose (a box, then keypoints in threes) or a segment's corners."""
    is_segment = len(row) >= 7 and len(row) % 2 == 1 and all(0 <= value <= 1 for value in row[1:])
    if len(row) < 5 or not row[0].is_integer() or not all(abs(value) <= _MAX_FRACTION for value in row[1:5]):
        raise ValueError(f"line {number} is not a class and a box in fractions of the image (class x y width height)")
    if is_segment:
        return enclosing_box(zip(row[1::2], row[2::2], strict=True))
    (x, y), (width, height) = as_point(row[1], row[2]), as_point(row[3], row[4])
    return enclosing_box([(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)])


@lru_cache(maxsize=16)
def _class_names(folder: Folder, labels: PurePosixPath) -> tuple[dict[int, str], frozenset[str]]:
    """Names by class, and the set of them, from the nearest file that has them. Without one, class 0 is a person."""
    names = {0: PERSON}
    for parent in (labels, *labels.parents):
        if path := next(filter(None, (folder.file(f"{parent}/{name}") for name in _NAME_LISTS)), None):
            names = dict(enumerate(map(str.strip, read_text(folder.location(path), MIB).strip().splitlines())))
            break
        if path := next(filter(None, (folder.file(f"{parent}/{name}") for name in _DATA_SET_FILES)), None):
            listed = read_settings(folder.location(path)).get("names") or names
            pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
            names = {int(index): str(name) for index, name in pairs}
            break
    return names, frozenset(names.values())
