"""Secrets stay out of what a job writes, keys cannot lead out of its output, and the limits hold in little memory."""

import io
import os
import resource
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from PIL import Image

from rayjobs.io import storage
from rayjobs.io.documents import MAX_BYTES
from rayjobs.io.pictures import safe_name

MEMORY_CAP = 600 << 20  # Of each process's own data. Going past any limit below would take more.


def test_no_credential_reaches_the_output_the_terminal_or_rays_logs(s3, ray_address, write_photos, tmp_path):
    write_photos(f"{s3}/in", 2)
    storage.write_bytes(f"{s3}/in/bad.jpg", b"not a photo")
    secret, wrong = os.environ["AWS_SECRET_ACCESS_KEY"], "a-mistyped-secret"

    def run(*arguments, key=secret):
        environment = os.environ | {"AWS_SECRET_ACCESS_KEY": key}
        return subprocess.run(["cli", *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    count = ("count", f"{s3}/in", "--out", f"{s3}/out", "--address", ray_address)
    runs = [run(*count), run("report", f"{s3}/out"), run(*count, key=wrong)]
    assert [each.returncode for each in runs] == [3, 0, 1]
    logs = [*storage.walk(str(Path.home() / "ray/session_latest/logs"))]
    written = [*storage.walk(f"{s3}/out"), *logs]
    assert logs and any(entry.location.endswith("report.html") for entry in written)
    texts = {entry.location: storage.read_bytes(entry.location) for entry in written}
    texts["the terminal"] = b"".join(each.stdout for each in runs)
    assert [name for name, text in texts.items() if secret.encode() in text or wrong.encode() in text] == []


@pytest.mark.parametrize("key", ["../../x.jpg", "a/..", "..\\..\\x.jpg", "/etc/x.jpg", "a/" + "é" * 500, "a\0b", "."])
def test_a_key_names_one_plain_file_in_the_output(key):
    name = safe_name(f"s3://bucket/{key}")
    assert name.replace("-", "").isalnum() and len(name.encode()) < 128


def write_huge_png(file):
    """256 megapixels of black, in 32 kB."""
    Image.new("1", (1, 1)).save(small := io.BytesIO(), "PNG")

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">II", 16_000, 16_000) + small.getvalue()[24:29])
    pixels = chunk(b"IDAT", zlib.compress(bytes(2001 * 16_000), 1))
    file.write_bytes(small.getvalue()[:8] + header + pixels + chunk(b"IEND", b""))


def write_sparse(file):
    with file.open("wb") as opened:
        opened.truncate(MAX_BYTES + 1)


def write_deep_xml(file):
    file.write_bytes(b"<annotations>" + b"<a>" * 10_000_000)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("huge.png", write_huge_png, "over 250 megapixels"),
        ("points.csv", write_sparse, "over the limit of 1,024 MiB"),
        ("annotations.xml", write_deep_xml, "deeper than the limit of 64"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, write_photos, name, write, cause):
    write_photos(tmp_path, 1)
    write(tmp_path / name)
    arguments = ["frames", tmp_path, "--out", tmp_path / "out"] if name == "huge.png" else ["eval", "--data", tmp_path]
    refused = subprocess.run(
        ["cli", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"},  # Both reserve by the core.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    assert refused.returncode and name in refused.stderr and cause in refused.stderr, refused.stderr
