import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from rayjobs.count import CountJob, count
from rayjobs.io.clips import write_clip

HALVES = {
    "left": {"polygon": [[0, 0], [48, 0], [48, 64], [0, 64]], "area_m2": 2},
    "right": {"polygon": [[48, 0], [96, 0], [96, 64], [48, 64]]},
}


def _scene(seed, size=(96, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)).resize(size)


@pytest.fixture(scope="session")
def kit():
    """Makers of small footage, and a reader of results."""

    def photo(path, seed, size=(96, 64), **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        _scene(seed, size).save(path, **options)

    def video(path, seeds):
        """A frame a second; a seed of None is a black one."""
        pictures = [Image.new("RGB", (96, 64)) if seed is None else _scene(seed) for seed in seeds]
        write_clip(str(path), enumerate(pictures), rate=1)

    def zones(path, plan=None):
        path.write_text(json.dumps(plan or {"*": {"zones": HALVES}}))
        return str(path)

    def rows(path):
        with path.open(newline="") as file:
            return list(csv.DictReader(file))

    return SimpleNamespace(photo=photo, video=video, zones=zones, rows=rows, halves=HALVES)


@pytest.fixture(scope="session")
def site(kit, tmp_path_factory):
    """A counted site whose names are hostile. One camera freezes across two files, goes black, and has a gap."""
    root = tmp_path_factory.mktemp("site")
    camera, zone = "=cmd|<img src=x onerror=alert(1)>", '@SUM(1),"</title></svg><script>alert(1)</script>'
    kit.video(root / "in/gate/2025-06-30/180000.mp4", [0, 1, 2, 3, 3, 3])
    kit.video(root / "in/gate/2025-06-30/180006.mp4", [3, 3, 4, None, None, 5])
    kit.video(root / "in/gate/2025-06-30/180100.mp4", [6, 7, 8])
    (root / "in/gate/2025-06-30/180103.mp4").write_bytes(b"<b>not a video</b>")
    for minute in range(3):
        kit.photo(root / "in" / camera / f"2025-06-30/18{minute:02}00.jpg", minute)
    job = CountJob(
        inputs=(str(root / "in"),),
        out=str(root / "out"),
        zones=kit.zones(root / "zones.json", {"*": {"zones": {"left": HALVES["left"], zone: HALVES["right"]}}}),
        density=True,
        pattern="{camera}/%Y-%m-%d/%H%M%S",
        timezone="Europe/London",
        over=("0/m2",),
        lasting="2s",
    )
    return SimpleNamespace(job=job, result=count(job), out=root / "out", camera=camera, zone=zone)
