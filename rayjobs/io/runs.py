"""`run.json`: which job owns an output folder, and the settings that its results depend on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rayjobs.errors import JobError
from rayjobs.io import storage

FORMAT = 1
RUN_FILE = "run.json"

# In a folder that no job has claimed yet, files of these names are the user's own.
_FILES_WRITTEN = {
    "count": "counts.csv counts.parquet zones.csv zones.parquet summary.csv periods.csv outages.csv",
    "frames": "samples.csv",
    "train": "model.safetensors config.yaml validation.csv metrics.csv scores.csv",
    "eval": "images.csv metrics.json",
    "eval-detector": "curve.csv metrics.json boxes.csv boxes.parquet frames.csv",
    "tune": "model.safetensors best.yaml trials.csv settings.csv",
    "detect": "boxes.csv boxes.parquet frames.csv",
    "rerank": "model.safetensors model.cfg model.names model.weights result.json frames.csv rounds.csv clusters.csv "
    "cluster_rounds.csv",
}


@dataclass(frozen=True)
class Run:
    job: str
    settings: dict[str, Any]


def check_format(record: Mapping[str, Any], newest: int, location: str) -> None:
    """Refuse a stored record whose `format` is later than this version knows."""
    if record["format"] > newest:
        raise JobError(f"{location} was written by a newer headcount (format {record['format']}): upgrade")


def read_run(out: str) -> Run | None:
    """The run recorded in a folder, or None if there is none."""
    location = storage.join(out, RUN_FILE)
    if not storage.exists(location):
        return None
    try:
        record = json.loads(storage.read_bytes(location))
        check_format(record, FORMAT, location)
        return Run(record["job"], dict(record["settings"]))
    except (ValueError, KeyError, TypeError) as error:
        raise JobError(f"{location} is damaged or is not headcount's: choose another output folder") from error


def claim_run(out: str, job: str, settings: Mapping[str, Any]) -> None:
    """Record a new run in `out`, or check that this one continues the run there.

    `settings` holds what changes results. Leave out whatever only extends the work, such as more inputs.
    """
    storage.check_writable(out)
    wanted = Run(job, json.loads(json.dumps(settings)))  # As it will read back: tuples become lists.
    found = read_run(out)
    if found is None:
        for name in _FILES_WRITTEN.get(job, "").split():
            if storage.exists(location := storage.join(out, name)):
                raise JobError(f"this job would overwrite {location}: choose another output folder")
        record = {"format": FORMAT, "job": job, "settings": wanted.settings}
        storage.write_bytes(storage.join(out, RUN_FILE), json.dumps(record, indent=2).encode())
        return
    if found.job != job:
        raise JobError(f"{out} holds the results of 'cli {found.job}': choose another output folder")
    if changes := "; ".join(_differences(found.settings, wanted.settings)):
        raise JobError(f"{out} holds results made with other settings ({changes}): choose another output folder")


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    changes = []
    for name in sorted(old.keys() | new.keys()):
        was, now = old.get(name), new.get(name)
        if isinstance(was, dict) and isinstance(now, dict):
            changes += [f"{name}.{change}" for change in _differences(was, now)]
        elif was != now:
            shown = 12 if name.endswith("sha256") else 400  # Characters. Two paths may differ only at their ends.
            changes.append(f"{name} was {was!s:.{shown}}, now {now!s:.{shown}}")
    return changes
