"""Decodes photos. The content decides the format, so a PNG named `.jpg` is read."""

import io
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import BinaryIO

import pillow_heif
import simplejpeg
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from crowd.images import MAX_PIXELS, Pixels, exif_tags, orientation_of, to_pixels
from crowd.jpeg import Jpeg, Picture
from crowd.scale import fitting_scale, scaled_size
from rayjobs.errors import BadInputError, StorageError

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
    recorded: datetime | None  # From EXIF. Naive unless the camera wrote its UTC offset.


def is_image(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in EXTENSIONS


def decode_image(data: bytes | BinaryIO) -> Pixels:
    """The upright pixels of a photo; of a file with several pages, the first."""
    picture, _ = decode_photo(data)
    return picture.at_least(picture.shape) if isinstance(picture, Jpeg) else picture


def decode_photo(data: bytes | BinaryIO, enough_pixels: int | None = None) -> tuple[Picture, ImageHeader]:
    """A sound JPEG comes with its bytes, and is decoded at a reduced size if that still has `enough_pixels`."""
    with _opened(data) as image:
        header = _header(image)
        if image.format not in ("JPEG", "MPO") or image.fp is None:
            return to_pixels(image), header
        image.fp.seek(0)
        jpeg = Jpeg(image.fp.read(), (header.height, header.width), header.orientation)
        if image.mode in ("L", "RGB"):
            share = min(1, fitting_scale(jpeg.shape, enough_pixels)) if enough_pixels else 1
            with suppress(ValueError):  # Pillow is more forgiving.
                return replace(jpeg, decoded=jpeg.at_least(scaled_size(jpeg.shape, share))), header
        pixels = to_pixels(image)
        _check_jpeg_scan(jpeg.data)
        return pixels, header


def _check_jpeg_scan(data: bytes) -> None:
    """Pillow paints the rest grey, without a word, when a camera has closed a half-sent JPEG with an end marker."""
    try:
        simplejpeg.decode_jpeg(data, "gray", min_height=1, min_width=1, strict=True)  # At 1/8 size.
    except ValueError as complaint:  # Most are harmless, such as of padding between segments.
        if "premature end" in str(complaint).lower():
            raise OSError("image file is truncated: its picture data ends early") from complaint


def read_header(data: bytes | BinaryIO) -> ImageHeader:
    with _opened(data) as image:
        return _header(image)


def _header(image: Image.Image) -> ImageHeader:
    orientation = orientation_of(image)
    swapped = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's upright size.
    width, height = image.size[::-1] if swapped else image.size
    return ImageHeader(width, height, orientation, _recorded(image))


def _recorded(image: Image.Image) -> datetime | None:
    exif = exif_tags(image)
    stamp = str(exif.get(ExifTags.Base.DateTimeOriginal, "")).strip("\0 ").replace(":", "-", 2).replace(" ", "T")
    offset = str(exif.get(ExifTags.Base.OffsetTimeOriginal, "")).strip("\0 :")
    with suppress(ValueError):  # Cameras with no clock write zeros or blanks.
        return datetime.fromisoformat(stamp + offset)
    return None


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
    except StorageError, MemoryError:
        raise
    except Exception as error:  # Pillow's plugins raise a dozen types for damaged data.
        cause = " ".join(str(error).split())
        raise BadInputError("truncated" if "truncated" in cause.lower() else "undecodable", cause) from error
