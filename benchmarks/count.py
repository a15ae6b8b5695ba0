"""The memory figures of docs/performance.md, and a killed job's rerun, each through the whole `cli count` command.

    python -m benchmarks.count [memory] [resume]

Needs ../shared, and for `resume` the MinIO that `make test` installs.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from benchmarks import inputs
from rayjobs.io import storage
from rayjobs.io.tables import read_parquet
from tests import servers
from tests.faults import Command, files_in

PHOTOS = inputs.PHOTOS["B"]


def run(*arguments: object) -> None:
    subprocess.run(["cli", "count", *map(str, arguments)], check=True, capture_output=True)


def peak_megabytes(*arguments: object) -> int:
    """The resident memory of the command and its decoders, added up every 10 ms."""
    command = psutil.Popen(["cli", "count", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak, members = 0, [command]
    while command.poll() is None:
        with suppress(psutil.Error):
            members = members if len(members) > 1 else [command, *command.children()]
            peak = max(peak, sum(member.memory_info().rss for member in members))
        time.sleep(0.01)
    assert command.returncode == 0
    return peak // 10**6


def memory(scratch: Path) -> None:
    run(PHOTOS[0])
    Image.open(PHOTOS[0]).resize((8192, 6144)).save(scratch / "large.jpg")
    print(f"One 50-megapixel photo: {peak_megabytes(scratch / 'large.jpg')} MB")
    (scratch / "large").mkdir()
    for number in range(6):
        os.link(scratch / "large.jpg", scratch / "large" / f"{number}.jpg")
    print(f"Six of them: {peak_megabytes(scratch / 'large')} MB")
    for seconds in (60, 3600):
        video = inputs.looped(inputs.SCENES / "TUD-Campus/video.mp4", scratch / "loop.mp4", seconds)
        print(f"{seconds} s of video, {video.stat().st_size // 10**6} MB: {peak_megabytes(video, '--fps', '1/4')} MB")


def resume(scratch: Path) -> None:
    with servers.minio_server(scratch / "minio"):
        bucket = servers.new_bucket()
        for number in range(1100):
            left = 192 * (number // len(PHOTOS))
            Image.open(PHOTOS[number % len(PHOTOS)]).crop((left, 100, left + 256, 292)).save(scratch / "crop.jpg")
            storage.write_bytes(f"{bucket}/in/{number}.jpg", (scratch / "crop.jpg").read_bytes())
        run(f"{bucket}/in", "--out", f"{bucket}/clean")
        arguments = ("count", f"{bucket}/in", "--out", f"{bucket}/out", "--address", "local")
        killed = Command(*arguments)
        killed.wait_until(lambda: files_in(f"{bucket}/out/parts") >= 25)
        its_ray = psutil.Process(killed.process.pid).children(recursive=True)
        killed.finish(timeout_s=0)
        print(f"Processes that outlived kill -9: {len(psutil.wait_procs(its_ray, 30)[1])}")
        print(Command(*arguments).finish()[1].strip())
        clean, resumed = (read_parquet(f"{bucket}/{out}/counts.parquet") for out in ("clean", "out"))
        print(f"{len(resumed)} rows, {'equal to' if clean == resumed else 'DIFFERENT FROM'} the clean run's")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (memory, resume)}
    with servers.private_home() as home:
        for name in sys.argv[1:] or measures:
            measures[name](home)
