"""Times every feature through the command line and through Python, beside its baseline, for docs/performance.md.

    python -m benchmarks.features [CASE...]

The command's time is the whole of a new process. Python's is one call, in a process that has made such a call before.
Needs ../shared, and for `s3` the MinIO that `make test` installs.
"""

import math
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import batched, chain, product
from itertools import count as numbers
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import crowd.counter
from benchmarks import baselines, report, train_throughput
from benchmarks.inputs import DETECTOR, PARTS, PHOTOS, SCENES, as_a_camera_records, at_size, copies, looped
from crowd.config import ModelConfig
from crowd.engines.calibrate import measure_ranges
from crowd.images import to_pixels
from crowd.networks import save_network
from crowd.scale import scaled_size
from crowd.training.starts import from_trunk
from rayjobs.count import CountJob, count
from rayjobs.detect import DetectJob, detect
from rayjobs.evaluate import EvalJob, evaluate
from rayjobs.io import storage
from rayjobs.progress import Progress
from rayjobs.report import ReportJob
from rayjobs.report import report as make_report
from rayjobs.rerank import RerankJob, rerank
from rayjobs.train import TrainJob, train
from rayjobs.tune import TuneJob, tune
from tests import faults, servers

S3_LATENCY_S = 0.05
ROUNDS = 3
B = PHOTOS["B"]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def in_turn(*measures: Callable[[], float]) -> list[float]:
    """Each one's median over several rounds, for gaps that are smaller than a shared machine's drift."""
    return np.median([[measure() for measure in measures] for _ in range(ROUNDS)], axis=0).tolist()


def in_a_new_process(baseline: Callable[..., float], *arguments: object) -> float:
    """Our jobs change how their process allocates memory, which a baseline must not gain from."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(baseline, *arguments).result()


def command(*arguments: object) -> float:
    line = [sys.executable, "-m", "cli", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def show(name: str, items: int, cli_s: float, python_s: float, baseline: str, theirs: float, note: str = "") -> None:
    rates = f"{items / cli_s:.3g} | {items / python_s:.3g} | {baseline}: {theirs:.3g}"
    print(f"| {name} | {items} | {rates} | {items / cli_s / theirs:.2f} | {note} |", flush=True)


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """For this thread, and for good for the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def pixels_looked_at() -> Iterator[list[int]]:
    """Of every pass of the network, the first looks that were not kept included."""
    pixels, look = [], crowd.counter.look

    def recorded(engine: Any, tiling: Any, pictures: Any, scale: float, *rest: Any) -> Any:
        pixels.append(len(pictures) * math.prod(scaled_size(pictures[0].shape, scale)))
        return look(engine, tiling, pictures, scale, *rest)

    with patch("crowd.counter.look", recorded):
        yield pixels


