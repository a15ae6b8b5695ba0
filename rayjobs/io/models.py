"""Finds a counting model by name, file or folder, local or on S3."""

from crowd.errors import CrowdError
from crowd.saved import MODEL_FILE, MODEL_NAMES, SavedModel, shipped
from rayjobs.errors import JobError
from rayjobs.io import storage


def portable_model(name_or_location: str) -> str:
    """The name, or else the absolute location, so that it means the same model in another directory."""
    return name_or_location if name_or_location in MODEL_NAMES else storage.absolute(name_or_location)


def fetch_model(name_or_location: str) -> SavedModel:
    """A name wins over a folder of that name, which `./fast` reaches."""
    if name_or_location in MODEL_NAMES:
        return shipped(name_or_location)
    location = storage.absolute(name_or_location)
    for candidate in (location, storage.join(location, MODEL_FILE)):
        if storage.exists(candidate):
            try:
                return SavedModel(storage.read_bytes(candidate))
            except CrowdError as error:
                raise JobError(f"{candidate}: {error}") from error
    raise JobError(
        f"no model at {name_or_location}: give a name ({', '.join(MODEL_NAMES)}), "
        f"a .safetensors file, or a folder that holds {MODEL_FILE}"
    )
