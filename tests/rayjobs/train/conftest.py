import csv
import io

import numpy as np
import pytest
from PIL import Image

from rayjobs.io import storage
from rayjobs.io.models import fetch_model
from rayjobs.train import TrainJob


@pytest.fixture(scope="session")
def write_crowds():
    """Writes small pictures of dark squares on grey, labelled in points.csv, to a folder or S3."""

    def write(folder, images=10, seed=0):
        random, lines = np.random.default_rng(seed), ["image,x,y"]
        for index in range(images):
            pixels = random.integers(150, 200, (48, 64 + index, 3), dtype=np.uint8)
            for x, y in random.integers(3, 45, (1 + index % 6, 2)):
                pixels[y - 2 : y + 2, x - 2 : x + 2] = 0
                lines.append(f"{index}.png,{x},{y}")
            Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
            storage.write_bytes(storage.join(str(folder), f"{index}.png"), encoded.getvalue())
        storage.write_bytes(storage.join(str(folder), "points.csv"), "\n".join(lines).encode())
        return str(folder)

    return write


@pytest.fixture(scope="session")
def crowds(write_crowds, tmp_path_factory):
    return write_crowds(tmp_path_factory.mktemp("crowds"))


@pytest.fixture
def make_job(crowds, tmp_path):
    """A job of a few steps on the smallest network, the high-resolution branch of `fast` alone."""

    def make(out="run", **settings):
        small = {"data": (crowds,), "branches": "high", "trunk": "random", "crop": 32, "batch": 2, "steps": 6}
        quick = {"validation": 2, "validations": 2, "precision": "fp32", "calibrate": False, "threads": 1}
        return TrainJob(out=out if "://" in out else str(tmp_path / out), **small | quick | settings)

    return make


@pytest.fixture
def read_table():
    return lambda *path: list(csv.DictReader(storage.read_bytes(storage.join(*path)).decode().splitlines()))


@pytest.fixture
def assert_same_weights():
    def check(first, second, tolerance=0.0):
        first, second = fetch_model(first).arrays(), fetch_model(second).arrays()
        assert first.keys() == second.keys()
        for name, weights in first.items():
            np.testing.assert_allclose(weights, second[name], atol=tolerance, rtol=0, err_msg=name)

    return check
