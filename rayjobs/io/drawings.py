"""Zones drawn in LabelMe or CVAT."""

import logging
import math
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from crowd.ground import Points
from crowd.zones import Layout, Zone

_log = logging.getLogger(__name__)
_CIRCLE = np.array([(math.cos(angle), math.sin(angle)) for angle in np.linspace(0, math.tau, 64, endpoint=False)])
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


@dataclass(frozen=True)
class Drawing:
    picture: str
    """The name of the picture that was drawn on, with forward slashes."""
    layout: Layout


def to_points(value: ArrayLike) -> Points:
    """Pairs of finite numbers, or a ValueError."""
    try:
        points = np.array(value, np.float64)
    except TypeError, ValueError:
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise ValueError(f"expected points as [[x, y], ...], got {value!r:.60}")
    return tuple((x, y) for x, y in points.tolist())


def from_labelme(document: dict[str, Any], file: str) -> list[Drawing]:
    """Polygons, rectangles and circles, each named by its label. The picture's path is relative to `file`."""
    relative = str(document.get("imagePath") or "").replace("\\", "/")
    picture = posixpath.normpath(posixpath.join(posixpath.dirname(file), relative))
    size = _size(document.get("imageWidth"), document.get("imageHeight"))
    zones = []
    for shape in document["shapes"]:
        kind, points = shape.get("shape_type") or "polygon", np.array(to_points(shape["points"]))
        if kind == "circle":
            points = points[0] + _CIRCLE * np.linalg.norm(points[1] - points[0])
        elif kind == "rectangle" and len(points) == 2:
            points = _rectangle(points)
        elif kind not in ("polygon", "rectangle", "oriented_rectangle"):
            _log.warning("%s: the %s %r is not an outline, so it is no zone", picture, kind, shape["label"])
            continue
        zones.append(Zone(str(shape["label"]).strip(), to_points(points), drawn_on=size))
    return _drawings(picture, zones)


def from_cvat(root: Element) -> list[Drawing]:
    """Polygons, boxes and ellipses of "CVAT for images" or, from each track's first frame, "CVAT for video"."""
    drawings = []
    for image in root.iterfind("image"):
        picture, size = image.get("name", ""), _size(image.get("width"), image.get("height"))
        drawings += _drawings(picture, _cvat_zones(picture, ((shape, shape) for shape in image), size))
    video = root.findtext("meta//source") or ""
    size = _size(root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height"))
    tracks = ((track, track[0]) for track in root.iterfind("track") if len(track))
    return drawings + _drawings(video, _cvat_zones(video, tracks, size))


def _cvat_zones(
    picture: str, shapes: Iterable[tuple[Element, Element]], size: tuple[float, float] | None
) -> list[Zone]:
    zones = []
    for labelled, shape in shapes:
        extras = {extra.get("name", "").lower(): (extra.text or "").strip() for extra in shape.iterfind("attribute")}
        label = labelled.attrib["label"].strip()
        name = label if _is_ignored(label) else extras.get("name") or label
        if shape.tag == "polygon":
            points = np.array(to_points([pair.split(",") for pair in shape.attrib["points"].split(";")]))
        elif shape.tag == "box":
            points = _rectangle(_pairs(shape, "xtl", "ytl", "xbr", "ybr"))
        elif shape.tag == "ellipse":
            centre, radii = _pairs(shape, "cx", "cy", "rx", "ry")
            points = centre + _CIRCLE * radii
        else:
            _log.warning("%s: the %s %r is not an outline, so it is no zone", picture, shape.tag, name)
            continue
        if turn := math.radians(float(shape.get("rotation", 0))):  # Clockwise on the screen, about the centre.
            centre = points.mean(axis=0)
            points = centre + (points - centre) @ [[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]]
        # CVAT writes an attribute's default, 0, on every shape for which none was typed.
        zones.append(Zone(name, to_points(points), float(extras.get("area_m2") or 0) or None, size))
    return [replace(zone, area_m2=_whole_area(zone.name, zones)) for zone in zones]


def _whole_area(name: str, zones: list[Zone]) -> float | None:
    """Shapes of one name are one zone, and each gives its own area."""
    areas = [zone.area_m2 for zone in zones if zone.name == name]
    if any(areas) and not all(areas):
        raise ValueError(f"only some of the shapes named {name!r} have an area_m2: give each its own")
    return sum(filter(None, areas)) or None


def _is_ignored(label: str) -> bool:
    return label.lower().startswith("ignore")


def _pairs(shape: Element, *names: str) -> np.ndarray:
    return np.array([float(shape.attrib[name]) for name in names]).reshape(-1, 2)


def _rectangle(opposite_corners: np.ndarray) -> np.ndarray:
    return np.asarray(opposite_corners.mean(axis=0) + _SQUARE * np.ptp(opposite_corners, axis=0) / 2)


def _size(width: Any, height: Any) -> tuple[float, float] | None:
    return (float(width), float(height)) if float(width or 0) > 0 and float(height or 0) > 0 else None


def _drawings(picture: str, zones: list[Zone]) -> list[Drawing]:
    """One drawing, or none for a picture that was left blank."""
    ignored = tuple(zone for zone in zones if _is_ignored(zone.name))
    layout = Layout(tuple(zone for zone in zones if zone not in ignored), ignored)
    return [Drawing(picture.replace("\\", "/"), layout)] if zones else []
