"""What a job asks of a cluster before it begins."""

import os
from dataclasses import replace

import pytest

from rayjobs import runtime
from rayjobs.errors import JobError
from rayjobs.runtime import GPUS_ON_DEMAND, ray_session

# Each process finds its own working folder here, as each node of a real cluster finds its own disk.
UNSHARED = "/proc/self/cwd"


def test_a_path_that_the_workers_cannot_see_is_refused(ray_address, tmp_path, monkeypatch):
    with ray_session(ray_address) as one_node:
        monkeypatch.chdir(tmp_path)
        cluster = replace(one_node, nodes=2)
        with pytest.raises(JobError, match=f"can see the output, {UNSHARED}: use s3://"):
            cluster.require_shared(UNSHARED, "the output")  # Every node has a folder of this name.
        cluster.require_shared(str(tmp_path / "out"), "the output")
        assert os.listdir(tmp_path / "out") == []

        (tmp_path / "a.jpg").touch()
        for location in (UNSHARED, f"{UNSHARED}/a.jpg"):
            with pytest.raises(JobError, match="can see the input"):
                cluster.require_shared(location, "the input")
        for location in (tmp_path, tmp_path / "a.jpg", "s3://bucket/in"):
            cluster.require_shared(str(location), "the input")


def test_a_job_waits_for_a_gpu_that_starts_on_demand(ray_address, monkeypatch):
    import ray

    head = {"CPU": 2, GPUS_ON_DEMAND: 1}
    with ray_session(ray_address):
        monkeypatch.setattr(ray, "cluster_resources", lambda: head)
        monkeypatch.setattr(runtime, "GPU_WAIT_S", 0.2)
        with pytest.raises(JobError, match="started no GPU node"), ray_session(ray_address):
            pass

        def start_a_node(tasks, timeout):
            totals = iter([head, head])  # They lag behind the scheduler.
            monkeypatch.setattr(ray, "cluster_resources", lambda: next(totals, head | {"GPU": 1}))
            return tasks, []

        monkeypatch.setattr(ray, "wait", start_a_node)
        with ray_session(ray_address) as cluster:
            assert cluster.gpus == 1
