"""The workers of an adaptation: one in this process, or long-lived Ray actors."""

import time
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

from crowd.engines import gpu_count
from detection.crew import LocalPool, Pool
from detection.errors import DetectionError
from detection.saved import SavedDetector
from rayjobs.errors import JobError, remote_cause, root_cause
from rayjobs.io import storage
from rayjobs.io.containers import is_video
from rayjobs.io.frames import Failure
from rayjobs.io.storage import Entry
from rayjobs.rerank.job import RerankJob
from rayjobs.rerank.sampling import spread
from rayjobs.rerank.worker import Held, Worker
from rayjobs.runtime import local_cpus, ray_session, torch_threads_restored, wants_ray
from rayjobs.scan import Machine

MIN_FRAMES_PER_WORKER = 16
CPUS_WORTH_RAY = 16  # One process keeps fewer than this about as busy.
START_TIMEOUT_S = 600
RESTARTS = 5


class _WorkerLostError(JobError):
    """An actor, or its node, went with the frames that it held."""


class _Actor(Worker):
    def __init__(self, *arguments: Any) -> None:
        storage.known_to_work.set()
        super().__init__(*arguments)


class RayPool:
    """Results that go from one actor to another stay in Ray's object store, and never reach the driver."""

    def __init__(self, actors: Sequence[Any]) -> None:
        self._actors = actors
        self.size = len(actors)

    def submit(self, worker: int, method: str, *arguments: Any) -> Any:
        return getattr(self._actors[worker], method).remote(*arguments)

    def result(self, submitted: Any) -> Any:
        import ray

        try:
            return ray.get(submitted)
        except ray.exceptions.RayError as error:
            cause = root_cause(error)
            if isinstance(cause, JobError | DetectionError):
                raise cause from None
            kind = _WorkerLostError if isinstance(cause, ray.exceptions.RayError) else JobError
            raise kind(f"a Ray worker failed ({remote_cause(error)}): run the command again to go on") from error


def _threads(cpus_per_node: int) -> int:
    """Not a share by the number of workers: torch's rounding varies with its threads, and the result should not."""
    return 4 if cpus_per_node >= 8 else 1


def run_on_pool[Result](
    work: Callable[[Pool], Result], job: RerankJob, saved: SavedDetector, train_trunk: bool, examples: Sequence[Entry]
) -> Result:
    """If an actor is lost, `work` is called again with new ones, so it must resume from its own checkpoints.

    examples: files that every node must be able to read.
    """
    has_room = gpu_count() > 1 if gpu_count() else local_cpus() >= CPUS_WORTH_RAY
    is_large = has_room and job.max_frames > 4 * MIN_FRAMES_PER_WORKER
    if not (wants_ray(job.address) or job.workers or is_large):
        machine = Machine(_threads(local_cpus()), gpu_count() > 0)
        with torch_threads_restored():
            return work(LocalPool([Worker(saved, train_trunk, job.cache_mib << 20, machine)]))
    with ray_session(job.address) as cluster:
        for example in examples[:16]:
            cluster.require_shared(example.location, "the input")
        machine = Machine(1 if cluster.gpus else _threads(cluster.cpus // cluster.nodes), cluster.gpus > 0)
        if job.workers and job.workers > (room := _room(machine)):
            raise JobError(f"{job.workers} workers were asked for, and the cluster has room for {room}")
        for _ in range(RESTARTS):
            with suppress(_WorkerLostError), _actors(job, saved, train_trunk, machine) as pool:
                return work(pool)
        with _actors(job, saved, train_trunk, machine) as pool:
            return work(pool)


def _room(machine: Machine) -> int:
    """At least one, since asking for an actor is what makes an autoscaler start a node."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return max(1, sum(int(node.get("GPU" if machine.has_gpu else "CPU", 0)) // machine.cpus for node in nodes))


@contextmanager
def _actors(job: RerankJob, saved: SavedDetector, train_trunk: bool, machine: Machine) -> Iterator[RayPool]:
    import ray

    number = min(_room(machine), job.workers or max(1, job.max_frames // MIN_FRAMES_PER_WORKER))
    actor = ray.remote(num_cpus=machine.cpus, num_gpus=int(machine.has_gpu))(_Actor)
    shared = ray.put(saved)
    actors = [actor.remote(shared, train_trunk, (job.cache_mib << 20) // number, machine) for _ in range(number)]
    try:
        starting = {each.__ray_ready__.remote(): each for each in actors}
        deadline = time.monotonic() + START_TIMEOUT_S
        # Ray lists a lost node for some seconds more, so the room may shrink during the wait.
        while len(ready := ray.wait(list(starting), num_returns=number, timeout=1)[0]) < min(number, _room(machine)):
            if time.monotonic() > deadline:
                missing = f"{number - len(ready)} of {number} workers"
                raise JobError(f"{missing} found no room on the cluster: ask for fewer (--workers)")
        yield RayPool([starting[call] for call in ready])
    finally:
        for each in actors:
            ray.kill(each)


def list_frames(pool: Pool, entries: Sequence[Entry], fps: float | None, limit: int) -> list[tuple[Entry, int]]:
    """An even sample of the frames of some files."""
    videos = [entry for entry in entries if is_video(entry.location)]
    shares = [videos[worker :: pool.size] for worker in range(min(pool.size, len(videos)))]
    calls = [pool.submit(worker, "frame_numbers", share, fps) for worker, share in enumerate(shares)]
    numbers = {video: frames for call in calls for video, frames in pool.result(call).items()}
    frames = [numbers.get(entry, [0]) for entry in entries]
    starts = list(accumulate(map(len, frames), initial=0))  # Hours of video have too many frames to list one by one.
    places = [(bisect(starts, place) - 1, place) for place in spread(range(starts[-1]), limit)]
    return [(entries[file], int(frames[file][place - starts[file]])) for file, place in places]


def load_frames(pool: Pool, chosen: Sequence[tuple[Entry, int]]) -> tuple[Mapping[int, Held | Failure], dict[int, int]]:
    """Give each worker a run of the frames. Returns what became of each, and the worker of each that was read."""
    owners = [number * pool.size // len(chosen) for number in range(len(chosen))]
    wanted: list[dict[Entry, dict[int, int]]] = [{} for _ in range(pool.size)]
    for number, (entry, frame) in enumerate(chosen):
        wanted[owners[number]].setdefault(entry, {})[frame] = number
    calls = [pool.submit(worker, "read", share) for worker, share in enumerate(wanted)]
    outcomes = dict(sorted(item for call in calls for item in pool.result(call).items()))
    return outcomes, {number: owners[number] for number, outcome in outcomes.items() if isinstance(outcome, Held)}
