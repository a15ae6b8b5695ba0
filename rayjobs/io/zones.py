"""Zones files: our JSON, or drawings from LabelMe or CVAT."""

import hashlib
import json
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any
from urllib.parse import unquote

from crowd.ground import Ground
from crowd.zones import Layout, Zone
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.documents import MIB, read_json, read_xml
from rayjobs.io.drawings import Drawing, from_cvat, from_labelme, to_points
from rayjobs.io.globs import SourceGlob
from rayjobs.io.runs import RUN_FILE

MAX_BYTES = 64 * MIB  # LabelMe embeds the picture.
MAX_CORNERS = 20_000  # For one camera.
_SAMPLE_NAME = re.compile(r"(?P<camera>.+)__[^_]+__f\d+\.jpg")  # As `cli frames` names its pictures.
_REMARKS = ("comment", "description", "note")


@dataclass(frozen=True)
class ZoneEntry:
    glob: SourceGlob
    layout: Layout
    camera: str | None = None


@dataclass(frozen=True)
class ZonePlan:
    """A zones file. Entries are ordered from the shortest glob to the longest, which is the most particular."""

    location: str
    entries: tuple[ZoneEntry, ...]

    @property
    def sha256(self) -> str:
        """Changes with what is measured, and not with how the file is spelled."""
        measured = [(entry.glob.text, astuple(entry.layout)) for entry in self.entries]
        return hashlib.sha256(json.dumps(measured).encode()).hexdigest()

    @property
    def knows_areas(self) -> bool:
        layouts = [entry.layout for entry in self.entries]
        return any(layout.ground or any(zone.area_m2 for zone in layout.zones) for layout in layouts)

    def matching(self, source: str, camera: str | None) -> tuple[int, ...]:
        """The indices of the entries that apply to a source."""
        return tuple(index for index, entry in enumerate(self.entries) if entry.glob.matches(source, camera))

    def layout(self, indices: Iterable[int]) -> Layout:
        """These entries together. Where two name a zone or give the ground, the more particular one holds."""
        whole = Layout()
        for part in (self.entries[index].layout for index in indices):
            renamed = {zone.name for zone in part.zones}
            kept = tuple(zone for zone in whole.zones if zone.name not in renamed)
            whole = Layout(kept + part.zones, whole.ignore + part.ignore, part.ground or whole.ground)
        return whole


def read_zones(location: str) -> ZonePlan:
    """Read a zones file, or a folder of LabelMe files."""
    location = storage.absolute(location)
    if location.lower().endswith((".json", ".xml")):
        files = [location]
    else:
        found = (entry.location for entry in storage.walk(location))
        files = sorted(file for file in found if _may_hold_zones(file.removeprefix(location)))
    entries, drawings = [], []
    for file in files:
        with _naming(file):
            document = _load(file)
            if isinstance(document, list):
                drawings += document
            else:
                entries += [_entry(glob, fields, file) for glob, fields in document.items() if glob not in _REMARKS]
    with _naming(location):
        entries += _bind(drawings)
        if not entries:
            raise ValueError("holds no zones; give a .json or .xml file, or a folder of them")
        for entry in entries:
            if sum(len(zone.polygon) for zone in entry.layout.zones + entry.layout.ignore) > MAX_CORNERS:
                raise ValueError(f"{entry.glob.text!r} has more than {MAX_CORNERS:,} corners")
    return ZonePlan(location, tuple(sorted(entries, key=lambda entry: (len(entry.glob.text), entry.glob.text))))


