"""Every parser of ours, on seeded mutations of a sound file: it gives a result or one of our errors, never a crash.

FUZZ_ROUNDS=3000 pytest tests/test_fuzz.py looks harder.
"""

import json
import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from crowd.config import ModelConfig
from crowd.errors import CrowdError
from crowd.saved import SavedModel
from crowd.zones import ZoneMeter
from detection.errors import DetectionError
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.box_labels import read_box_labels
from rayjobs.io.clock import KeyPattern
from rayjobs.io.detectors import fetch_detector
from rayjobs.io.frames import read_frames
from rayjobs.io.labels import read_labelled
from rayjobs.io.zones import read_zones
from rayjobs.settings import from_mapping, read_settings
from rayjobs.train import TrainJob
from rayjobs.tune.space import read_space
from tests.detection.test_darknet import TINY, random_weights
from tests.rayjobs.io.labels.test_formats import CVAT, LAYOUTS, SIZE, coco
from tests.rayjobs.io.test_box_labels import KITTI_TAIL, MOT16
from tests.rayjobs.io.test_zones import SQUARE, labelme

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
TOKEN = re.compile(rb'\[[^\[\]]*\]|\{[^{}]*\}|"[^"]*"|[\w.+-]+|.', re.DOTALL)
AWKWARD = [
    *b"0 -1 1.5 1e999 NaN 99999999999999999999 null true [] {} [[1]] , \0 \xff".split(),
    *(b"", b" ", b"\n", b'""', b'"a"', b'[1, "a"]', b'{"a": 1}'),
]


def mutated(data, chance):
    """A token swapped, a byte changed, or the end cut off. Most results still parse, and so reach our own code."""
    if not data or chance.random() < 0.1:
        return data[: chance.randrange(len(data) + 1)]
    start = chance.randrange(len(data))
    if chance.random() < 0.2:
        return data[:start] + chance.randbytes(1) + data[start + 1 :]
    while start and data[start - 1 : start].isalnum():
        start -= 1
    return data[:start] + chance.choice(AWKWARD) + data[TOKEN.match(data, start).end() :]


def fuzz(file, read):
    sound, chance = file.read_bytes(), random.Random(0)
    read()
    for _ in range(ROUNDS):
        file.write_bytes(data := mutated(sound, chance))
        try:
            with suppress(JobError, CrowdError, DetectionError):
                read()
        except Exception as error:
            error.add_note(f"{file.name}: {data[:1000]!r}")
            raise
    file.write_bytes(sound)


def write(folder, files):
    """An image is given as its size. Returns the other files."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("L", content).save(path)
        elif path.suffix == ".mat":
            savemat(path, content)  # Uncompressed, so that no checksum stops the damage before the parser.
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return [folder / name for name, content in files.items() if not isinstance(content, tuple)]


HEADS = LAYOUTS | {"points.csv": {"a.jpg": SIZE, "points.csv": "image;x;y\na.jpg;1,5;2\na.jpg;30;40\n"}}
BOXES = {
    "MOT": {"gt/gt.txt": MOT16, "img1/000001.jpg": SIZE},
    "KITTI": {"label_2/7.txt": f"Pedestrian 0 0 0 1 2 30 40 {KITTI_TAIL}\n", "image_2/7.png": SIZE},
    "COCO": {"a.json": coco({"bbox": [0, 0, 9, 9]}, {"bbox": [5, 5, 9, 9], "iscrowd": 1}), "a.jpg": SIZE},
}
GROUND = {"pixels": SQUARE, "metres": [[0, 0], [2, 0], [2, 2], [0, 2]], "camera_height_m": 8}
ZONES = {
    "ours.json": {"*": {"zones": {"a": {"polygon": SQUARE, "area_m2": 5}}, "ignore": [SQUARE[:3]], "ground": GROUND}},
    "labelme.json": labelme("a.jpg", door=[[0, 0], [10, 10]]),
    "cvat.xml": CVAT.format(
        '<polygon label="a" points="0,0;9,0;9,9"><attribute name="area_m2">4</attribute></polygon>'
        '<box label="b" xtl="5" ytl="5" xbr="20" ybr="20" rotation="10"/>'
    ),
}


@pytest.mark.parametrize("format", HEADS)
def test_head_labels(tmp_path, format):
    def read():
        assert all(np.isfinite(image.points).all() for image in read_labelled(str(tmp_path)).images)

    for file in write(tmp_path, HEADS[format]):
        fuzz(file, read)


@pytest.mark.parametrize("format", BOXES)
def test_box_labels(tmp_path, format):
    def read():
        files = read_box_labels([str(tmp_path)], "person", "all").files
        assert all(np.isfinite(truth.boxes).all() for file in files for truth in file.truths.values())

    fuzz(*write(tmp_path, BOXES[format]), read)


@pytest.mark.parametrize("name", ZONES)
def test_zones(tmp_path, name):
    def read():
        plan = read_zones(str(tmp_path / name))
        meter = ZoneMeter(plan.layout(plan.matching("/a.jpg", None)), *SIZE)
        assert 0 <= meter.measure(np.ones(SIZE[::-1], np.float32)).count <= SIZE[0] * SIZE[1]

    fuzz(*write(tmp_path, {name: ZONES[name]}), read)


def test_a_config_and_a_search_space(tmp_path):
    config = "data: [a, b]\nout: run\nsteps: 5\ncrop: 0.5\nflip: false\nloss: squared\n"
    space = "learning_rate: {min: 1e-5, max: 1e-3, log: true}\nseed: [0, 1]\none_of: [{sigma: 3}, {batch: 2}]\n"
    config, space = write(tmp_path, {"config.yaml": config, "space.yaml": space})
    fuzz(config, lambda: from_mapping(TrainJob, read_settings(str(config))))
    fuzz(space, lambda: read_space(str(space), TrainJob(data=("a",), out="run")))


def test_a_key_pattern(tmp_path):
    (file,) = write(tmp_path, {"pattern": "{camera}/%Y-%m-%d/%H%M%S*.mp4"})
    fuzz(file, lambda: KeyPattern(os.fsdecode(file.read_bytes())).read("/in/gate/2025-06-30/180000.mp4"))


def test_a_darknet_cfg(tmp_path):
    (cfg,) = write(tmp_path, {"tiny.cfg": TINY})
    cfg.with_suffix(".weights").write_bytes(random_weights(TINY))
    fuzz(cfg, lambda: fetch_detector(str(cfg)))


def test_a_models_header(tmp_path):
    (file := tmp_path / "model").write_bytes(SavedModel.pack(ModelConfig(), {"a": np.ones(1)}, {"a": (0, 1)}).data)
    fuzz(file, lambda: SavedModel(file.read_bytes()))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "asf"])
def test_a_video_container(tmp_path, write_video, suffix):
    video = write_video(tmp_path / f"a.{suffix}", frames=3, size=(16, 16), codec="mpeg4")
    fuzz(video, lambda: list(read_frames(storage.stat(str(video)), None)))
