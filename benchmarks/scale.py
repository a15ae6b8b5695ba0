"""What a counting job on Ray costs its driver as the inputs grow, and how fast a driver lists S3.

    python -m benchmarks.scale [SIZE...]

The inputs are tiny images, and a stand-in fills the network's columns. All else is the real job.
"""

import hashlib
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from PIL import Image

from rayjobs.count import CountJob, count
from rayjobs.io import storage
from rayjobs.io.inputs import MediaListing
from tests import servers
from tests.faults import files_in

FILES_A_FOLDER = 1000
S3_KEYS = 5000


class StandIn:
    lanes = batch = 1
    enough_pixels = None

    def __init__(self, *_: object) -> None:
        pass

    def __call__(self, frames: list) -> list[dict]:
        """The columns are as hard to compress as real ones."""
        digests = [hashlib.shake_128(frame.source.encode()).digest(64) for frame in frames]
        prints = [bytes(byte & 63 for byte in digest) for digest in digests]  # As floats, none is NaN.
        return [{"count": int.from_bytes(each[:3]) / 1e3, "feed": "live", "fingerprint": each} for each in prints]


def write_inputs(root: Path, size: int) -> None:
    for number in range(size):
        folder, index = root / f"camera-{number // FILES_A_FOLDER:04}", number % FILES_A_FOLDER
        file = folder / f"2027-01-01-{index:06}.png"
        if index:
            os.link(folder / "2027-01-01-000000.png", file)
        else:
            folder.mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(file)


def drive(job: CountJob) -> str:
    """Runs in a process of its own, whose peak memory is then the driver's."""
    import ray.cloudpickle

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    reports = []  # Seconds of the driver's CPU, and whether the listing had ended.
    start = time.perf_counter()
    with patch("rayjobs.count.CountAnalyser", StandIn):
        result = count(job, lambda progress: reports.append((time.process_time(), progress.total is not None)))
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    return (
        f"{result.frames:,} counted, {len(result.rows):,} rows, {files_in(f'{job.out}/parts')} parts, {seconds:.1f} s; "
        f"driver {usage.ru_maxrss * 1024 / 1e6:.0f} MB, {time.process_time():.1f} s of CPU"
    ) + (
        f", {reports[-1][0]:.1f} by the last row; began before the listing ended: {not reports[0][1]}"
        if reports
        else ""
    )


def list_s3(home: Path) -> None:
    with servers.minio_server(home / "minio"), ThreadPoolExecutor(4) as pool:
        bucket = servers.new_bucket()
        list(pool.map(lambda number: storage.write_bytes(f"{bucket}/{number:06}.jpg", b"x"), range(S3_KEYS)))
        listing = MediaListing([bucket])
        start, cpu = time.perf_counter(), time.process_time()
        keys = sum(1 for _ in listing)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"Listing MinIO: {keys / seconds:,.0f} keys a second, and {keys / cpu:,.0f} for a second of our CPU")


if __name__ == "__main__":
    with servers.private_home() as home:
        for size in map(int, sys.argv[1:] or [100_000, 1_000_000]):
            write_inputs(home / f"in-{size}", size)
            job = CountJob(inputs=(str(home / f"in-{size}"),), out=str(home / f"out-{size}"), address="local")
            for run in ("first run", "rerun"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    print(f"{size:,} inputs, {run}: {process.submit(drive, job).result()}", flush=True)
        list_s3(home)
