"""True boxes of one class from a folder in the layout of MOTChallenge, COCO or KITTI."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from detection.boxes import as_boxes
from detection.metrics import Truth
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.containers import is_video
from rayjobs.io.documents import MIB, DocumentError, read_json, read_text
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import Box
from rayjobs.io.labels.splits import Split, split_named, split_of_path, splits_serving

MIN_VISIBILITY = 0.25
MAX_MOT_FRAME = 1_000_000  # Nine hours at 30 frames a second.
MAX_MOT_BYTES = 128 * MIB  # Over two million boxes.
MOT_CLASSES = {"person": 1, "car": 3, "bicycle": 4, "motorcycle": 5}
MOT_HEADINGS = ("frame", "(track)?id", "left|x|x1|xmin", "top|y|y1|ymin", "width|w", "height|h")
OTHER_HEADINGS = "right|bottom|[xy](2|max|c|cent(er|re))|(c|cent(er|re))[xy]"
# Detectors and labels name these either way.
SYNONYMS = {"pedestrian": "person", "motorbike": "motorcycle"}
# A detection on these is not held against the detector. KITTI does so for the first of each.
KITTI_NEIGHBOURS = {"person": ("person_sitting", "cyclist"), "car": ("van",)}


@dataclass(frozen=True)
class LabelledFile:
    """A photo, or a video whose frames up to the last labelled one all count as labelled."""

    location: str
    truths: dict[int, Truth]  # By frame, from 0.
    size_wh: tuple[float, float] | None = None  # What the labels say that the picture measures.


@dataclass(frozen=True)
class BoxLabels:
    format: str
    files: list[LabelledFile]


@dataclass
class _Drawn:
    boxes: list[Box] = field(default_factory=list)
    ignored: list[Box] = field(default_factory=list)
    crowds: list[Box] = field(default_factory=list)

    def truth(self) -> Truth:
        return Truth(as_boxes(self.boxes), as_boxes(self.ignored), as_boxes(self.crowds))


def read_box_labels(locations: Sequence[str], label: str, split: Split) -> BoxLabels:
    """A folder with no splits gives all of its frames for any."""
    formats = set()
    files: dict[str, LabelledFile] = {}
    for location in locations:
        name, found = _read_folder(Folder(location), _class_name(label), split)
        formats.add(name)
        for picture, times in Counter(file.location for file in found).items():
            if times > 1:
                raise JobError(f"{picture} is listed {times} times in the {name} labels: keep one version of them")
        files |= {file.location: file for file in found}
    if not any(len(truth.boxes) for file in files.values() for truth in file.truths.values()):
        raise JobError(f"the labels in {', '.join(locations)} hold no scored box of '{label}'")
    return BoxLabels(" + ".join(sorted(formats)), list(files.values()))


def _class_name(written: str) -> str:
    name = written.strip().casefold()
    return SYNONYMS.get(name, name)


def _read_folder(folder: Folder, label: str, split: Split) -> tuple[str, list[LabelledFile]]:
    layouts = [
        ("MOT", _mot, r"(.*/)?gt\.txt"),
        ("KITTI", _kitti, r"(.*/)?label_2/[^/]+\.txt"),
        ("COCO", _coco, r"(.*/)?(?!(captions|image_info|panoptic|stuff)_)[^/]+\.json"),  # Those hold no object boxes.
        ("KITTI", _kitti, r"(.*/)?labels/[^/]+\.txt"),
    ]
    for name, read, pattern in layouts:
        paths = [path for path in folder.sizes if re.fullmatch(pattern, path, re.IGNORECASE)]
        splits = {path: split_named(PurePosixPath(path).stem) or split_of_path(path) for path in paths}
        present = set(splits.values())
        wanted = present if len(present) == 1 else splits_serving(split, present)
        with ThreadPoolExecutor(16) as pool:
            readings = [read(folder, path, label) for path in paths if splits[path] in wanted]
            if files := [file for reading in pool.map(list[LabelledFile], readings) for file in reading]:
                return name, files
    if storage.exists(folder.root):
        raise JobError(f"{folder.root} is a file: give the folder that holds both the labels and the pictures")
    raise JobError(
        f"no box labels for the split '{split}' in {folder.root}: expected MOT (gt/gt.txt beside img1/ or a video), "
        "COCO (a JSON file and its images) or KITTI (label_2/ beside image_2/)"
    )


def _numbers(location: str, line: int, cells: Sequence[str]) -> list[float]:
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        numbers = [math.nan]
    if not all(abs(number) < 1e9 for number in numbers):
        raise DocumentError(location, f"line {line} must hold plain numbers, and holds {' '.join(cells)!r:.80}")
    return numbers


def _mot_rows(location: str) -> Iterator[tuple[int, list[float]]]:
    has_begun = False
    for line, text in enumerate(read_text(location, MAX_MOT_BYTES).splitlines(), start=1):
        # Where a spreadsheet separates with semicolons or tabs, a comma is its decimal mark.
        cells = (
            re.split(r"[;\t|]", text.replace(",", "."))
            if re.search(r"[;\t|]", text)
            else re.split(r" *, *| +", text.strip())
        )
        cells = [cell.strip().strip("\"'") for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if not cells or cells[0].startswith("#"):
            continue
        if not has_begun and _is_heading(cells):
            _check_heading(location, line, cells)
            continue
        has_begun = True
        row = _numbers(location, line, cells)
        if not 6 <= len(row) <= 10 or not row[0].is_integer() or not 1 <= row[0] <= MAX_MOT_FRAME or min(row[4:6]) < 0:
            raise DocumentError(
                location, f"line {line} is not 'frame (from 1 to a million), id, left, top, width, height, ...'"
            )
        yield line, row


def _is_heading(cells: list[str]) -> bool:
    """A title, a header or units. A row of numbers that has lost only its frame is none."""
    numeric = [bool(re.match(r"-?\.?\d", cell)) for cell in cells[:6]]
    return not numeric[0] and sum(numeric) < 5


def _check_heading(location: str, line: int, cells: list[str]) -> None:
    """Columns are read by position, so a header must not say that they hold something else."""
    known = "|".join([*MOT_HEADINGS, OTHER_HEADINGS])
    for cell, expected in zip(cells, MOT_HEADINGS, strict=False):
        word = re.sub(r"^(bbox|bb|box)|[\W_]", "", cell.casefold())
        if len(cells) >= len(MOT_HEADINGS) and re.fullmatch(known, word) and not re.fullmatch(expected, word):
            raise DocumentError(
                location, f"line {line} has the column {cell!r} where MOT has frame, id, left, top, width, height"
            )


def _mot_class(folder: Folder, path: str, label: str) -> tuple[int, bool]:
    """The class's number, and whether a flag of 0 unscores its boxes: MOTChallenge's is 0 for all but people."""
    listed = folder.file(posixpath.join(posixpath.dirname(path), "labels.txt"))  # CVAT numbers its classes so.
    numbers = MOT_CLASSES
    if listed:
        lines = filter(str.strip, read_text(folder.location(listed), MIB).splitlines())
        numbers = {_class_name(name): number for number, name in enumerate(lines, start=1)}
    if label not in numbers:
        known = ", ".join(list(numbers)[:8])
        raise DocumentError(folder.location(listed or path), f"has no class '{label}'; its classes include {known}")
    return numbers[label], bool(listed) or label == "person"


def _mot(folder: Folder, path: str, label: str) -> Iterator[LabelledFile]:
    location = folder.location(path)
    drawn: dict[int, _Drawn] = defaultdict(_Drawn)
    columns, wanted = 0, None
    for line, row in _mot_rows(location):
        if len(row) != (columns := columns or len(row)):
            raise DocumentError(location, f"line {line} has {len(row)} values, and the lines before it {columns}")
        frame, _, left, top, width, height, *rest = row
        is_scored = not rest or rest[0] != 0
        if len(rest) in (2, 3) and rest[1] != -1:  # MOT16 and later add a class and a visibility.
            number, heeds_flag = wanted = wanted or _mot_class(folder, path, label)
            is_hidden = len(rest) == 3 and 0 <= rest[2] < MIN_VISIBILITY
            is_scored = (is_scored or not heeds_flag) and rest[1] == number and not is_hidden
        marks = drawn[int(frame) - 1]
        (marks.boxes if is_scored else marks.ignored).append((left, top, left + width, top + height))
    if not drawn:
        raise DocumentError(location, "holds no boxes")
    scene = re.sub(r"(?i)((?<![^/])gt/)?gt\.txt$", "", path)
    yield from _mot_pictures(folder, path, scene, drawn)


def _mot_pictures(folder: Folder, path: str, scene: str, drawn: dict[int, _Drawn]) -> Iterator[LabelledFile]:
    """Numbered images, of which there may be only some, or else the scene's one video."""
    videos = [name for name in folder.sizes if is_video(name) and posixpath.dirname(name) == scene.rstrip("/")]
    subfolder = "[^/]+/" if videos else "(?:[^/]+/)?"  # A picture that lies beside a video is a screenshot.
    numbered = re.compile(re.escape(scene) + subfolder + r"[^/\d]*(\d+)\.\w+")
    images = [(int(match[1]), image) for image in folder.images if (match := numbered.fullmatch(image))]
    if images and len(dict(images)) == len(images):
        first = min(1, *dict(images))  # MOT numbers images from 1, and CVAT from 0.
        for number, image in images:
            yield LabelledFile(folder.location(image), {0: drawn[number - first].truth()})
    elif len(videos) == 1:
        nobody = Truth()
        truths = {frame: drawn[frame].truth() if frame in drawn else nobody for frame in range(max(drawn) + 1)}
        yield LabelledFile(folder.location(videos[0]), truths)
    else:
        raise DocumentError(folder.location(path), "needs one folder of numbered images, or one video, beside gt/")


