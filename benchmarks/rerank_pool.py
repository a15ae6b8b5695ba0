"""What the actor pool and the feature cache do for `cli rerank`.

    python -m benchmarks.rerank_pool [cache] [trainer] [actors]

Needs ../shared, and for `actors` the MinIO that `make test` installs.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from detection.augment import Lesson
from detection.crew import VIEWS, Crew, Fit, LocalPool
from detection.detectors.base import Targets
from rayjobs.io import storage
from rayjobs.io.detectors import fetch_detector
from rayjobs.rerank import RerankJob, rerank
from rayjobs.rerank.pool import RayPool, list_frames, load_frames
from rayjobs.rerank.worker import Worker
from rayjobs.runtime import ray_session
from rayjobs.scan import Machine
from tests import servers

CFG = servers.SHARED_DATA / "detectors" / "yolo-fastest-1.1-xl.cfg"
VIDEO = servers.SHARED_DATA / "pedestrians" / "TUD-Campus" / "video.mp4"
FRAMES = 16


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def worker_arguments() -> tuple:
    return fetch_detector(str(CFG)), False, 1 << 30, Machine(cpus=1, has_gpu=False)


def crew_of(pool: LocalPool | RayPool) -> Crew:
    return Crew(pool, load_frames(pool, list_frames(pool, [storage.stat(str(VIDEO))], None, FRAMES))[1])


def cache(scratch: Path) -> None:
    worker = Worker(*worker_arguments())
    crew = crew_of(LocalPool([worker]))
    boxes = {frame: found.boxes for frame, found in crew.gather("predict", list(crew.owners), 0.1).items()}
    afresh = min(timed(lambda: [worker.detector.detect(x, 0.01) for x in worker.frames.values()]) for _ in range(3))
    cached = min(timed(crew.gather, "rescore", boxes, 0.3) for _ in range(3))
    print(f"ms a frame: {1e3 * afresh / FRAMES:.1f} afresh, {1e3 * cached / FRAMES:.1f} cached, {afresh / cached:.1f}x")


class DataParallelWorker(Worker):
    """The design that was not chosen: every actor keeps an optimiser, and all exchange gradients at every step."""

    def gradient(self, draws: list[tuple]) -> np.ndarray:
        self._optimiser.zero_grad()
        for draw in draws:
            example = self.example(*draw)
            sum(self.detector.loss(example.content, example.targets, False)).backward()
        return torch.cat([parameter.grad.flatten() for parameter in self._learning.values()]).numpy()

    def apply(self, *gradients: np.ndarray) -> None:
        parameters = list(self._learning.values())
        parts = torch.tensor(sum(gradients)).split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view(parameter.shape)
        self._optimiser.param_groups[0]["lr"] = 1e-4
        self._optimiser.step()


def data_parallel(pool: RayPool, crew: Crew, lessons: dict[int, Lesson], fit: Fit) -> None:
    """Batches are drawn over all shards, as they must be for the result not to depend on their number."""
    rng, views, workers = np.random.default_rng(0), VIEWS[fit.augmentation], range(pool.size)
    applied = [pool.submit(worker, "start_training", 0) for worker in workers]
    for step in range(fit.steps):
        shares: dict[int, list[tuple]] = {}
        for index, frame in enumerate(rng.choice(list(lessons), fit.batch).tolist()):
            shares.setdefault(crew.owners[frame], []).append((frame, views[index % len(views)], lessons[frame], step))
        gradients = [pool.submit(worker, "gradient", draws) for worker, draws in shares.items()]
        applied = [pool.submit(worker, "apply", *gradients) for worker in workers]
    for call in applied:
        pool.result(call)


def trainer(scratch: Path) -> None:
    with ray_session("local"):
        import ray

        pool = RayPool([ray.remote(num_cpus=1)(DataParallelWorker).remote(*worker_arguments()) for _ in range(2)])
        crew = crew_of(pool)
        found = crew.gather("predict", list(crew.owners), 0.8)
        lessons = {frame: Lesson(Targets(each.boxes), each.boxes) for frame, each in found.items()}
        fit = Fit(steps=15, batch=4, learning_rate=1e-4, location_weight=1, augmentation="flip")
        crew.fine_tune(lessons, replace(fit, steps=8), [0], lambda _: None)  # Fills the cache.
        for each in (fit, replace(fit, augmentation="strong")):
            one = timed(crew.fine_tune, lessons, each, [0], lambda _: None)
            parallel = timed(data_parallel, pool, crew, lessons, each)
            print(f"15 steps, {each.augmentation}: {one:.2f} s in one trainer, {parallel:.2f} s data-parallel")


def actors(scratch: Path) -> None:
    with servers.minio_server(scratch / "minio"), ray_session("local"):
        bucket = servers.new_bucket()
        for file in (VIDEO, CFG, CFG.with_suffix(".weights")):
            storage.write_bytes(f"{bucket}/{file.name}", file.read_bytes())
        weights = []
        for workers in (1, 2):
            where = {"inputs": (f"{bucket}/{VIDEO.name}",), "model": f"{bucket}/{CFG.name}"}
            start = time.perf_counter()
            result = rerank(RerankJob(**where, out=f"{bucket}/run-{workers}", workers=workers))
            print(f"{workers} actors: {time.perf_counter() - start:.1f} s, {result}")
            weights.append(fetch_detector(result.model).arrays())
        difference = max(np.abs(weights[0][name] - weights[1][name]).max() for name in weights[0])
        print(f"largest difference of any weight: {difference:g}")


if __name__ == "__main__":
    with servers.private_home() as home:
        for name in sys.argv[1:] or ["cache", "trainer", "actors"]:
            {"cache": cache, "trainer": trainer, "actors": actors}[name](home)
