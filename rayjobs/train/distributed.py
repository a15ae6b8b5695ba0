"""Runs the training loop on Ray Train's workers.

Checkpoints are the loop's own, in the run's folder. So a run goes on from the same file whether Ray Train replaces a
lost worker or the command is run again, with any number of workers or with no Ray at all.
"""

import sys
import uuid
from dataclasses import dataclass, replace
from typing import Any

from crowd.errors import CrowdError
from rayjobs.errors import JobError, SettingsError, remote_cause
from rayjobs.io import storage
from rayjobs.progress import Progress
from rayjobs.runtime import CORES_A_GPU, Cluster, local_cpus, ray_session, wants_ray
from rayjobs.train.job import Listener, TrainJob, TrainResult
from rayjobs.train.loop import DivergedError, run_stages
from rayjobs.train.mailbox import Mailbox, open_mailbox
from rayjobs.train.plan import Plan
from rayjobs.train.team import Team

MOST_THREADS = {"cpu": 16, "cuda": 8}


def inside_ray_worker() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE


def sharers_of_this_node() -> float:
    """How many trials or folds like this one its node has the cores for."""
    if not inside_ray_worker():
        return 1
    reserved = sys.modules["ray"].get_runtime_context().get_assigned_resources().get("CPU")
    return max(1, local_cpus() / reserved) if reserved else 1


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    use_gpu: bool


def place(job: TrainJob, nodes: list[dict[str, float]]) -> Placement:
    """One worker for each GPU, or one on CPUs, each with as many cores as still lets all of them fit on the nodes."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    use_gpu = job.device == "cuda" or (job.device == "auto" and gpus > 0)
    workers = job.workers or (min(gpus, job.batch) if use_gpu and gpus else 1)

    def room(threads: int) -> float:
        return sum(min(node.get("CPU", 0) // threads, node.get("GPU", 0) if use_gpu else workers) for node in nodes)

    can_grow = wants_ray(job.address) and job.address != "local"
    if not can_grow and room(job.threads or 1) < workers:
        each = "a GPU" if use_gpu else f"{job.threads or 1} of its cores"
        raise SettingsError(f"this machine has no room for {workers} workers that each take {each}")
    fitting = (
        threads for threads in range(MOST_THREADS["cuda" if use_gpu else "cpu"], 0, -1) if room(threads) >= workers
    )
    return Placement(workers, job.threads or next(fitting, CORES_A_GPU if use_gpu else 1), use_gpu)


def _work(plan_in_store: list[Any], mailbox: Mailbox, threads: int) -> None:
    import ray.train
    import ray.train.torch

    plan = ray.get(plan_in_store[0])
    storage.known_to_work.set()  # The caller has reached the store, so silence now is an outage to wait out.
    context = ray.train.get_context()
    team = Team(ray.train.torch.get_device(), threads, context.get_world_rank(), context.get_world_size())
    plan = replace(plan, stream=bool(team.agree(plan.exceeds_cache(context.get_local_world_size()))[0]))
    try:
        mailbox.post(Progress("Starting", 0, None))  # Fails at once if the caller has gone, before any file is touched.
        result = run_stages(plan, team, mailbox.listener())
    except DivergedError as error:
        mailbox.post(error)  # All workers find this together, and would only find it again.
    except (JobError, CrowdError) as error:
        mailbox.post(error)
        raise  # The others may be waiting for this worker, and the cause may pass. Ray Train restarts them all.
    else:
        if team.leads:
            mailbox.post(result)


def _trainer(plan: Plan, cluster: Cluster, mailbox: Mailbox) -> Any:
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    placement = place(plan.job, [node["Resources"] for node in ray.nodes() if node["Alive"]])
    filesystem, path = storage.arrow_filesystem(plan.job.out)
    plan_in_store = [ray.put(plan)]
    # The global batch is the same with fewer workers, so a run that loses a node goes on with those that are left.
    is_elastic = cluster.nodes > 1 and placement.workers > 1
    return TorchTrainer(
        lambda: _work(plan_in_store, mailbox, placement.threads),
        torch_config=TorchConfig(backend="nccl" if placement.use_gpu else "gloo"),
        scaling_config=ScalingConfig(
            num_workers=(1, placement.workers) if is_elastic else placement.workers,
            use_gpu=placement.use_gpu,
            resources_per_worker={"CPU": placement.threads} | ({"GPU": 1} if placement.use_gpu else {}),
        ),
        # Ray Train would silently resume an earlier run of the same name, whatever its settings were.
        run_config=RunConfig(
            name=uuid.uuid4().hex[:12],
            storage_path=f"{path}/.ray",
            storage_filesystem=filesystem,
            failure_config=FailureConfig(max_failures=plan.job.retries),
        ),
    )


def require_shared_files(job: TrainJob, cluster: Cluster) -> None:
    cluster.require_shared(job.out, "the output")
    for folder in job.data:
        cluster.require_shared(storage.absolute(folder), "the data")


def run_on_ray(plan: Plan, listener: Listener) -> TrainResult:
    listener.progress(Progress("Waiting for workers", 0, None))
    with ray_session(plan.job.address) as cluster, open_mailbox() as mailbox:
        require_shared_files(plan.job, cluster)
        ended, outcomes = mailbox.relay(_trainer(plan, cluster, mailbox).fit, listener)
    if not outcomes:
        failure = ended.exception()
        cause = next(iter(getattr(failure, "worker_failures", {}).values()), failure)
        raise JobError(f"training failed, and the same command resumes it: {remote_cause(cause)}")
    if isinstance(outcomes[-1], Exception):
        raise outcomes[-1]
    return outcomes[-1]
