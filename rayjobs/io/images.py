"""Decodes photos. The content decides the format, so a PNG named `.jpg` is read."""

import io
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, BinaryIO

import pillow_heif
import simplejpeg
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from crowd.images import Pixels, exif_tags, to_pixels
from rayjobs.errors import BadInputError, StorageError

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 2 << 30  # Above 250 megapixels of uncompressed 16-bit RGBA.
EXTENSIONS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"}

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIF", "GIF")  # Some others run outside programs.

pillow_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors store megabytes of history in one.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `_opened` refuses what it warns of.


@dataclass(frozen=True)
class ImageHeader:
    width: int  # Upright.
    height: int
    orientation: int  # The EXIF turn, 1 to 8, from stored to upright pixels.
    taken: str | None  # ISO 8601 from EXIF, with a UTC offset if the camera wrote one. Not validated.


def is_image(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in EXTENSIONS


def decode_image(data: bytes | BinaryIO) -> Pixels:
    """The upright pixels of a photo; of a file with several pages, the first."""
    return decode_photo(data)[0]


def decode_photo(data: bytes | BinaryIO) -> tuple[Pixels, ImageHeader]:
    with _opened(data) as image:
        header = _header(image)
        file = image.fp if image.format in ("JPEG", "MPO") else None
        pixels = to_pixels(image)
        if file:
            _check_jpeg_scan(file)
        return pixels, header


def _check_jpeg_scan(file: IO[bytes]) -> None:
    """Pillow paints the rest grey, without a word, when a camera has closed a half-sent JPEG with an end marker."""
    file.seek(0)
    try:
        simplejpeg.decode_jpeg(file.read(), "gray", min_height=1, min_width=1, strict=True)  # At 1/8 size.
    except ValueError as complaint:  # Most are harmless, such as of padding between segments.
        if "premature end" in str(complaint).lower():
            raise OSError("image file is truncated: its picture data ends early") from complaint


def read_header(data: bytes | BinaryIO) -> ImageHeader:
    with _opened(data) as image:
        return _header(image)


def _header(image: Image.Image) -> ImageHeader:
    exif = exif_tags(image)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    swapped = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's upright size.
    stamp = exif.get(ExifTags.Base.DateTimeOriginal)
    offset = exif.get(ExifTags.Base.OffsetTimeOriginal, "")
    taken = (
        str(stamp).strip("\0 ").replace(":", "-", 2).replace(" ", "T") + str(offset).strip("\0 :") if stamp else None
    )
    width, height = image.size[::-1] if swapped else image.size
    return ImageHeader(width, height, orientation, taken)


@contextmanager
def _opened(data: bytes | BinaryIO) -> Iterator[ImageFile.ImageFile]:
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    if file.seek(0, io.SEEK_END) == 0:
        raise BadInputError("empty", "the file is empty")
    file.seek(0)
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise BadInputError("too_large", f"the image has over {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise BadInputError("undecodable", "not an image of a known format, or its header is damaged") from error
    except (StorageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for damaged data.
        cause = " ".join(str(error).split())
        raise BadInputError("truncated" if "truncated" in cause.lower() else "undecodable", cause) from error
