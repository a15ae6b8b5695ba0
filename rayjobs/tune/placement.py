"""How many trials run at once, and what each reserves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rayjobs.errors import SettingsError
from rayjobs.runtime import CORES_A_GPU
from rayjobs.tune.job import TuneJob

MOST_THREADS = 16
LEAST_ROUNDS = 3  # A search learns only from finished trials, so it should not begin them all at once.


@dataclass(frozen=True)
class Placement:
    parallel: int
    workers: int  # For each trial.
    threads: int  # For each worker.
    gpus: float  # For each worker.

    @property
    def reservation(self) -> dict[str, float]:
        """What the trial's own actor holds.

        With several workers, Ray Train reserves the cores for them. An actor that held even a fraction of a core
        would leave two workers waiting for ever on a two-core machine, and Tune refuses an empty reservation.
        """
        return {"CPU": self.threads, "GPU": self.gpus} if self.workers == 1 else {"memory": 2**20}


def place(job: TuneJob, trials: int, is_search: bool, nodes: Sequence[Mapping[str, float]]) -> Placement:
    """As many trials as fit, since that scales better than threads do; spare cores then become threads."""
    has_gpus = any(node.get("GPU") for node in nodes)
    if job.device == "cuda" and not has_gpus:
        raise SettingsError("device is cuda, but the cluster has no GPU")
    use_gpu, workers = has_gpus and job.device != "cpu", job.workers or 1

    def room(threads: int) -> int:
        slots = (
            min(node.get("CPU", 0) // threads, node.get("GPU", 0) * job.trials_per_gpu if use_gpu else math.inf)
            for node in nodes
        )
        return int(sum(slots)) // workers

    fitting = room(job.threads or 1)
    # A cluster whose head offers no cores has none until it is asked to grow.
    if not fitting and any(node.get("CPU") for node in nodes) and not job.parallel:
        each = "a GPU" if use_gpu else f"{job.threads or 1} of its cores"
        raise SettingsError(f"the cluster has no room for {workers} workers that each take {each}")
    useful = max(2, trials // LEAST_ROUNDS) if is_search and not use_gpu else trials
    parallel = min(job.parallel or min(max(fitting, 1), useful), trials)
    # Trials that do not all fit wait, or make an autoscaler add nodes like these.
    node_cores = max((node.get("CPU", 0) for node in nodes if node.get("GPU")), default=0)
    when_crowded = max(1, int(min(CORES_A_GPU, node_cores) // job.trials_per_gpu)) if use_gpu else 1
    threads = job.threads or next((n for n in range(MOST_THREADS, 0, -1) if room(n) >= parallel), when_crowded)
    # Ray counts resources in ten-thousandths, and three thirds rounded up would not fit one GPU.
    return Placement(parallel, workers, threads, 10_000 // job.trials_per_gpu / 10_000 if use_gpu else 0)
