"""What two half-frame zones cost on every frame of a real video, and how closely they sum to the whole.

python benchmarks/zones.py ../shared/data/video/people-walking.mp4 [--repeats N]
"""

import argparse
import json
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

import numpy as np

from crowd.feeds import glance
from crowd.zones import ZoneMeter
from rayjobs.count import CountJob, count
from rayjobs.io.probes import probe
from rayjobs.io.zones import read_zones


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    video = probe(arguments.video)
    assert video is not None, f"cannot read {arguments.video}"
    width, height = video.width, video.height
    edges = {"left": (0, width / 2), "right": (width / 2, width)}
    halves = {name: [[a, 0], [b, 0], [b, height], [a, height]] for name, (a, b) in edges.items()}

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "zones.json")
        file.write_text(json.dumps({"*": {"zones": halves}}))
        count(CountJob(inputs=(arguments.video,), zones=str(file)))  # Imports and the compiled model's cache.
        seconds, results = {None: [], str(file): []}, {}
        for repeat in range(arguments.repeats):
            for zones in list(seconds)[:: -1 if repeat % 2 else 1]:  # So that a drift favours neither.
                start = time.perf_counter()
                results[zones] = count(CountJob(inputs=(arguments.video,), fps="all", zones=zones))
                seconds[zones].append(time.perf_counter() - start)
        meter = ZoneMeter(read_zones(str(file)).layout([0]), width, height)

    whole = results[None].rows["count"].to_numpy()
    parts = results[str(file)].answers.zones["count"].to_numpy().reshape(-1, 2)
    print(f"{len(whole)} frames; halves against the count without zones: {abs(parts.sum(1) - whole).max():.4f}")
    plain, zoned = map(median, seconds.values())
    for label, runs in zip(("Without zones", "With zones"), seconds.values(), strict=True):
        print(f"{label}: {', '.join(f'{run:.2f}' for run in runs)} s")
    print(f"Medians: {plain:.2f} s and {zoned:.2f} s, {zoned / plain - 1:+.1%}")
    density, pixels = np.ones((height, width), np.float32), np.ones((height, width, 3), np.uint8)
    for label, step in {"Zones": lambda: meter.measure(density), "Feed check": lambda: glance(pixels)}.items():
        print(f"{label} alone: {min(timeit.repeat(step, number=100)) * 10:.3f} ms a frame")


if __name__ == "__main__":
    main()