def _kitti(folder: Folder, path: str, label: str) -> Iterator[LabelledFile]:
    location, drawn = folder.location(path), _Drawn()
    for line, text in enumerate(read_text(location, MIB).splitlines(), start=1):
        if not (cells := text.split()):
            continue
        if len(cells) not in (15, 16):
            raise DocumentError(location, f"line {line} has {len(cells)} values, and a KITTI label has 15")
        left, top, right, bottom = _numbers(location, line, cells[4:8])
        kind = _class_name(cells[0])
        if kind == label:
            if right < left or bottom < top:
                raise DocumentError(location, f"line {line} is not a box of left, top, right and bottom")
            drawn.boxes.append((left, top, right, bottom))
        elif kind in KITTI_NEIGHBOURS.get(label, ()):
            drawn.ignored.append((left, top, right, bottom))
        elif kind == "dontcare":
            drawn.crowds.append((left, top, right, bottom))
    file = PurePosixPath(path)
    image = folder.image_at(*(str(file.parent.parent / name / file.stem) for name in ("image_2", "images", "data")))
    if image is None:
        raise DocumentError(location, "has no image of the same name in image_2/ or images/")
    yield LabelledFile(folder.location(image), {0: drawn.truth()})


def _coco(folder: Folder, path: str, label: str) -> Iterator[LabelledFile]:
    location, stem = folder.location(path), PurePosixPath(path).stem
    if stem.startswith("person_keypoints_") and folder.file(path.replace("person_keypoints_", "instances_")):
        return  # The same people again.
    document = read_json(location)
    if not isinstance(document, dict) or not document.keys() >= {"images", "annotations", "categories"}:
        return
    try:
        drawn = _coco_boxes(document, label)
        for image in document["images"]:
            found = folder.image_named(image["file_name"], path, stem.removeprefix("instances_"))
            if found is None:
                raise ValueError(f"it names {image['file_name']!r}, and no single image in the folder has that name")
            size = (float(image["width"]), float(image["height"])) if image.get("width") else None
            yield LabelledFile(folder.location(found), {0: drawn[image["id"]].truth()}, size)
    except KeyError as error:
        raise DocumentError(location, f"an entry lacks {error}, or points to that missing id") from error
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise DocumentError(location, str(error)) from error


def _coco_boxes(document: dict[str, Any], label: str) -> dict[Any, _Drawn]:
    names = {category["id"]: _class_name(str(category["name"])) for category in document["categories"]}
    if label not in names.values():
        raise ValueError(f"has no category '{label}'; its categories include {', '.join(list(names.values())[:8])}")
    drawn = {image["id"]: _Drawn() for image in document["images"]}
    if len(drawn) < len(document["images"]):
        raise ValueError("gives one id to several images, so their boxes cannot be told apart")
    for annotation in document["annotations"]:
        if names[annotation["category_id"]] == label:
            left, top, width, height = map(float, annotation["bbox"])
            if not (0 <= width < 1e9 and 0 <= height < 1e9 and abs(left) + abs(top) < 1e9):
                raise ValueError(f"{annotation['bbox']} is not a box of left, top, width and height")
            marks = drawn[annotation["image_id"]]
            is_crowd = int(annotation.get("iscrowd") or 0) or int(annotation.get("ignore") or 0)
            (marks.crowds if is_crowd else marks.boxes).append((left, top, left + width, top + height))
    return drawn
