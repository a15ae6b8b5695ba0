"""Training on a real Ray cluster, against the same training in this process."""

import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from rayjobs.errors import SettingsError
from rayjobs.io import storage
from rayjobs.train import TrainJob, train
from rayjobs.train.distributed import Placement, place

ROOT = Path(__file__).parents[3]


def test_two_streaming_workers_on_s3_that_lose_one_match_one_worker(
    make_job, write_crowds, s3, ray_address, assert_same_weights, read_table
):
    import ray

    # Three crops of unequal sizes do not divide between two workers.
    settings = {"data": (write_crowds(f"{s3}/data"),), "batch": 3, "crop": 0.5, "freeze_norm": True, "validations": 3}
    alone = make_job(optimiser="sgd", learning_rate=0.05, **settings)
    shared = replace(alone, out=f"{s3}/run", workers=2, address=ray_address, cache_gb=0)
    steps, killed = [], []

    def kill_a_worker(validation):
        steps.append(validation.step)
        if validation.step == 4 and not killed:
            actors = ray._private.state.actors(job_id=ray.get_runtime_context().job_id).values()
            killed.append(next(actor["Pid"] for actor in actors if actor["ActorClassName"] == "RayTrainWorker"))
            os.kill(killed[0], signal.SIGKILL)

    expected, result = train(alone), train(shared, on_validation=kill_a_worker)

    assert steps == [2, 4, 4, 6]  # It went back to the checkpoint at step 2, not to the start.
    assert result.val_mae == pytest.approx(expected.val_mae, rel=1e-4)
    assert_same_weights(expected.model, result.model, tolerance=1e-6)
    losses = [[float(row["loss"]) for row in read_table(job.out, "metrics.csv")] for job in (alone, shared)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_it_runs_under_ray_job_submit(crowds, s3, ray_jobs_url, read_table):
    settings = ["trunk=random", "branches=high", "crop=32", "validations=1", "calibrate=false"]
    command = ["python", "-m", "cli", "train", "--data", crowds, "--out", f"{s3}/run", "--steps", "3"]
    command += [word for setting in settings for word in ("--set", setting)]
    submit = ["ray", "job", "submit", "--address", ray_jobs_url, "--working-dir", ROOT, "--"]
    job = subprocess.run([*submit, *command], capture_output=True, text=True, timeout=600)
    assert job.returncode == 0 and "Stage 1: 3 steps" in job.stdout, job.stdout + job.stderr
    assert storage.exists(f"{s3}/run/model.safetensors") and len(read_table(f"{s3}/run", "metrics.csv")) == 3
    assert next(storage.walk(f"{s3}/run/.ray"), None), "Ray Train did not run it"


CPUS, GPUS = {"CPU": 3.0}, {"CPU": 16.0, "GPU": 4.0}


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        pytest.param({}, [CPUS, CPUS], Placement(1, 3, False), id="one worker takes a node"),
        pytest.param({"workers": 3}, [CPUS, CPUS], Placement(3, 1, False), id="workers fit the nodes, not their sum"),
        pytest.param({}, [CPUS, GPUS], Placement(4, 4, True), id="one for each GPU"),
        pytest.param({}, [GPUS] * 3, Placement(8, 5, True), id="no more than the batch has crops"),
        pytest.param({"device": "cpu"}, [GPUS], Placement(1, 16, False), id="GPUs declined"),
        pytest.param({"device": "cuda", "workers": 2}, [CPUS], Placement(2, 4, True), id="GPUs yet to be started"),
    ],
)
def test_placement(settings, nodes, expected):
    assert place(TrainJob(data=("data",), out="run", address="head:6379", **settings), nodes) == expected


def test_more_workers_than_this_machine_has_cores_is_refused_rather_than_awaited():
    with pytest.raises(SettingsError, match="no room for 4 workers"):
        place(TrainJob(data=("data",), out="run", workers=4), [CPUS])
