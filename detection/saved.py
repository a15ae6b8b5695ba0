"""A detector as bytes: one safetensors file whose header also holds its spec. Reading the spec needs no torch."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from detection.detectors.spec import DetectorSpec
from detection.errors import DetectionError

FORMAT = 1
HEADER_KEY = "headcount-detector"


def to_safetensors(arrays: Mapping[str, NDArray], key: str, record: str) -> bytes:
    """safetensors writes an array's memory as it lies, so one that is not in row order would come back scrambled."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, {key: record})


def read_record(data: bytes, key: str, newest_format: int) -> dict[str, Any] | None:
    """The JSON that a safetensors header holds under a key, if any. `data` may end after the header."""
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        record = dict(json.loads(header["__metadata__"][key]))
        is_newer = record["format"] > newest_format
    except ValueError, KeyError, TypeError:
        return None
    if is_newer:
        raise DetectionError(f"it was saved by a newer headcount (format {record['format']}): upgrade")
    return record


@dataclass(frozen=True)
class SavedDetector:
    """`spec` is what to run it with, and may ask for another label or size than the one in `data`."""

    data: bytes
    spec: DetectorSpec

    @classmethod
    def pack(cls, spec: DetectorSpec, arrays: Mapping[str, NDArray]) -> Self:
        record = json.dumps({"format": FORMAT, "spec": asdict(spec)})
        return cls(to_safetensors(arrays, HEADER_KEY, record), spec)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        record = read_record(data, HEADER_KEY, FORMAT)
        if record is None:
            raise DetectionError("it is not a detector saved by headcount")
        return cls(data, DetectorSpec(**record["spec"] | {"classes": tuple(record["spec"]["classes"])}))

    def arrays(self) -> dict[str, NDArray]:
        try:
            return safetensors.numpy.load(self.data)
        except safetensors.SafetensorError as error:
            raise DetectionError("the detector's file is cut short or damaged") from error

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def used_for(self, label: str | None, size: int | None) -> Self:
        """None keeps what it was saved with."""
        if label and self.spec.tuned and label.casefold() != self.spec.label.casefold():
            raise DetectionError(
                f"it was fine-tuned to find '{self.spec.label}' and nothing else: for '{label}', use its source"
            )
        size = self.spec.size if size is None else size
        return replace(self, spec=replace(self.spec, label=label or self.spec.label, size=size))

    def tuned(self, weights: Mapping[str, NDArray]) -> Self:
        """With some weights replaced by fine-tuned ones."""
        return self.pack(replace(self.spec, tuned=True), self.arrays() | dict(weights))
