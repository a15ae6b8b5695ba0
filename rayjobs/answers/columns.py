"""Arrow columns as NumPy arrays and as text, for tables of millions of rows."""

from datetime import UTC, datetime, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rayjobs.io.clock import time_zone

_QUARTER_HOUR_S = 900  # Clocks change only on one.


def numbers(table: pa.Table, name: str) -> NDArray[np.float64]:
    """A column with NaN for null, and times as seconds since 1970. A column that is not there is all NaN."""
    if name not in table.column_names:
        return np.full(len(table), np.nan)
    column, per_second = table[name], 1
    if pa.types.is_timestamp(column.type):
        column, per_second = column.cast(pa.int64()), {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy() / per_second)


def encoded(table: pa.Table, name: str) -> tuple[NDArray[np.intp], pa.Array]:
    """A text column as indices into its distinct values, in order of appearance. Null, or no column, is ''."""
    column = table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table), pa.string())])
    found = column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    return found.indices.to_numpy().astype(np.intp), found.dictionary


def categories(table: pa.Table, name: str) -> tuple[NDArray[np.intp], list[str]]:
    """`encoded` with the distinct values as a list, for a column that has few."""
    codes, distinct = encoded(table, name)
    return codes, distinct.to_pylist()


def files_of(table: pa.Table) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each row's file, numbered from 0, and each file's first row. Sorted rows make a copy of the names needless."""
    is_first = np.ones(len(table), bool)
    is_first[1:] = pc.not_equal(table["source"][1:], table["source"][:-1]).to_numpy()
    return is_first.cumsum() - 1, np.flatnonzero(is_first)


def rows_of_frames(details: pa.Table, frames: pa.Table) -> NDArray[np.intp]:
    """For each row of `details`, such as a zone or a box, the row of `frames` with its source and frame, or -1."""
    source_of, sources = encoded(frames, "source")
    own_sources = pc.index_in(details["source"].cast(sources.type), sources).fill_null(-1).to_numpy()
    keys, wanted = (
        (codes.astype(np.int64) << 32) + np.nan_to_num(numbers(table, "frame")).astype(np.int64)
        for codes, table in ((source_of, frames), (own_sources, details))
    )
    if not len(keys):
        return np.full(len(wanted), -1)
    by_key = np.argsort(keys, kind="stable")
    rows = by_key[np.searchsorted(keys[by_key], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def equals(table: pa.Table, name: str, value: str) -> NDArray[np.bool_]:
    """Which rows of a text column hold the value. None does if the column is not there."""
    codes, distinct = categories(table, name)
    return np.array([text == value for text in distinct], bool)[codes]


def timestamps(seconds: NDArray[np.float64], zone_name: str) -> pa.Array:
    """Seconds since 1970, or NaN, as a column of times."""
    unknown = np.isnan(seconds)
    milliseconds = np.round(np.where(unknown, 0, seconds) * 1000).astype(np.int64)
    return pa.array(milliseconds, pa.timestamp("ms", zone_name), mask=unknown)


def zone_name_of(table: pa.Table) -> str:
    """The time zone in which a table of counts gives its capture times."""
    kind = table["captured_at"].type if "captured_at" in table.column_names else None
    return getattr(kind, "tz", None) or "UTC"


def with_iso_times(table: pa.Table) -> pa.Table:
    """The table with its times as `2025-06-30 18:00:00+01:00`, for CSV."""
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            table = table.set_column(index, field.name, _iso(numbers(table, field.name), time_zone(field.type.tz)))
    return table


def _iso(seconds: NDArray[np.float64], zone: tzinfo) -> pa.Array:
    # Arrow's own formatting needs the system's time zone files, which slim containers lack.
    unknown = np.isnan(seconds)
    seconds = np.where(unknown, 0, seconds)
    quarters, quarter_of_row = np.unique(seconds // _QUARTER_HOUR_S, return_inverse=True)
    moments = [datetime.fromtimestamp(quarter * _QUARTER_HOUR_S, UTC).astimezone(zone) for quarter in quarters]
    offsets_s = np.array([moment.replace(tzinfo=UTC).timestamp() - moment.timestamp() for moment in moments])
    suffixes = pa.array([moment.isoformat()[19:] for moment in moments], pa.string())
    local = pa.array(np.round((seconds + offsets_s[quarter_of_row]) * 1000).astype("datetime64[ms]"), mask=unknown)
    if not (seconds % 1).any():
        local = local.cast(pa.timestamp("s"))
    return pc.binary_join_element_wise(local.cast(pa.string()), suffixes.take(quarter_of_row), "")
