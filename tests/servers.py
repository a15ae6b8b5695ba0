"""Real servers on loopback, for the tests and the benchmarks: MinIO, a Ray head, and a Ray cluster of several nodes."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from rayjobs.runtime import LOOPBACK_ONLY, OFFLINE

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
START_TIMEOUT_S = 240
OBJECT_STORE_BYTES = 500_000_000
# By default it takes Ray 15 s. A node that is merely slow keeps its 10 s to answer each check.
QUICK_TO_MISS_A_NODE = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 250}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def private_home():
    """Cut this process off from the developer's AWS account, Ray cluster and caches. Enter it before importing Ray."""
    with tempfile.TemporaryDirectory(prefix="hc-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray's dashboard probes cloud metadata.
        for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
            del os.environ[name]
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        os.environ.update(
            OFFLINE | LOOPBACK_ONLY,
            HOME=folder,
            XDG_CACHE_HOME=str(home / ".cache"),
            PATH=os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / ".tools/bin"), os.environ["PATH"]]),
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
            AWS_ACCESS_KEY_ID="headcount",
            AWS_SECRET_ACCESS_KEY=secrets.token_hex(16),
            AWS_DEFAULT_REGION="us-east-1",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(16),
            RAY_worker_niceness="0",  # Ray's default of 15 starves its workers on a busy machine.
        )
        yield home


class Server:
    """A program that runs, in a process group of its own, from `start` to `stop`."""

    def __init__(self, command, ready_url, **environment):
        self._command, self._ready_url, self._environment = command, ready_url, os.environ | environment

    def start(self):
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, process_group=0
            )
            deadline = time.monotonic() + START_TIMEOUT_S
            while not self._answers():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    log.seek(0)
                    raise RuntimeError(f"{self._command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.1)
        return self

    def stop(self, *_):
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    __enter__, __exit__ = start, stop

    def _answers(self):
        token = {"X-Ray-Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        try:
            return (
                urllib.request.urlopen(urllib.request.Request(self._ready_url, headers=token), timeout=5).status == 200
            )
        except OSError:
            return False


def minio_server(folder):
    """At the address and with the keys that `private_home` put in the AWS variables."""
    url = os.environ["AWS_ENDPOINT_URL"]
    return Server(
        ["minio", "server", "--quiet", "--address", url.removeprefix("http://"), str(folder)],
        f"{url}/minio/health/cluster",
        MINIO_ROOT_USER=os.environ["AWS_ACCESS_KEY_ID"],
        MINIO_ROOT_PASSWORD=os.environ["AWS_SECRET_ACCESS_KEY"],
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    )


def new_bucket():
    import boto3

    bucket = f"test-{uuid.uuid4().hex[:12]}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}"


@contextmanager
def ray_head_server():
    """A two-CPU head with a job server. Yields their addresses."""
    port, dashboard_port = free_port(), free_port()
    jobs_url = f"http://127.0.0.1:{dashboard_port}"
    command = [
        *("ray", "start", "--head", "--block", "--num-cpus=2", "--num-gpus=0", "--disable-usage-stats"),
        *("--node-ip-address=127.0.0.1", f"--port={port}", "--min-worker-port=0", "--max-worker-port=0"),
        *("--dashboard-host=127.0.0.1", f"--dashboard-port={dashboard_port}"),
        *(f"--dashboard-agent-listen-port={free_port()}", f"--temp-dir={os.environ['HOME']}/ray"),
        f"--object-store-memory={OBJECT_STORE_BYTES}",
    ]
    with Server(command, f"{jobs_url}/api/version"):
        yield f"127.0.0.1:{port}", jobs_url


@contextmanager
def ray_nodes(workers):
    """A head that takes no work, as in cluster.yaml, and some one-CPU nodes."""
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
    cluster = Cluster()
    try:
        # It would write its address to /tmp/ray, where the developer's next `ray.init()` looks.
        with patch("ray._private.utils.write_ray_address"):
            cluster.add_node(**head, temp_dir=f"{os.environ['HOME']}/nodes", _system_config=QUICK_TO_MISS_A_NODE)
        for _ in range(workers):
            add_node(cluster)
        yield cluster
    finally:
        cluster.shutdown()


def add_node(cluster):
    return cluster.add_node(num_cpus=1, num_gpus=0, object_store_memory=OBJECT_STORE_BYTES)
