"""What a training run and a study both ask of the locations that they are given."""

from collections.abc import Mapping
from typing import Any

from crowd.saved import MODEL_NAMES
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.runs import read_run

# The settings that hold a location, each with the values that are names instead.
_NAMES = {"init": MODEL_NAMES, "trunk": ("imagenet", "random"), "fold_order": ()}


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With absolute locations, so that the settings mean the same in another directory."""
    located = {name for name, names in _NAMES.items() if settings.get(name) not in (None, *names)}
    return {name: storage.absolute(value) if name in located else value for name, value in settings.items()}


def refuse_overwriting(out: str, *names: str) -> None:
    """In a folder that no job has claimed yet, files of these names are the user's own."""
    if read_run(out) is None:
        for name in names:
            if storage.exists(location := storage.join(out, name)):
                raise JobError(f"this job would overwrite {location}: choose another output folder")
