"""The job's folder that a report is about."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.csv

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.documents import read_json
from rayjobs.io.tables import read_parquet

_TEXT_COLUMNS = ("source", "camera", "zone", "status", "error", "feed", "image", "label")  # A zone may be named 007.


@dataclass(frozen=True)
class Folder:
    location: str
    settings: dict[str, Any]
    """From run.json."""

    def has(self, name: str) -> bool:
        return storage.exists(storage.join(self.location, name))

    def read(self, name: str) -> bytes:
        return storage.read_bytes(storage.join(self.location, name))

    def json(self, name: str) -> Any:
        return read_json(storage.join(self.location, name))

    def table(self, stem: str, *needed: str) -> pa.Table:
        """`stem.parquet`, or else `stem.csv`, which must have the `needed` columns."""
        name = f"{stem}.parquet" if self.has(f"{stem}.parquet") else f"{stem}.csv"
        location = storage.join(self.location, name)
        try:
            table = read_parquet(location) if name.endswith(".parquet") else _read_csv(location)
        except FileNotFoundError:
            raise JobError(f"{location} is not there yet: run the job to its end, then make the report") from None
        if missing := [column for column in needed if column not in table.column_names]:
            raise JobError(f"{location} has no column {missing[0]}: run the job again to write it afresh")
        return table

    def optional_table(self, stem: str, *needed: str) -> pa.Table | None:
        return self.table(stem, *needed) if self.has(f"{stem}.parquet") or self.has(f"{stem}.csv") else None


def _read_csv(location: str) -> pa.Table:
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(storage.read_bytes(location)),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(_TEXT_COLUMNS, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise JobError(f"{location} is not the table that the job wrote: {error}") from error
