"""The private record of a scan: Parquet parts that workers append whole, and from which tables are published.

A frame may be written twice, by a retried task or a second run on the same folder. Reading settles it: of a file's
rows only those of its latest version count, and of a frame's only the latest run's, a result before a failure.
"""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rayjobs.io import storage
from rayjobs.io.frames import Piece, source_name
from rayjobs.io.storage import Entry
from rayjobs.io.tables import FetchedParquet, write_parquet

PLACE = [("source", pa.string()), ("frame", pa.int64()), ("time_s", pa.float64())]
SIZE = [("width", pa.int64()), ("height", pa.int64())]
OUTCOME = [("status", pa.string()), ("error", pa.string())]
BOOKKEEPING = [("version", pa.string()), ("frames_in_file", pa.int64()), ("run", pa.int64())]
_KEYS = [*PLACE[:2], OUTCOME[0], *BOOKKEEPING]  # All that settling needs.

MAX_LOOSE_PARTS = 64
MERGED_PART_ROWS = 1 << 18


def _schema(columns: pa.Schema) -> pa.Schema:
    return pa.schema([*PLACE, *SIZE, *columns, *OUTCOME, *BOOKKEEPING])


def append(out: str, rows: Sequence[Mapping[str, Any]], columns: pa.Schema) -> None:
    if rows:
        _write_part(out, pa.Table.from_pylist(rows, _schema(columns)))


def _write_part(out: str, table: pa.Table) -> None:
    write_parquet(storage.join(out, "parts", f"{uuid.uuid4().hex}.parquet"), table)


def _parts(out: str) -> Iterator[str]:
    """Not the files that a user keeps in a folder of the same name."""
    found = (entry.location for entry in storage.walk(storage.join(out, "parts")))
    return filter(re.compile(r"/parts/[0-9a-f]{32}\.parquet$").search, found)


def is_empty(out: str) -> bool:
    return next(_parts(out), None) is None


def _fetch_parts(out: str) -> list[FetchedParquet]:
    while True:
        parts = list(_parts(out))
        # A part that is missing has just been merged into a new one by another run.
        with suppress(FileNotFoundError), ThreadPoolExecutor(16) as pool:
            return list(pool.map(FetchedParquet, parts))


def _decode(parts: list[FetchedParquet], fields: Iterable[pa.Field]) -> pa.Table:
    pa.default_memory_pool().release_unused()
    schema = pa.schema(fields)
    tables = [part.read(schema.names) for part in parts]
    return pa.concat_tables([schema.empty_table(), *tables], promote_options="default")


def _settle(table: pa.Table) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The index of one row a frame, sorted, and for each the number of its file."""
    files = pc.rank(table["source"], tiebreaker="dense").to_numpy().astype(np.int64)
    versions = pc.rank(table["version"], tiebreaker="dense").to_numpy()
    frames, runs = table["frame"].to_numpy(), table["run"].to_numpy()
    latest_version = np.zeros(len(table) + 1, versions.dtype)
    oldest_first = np.argsort(runs, kind="stable")
    latest_version[files[oldest_first]] = versions[oldest_first]  # Of several assignments, the last stays.
    order = np.lexsort((~_is_ok(table), -runs, frames, files))
    order = order[versions[order] == latest_version[files[order]]]
    order = order[(np.diff(files[order], prepend=-1) != 0) | (np.diff(frames[order], prepend=-1) != 0)]
    return order, files[order]


def _is_ok(table: pa.Table) -> NDArray[np.bool_]:
    return pc.equal(table["status"], "ok").to_numpy()


@dataclass(frozen=True)
class Done:
    """What earlier runs finished. Files are known by a hash of name and version, to keep a million of them small."""

    whole: set[int]
    in_part: dict[int, frozenset[int]]
    runs: int

    def remainder(self, entry: Entry) -> Piece | None:
        key = hash((source_name(entry.location), entry.version))
        return None if key in self.whole else Piece(entry, skip=self.in_part.get(key, frozenset()))


def read_done(out: str) -> Done:
    table = _decode(_fetch_parts(out), _KEYS)
    order, files = _settle(table)
    done = Done(set(), {}, pc.max(table["run"]).as_py() or 0)
    is_ok = _is_ok(table)[order]
    order, files = order[is_ok], files[is_ok]
    _, starts, counts = np.unique(files, return_index=True, return_counts=True)
    frames, firsts = table["frame"].to_numpy()[order], order[starts]
    batches = table.select(["source", "version"]).to_batches(1 << 14)
    names = (name for batch in batches for name in zip(*batch.to_pydict().values(), strict=True))
    keys = np.fromiter(map(hash, names), np.int64, len(table))[firsts]
    is_whole = counts == table["frames_in_file"].to_numpy()[firsts]
    del table, batches
    pa.default_memory_pool().release_unused()
    done.whole.update(keys[is_whole].tolist())
    for key, start, count in zip(keys[~is_whole].tolist(), starts[~is_whole], counts[~is_whole], strict=True):
        done.in_part[key] = frozenset(frames[start : start + count].tolist())
    return done


def read_rows(out: str, columns: pa.Schema) -> pa.Table:
    """The settled rows with their bookkeeping. Merges the parts when they have become many."""
    parts, schema = _fetch_parts(out), _schema(columns)
    order = _settle(_decode(parts, _KEYS))[0]
    # A column at a time: sorting a whole table would hold it three times over.
    table = pa.table([_decode(parts, [field])[0].take(order) for field in schema], schema=schema)
    locations = [part.location for part in parts]
    del parts
    pa.default_memory_pool().release_unused()
    if len(locations) > MAX_LOOSE_PARTS + len(table) // MERGED_PART_ROWS:
        for start in range(0, len(table), MERGED_PART_ROWS):
            _write_part(out, table.slice(start, MERGED_PART_ROWS))
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(storage.delete, locations))
    return table
