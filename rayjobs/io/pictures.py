"""The pictures that jobs write: their names, and their encoding as JPEG and as NumPy arrays."""

import hashlib
import io
import posixpath
import re

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LONGEST_NAME_BYTES = 80


def safe_name(source: str) -> str:
    """One file name for a source, whatever its key holds: its name made harmless, and a hash of its location."""
    name = re.sub(r"[\W_]+", "-", posixpath.basename(source)).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return f"{name.strip('-') or 'file'}-{hashlib.sha256(source.encode(errors='surrogateescape')).hexdigest()[:12]}"


def to_jpeg(picture: Image.Image, quality: int = 85) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def to_npy(array: NDArray[np.float32]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def from_npy(data: bytes) -> NDArray[np.float32]:
    return np.asarray(np.load(io.BytesIO(data), allow_pickle=False), np.float32)
