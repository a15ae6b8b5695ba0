"""The only place that starts or joins Ray. Importing it does not import Ray."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO
from unittest.mock import patch

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.offline import forbid_metadata_probes

OFFLINE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, Ray reads it on Linux too.

GPUS_ON_DEMAND = "gpus_on_demand"  # A resource by which a head says that its GPU workers scale from zero.
GPU_WAIT_S = 30 * 60
CORES_A_GPU = 4  # Asked of an autoscaler. The smallest GPU machines that clouds offer have this many.

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}

# Ray shows a job's environment in its dashboard and logs, so keys stay out: each node finds its own.
_FORWARDED = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")


@dataclass(frozen=True)
class Cluster:
    """What Ray had when the job began. An autoscaler may add more."""

    cpus: int
    gpus: int
    nodes: int

    def require_shared(self, location: str, what: str) -> None:
        """Refuse a local path that some node cannot see. `what` names it for the user, such as "the output"."""
        if self.nodes == 1 or storage.is_s3(location):
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        look = ray.remote(num_cpus=0)(_stat_or_folder)
        with _marked(location) as witness:
            answers = [
                look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote(
                    witness
                )
                for node in ray.nodes()
                if node["Alive"]
            ]
            if any(answer != _stat_or_folder(witness) for answer in ray.get(answers)):
                raise JobError(f"not every node of the cluster can see {what}, {location}: use s3:// or a shared mount")


def _stat_or_folder(path: str) -> storage.Entry | bool:
    return storage.stat(path) or os.path.isdir(path)


@contextmanager
def _marked(location: str) -> Iterator[str]:
    """A file that only a shared disk would show alike everywhere, since each node may have a folder of this name."""
    present = storage.stat(location) or next(storage.walk(location), None)
    if present:
        yield present.location
        return
    os.makedirs(location, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=location, prefix=".") as marker:
        yield marker.name


def local_cpus() -> int:
    """The cores that this process may use, within a container's quota too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = limit.read().split()
        return max(1, min(cores, round(int(quota) / int(period))))
    except OSError, ValueError:  # No cgroup, or a quota of "max".
        return cores


@contextmanager
def torch_threads_restored() -> Iterator[int]:
    """A job that runs in its caller's process must not leave torch on one thread. Yields the number that it had."""
    import torch

    before = torch.get_num_threads()
    try:
        yield before
    finally:
        torch.set_num_threads(before)


def wants_ray(address: str | None) -> bool:
    """Whether the user asked for Ray, whatever the size of the job."""
    return bool(address or os.environ.get("RAY_ADDRESS"))


@contextmanager
def ray_session(address: str | None) -> Iterator[Cluster]:
    """Join the cluster at `address` (else RAY_ADDRESS), or run a private Ray on this machine.

    A Ray that the caller has already started is used and left running.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    os.environ.update(OFFLINE)
    # Ray Data makes Ray's C++ core print a harmless "error" for every actor pool.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")  # Of the calls left over when a job replaces an actor.
    forbid_metadata_probes()
    if address == "local" and "ray" not in sys.modules:
        os.environ.update(LOOPBACK_ONLY)  # Read once, on import.
    import ray

    is_ours = not ray.is_initialized()
    if is_ours:
        with _dropped(sys.stdout, 1), _dropped(sys.stderr, 2):
            _start_private_ray() if address == "local" else _join(address)
    try:
        if GPUS_ON_DEMAND in ray.cluster_resources() and not ray.cluster_resources().get("GPU"):
            _wait_for_a_gpu()
        resources = ray.cluster_resources()
        nodes = sum(node["Alive"] for node in ray.nodes())
        yield Cluster(cpus=int(resources.get("CPU", 0)), gpus=int(resources.get("GPU", 0)), nodes=nodes)
    finally:
        if is_ours:
            ray.shutdown()


@contextmanager
def _dropped(stream: TextIO, descriptor: int) -> Iterator[None]:
    """Until its log files are open, Ray's C++ core writes notices amid a job's results and progress."""
    stream.flush()
    kept = os.dup(descriptor)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def _wait_for_a_gpu() -> None:
    """Asking for one makes the autoscaler start a node. Else the job would plan for the head's CPUs."""
    import ray

    print("Waiting for the cluster to start a GPU node", file=sys.stderr, flush=True)
    if not ray.wait([ray.remote(num_cpus=0, num_gpus=1)(lambda: None).remote()], timeout=GPU_WAIT_S)[0]:
        raise JobError(f"the cluster started no GPU node in {GPU_WAIT_S // 60} minutes: see 'ray status'")
    while not ray.cluster_resources().get("GPU"):  # The totals lag behind the scheduler.
        time.sleep(0.1)


def _start_private_ray() -> None:
    import ray

    # Even with the dashboard and usage statistics off, Ray starts an API server, whose only work is then to probe
    # three clouds' metadata addresses. It has no switch. Should Ray rename the method, `patch` fails loudly.
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch.dict(os.environ, LOOPBACK_ONLY),
    ):
        try:
            ray.init(address="local", num_cpus=local_cpus(), include_dashboard=False, **_QUIET)
        except Exception as error:  # Ray raises the bare class when an overloaded machine starts it too slowly.
            raise JobError(f"Ray did not start on this machine: {error}") from error


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise JobError(f"{address} is not a head node's host:port; from outside a cluster, use 'ray job submit'")
    forwarded = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
    submitted = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ  # Ray refuses variables that the submission sets too.
    try:
        ray.init(address, runtime_env={"env_vars": forwarded} if forwarded and not submitted else None, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise JobError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from error
