"""The training settings that may name a file."""

from collections.abc import Mapping
from typing import Any

from crowd.saved import MODEL_NAMES
from rayjobs.io import storage

# The settings that hold a location, each with the values that are names instead.
_NAMES = {"init": MODEL_NAMES, "teacher": MODEL_NAMES, "trunk": ("imagenet", "random"), "fold_order": ()}


def located(settings: Mapping[str, Any]) -> list[str]:
    """The settings whose values are locations."""
    return [name for name, names in _NAMES.items() if settings.get(name) not in (None, *names)]


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With absolute locations, so that the settings mean the same in another directory."""
    return {**settings, **{name: storage.absolute(settings[name]) for name in located(settings)}}
