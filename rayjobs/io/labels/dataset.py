"""Reading a labelled folder: every label file in it is recognised by its name and content, then checked."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.documents import MIB, DocumentError, read_text
from rayjobs.io.labels.cvat import read_cvat
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.heads import PeopleLabels, choose_labels, head_points, ignored_labels, zone_drawings
from rayjobs.io.labels.json_formats import read_json_labels
from rayjobs.io.labels.marks import Marks
from rayjobs.io.labels.matlab import read_matlab
from rayjobs.io.labels.placing import place
from rayjobs.io.labels.points_csv import read_points_csv
from rayjobs.io.labels.splits import Split, listed_splits, split_named, split_of_path, splits_serving
from rayjobs.io.labels.text_formats import read_text_labels
from rayjobs.io.labels.types import Fault, LabelledImage, LabelledSet, Points, Problem, describe_problems

Reader = Callable[[Folder, str], Iterator[Marks]]
Labels = dict[str, tuple[Marks, Points]]
"""By image path: what its label file says, and the heads that follow from that."""

# By file name or extension. Where two files label one image, the earlier reader wins.
_READERS: dict[str, Reader] = {
    "points.csv": read_points_csv,
    ".mat": read_matlab,
    ".xml": read_cvat,
    ".json": read_json_labels,
    ".txt": read_text_labels,
}
_LIST_EVERY_IMAGE = ("CVAT", "COCO")  # So an image that is still to be labelled looks like an empty one.
_EMPTY_FOLDER = "no_people"
_PEOPLE_FILE = "people.txt"
_S3_THREADS = 16
_FORMATS = (
    "points.csv (image, x, y), CVAT, LabelMe, Label Studio, COCO, YOLO, ShanghaiTech, UCF_CC_50, UCF-QNRF, "
    "WorldExpo'10, NWPU-Crowd and JHU-Crowd++"
)


def read_labelled(location: str, split: Split = "all") -> LabelledSet:
    """The labelled images of one split, in natural order of their paths. A folder without it gives what it has."""
    folder = Folder(location)
    with ThreadPoolExecutor(_S3_THREADS if storage.is_s3(folder.root) else 1) as pool:
        marked, problems = _read_label_files(folder, pool)
        labels = _labels_by_image(folder, marked, problems)
        splits = _splits(folder, labels)
        present = {splits[image] for image in labels}
        wanted = splits_serving(split, present) or _stand_ins(folder, split, splits, present, problems)
        chosen = [image for image in labels if splits[image] in wanted]
        if split == "train":
            scored = splits_serving("test", present) - wanted
            copies = _copies(folder, chosen, [image for image in labels if splits[image] in scored])
            problems += [Problem(Fault.TEST_COPY, folder.location(a), f"same as {b}") for a, b in copies.items()]
            chosen = [image for image in chosen if image not in copies]
        chosen.sort(key=_natural_order)
        placed = list(pool.map(lambda image: place(folder.location(image), *labels[image]), chosen))

    unlabelled = (image for image in folder.images if image not in labels and splits[image] in wanted | {None})
    problems += [Problem(Fault.NO_LABELS, folder.location(image)) for image in unlabelled]
    problems += [problem for _, found in placed for problem in found]
    if not (images := tuple(image for image, _ in placed if image)):
        raise _nothing_usable(folder, problems)
    formats = dict.fromkeys(labels[image][0].format for image in chosen)
    return LabelledSet(images, " + ".join(formats), tuple(problems))


def read_mixed(locations: Sequence[str], split: Split, on_warning: Callable[[str], None]) -> list[LabelledImage]:
    """The images of several folders together. One that two folders both hold counts once."""
    images: dict[str, LabelledImage] = {}
    for location in locations:
        labelled = read_labelled(location, split)
        for warning in labelled.warnings():
            on_warning(warning)
        images |= {image.image: image for image in labelled.images}
    return list(images.values())


def _read_label_files(folder: Folder, pool: ThreadPoolExecutor) -> tuple[list[Marks], list[Problem]]:
    def read(task: tuple[Reader, str]) -> list[Marks] | Problem:
        reader, path = task
        try:
            return list(reader(folder, path))
        except DocumentError as error:
            if reader is read_points_csv:  # Typed by the user, who would rather mend a line than lose the file.
                raise
            return Problem(Fault.UNREADABLE_LABELS, error.location, error.cause)
        except KeyError as error:
            return Problem(Fault.UNREADABLE_LABELS, folder.location(path), f"an entry has no {error}")
        except ValueError as error:
            return Problem(Fault.UNREADABLE_LABELS, folder.location(path), str(error))
        except (TypeError, AttributeError, IndexError, OverflowError) as error:
            return Problem(Fault.UNREADABLE_LABELS, folder.location(path), f"a value has the wrong form ({error})")

    files = [(PurePosixPath(path.lower()), path) for path in folder.sizes]
    tasks = [
        (reader, path) for key, reader in _READERS.items() for file, path in files if key in (file.name, file.suffix)
    ]
    results = list(pool.map(read, tasks))
    marked = [marks for result in results if isinstance(result, list) for marks in result]
    labelled = {marks.image for marks in marked}
    marked += [
        Marks(format="no people", label_file=image, name=image, image=image)
        for image in folder.images
        if image not in labelled and _EMPTY_FOLDER in f"{PurePosixPath(folder.root).name}/{image}".lower().split("/")
    ]
    return marked, [result for result in results if isinstance(result, Problem)]


def _labels_by_image(folder: Folder, marked: list[Marks], problems: list[Problem]) -> Labels:
    people_file = folder.file(_PEOPLE_FILE)
    listed = read_text(folder.location(people_file), MIB).splitlines() if people_file else None
    drawings = {marks.label_file for marks in zone_drawings(marked, listed)}
    problems += [Problem(Fault.OUTLINES_ONLY, folder.location(file)) for file in sorted(drawings)]
    by_format = defaultdict(list)
    for marks in marked:
        if marks.label_file not in drawings:
            by_format[marks.format].append(marks)
    labels: Labels = {}
    for group in by_format.values():
        try:
            people = choose_labels(group, listed)
        except ValueError as error:
            raise DocumentError(folder.root, str(error)) from error
        for label, number in ignored_labels(group, people).most_common():
            problems.append(Problem(Fault.NOT_PEOPLE, repr(label), f"{number} marks"))
        for marks in group:
            if marks.image is None:
                detail = f"no single image matches {marks.name!r}"
                problems.append(Problem(Fault.NO_IMAGE, folder.location(marks.label_file), detail))
                continue
            heads, location = head_points(marks, people), folder.location(marks.image)
            first, first_heads = labels.setdefault(marks.image, (marks, heads))
            if len(first_heads) != len(heads):
                detail = f"{len(first_heads)} in {first.label_file}, {len(heads)} in {marks.label_file}"
                problems.append(Problem(Fault.LABELLED_TWICE, location, detail))
            if first is marks:
                problems += _doubts(location, marks, people)
    return labels


def _doubts(location: str, marks: Marks, people: PeopleLabels) -> Iterator[Problem]:
    """Reasons why the image may hold more people than its labels give."""
    if not people.boxes.isdisjoint(marks.crowd_labels):
        yield Problem(Fault.UNCOUNTED_CROWD, location)
    if marks.unread_shapes:
        yield Problem(Fault.UNREAD_SHAPES, location, ", ".join(sorted(marks.unread_shapes)))
    elif marks.format in _LIST_EVERY_IMAGE and not (marks.points or marks.boxes or marks.crowd_labels):
        yield Problem(Fault.NO_MARKS, location)


def _splits(folder: Folder, labels: Labels) -> dict[str, str | None]:
    splits: dict[str, str | None] = {image: split_of_path(image) for image in folder.images}
    for image, (marks, _) in labels.items():
        from_file = split_named(marks.split, PurePosixPath(marks.label_file).stem) or split_of_path(marks.label_file)
        splits[image] = splits[image] or from_file
    return splits | listed_splits(folder)


def _stand_ins(
    folder: Folder, split: Split, splits: dict[str, str | None], present: set[str | None], problems: list[Problem]
) -> set[str | None]:
    """The labelled splits to read in place of one that the folder lacks, unless it lacks only that split's labels."""
    if not present or any(problem.kind is Fault.UNREADABLE_LABELS for problem in problems):
        raise _nothing_usable(folder, problems)
    if unlabelled := [image for image in folder.images if splits_serving(split, {splits[image]})]:
        raise DocumentError(folder.root, f"has no labels for its {split} images, such as {unlabelled[0]}")
    if present == {None}:
        return present
    used = present - {"test"} or present
    names = " and ".join(sorted(name or "other" for name in used))
    problems.append(Problem(Fault.NO_SPLIT, folder.root, f"no {split} images, so its {names} images are used"))
    return used