class Bench:
    """Each public method is a case."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._numbers = scratch, numbers()
        count(CountJob(inputs=(str(B[0]),)))

    def _new(self, suffix: str = "") -> Path:
        return self._scratch / f"{next(self._numbers)}{suffix}"

    def _counting(self, source: object, *options: object) -> Callable[[], float]:
        return lambda: command("count", source, "--out", self._new(), *options)

    def _in_python(self, source: object, **settings: Any) -> tuple[int, float, float]:
        """Frames, seconds and megapixels."""
        with pixels_looked_at() as pixels:
            start = time.perf_counter()
            frames = count(CountJob(inputs=(str(source),), out=str(self._new()), **settings)).frames
            return frames, time.perf_counter() - start, sum(pixels) / 1e6

    def _count(self, name: str, source: object, baseline: str, theirs: Callable[[], float], **settings: Any) -> None:
        options = [word for option, value in settings.items() for word in (f"--{option}", value)]
        cli_s, their_rate = in_turn(self._counting(source, *options), theirs)
        frames, python_s, _ = self._in_python(source, **settings)
        show(name, frames, cli_s, python_s, baseline, their_rate)

    def one_photo(self) -> None:
        self._count("One photo", B[1], "ZIP-N in a new process", lambda: baselines.zip_n_process(B[1]))

    def photos_and_video(self) -> None:
        """All in turn, since their rates per pixel are compared. Each runs for about as long."""
        clip, zip_n = SCENES / "MOT16-09/video.mp4", partial(baselines.plain_loop, "zip_n")
        sparse, dense = (looped(clip, self._new(".mp4"), length_s) for length_s in (420, 30))
        recorded = looped(as_a_camera_records(clip, self._new(".mp4")), self._new(".mp4"), 840)
        cases = {
            "Part B three times": (copies(B, self._new(), 3), "1", partial(zip_n, B[:40])),
            "Part A five times": (copies(PHOTOS["A"], self._new(), 5), "1", partial(zip_n, PHOTOS["A"][::5])),
            "1080p, every frame": (dense, "all", partial(baselines.zip_n_on_video, dense, 1, 5)),
            "1080p at 1 fps, a key frame a second": (recorded, "1", partial(baselines.zip_n_on_video, recorded, 30, 5)),
            "1080p at 1 fps, key frames far apart": (sparse, "1", partial(baselines.zip_n_on_video, sparse, 30, 5)),
        }
        pairs = [(self._counting(source, "--fps", fps), theirs) for source, fps, theirs in cases.values()]
        medians = batched(in_turn(*chain(*pairs)), 2, strict=True)
        for (name, (source, fps, _)), (cli_s, theirs) in zip(cases.items(), medians, strict=True):
            frames, python_s, megapixels = self._in_python(source, fps=fps)
            show(name, frames, cli_s, python_s, "ZIP-N", theirs, f"{megapixels / cli_s:.1f} megapixels a second")
        print(f"Decoding the last of those alone, on every core: {baselines.decoding_alone(sparse, 1):.3g} a second")

    def other_peers(self) -> None:
        folder = copies(B, self._new(), 3)

        def first_use() -> float:
            shutil.rmtree(self._scratch / ".cache/headcount")
            return 3 * len(B) / self._counting(folder)()

        first, ours, on_our_engine = in_turn(
            first_use, lambda: 3 * len(B) / self._counting(folder)(), lambda: baselines.zip_n_on_our_engine(B[:120])
        )
        print(f"Part B three times: {ours:.3g} a second, and {first:.3g} on the first use, which converts the model")
        print(f"ZIP-N on our engine: {on_our_engine:.3g}; DM-Count: {baselines.plain_loop('dm_count', B[:5]):.3g}")

    def thumbnails(self) -> None:
        small = at_size(B, self._new(), (160, 120))
        folder, theirs = copies(small, self._new(), 6), partial(baselines.plain_loop, "zip_n", small)
        self._count("160 × 120", folder, "ZIP-N", theirs)
        self._count("160 × 120 with --scale 1", folder, "ZIP-N", theirs, scale=1)

    def large_photos(self) -> None:
        large = at_size(B[:16], self._new(), (5664, 4248))
        theirs = cache(lambda: baselines.plain_loop("zip_n", large[:2]))  # Too slow to repeat, and far behind.
        self._count("24 megapixels", copies(large, self._new(), 6), "ZIP-N", theirs)

    def s3(self) -> None:
        """Twice, since a real store takes nothing from the job's cores: beside the servers, and apart from them."""
        folder, photos = copies(B, self._new(), 3), 3 * len(B)
        *cores, servers_core = sorted(os.sched_getaffinity(0))
        with ExitStack() as running:
            with on_cores([servers_core]):
                running.enter_context(servers.minio_server(self._new()))
                url, _ = running.enter_context(faults.throttling_proxy(0, S3_LATENCY_S))
            bucket = servers.new_bucket()
            for copy, photo in product(range(3), B):
                storage.write_bytes(f"{bucket}/{copy}/{photo.name}", photo.read_bytes())
            running.enter_context(patch.dict(os.environ, AWS_ENDPOINT_URL=url))
            for name, used in (("beside", [*cores, servers_core]), ("apart from", cores)):
                with on_cores(used):
                    local_s, cli_s = in_turn(self._counting(folder), self._counting(bucket))
                    python_s = self._in_python(bucket)[1]
                show(
                    f"S3 at 50 ms, {name} the servers, on {len(used)} cores",
                    photos,
                    cli_s,
                    python_s,
                    "local disk",
                    photos / local_s,
                )

    def ray(self) -> None:
        folder = copies(B, self._new(), 3)

        def steady_rate(address: str | None) -> float:
            """Between the reports at a tenth and at nine tenths of the work."""
            marks = []

            def note(progress: Progress) -> None:
                if progress.total and 0.1 < progress.done / progress.total < 0.9:
                    marks.append((time.perf_counter(), progress.done / progress.total))

            count(CountJob(inputs=(str(folder),), out=str(self._new()), address=address), note)
            return 3 * len(B) * (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])

        cli_s = command("count", folder, "--out", self._new(), "--address", "local")
        on_ray, here = in_turn(lambda: steady_rate("local"), lambda: steady_rate(None))
        note = f"Python's is once started: {on_ray / here:.2f} of the baseline"
        show("Part B three times, on Ray", 3 * len(B), cli_s, 3 * len(B) / on_ray, "in one process", here, note)

    def paper(self) -> None:
        """With random weights, since none ship."""
        network = from_trunk(ModelConfig(architecture="paper"), 0, None)
        saved, file = save_network(network, network.config), self._new(".safetensors")
        file.write_bytes(saved.with_ranges(measure_ranges(saved, [to_pixels(Image.open(B[0]))[:256, :256]])[0]).data)
        folder = copies(B[:24], self._new(), 1)
        command("count", *at_size(B[:1], self._new(), (32, 32)), "--model", file)  # Converts it.
        plain = nn.Sequential(network)
        plain.register_forward_hook(lambda _, __, maps: maps.high)
        self._count(
            "`paper`", folder, "its fp32 loop", cache(lambda: baselines.plain_loop(plain, B[:2])), model=str(file)
        )

    def evaluation(self) -> None:
        cli_s, python_s = command("eval", "--data", PARTS["B"]), seconds(evaluate, EvalJob(data=(str(PARTS["B"]),)))
        show("`cli eval` on Part B", len(B), cli_s, python_s, "ZIP-N", baselines.plain_loop("zip_n", B[:30]))

    def _camera(self) -> str:
        with patch("sys.argv", ["", str(SCENES / "PETS09-S2L1"), str(folder := self._new())]):
            runpy.run_module("benchmarks.camera_frames", run_name="__main__")
        return str(folder)

    def training(self) -> None:
        job = TrainJob(data=(self._camera(),), out=str(self._new()), init="fast", steps=150)
        plain = TrainJob(data=job.data, out=job.out, model="fast", steps=30)
        cli_s, theirs = in_turn(
            lambda: command("train", "--data", *job.data, "--out", self._new(), "--init", "fast", "--steps", job.steps),
            lambda: in_a_new_process(train_throughput.plain_crops_per_second, plain),
        )
        show("Fine-tuning, crops", 150 * job.batch, cli_s, seconds(train, job), "fp32 steps alone", theirs)

    def study(self) -> None:
        settings = {"data": (self._camera(),), "init": "fast", "steps": 60, "calibrate": False}
        options = ["--data", *settings["data"], "--init", "fast", "--steps", 60, "--set", "calibrate=false"]
        cli_s = command("tune", *options, "--trials", 4, "--out", self._new())
        python_s = seconds(tune, TuneJob(**settings, trials=4, out=str(self._new())))
        one = command("train", *options, "--out", self._new())
        show("A study, trials", 4, cli_s, python_s, "`cli train` in turn", 1 / one)

    def detection(self) -> None:
        video = SCENES / "PETS09-S2L1/video.mp4"
        job = DetectJob(inputs=(str(video),), model=str(DETECTOR), fps="all")
        command("detect", B[0], "--model", DETECTOR)  # Converts it.
        cli_s, theirs = in_turn(
            lambda: command("detect", video, "--model", DETECTOR, "--fps", "all", "--out", self._new()),
            lambda: in_a_new_process(baselines.detector_loop, DETECTOR, video, 100),
        )
        show("Detection, frames", 795, cli_s, seconds(detect, job), "a frame at a time", theirs)

    def reranking(self) -> None:
        video = SCENES / "TUD-Campus/video.mp4"
        job = RerankJob(inputs=(str(video),), model=str(DETECTOR), out=str(self._new()))
        cli_s = command("rerank", video, "--model", DETECTOR, "--out", self._new())
        theirs = in_a_new_process(baselines.detector_loop, DETECTOR, video, 71)
        show("Re-ranking, frames", 71, cli_s, seconds(rerank, job), "detecting them once", theirs)

    def reporting(self) -> None:
        for rows in (1000, 1_000_000):
            report.write_tables(folder := self._new(), rows, cameras=20 if rows > 1000 else 2)
            job = ReportJob(folder=str(folder))
            reading = seconds(lambda files: [pq.read_table(file) for file in files], folder.glob("*.parquet"))
            cli_s = command("report", folder)
            make_report(job)
            show("A report, rows", rows, cli_s, seconds(make_report, job), "reading its tables", rows / reading)

    def limit(self) -> None:
        """The most 8-bit arithmetic that these cores do, beside what `fast` needs."""
        print(f"One large int8 convolution: {baselines.peak_macs_a_second() / 1e12:.2f} TMAC/s")
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            from_trunk(ModelConfig(), 0, None).eval()(torch.zeros(1, 3, 256, 256))
        print(f"`fast`: {counter.get_total_flops() / 2 / 256**2:.0f} MAC a pixel")


if __name__ == "__main__":
    print("| Case | Items | Command | Python | Baseline | Command / baseline | |\n" + "| --- " * 7 + "|")
    with servers.private_home() as home:
        bench = Bench(home)
        for case in sys.argv[1:] or [name for name in vars(Bench) if not name.startswith("_")]:
            getattr(bench, case)()
