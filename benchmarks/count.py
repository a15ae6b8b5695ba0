"""The counting figures of docs/performance.md, each through the whole `cli count` command.

    python -m benchmarks.count [accuracy] [speed] [latency] [memory] [resume]

Needs ../shared, and for `resume` the MinIO that `make test` installs.
"""

import os
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image

from rayjobs.io import storage
from rayjobs.io.labels import read_labelled
from rayjobs.io.tables import read_parquet
from tests import servers
from tests.faults import Command, files_in

ENGINES = ("openvino-int8", "openvino-bf16", "openvino-fp32", "torch")
PARTS = {part: servers.SHARED_DATA / f"crowd/ShanghaiTech/part_{part}_final" for part in "AB"}
PHOTOS = sorted((PARTS["B"] / "test_data/images").glob("*.jpg"))


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run(["cli", "count", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def accuracy(scratch: Path) -> None:
    for engine in ENGINES:
        for part, folder in PARTS.items():
            out = scratch / f"{engine}-{part}"
            timed(folder / "test_data/images", "--out", out, "--engine", engine)
            truth = {image.image: len(image.points) for image in read_labelled(str(folder), "test").images}
            rows = read_parquet(f"{out}/counts.parquet").to_pylist()
            errors = np.array([row["count"] - truth[row["source"]] for row in rows])
            print(f"{engine}, Part {part}: MAE {np.abs(errors).mean():.2f}, RMSE {np.sqrt((errors**2).mean()):.1f}")


def speed(scratch: Path) -> None:
    for copy in "abc":
        shutil.copytree(PHOTOS[0].parent, scratch / "photos" / copy)
    shutil.rmtree(scratch / ".cache", ignore_errors=True)  # So that converting the model is timed too.
    ours = 3 * len(PHOTOS) / timed(scratch / "photos", "--out", scratch / "speed")
    peers = runpy.run_path(str(servers.SHARED_DATA.parent / "peers.py"))
    peer = peers["images_per_second"](peers["zip_n"](), PHOTOS[:60])
    print(f"{3 * len(PHOTOS)} photos: {ours:.1f} a second; the ZIP-N loop {peer:.1f}; {ours / peer:.2f}x")


def latency(scratch: Path) -> None:
    shutil.rmtree(scratch / ".cache", ignore_errors=True)
    first, *later = (timed(PHOTOS[0]) for _ in range(4))
    print(f"One photo: {first:.1f} s the first time, then {statistics.median(later):.2f} s")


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


def looped(source: Path, target: Path, seconds: int) -> Path:
    """Repeat a clip's packets without encoding them again."""
    with av.open(str(source)) as clip, av.open(str(target), "w") as longer:
        stream = longer.add_stream_from_template(clip.streams.video[0])
        length, tick = clip.streams.video[0].duration, clip.streams.video[0].time_base
        for start in range(0, int(seconds / tick), length):
            clip.seek(0)
            for packet in clip.demux(video=0):
                if packet.size:
                    packet.pts, packet.dts, packet.stream = packet.pts + start, packet.dts + start, stream
                    longer.mux(packet)
    return target


def memory(scratch: Path) -> None:
    timed(PHOTOS[0])
    Image.open(PHOTOS[0]).resize((8192, 6144)).save(scratch / "large.jpg")
    print(f"One 50-megapixel photo: {peak_megabytes(scratch / 'large.jpg')} MB")
    (scratch / "large").mkdir()
    for number in range(6):
        os.link(scratch / "large.jpg", scratch / "large" / f"{number}.jpg")
    print(f"Six of them: {peak_megabytes(scratch / 'large')} MB")
    for seconds in (60, 3600):
        video = looped(servers.SHARED_DATA / "pedestrians/TUD-Campus/video.mp4", scratch / "loop.mp4", seconds)
        print(f"{seconds} s of video, {video.stat().st_size // 10**6} MB: {peak_megabytes(video, '--fps', '1/4')} MB")


def resume(scratch: Path) -> None:
    with servers.minio_server(scratch / "minio"):
        bucket = servers.new_bucket()
        for number in range(1100):
            left = 192 * (number // len(PHOTOS))
            Image.open(PHOTOS[number % len(PHOTOS)]).crop((left, 100, left + 256, 292)).save(scratch / "crop.jpg")
            storage.write_bytes(f"{bucket}/in/{number}.jpg", (scratch / "crop.jpg").read_bytes())
        timed(f"{bucket}/in", "--out", f"{bucket}/clean")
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
    measures = {measure.__name__: measure for measure in (accuracy, speed, latency, memory, resume)}
    with servers.private_home() as home:
        for name in sys.argv[1:] or measures:
            measures[name](home)
