"""People in the named parts of a frame.

A pixel belongs to a polygon if its centre does, and a centre on an edge goes to the right or lower side. So polygons
that share an edge share no pixel, and zones that tile the frame sum to its count.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crowd.errors import CrowdError
from crowd.ground import Ground, Points, Spot, SpotFinder

_OVERSHOOT = 0.05  # Of a side. A hand overshoots the border a little; zones drawn for another resolution, a lot.
_SAME_SHAPE = 0.02


@dataclass(frozen=True)
class Zone:
    """A polygon of x, y in pixels of the upright frame, whose corners are (0, 0) and (width, height)."""

    name: str
    polygon: Points
    area_m2: float | None = None
    drawn_on: tuple[float, float] | None = None
    """The width and height of the picture that it was drawn on, which may be a resized frame."""

    def __post_init__(self) -> None:
        if not self.name.encode().strip():
            raise CrowdError("a zone has no name")
        if len(self.polygon) < 3:
            raise CrowdError(f"zone {self.name!r} has {len(self.polygon)} corners and needs at least 3")
        if self.area_m2 is not None and not self.area_m2 > 0:
            raise CrowdError(f"zone {self.name!r} needs a positive area_m2, got {self.area_m2}")

    def corners(self, width: int, height: int) -> NDArray[np.float64]:
        """(N, 2) corners in a frame of this size, or an error if the zone was not made for one."""
        corners, size = np.array(self.polygon, np.float64), np.array([width, height])
        if self.drawn_on is not None:
            scale = size / self.drawn_on
            if abs(scale[0] / scale[1] - 1) > _SAME_SHAPE:
                drawn = "{:g}x{:g}".format(*self.drawn_on)
                raise CrowdError(
                    f"zone {self.name!r} was drawn on a {drawn} picture, but the frame is {width}x{height}"
                )
            corners *= scale
        outside = (np.abs(corners / size - 0.5) > 0.5 + _OVERSHOOT).any(axis=1)
        if outside.any():
            x, y = corners[outside.argmax()]
            raise CrowdError(f"zone {self.name!r} has the corner ({x:g}, {y:g}) outside the {width}x{height} frame")
        return corners


@dataclass(frozen=True)
class Layout:
    """What is known of one camera's view. Polygons of the same name are parts of one zone."""

    zones: tuple[Zone, ...] = ()
    ignore: tuple[Zone, ...] = ()
    ground: Ground | None = None


@dataclass(frozen=True)
class ZoneCount:
    zone: str
    count: float
    people_per_m2: float | None


@dataclass(frozen=True)
class Measures:
    count: float
    """People outside the ignored areas."""
    zones: list[ZoneCount]
    densest: Spot | None


class ZoneMeter:
    """Measures the density maps of one layout and frame size.

    The flattened frame is cut once into stretches that no outline crosses. A map then costs one pass, however many
    zones there are.
    """

    def __init__(self, layout: Layout, width: int, height: int) -> None:
        outlines = {zone: _crossings(zone, width, height) for zone in (*layout.zones, *layout.ignore)}
        cuts = np.unique(np.concatenate([np.arange(height + 1) * width, *outlines.values()]))
        self._starts, self._lengths = cuts[:-1], np.diff(cuts)

        def inside(parts: Iterable[Zone]) -> NDArray[np.bool_]:
            found = np.zeros(len(self._starts), bool)
            for part in parts:
                found |= np.searchsorted(outlines[part], self._starts, "right") % 2 == 1
            return found

        self._kept = ~inside(layout.ignore)
        self._stretches: dict[str, NDArray[np.intp]] = {}
        self._areas: dict[str, float | None] = {}
        for name in dict.fromkeys(zone.name for zone in layout.zones):
            parts = [zone for zone in layout.zones if zone.name == name]
            self._stretches[name] = np.flatnonzero(inside(parts) & self._kept)
            self._areas[name] = parts[0].area_m2 or self._ground_area(name, layout.ground, width)
        self._spots = SpotFinder(layout.ground, width, height) if layout.ground else None

    def _ground_area(self, name: str, ground: Ground | None, width: int) -> float | None:
        if ground is None:
            return None
        stretches = self._stretches[name]
        top, left = np.divmod(self._starts[stretches].astype(np.float64), width)
        area = ground.area_m2(left, top, self._lengths[stretches].astype(np.float64), 1).sum()
        if np.isnan(area):
            raise CrowdError(f"zone {name!r} reaches the ground's horizon: draw it lower, or give its area_m2")
        return float(area) or None

    def without_ignored(self, density: NDArray[np.float32]) -> NDArray[np.float32]:
        """The (H, W) map with nobody in the ignored areas."""
        if self._kept.all():
            return density
        return np.asarray(density * np.repeat(self._kept, self._lengths).reshape(density.shape))

    def measure(self, density: NDArray[np.float32]) -> Measures:
        """density: (H, W) people per pixel."""
        people = np.add.reduceat(density.ravel(), self._starts).astype(np.float64)
        zones = []
        for name, area in self._areas.items():
            count = float(people[self._stretches[name]].sum())
            zones.append(ZoneCount(name, count, count / area if area else None))
        densest = self._spots.densest(self.without_ignored(density)) if self._spots else None
        return Measures(float(people[self._kept].sum()), zones, densest)


def _crossings(zone: Zone, width: int, height: int) -> NDArray[np.int64]:
    """Sorted indices into the flattened frame at which one alternately enters and leaves the zone."""
    corners = zone.corners(width, height)
    found = []
    for edge in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        (x0, y0), (x1, y1) = sorted(edge, key=lambda corner: corner[1])
        rows = np.arange(*_first_pixel_from(np.array([y0, y1]), height))
        x = x0 + (rows + 0.5 - y0) / (y1 - y0) * (x1 - x0)
        found.append(rows * width + _first_pixel_from(x, width))
    crossings = np.sort(np.concatenate(found))
    if not (crossings[1::2] > crossings[::2]).any():
        raise CrowdError(f"zone {zone.name!r} holds no pixel of the {width}x{height} frame: are its corners in pixels?")
    return crossings


def _first_pixel_from(positions: NDArray[np.float64], length: int) -> NDArray[np.int64]:
    # Rounding makes two zones agree on a shared edge even where one of them has an extra corner along it.
    return np.asarray(np.clip(np.ceil(np.round(positions - 0.5, 6)), 0, length), np.int64)
