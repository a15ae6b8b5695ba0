"""What a worker makes of one counted frame: its feed, its zones and its pictures."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crowd.counter import Count
from crowd.errors import CrowdError
from crowd.feeds import glance
from crowd.intervals import Estimate
from crowd.maps import block_sums
from crowd.zones import Layout, Measures, ZoneMeter
from rayjobs.answers.cameras import Cameras
from rayjobs.errors import BadInputError
from rayjobs.io import storage
from rayjobs.io.frames import Frame
from rayjobs.io.pictures import safe_name, to_jpeg, to_npy

ESTIMATE_COLUMNS = ("count_low", "count_high", "scale")
SPOT_COLUMNS = ("densest_per_m2", "densest_x", "densest_y")
FILE_COLUMNS = ("density_file", "overlay_file")
COLUMNS = pa.schema(
    [
        ("count", pa.float64()),
        *((name, pa.float64()) for name in ESTIMATE_COLUMNS),
        ("feed", pa.string()),
        ("fingerprint", pa.binary()),
        ("recorded", pa.string()),
        ("zones", pa.list_(pa.struct({"zone": pa.string(), "count": pa.float64(), "people_per_m2": pa.float64()}))),
        *((name, pa.float64()) for name in SPOT_COLUMNS),
        *((name, pa.string()) for name in FILE_COLUMNS),
    ]
)

VIDEO_BLOCK_PX = 4  # At full size, an hour of 1080p at one frame a second would be 30 GB of maps.


class RowMaker:
    """pictures_in: the output folder, if maps and overlays are wanted."""

    def __init__(self, cameras: Cameras, pictures_in: str | None) -> None:
        self._cameras, self._pictures_in = cameras, pictures_in
        self._entries = lru_cache(256)(cameras.zone_entries)
        self._meter = lru_cache(64)(self._make_meter)

    def _make_meter(self, entries: tuple[int, ...], width: int, height: int) -> tuple[Layout, ZoneMeter]:
        assert self._cameras.plan is not None
        layout = self._cameras.plan.layout(entries)
        try:
            return layout, ZoneMeter(layout, width, height)
        except CrowdError as error:
            raise BadInputError("zones_misfit", str(error)) from error

    def row(self, frame: Frame, counted: Estimate) -> dict[str, Any]:
        """The values of COLUMNS. Zones and pictures need a `Count`."""
        seen = glance(frame.pixels, reduction=frame.picture.shape[0] / len(frame.pixels))
        layout, measures = Layout(), Measures(counted.count, [], None)
        density = counted.density if isinstance(counted, Count) else np.empty((0, 0), np.float32)
        if entries := self._entries(frame.source):
            layout, meter = self._meter(entries, density.shape[1], density.shape[0])
            measures = meter.measure(density)
            if not layout.ignore:  # To the last digit as without zones.
                measures = replace(measures, count=counted.count)
            elif self._pictures_in:
                density = meter.without_ignored(density)
        kept = replace(counted, count=measures.count)
        row = {
            "count": round(measures.count, 3),
            "count_low": kept.count_low and round(kept.count_low, 3),
            "count_high": kept.count_high and round(kept.count_high, 3),
            "scale": round(counted.scale, 4),
            "feed": seen.feed,
            "fingerprint": seen.fingerprint,
            "recorded": frame.recorded and frame.recorded.isoformat(),
            "zones": [
                {"zone": zone.zone, "count": round(zone.count, 4), "people_per_m2": _rounded(zone.people_per_m2)}
                for zone in measures.zones
            ],
        }
        if spot := measures.densest:
            row |= zip(SPOT_COLUMNS, (round(spot.people_per_m2, 3), round(spot.x), round(spot.y)), strict=True)
        if self._pictures_in:
            caption = (
                f"{measures.count:,.0f} people" if seen.feed == "live" else f"No count: the picture is {seen.feed}"
            )
            row |= _save_pictures(self._pictures_in, frame, density, caption, layout, measures)
        return row


def _rounded(value: float | None) -> float | None:
    return value and float(f"{value:.6g}")


def _save_pictures(
    out: str, frame: Frame, density: NDArray[np.float32], caption: str, layout: Layout, measures: Measures
) -> dict[str, str]:
    from crowd.pictures import overlay

    picture = overlay(frame.pixels, density, caption, layout, measures.zones, measures.densest)
    name = safe_name(frame.source)
    if frame.time_s is not None:
        name, density = f"{name}/{frame.frame:08}", block_sums(density, VIDEO_BLOCK_PX)
    files = f"density/{name}.npy", f"overlays/{name}.jpg"
    storage.write_bytes(storage.join(out, files[0]), to_npy(density))
    storage.write_bytes(storage.join(out, files[1]), to_jpeg(picture))
    return dict(zip(FILE_COLUMNS, files, strict=True))
