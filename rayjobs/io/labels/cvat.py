"""CVAT for images 1.1."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from rayjobs.io.documents import read_xml
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import Marks, as_canvas, as_point, enclosing_box


def read_cvat(folder: Folder, path: str) -> Iterator[Marks]:
    root = read_xml(folder.location(path))
    if root.tag != "annotations":
        return
    if root.find("track") is not None:
        raise ValueError('it is a "CVAT for video" export; export the task as "CVAT for images"')
    declared = frozenset(name.text or "" for name in root.iterfind("meta//labels/label/name"))
    for image in root.iterfind("image"):
        name, subset = image.attrib["name"], image.get("subset")
        marks = Marks(
            format="CVAT",
            label_file=path,
            name=name,
            image=folder.image_named(name, path, subset),
            canvas=as_canvas(image.get("width"), image.get("height")),
            declared_labels=declared,
            split=subset,
        )
        for shape in image:
            _add_shape(marks, shape)
        yield marks


def _add_shape(marks: Marks, shape: Element) -> None:
    label, values = shape.get("label", ""), shape.attrib
    if shape.tag == "points":
        marks.points += [(label, point) for point in _corners(shape)]
    elif shape.tag == "polygon":
        marks.add_polygon(label, _corners(shape))
    elif shape.tag == "box":
        marks.boxes.append((label, enclosing_box([(values["xtl"], values["ytl"]), (values["xbr"], values["ybr"])])))
    elif shape.tag == "ellipse":
        (x, y), (rx, ry) = as_point(values["cx"], values["cy"]), as_point(values["rx"], values["ry"])
        marks.boxes.append((label, (x - rx, y - ry, x + rx, y + ry)))
    elif shape.tag == "mask":
        (x, y), (width, height) = as_point(values["left"], values["top"]), as_point(values["width"], values["height"])
        marks.boxes.append((label, (x, y, x + width, y + height)))
    elif shape.tag != "tag":  # A tag describes the whole image.
        marks.unread_shapes.add(shape.tag)


def _corners(shape: Element) -> list[tuple[float, float]]:
    pairs = (pair.partition(",") for pair in shape.attrib["points"].split(";") if pair.strip())
    return [as_point(x, y) for x, _, y in pairs]
