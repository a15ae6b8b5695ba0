"""Fixtures that every test may use. The servers start once, when first asked for."""

import io
import os
from contextlib import ExitStack
from fractions import Fraction

import av
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings
from PIL import Image

from cli.main import main
from rayjobs.io import storage
from tests import servers

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    stack = ExitStack()
    stack.enter_context(servers.private_home())
    config.add_cleanup(stack.close)
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # Else torch's idle threads spin on the core that another test needs.


def pytest_collection_modifyitems(items):
    """Files that start Ray go first, so that no xdist worker is left with a long one at the end."""
    long_files = {item.path for item in items if "ray_head" in item.fixturenames or item.get_closest_marker("cluster")}
    items.sort(key=lambda item: item.path not in long_files)


@pytest.fixture(scope="session")
def shared_data():
    if not servers.SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return servers.SHARED_DATA


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio_server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio):
    """The URI of a new, empty bucket."""
    return servers.new_bucket()


@pytest.fixture(scope="session")
def ray_head():
    with servers.ray_head_server() as addresses:
        yield addresses


@pytest.fixture
def ray_address(ray_head):
    return ray_head[0]


@pytest.fixture
def ray_jobs_url(ray_head):
    return ray_head[1]


@pytest.fixture(scope="session")
def tiny_model():
    """The file of a model to count small images with: the shipped `fast`, which takes milliseconds on those."""
    return str(servers.ROOT / "crowd" / "weights" / "fast.safetensors")


@pytest.fixture
def run_cli():
    """Run the command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return lambda *arguments: CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)


@pytest.fixture
def write_photos():
    """Write `number` small, different JPEGs into a folder or bucket, and return their locations."""

    def write(folder, number, size=(64, 48)):
        locations = [storage.join(str(folder), f"{index:04}.jpg") for index in range(number)]
        for seed, location in enumerate(locations):
            file = io.BytesIO()
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, "JPEG")
            storage.write_bytes(location, file.getvalue())
        return locations

    return write


@pytest.fixture(scope="session")
def write_video():
    """Encode a clip of a moving texture in which every frame differs. `stamps` are in units of 1 / `rate`."""

    def write(path, frames=100, rate=25, codec="libx264", size=(64, 48), stamps=None, muxer=None, **encoder):
        texture = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
        texture = texture.repeat(4, 0).repeat(4, 1)
        with av.open(str(path), "w", options=muxer or {}) as container:
            stream = container.add_stream(codec, Fraction(rate), options=encoder, width=size[0], height=size[1])
            stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for index, stamp in enumerate(stamps or range(frames)):
                frame = av.VideoFrame.from_ndarray(np.roll(texture, (index // size[0], index), (0, 1)), format="rgb24")
                frame.pts, frame.time_base = stamp, 1 / Fraction(rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write