def _copies(folder: Folder, images: list[str], others: list[str]) -> dict[str, str]:
    """Each of `images` that has the same bytes as one of `others`, with that one."""

    def digests(paths: list[str]) -> Iterator[tuple[bytes, str]]:
        for path in paths:
            if folder.sizes[path] in shared_sizes:
                yield hashlib.sha256(storage.read_bytes(folder.location(path))).digest(), path

    shared_sizes = {folder.sizes[path] for path in images} & {folder.sizes[path] for path in others}
    originals = dict(digests(others))
    return {path: originals[digest] for digest, path in digests(images) if digest in originals}


def _natural_order(path: str) -> list[str | int]:
    """frame_2 before frame_10, so that the frames of a video keep their order."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path))]


def _nothing_usable(folder: Folder, problems: list[Problem]) -> JobError:
    if causes := describe_problems(problem for problem in problems if problem.kind is not Fault.NO_LABELS):
        return DocumentError(folder.root, f"has no usable labelled images: {'. '.join(causes)}")
    if storage.exists(folder.root):
        return DocumentError(folder.root, "is a file: give the folder that holds the labels and the images")
    if not folder.sizes:
        return DocumentError(folder.root, "does not exist, or is empty")
    found = f"{len(folder.images)} images but no labels" if folder.images else "no images"
    return DocumentError(folder.root, f"has {found}. The formats that are recognised: {_FORMATS}")
