"""Pretrained weights from Hugging Face, fetched without its telemetry."""

import os


def silence_telemetry() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The variable is read once, and the library may be loaded already.


def download(repository: str, file: str) -> str:
    """The path of the file in the hub's local cache."""
    silence_telemetry()
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)
