"""Real servers for the tests, each on loopback and started once: MinIO, and a Ray head with its job server."""

import os
import secrets
import shutil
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

import pytest
from click.testing import CliRunner
from hypothesis import settings

from rayjobs.runtime import LOOPBACK_ONLY, OFFLINE

ROOT = Path(__file__).parent.parent
START_TIMEOUT_S = 240

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def pytest_configure(config):
    """Cut the tests off from the developer's own AWS account, Ray cluster and caches, before anything reads them."""
    home = Path(tempfile.mkdtemp(prefix="headcount-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray's dashboard probes cloud metadata.
    for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
        del os.environ[name]
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ.update(
        OFFLINE | LOOPBACK_ONLY,
        HOME=str(home),
        XDG_CACHE_HOME=str(home / ".cache"),
        PATH=os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / ".tools" / "bin"), os.environ["PATH"]]),
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        AWS_ACCESS_KEY_ID="headcount",
        AWS_SECRET_ACCESS_KEY=secrets.token_hex(16),
        AWS_DEFAULT_REGION="us-east-1",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(16),
        RAY_worker_niceness="0",  # Ray's default of 15 starves its workers on a busy machine.
    )


@contextmanager
def serving(command, ready_url, **environment):
    """Run a server until the block ends, then end its whole process group."""
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log, process_group=0)
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not answers(ready_url):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.1)
            yield server
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def answers(url):
    request = urllib.request.Request(url, headers={"X-Ray-Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"})
    try:
        return urllib.request.urlopen(request, timeout=5).status == 200
    except OSError:
        return False


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The server's process. The AWS variables already point at it."""
    url = os.environ["AWS_ENDPOINT_URL"]
    command = ["minio", "server", "--quiet", "--address", url.removeprefix("http://"), tmp_path_factory.mktemp("minio")]
    with serving(
        command,
        f"{url}/minio/health/cluster",
        MINIO_ROOT_USER=os.environ["AWS_ACCESS_KEY_ID"],
        MINIO_ROOT_PASSWORD=os.environ["AWS_SECRET_ACCESS_KEY"],
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    ) as server:
        yield server


@pytest.fixture
def s3(minio):
    """The URI of a new, empty bucket."""
    import boto3

    bucket = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def ray_head():
    port, dashboard_port = free_port(), free_port()
    jobs_url = f"http://127.0.0.1:{dashboard_port}"
    command = [
        *("ray", "start", "--head", "--block", "--num-cpus=2", "--num-gpus=0", "--disable-usage-stats"),
        *("--node-ip-address=127.0.0.1", f"--port={port}", "--min-worker-port=0", "--max-worker-port=0"),
        *("--dashboard-host=127.0.0.1", f"--dashboard-port={dashboard_port}", "--object-store-memory=500000000"),
        *(f"--dashboard-agent-listen-port={free_port()}", f"--temp-dir={os.environ['HOME']}/ray"),
    ]
    with serving(command, f"{jobs_url}/api/version"):
        yield f"127.0.0.1:{port}", jobs_url


@pytest.fixture
def ray_address(ray_head):
    return ray_head[0]


@pytest.fixture
def ray_jobs_url(ray_head):
    return ray_head[1]


@pytest.fixture(scope="session")
def tiny_model():
    """The file of a model to count small images with: the shipped `fast`, which takes milliseconds on those."""
    return str(ROOT / "crowd" / "weights" / "fast.safetensors")


@pytest.fixture
def run_cli():
    """Run the command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    from cli.main import main

    return lambda *arguments: CliRunner().invoke(main, [str(word) for word in arguments], catch_exceptions=False)


@pytest.fixture
def write_photos():
    """Write `number` small, different JPEGs into a folder or bucket, and return their locations."""
    import io

    import numpy as np
    from PIL import Image

    from rayjobs.io import storage

    def write(folder, number, size=(64, 48)):
        locations = [storage.join(str(folder), f"{index:04}.jpg") for index in range(number)]
        for seed, location in enumerate(locations):
            file = io.BytesIO()
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, "JPEG")
            storage.write_bytes(location, file.getvalue())
        return locations

    return write


@pytest.fixture(scope="session")
def write_video():
    """Encode a clip of a moving texture in which every frame differs. `stamps` are in units of 1 / `rate`."""
    from fractions import Fraction

    import av
    import numpy as np

    def write(path, frames=100, rate=25, codec="libx264", size=(64, 48), stamps=None, muxer=None, **encoder):
        texture = np.random.default_rng(0).integers(0, 256, (size[1] // 4, size[0] // 4, 3), np.uint8)
        texture = texture.repeat(4, 0).repeat(4, 1)
        with av.open(str(path), "w", options=muxer or {}) as container:
            stream = container.add_stream(codec, Fraction(rate), options=encoder, width=size[0], height=size[1])
            stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for index, stamp in enumerate(stamps or range(frames)):
                frame = av.VideoFrame.from_ndarray(np.roll(texture, (index // size[0], index), (0, 1)), format="rgb24")
                frame.pts, frame.time_base = stamp, 1 / Fraction(rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write
