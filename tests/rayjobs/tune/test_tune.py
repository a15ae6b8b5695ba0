"""Real studies on a real Ray, with tiny images and a few steps."""

import csv
import json
import shlex
import time
from dataclasses import replace
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from rayjobs.io import storage
from rayjobs.io.models import fetch_model
from rayjobs.tune import TuneJob, tune
from rayjobs.tune.journal import Journal

ROOT = Path(__file__).parents[3]
TINY = {"init": "fast", "batch": 2, "crop": 32, "validations": 3, "calibrate": False}
PATIENCE_S = 300


def write_dots(folder):
    random, rows = np.random.default_rng(0), ["image,x,y"]
    for number in range(6):
        pixels = np.full((64, 64, 3), 200, np.uint8)
        for x, y in random.integers(4, 60, (number + 1, 2)):
            pixels[y - 3 : y + 3, x - 3 : x + 3] = 20
            rows.append(f"{number}.png,{x},{y}")
        Image.fromarray(pixels).save(file := BytesIO(), "PNG")
        storage.write_bytes(f"{folder}/{number}.png", file.getvalue())
    storage.write_bytes(f"{folder}/points.csv", "\n".join(rows).encode())
    return str(folder)


def read_trials(study):
    return list(csv.DictReader(StringIO(storage.read_bytes(f"{study}/trials.csv").decode())))


def test_a_submitted_study_on_s3_survives_a_kill_and_a_divergence(s3, ray_address, ray_jobs_url, run_cli, tmp_path):
    from ray.job_submission import JobSubmissionClient

    study, data = f"{s3}/study", write_dots(f"{s3}/data")
    storage.write_bytes(f"{s3}/tiny.json", json.dumps(TINY).encode())
    storage.write_bytes(f"{s3}/space.yaml", b"learning_rate: [1e30, 1e-3]")
    arguments = ["tune", "--data", data, "--out", study, "--config", f"{s3}/tiny.json", "--space", f"{s3}/space.yaml"]
    arguments += ["--steps", "6", "--parallel", "1"]
    jobs = JobSubmissionClient(ray_jobs_url)
    job = jobs.submit_job(
        entrypoint=shlex.join(["python", "-m", "cli", *arguments]), runtime_env={"env_vars": {"PYTHONPATH": str(ROOT)}}
    )
    give_up_at = time.monotonic() + PATIENCE_S
    while len(Journal(study).read()) < 2:
        assert time.monotonic() < give_up_at and not jobs.get_job_status(job).is_terminal(), jobs.get_job_logs(job)
        time.sleep(0.1)
    jobs.stop_job(job)
    while not jobs.get_job_status(job).is_terminal():
        time.sleep(0.1)
    first = Journal(study).read()[0]

    rerun = run_cli(*arguments, "--address", ray_address)

    assert rerun.exit_code == 0, rerun.stderr
    assert (first.status, Journal(study).read()[0]) == ("complete", first)
    assert ("Trial 0 " in rerun.stderr, "Trial 2 " in rerun.stderr) == (False, True)
    rows = read_trials(study)
    assert [row["status"] for row in rows] == ["complete", "failed", "complete"]
    assert (rows[1]["val_mae"], "not finite" in rows[1]["error"]) == ("", True)
    best = min(rows[::2], key=lambda row: float(row["val_mae"]))
    assert best["rank"] == "1"
    assert fetch_model(study).sha256 == fetch_model(f"{study}/trials/00{best['trial']}").sha256
    assert yaml.safe_load(storage.read_bytes(f"{study}/best.yaml"))["learning_rate"] == float(best["learning_rate"])

    again = run_cli("train", "--config", f"{study}/best.yaml", "--out", tmp_path / "run")
    assert f"validation MAE {float(best['val_mae']):.2f}" in again.stdout


def test_bad_trials_are_stopped_and_the_budget_cuts_an_endless_one(ray_address, tmp_path):
    (tmp_path / "space.yaml").write_text("one_of: [{learning_rate: 1e-9}, {steps: 1000000}]")
    settings = {"space": str(tmp_path / "space.yaml"), "early_stopping": True, "parallel": 1, "address": ray_address}
    job = TuneJob(data=(write_dots(tmp_path / "data"),), out=str(tmp_path / "study"), steps=30, **TINY, **settings)

    result = tune(replace(job, trials=2, search="grid"))
    assert [(row["status"], row["steps_run"]) for row in read_trials(result.out)] == [
        ("complete", "30"),
        ("stopped", "10"),
    ]

    result = tune(replace(job, minutes=0.05))
    assert ([trial.status for trial in result.trials][2:], result.trials_left) == (["unfinished"], 1)
    assert result.best.number == 0


def test_a_trial_with_two_workers_fits_two_cores(ray_address, tmp_path):
    data = (write_dots(tmp_path / "data"),)
    job = TuneJob(data=data, out=str(tmp_path / "study"), steps=3, trials=1, workers=2, address=ray_address, **TINY)
    assert [(trial.status, trial.error) for trial in tune(job).trials] == [("complete", "")]
