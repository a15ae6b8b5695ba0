"""COCO, LabelMe, Label Studio and NWPU-Crowd, told apart by their keys."""

import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from statistics import fmean
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from rayjobs.io.documents import read_json
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import Marks, as_canvas, as_point, as_points, enclosing_box

Json = dict[str, Any]

_FACE_KEYPOINTS = {"head", "nose", "left_eye", "right_eye", "left_ear", "right_ear"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before the name of an uploaded file.


def read_json_labels(folder: Folder, path: str) -> Iterator[Marks]:
    document = read_json(folder.location(path))
    if isinstance(document, list):
        if any(isinstance(task, dict) and "data" in task for task in document):
            yield from (marks for task in document if (marks := _label_studio(folder, path, task)))
        elif any(isinstance(task, dict) and "annotation_id" in task for task in document):
            raise ValueError("it is Label Studio's JSON-MIN export; export the project as JSON")
    elif isinstance(document, dict):
        if document.keys() >= {"images", "annotations", "categories"}:
            yield from _coco(folder, path, document)
        elif "shapes" in document:
            yield _labelme(folder, path, document)
        elif "points" in document:
            yield _nwpu(folder, path, document)


def _coco(folder: Folder, path: str, document: Json) -> Iterator[Marks]:
    categories = {category["id"]: category for category in document["categories"]}
    declared = frozenset(str(category["name"]) for category in categories.values())
    subset = re.sub(r"^(instances|person_keypoints)_", "", PurePosixPath(path).stem)
    by_id = {
        image["id"]: Marks(
            format="COCO",
            label_file=path,
            name=image["file_name"],
            image=folder.image_named(image["file_name"], path, subset),
            canvas=as_canvas(image.get("width"), image.get("height")),
            declared_labels=declared,
            split=subset,
        )
        for image in document["images"]
    }
    for annotation in document["annotations"]:
        image_id, category_id = annotation["image_id"], annotation["category_id"]
        if category_id not in categories:
            raise ValueError(f"an annotation has category_id {category_id!r}, which is not among the categories")
        if image_id not in by_id:
            by_id[image_id] = Marks(format="COCO", label_file=path, name=f"image_id {image_id!r}", image=None)
        _add_coco_annotation(by_id[image_id], annotation, categories[category_id])
    yield from by_id.values()


def _add_coco_annotation(marks: Marks, annotation: Json, category: Json) -> None:
    label = str(category["name"])
    if annotation.get("iscrowd"):
        marks.crowd_labels.append(label)
        return
    values, names = annotation.get("keypoints") or [], category.get("keypoints") or []
    seen = {at // 3: as_point(*values[at : at + 2]) for at in range(0, len(values), 3) if values[at + 2]}
    face = [xy for index, xy in seen.items() if len(values) == 3 or set(names[index : index + 1]) & _FACE_KEYPOINTS]
    head = (fmean(x for x, _ in face), fmean(y for _, y in face)) if face else None
    if head and not annotation.get("bbox"):
        marks.points.append((label, head))
        return
    if head:
        marks.box_heads[len(marks.boxes)] = head
    x, y, width, height = map(float, annotation["bbox"])
    marks.boxes.append((label, enclosing_box([(x, y), (x + width, y + height)])))


def _labelme(folder: Folder, path: str, document: Json) -> Marks:
    file = PurePosixPath(path)
    name = document.get("imagePath") or file.stem
    marks = Marks(
        format="LabelMe",
        label_file=path,
        name=name,
        image=folder.image_at(str(file.with_suffix(""))) or folder.image_named(name, path),
        canvas=as_canvas(document.get("imageWidth"), document.get("imageHeight")),
    )
    for shape in document["shapes"]:
        label, kind = str(shape.get("label") or ""), shape.get("shape_type") or "polygon"
        corners = [as_point(x, y) for x, y in shape["points"]]
        if kind in ("point", "points"):
            marks.points += [(label, corner) for corner in corners]
        elif kind == "polygon":
            marks.add_polygon(label, corners)
        elif kind == "circle":  # Its centre, then a point on its rim.
            (x, y), radius = corners[0], math.dist(*corners)
            marks.boxes.append((label, (x - radius, y - radius, x + radius, y + radius)))
        elif kind in ("rectangle", "mask"):
            marks.boxes.append((label, enclosing_box(corners)))
        else:
            marks.unread_shapes.add(str(kind))
    return marks


def _label_studio(folder: Folder, path: str, task: Json) -> Marks | None:
    """None for a task that nobody finished: its image is unlabelled, not empty."""
    finished = [annotation for annotation in task.get("annotations") or [] if not annotation.get("was_cancelled")]
    if not finished:
        return None
    # Several labellers mark the same people, so one annotation is taken: the ground truth, else the latest.
    annotation = max(reversed(finished), key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
    names = [name for value in task["data"].values() if isinstance(value, str) for name in _label_studio_names(value)]
    image = next(filter(None, (folder.image_named(name, path) for name in names)), None)
    name = str(task["data"].get("image") or f"task {task.get('id')}")
    marks = Marks(format="Label Studio", label_file=path, name=name, image=image, normalised=True)
    # With a <Labels> tag beside the drawing tool, a shape's label is a second result with the same id.
    given_apart = {one.get("id"): one["value"]["labels"] for one in annotation["result"] if one["type"] == "labels"}
    for result in annotation["result"]:
        kind, value = result["type"].removesuffix("labels"), result.get("value") or {}
        label = str(next(iter(value.get(f"{kind}labels") or given_apart.get(result.get("id")) or []), ""))
        marks.canvas = as_canvas(result.get("original_width"), result.get("original_height")) or marks.canvas
        if kind == "keypoint":
            marks.points.append((label, _fractions(value["x"], value["y"])))
        elif kind == "rectangle":
            (x, y), (width, height) = _fractions(value["x"], value["y"]), _fractions(value["width"], value["height"])
            marks.boxes.append((label, enclosing_box([(x, y), (x + width, y + height)])))
        elif kind == "ellipse":
            (x, y), (rx, ry) = _fractions(value["x"], value["y"]), _fractions(value["radiusX"], value["radiusY"])
            marks.boxes.append((label, (x - rx, y - ry, x + rx, y + ry)))
        elif kind == "polygon":
            marks.add_polygon(label, [_fractions(x, y) for x, y in value["points"]])
        elif kind in ("brush", "bitmask", "vector"):  # Any other result is a choice, a text or a relation.
            marks.unread_shapes.add(kind)
    return marks


def _label_studio_names(address: str) -> list[str]:
    """The file names that an upload, a local-storage link or a URL may stand for."""
    url = urlsplit(address)
    name = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    return [name, _UPLOAD_PREFIX.sub("", PurePosixPath(name).name)]


def _fractions(x_percent: float, y_percent: float) -> tuple[float, float]:
    x, y = as_point(x_percent, y_percent)
    return x / 100, y / 100


def _nwpu(folder: Folder, path: str, document: Json) -> Marks:
    """The release repeats each point as a box. Its labelling tool, CCLabeler, marks a head with one or the other."""
    heads = [(point["x"], point["y"]) if isinstance(point, dict) else point for point in document["points"]]
    head_boxes = [box for box in document.get("boxes") or [] if isinstance(box, dict)]
    if document.get("human_num") != len(heads):
        heads += [((box["sx"] + box["ex"]) / 2, (box["sy"] + box["ey"]) / 2) for box in head_boxes]
    name = PurePosixPath(path).stem
    image = folder.image_named(name, path)
    return Marks(format="NWPU-Crowd", label_file=path, name=name, image=image, heads=as_points(heads))
