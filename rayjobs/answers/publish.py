"""Turns the scan's rows into the tables that users read.

Cameras, clock times, frozen feeds and summaries are all decided here, on the whole sorted table. So they do not depend
on how the work was split, and a rerun can ask another question without counting again.
"""

import json
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crowd.feeds import FINGERPRINT_LENGTH, find_frozen
from rayjobs.answers.columns import equals, numbers, with_iso_times
from rayjobs.answers.rows import ESTIMATE_COLUMNS, FILE_COLUMNS, SPOT_COLUMNS
from rayjobs.answers.selection import Window
from rayjobs.answers.summary import Outage, Period, Summary, Threshold, examine, to_table
from rayjobs.answers.tracks import split_tracks
from rayjobs.io import storage
from rayjobs.io.tables import write_csv, write_parquet

FORMAT = 1

_ROWS_AT_ONCE = 1 << 14
_NOTES_KEY = b"headcount"
_COUNT_COLUMNS = ("source", "frame", "time_s", "width", "height", "count", "status", "error")
_CONTEXT_COLUMNS = ("camera", "captured_at", "feed")


@dataclass(frozen=True)
class Notes:
    """What a report needs to know of the last run, kept in the metadata of counts.parquet."""

    model: str | None = None
    zones: str | None = None
    pattern: str | None = None
    thresholds: tuple[Threshold, ...] = ()

    @classmethod
    def of(cls, counts: pa.Table) -> Notes:
        stored = json.loads((counts.schema.metadata or {}).get(_NOTES_KEY, "{}"))
        thresholds = tuple(Threshold(**fields) for fields in stored.get("thresholds", ()))
        return cls(stored.get("model"), stored.get("zones"), stored.get("pattern"), thresholds)


@dataclass(frozen=True)
class Answers:
    """Each table is also the file of that name."""

    counts: pa.Table
    zones: pa.Table | None  # None without a zones file.
    summary: pa.Table
    periods: pa.Table | None  # None without a threshold.
    outages: pa.Table
    untested: int  # Cameras and zones that lack the area or the times that a threshold needs.

    def write(self, out: str) -> None:
        for name in ("counts", "zones", "summary", "periods", "outages"):
            table, csv = getattr(self, name), storage.join(out, f"{name}.csv")
            if table is None:
                if name == "periods":  # An earlier run's would pass for this one's.
                    storage.delete(csv)
                continue
            if name in ("counts", "zones"):
                write_parquet(storage.join(out, f"{name}.parquet"), table)
            write_csv(csv, with_iso_times(table))


def with_frozen_feeds(rows: pa.Table) -> pa.Table:
    """rows: with cameras and capture times."""
    people, is_photo = numbers(rows, "count"), np.isnan(numbers(rows, "time_s"))
    prints = np.empty((len(rows), FINGERPRINT_LENGTH), np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        packed = rows["fingerprint"][start : start + _ROWS_AT_ONCE].fill_null(bytes(prints[0].nbytes)).to_pylist()
        prints[start : start + len(packed)] = np.frombuffer(b"".join(packed), "<f4").reshape(len(packed), -1)
    prints[~equals(rows, "feed", "live")] = np.nan
    frozen = np.zeros(len(rows), bool)
    for track in split_tracks(rows):
        own, photos = track.rows, is_photo[track.rows]
        # A stuck camera may stamp every photo with the same time, so only a video's repeats must last.
        frozen[own] = find_frozen(
            prints[own], people[own], np.where(photos, np.nan, track.seconds), track.comparable | photos
        )
    return rows.set_column(rows.column_names.index("feed"), "feed", pc.if_else(frozen, "frozen", rows["feed"]))


def within(rows: pa.Table, window: Window) -> pa.Table:
    """The rows captured in the window, and the failures whose time is not known."""
    if window == Window():
        return rows
    clock = numbers(rows, "captured_at")
    return rows.filter(
        (clock >= window.since) & (clock < window.until) | np.isnan(clock) & ~equals(rows, "status", "ok")
    )


def answer(rows: pa.Table, notes: Notes) -> Answers:
    """rows: with cameras, capture times and feeds."""
    used = [name for name in (*SPOT_COLUMNS, *FILE_COLUMNS) if rows[name].null_count < len(rows)]
    stored = json.dumps({"format": FORMAT, **asdict(notes)})
    counts = rows.select([*_COUNT_COLUMNS, *_CONTEXT_COLUMNS, *ESTIMATE_COLUMNS, *used]).replace_schema_metadata(
        {_NOTES_KEY: stored}
    )
    zones = _zones(rows) if notes.zones else None
    found = examine(split_tracks(counts, zones), notes.thresholds)
    return Answers(
        counts,
        zones,
        to_table(Summary, found.summaries, counts),
        to_table(Period, found.periods, counts) if notes.thresholds else None,
        to_table(Outage, found.outages, counts),
        found.untested,
    )


def _zones(rows: pa.Table) -> pa.Table:
    lists = rows["zones"].combine_chunks()
    frames = rows.select(["source", "frame", "time_s", *_CONTEXT_COLUMNS]).take(lists.value_parent_indices())
    found = lists.flatten()
    for place, field in enumerate(found.type):
        frames = frames.add_column(3 + place, field.name, found.field(place))
    return frames
