"""Result tables as Parquet and CSV, each published in one write."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from rayjobs.errors import JobError
from rayjobs.io import storage

_LARGEST_IN_MEMORY = 16 << 20  # Bytes. A larger file is drafted on disk.


@contextmanager
def _published(location: str) -> Iterator[IO[bytes]]:
    with SpooledTemporaryFile(_LARGEST_IN_MEMORY) as draft:
        yield draft
        storage.write_file(location, draft)


def write_parquet(location: str, table: pa.Table) -> None:
    with _published(location) as sink:
        pq.write_table(table, sink, compression="zstd", row_group_size=1 << 17)


class FetchedParquet:
    """A file held compressed in memory, whose columns are decoded when they are asked for."""

    def __init__(self, location: str) -> None:
        self.location = location
        data = storage.read_bytes(location)
        with self._blamed():
            self._file = pq.ParquetFile(pa.BufferReader(data))

    def read(self, columns: list[str] | None = None) -> pa.Table:
        with self._blamed():
            return self._file.read(columns, use_threads=False)  # Arrow's threads would each keep what they free.

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise JobError(f"{self.location} is not a readable Parquet file: {error}") from error


def read_parquet(location: str) -> pa.Table:
    return FetchedParquet(location).read()


def write_csv(location: str, table: pa.Table) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    inert = pa.table([_inert(column) for column in table.columns], names=table.column_names)
    with _published(location) as sink:
        sink.write(",".join(table.column_names).encode() + b"\n")  # Arrow would quote every name.
        pyarrow.csv.write_csv(inert, sink, pyarrow.csv.WriteOptions(include_header=False))


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    formula = r"^(\s*[=+\-@]|[\t\r])"
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    if is_text and pc.any(pc.match_substring_regex(column, formula)).as_py():
        return pc.replace_substring_regex(column, formula, r"'\1", max_replacements=1)
    return column
