"""A model as bytes: one safetensors file whose header also holds the config. Reading it needs no torch."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from crowd.config import ModelConfig
from crowd.errors import CrowdError

FORMAT = 1
MODEL_FILE = "model.safetensors"
MODEL_NAMES = ("fast", "paper", "best")

HEADER_KEY = "headcount"  # One key, because safetensors orders several at random and the hash would vary.

Ranges = Mapping[str, tuple[float, float]]  # The lowest and highest value that int8 must hold, by layer.


class SavedModel:
    """`int8_ranges` is empty unless 8-bit inference was found to keep this model's counts.

    `interval_width` is that of `crowd.intervals`, or None if the model was never validated.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            header_bytes = int.from_bytes(data[:8], "little")
            header = json.loads(data[8 : 8 + header_bytes])
            record = json.loads(header.pop("__metadata__")[HEADER_KEY])
            if record["format"] > FORMAT:
                raise CrowdError(f"the model was saved by a newer headcount (format {record['format']}): upgrade")
            if len(data) != 8 + header_bytes + max(tensor["data_offsets"][1] for tensor in header.values()):
                raise CrowdError("the model file is cut short or damaged")
            self.config = ModelConfig(**record["config"])
            self.int8_ranges: Ranges = {name: (low, high) for name, (low, high) in record["int8_ranges"].items()}
            width = record.get("interval_width")
            self.interval_width = None if width is None else float(width)
        except CrowdError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CrowdError("not a counting model saved by headcount") from error

    @classmethod
    def pack(
        cls,
        config: ModelConfig,
        arrays: Mapping[str, NDArray],
        int8_ranges: Ranges | None = None,
        interval_width: float | None = None,
    ) -> Self:
        calibration = {"int8_ranges": int8_ranges or {}, "interval_width": interval_width}
        record = {"format": FORMAT, "config": asdict(config), **calibration}
        in_row_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}  # safetensors assumes it.
        return cls(safetensors.numpy.save(in_row_order, metadata={HEADER_KEY: json.dumps(record)}))

    def with_ranges(self, int8_ranges: Ranges | None) -> Self:
        return self.pack(self.config, self.arrays(), int8_ranges, self.interval_width)

    def arrays(self) -> dict[str, NDArray]:
        return safetensors.numpy.load(self.data)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def shipped(name: str) -> SavedModel:
    weights = files("crowd") / "weights" / f"{name}.safetensors"
    if not weights.is_file():
        raise CrowdError(
            f"no weights ship for '{name}': train them with 'cli train --model {name} --data DIR --out RUN', "
            "then pass --model RUN"
        )
    return SavedModel(weights.read_bytes())


def read_model(name_or_path: str | os.PathLike[str]) -> SavedModel:
    """A shipped model by its name, or one from a local file or run folder."""
    if name_or_path in MODEL_NAMES:
        return shipped(str(name_or_path))
    path = Path(name_or_path).expanduser()
    path = path / MODEL_FILE if path.is_dir() else path
    try:
        return SavedModel(path.read_bytes())
    except CrowdError as error:
        raise CrowdError(f"{path}: {error}") from error