def _may_hold_zones(below_folder: str) -> bool:
    """LabelMe saves beside the pictures, where `cli frames` keeps its own record and desktops hide theirs."""
    is_other = "/." in below_folder or posixpath.basename(below_folder) == RUN_FILE
    return below_folder.lower().endswith((".json", ".xml")) and not is_other


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise JobError(f"{place}: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, JobError) as error:
        raise JobError(str(error) if str(error).startswith(place) else f"{place}: {error}") from error


def _load(file: str) -> dict[str, Any] | list[Drawing]:
    """The entries of our own JSON, or the drawings of a tool's file."""
    if file.lower().endswith(".xml"):
        return from_cvat(read_xml(file, MAX_BYTES))
    document = read_json(file, MAX_BYTES, object_pairs_hook=_without_repeats)
    if not isinstance(document, dict):
        raise ValueError('expected {"<glob of sources>": {"zones": {"<name>": {"polygon": [[x, y], ...]}}}}')
    return from_labelme(document, file) if isinstance(document.get("shapes"), list) else document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def _fields(value: Any, *known: str) -> dict[str, Any]:
    """An object's keys in lower case. An unknown one is refused, since a misspelt `ignore` would change the counts."""
    if not isinstance(value, dict):
        raise ValueError(f"expected an object with {' or '.join(known)}, got {value!r:.60}")
    fields = _without_repeats([(key.strip().lower(), item) for key, item in value.items()])
    if unknown := sorted(fields.keys() - {*known, *_REMARKS}):
        raise ValueError(f"unknown key {unknown[0]!r}; expected {', '.join(known)}")
    return {key: item for key, item in fields.items() if item is not None}


def _number(fields: dict[str, Any], key: str) -> float | None:
    if key not in fields:
        return None
    with _naming(key):
        if not math.isfinite(number := float(fields[key])):
            raise ValueError(f"expected a number, got {number}")
    return number


def _entry(glob: str, value: Any, file: str) -> ZoneEntry:
    with _naming(repr(glob)):
        fields = _fields(value, "zones", "ignore", "ground", "drawing", "camera")
        drawn = _drawn(storage.join(posixpath.dirname(file), fields["drawing"])) if "drawing" in fields else Layout()
        ignored = fields.get("ignore", {})
        if isinstance(ignored, list):
            ignored = {f"ignore {number}": area for number, area in enumerate(ignored, 1)}
        layout = Layout(
            _zones(fields.get("zones", {}), drawn.zones),
            _zones(ignored, drawn.ignore),
            _ground(fields["ground"]) if "ground" in fields else None,
        )
        return ZoneEntry(SourceGlob(glob), layout, str(fields["camera"]) if "camera" in fields else None)


def _drawn(file: str) -> Layout:
    with _naming(file):
        drawings = _load(file)
        if not isinstance(drawings, list) or len(drawings) != 1:
            raise ValueError("a drawing is a LabelMe or CVAT file with outlines on exactly one picture")
    return drawings[0].layout


def _zones(named: Any, drawn: tuple[Zone, ...]) -> tuple[Zone, ...]:
    if not isinstance(named, dict):
        raise ValueError(f'expected {{"<name>": {{"polygon": [[x, y], ...]}}}}, got {named!r:.60}')
    zones = list(drawn)
    for name, value in named.items():
        with _naming(f"zone {name!r}"):
            fields = _fields({"polygon": value} if isinstance(value, list) else value, "polygon", "area_m2")
            area_m2 = _number(fields, "area_m2")
            if "polygon" not in fields and any(zone.name == name for zone in drawn):
                zones = [replace(zone, area_m2=area_m2) if zone.name == name else zone for zone in zones]
            else:
                zones = [zone for zone in zones if zone.name != name]
                zones.append(Zone(name, to_points(fields["polygon"]), area_m2))
    return tuple(zones)


def _ground(value: Any) -> Ground:
    with _naming("ground"):
        fields = _fields(value, "pixels", "metres", "meters", "camera_height_m")
        metres = fields.get("meters") or fields["metres"]
        return Ground(to_points(fields["pixels"]), to_points(metres), _number(fields, "camera_height_m"))


def _bind(drawings: list[Drawing]) -> list[ZoneEntry]:
    """Find each drawing's sources from the name of the picture that it was drawn on."""
    folders = Counter(posixpath.dirname(drawing.picture) for drawing in drawings)
    entries: dict[str, ZoneEntry] = {}
    for drawing in drawings:
        folder, name = posixpath.split(drawing.picture)
        if sample := _SAMPLE_NAME.fullmatch(name):
            glob = unquote(sample["camera"])
        elif len(drawings) == 1:
            glob = "*"
        elif folders[folder] == 1 and folder.strip("./"):
            glob = posixpath.basename(folder)
        else:
            glob = posixpath.splitext(name)[0]
        if entries.setdefault(glob, ZoneEntry(SourceGlob(glob), drawing.layout)).layout != drawing.layout:
            raise ValueError(f"has different zones on two pictures of {glob!r}: keep one")
    return list(entries.values())
