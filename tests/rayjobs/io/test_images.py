import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from rayjobs.errors import BadInputError
from rayjobs.io.images import decode_image, read_header

COLOURS = np.array([[[200, 30, 30], [30, 200, 30], [30, 30, 200]], [[0, 0, 0], [128, 128, 128], [250, 250, 250]]])
PICTURE = COLOURS.repeat(32, 0).repeat(32, 1).astype(np.uint8)
GREY = np.asarray(Image.fromarray(PICTURE).convert("L"))


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def looks_like(pixels, expected):
    return pixels.shape == expected.shape and np.abs(pixels.astype(int) - expected).mean() < 6


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGB") for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "AVIF")),
        *(("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "RGBA"), ("WEBP", "RGBA"), ("PNG", "P"), ("BMP", "P")),
    ],
)
def test_colour_formats(kind, mode):
    image = Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert looks_like(decode_image(encode(image, kind)), PICTURE)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        pytest.param("JPEG", GREY, id="8-bit"),
        pytest.param("PNG", GREY.astype(np.uint16) * 257, id="16-bit-png"),
        pytest.param("TIFF", GREY.astype(np.uint16) * 257, id="16-bit-tiff"),
        pytest.param("TIFF", GREY.astype(np.uint16) * 16, id="12-bits-in-16"),
        pytest.param("TIFF", GREY.astype(np.float32) / 255, id="float"),
    ],
)
def test_grey_formats(kind, values):
    assert looks_like(decode_image(encode(Image.fromarray(values), kind)), np.dstack([GREY] * 3))


def test_transparent_pixels_are_white():
    image = Image.fromarray(PICTURE)
    image.putalpha(0)
    assert (decode_image(encode(image, "PNG")) == 255).all()


STORED_AS = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.swapaxes(0, 1),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PICTURE, -1),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_orientation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(Image.fromarray(STORED_AS[orientation]), kind, exif=exif.tobytes())
    assert looks_like(decode_image(data), PICTURE)
    header = read_header(data)
    assert (header.height, header.width) == PICTURE.shape[:2]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_cut_file_is_refused(kind, kept):
    data = encode(Image.effect_noise((96, 64), 50).convert("RGB"), kind)
    with pytest.raises(BadInputError):
        decode_image(data[: int(len(data) * kept)])


def test_half_a_jpeg_with_an_end_marker_is_refused():
    data = encode(Image.effect_noise((96, 64), 50).convert("RGB"), "JPEG")
    with pytest.raises(BadInputError, match="truncated"):
        decode_image(data[: len(data) // 2] + data[-2:])
    assert decode_image(data[:-2] + bytes(9) + data[-2:]).shape == (64, 96, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [bytes(20), b"II*"], ids=["zeros", "short"])
def test_broken_exif_does_not_spoil_the_picture(kind, exif):
    data = encode(Image.fromarray(PICTURE), kind, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert looks_like(decode_image(data), PICTURE)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(encode(Image.new("L", (1, 1)), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(BadInputError, match="250 megapixels"):
        decode_image(bytes(data))


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4))
def test_damage_gives_pixels_or_a_named_error(kind, changes):
    data = bytearray(encode(Image.fromarray(PICTURE), kind))
    for position, value in changes:
        data[position % len(data)] = value
    with suppress(BadInputError):
        assert decode_image(bytes(data)).shape[2] == 3
