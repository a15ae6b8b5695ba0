"""Training in this process."""

import io
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

import crowd
from crowd.config import ModelConfig
from crowd.networks import build, save_network
from rayjobs.errors import JobError, SettingsError
from rayjobs.io.labels import read_labelled
from rayjobs.io.models import fetch_model
from rayjobs.settings import from_mapping, read_settings
from rayjobs.train import TrainJob, loop, named_config, train
from rayjobs.train.clock import Budget
from rayjobs.train.loop import DivergedError
from rayjobs.train.plan import hold_out


def events(file):
    """A TensorBoard file's records: each is its length, a checksum, the data and a checksum."""
    data = file.read_bytes()
    while data:
        length = int.from_bytes(data[:8], "little")
        yield Event.FromString(data[12 : 12 + length])
        data = data[16 + length :]


def test_it_learns_and_keeps_the_best_validated_weights(make_job, crowds, read_table, monkeypatch):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    job, shown = make_job(steps=80, validations=4, batch=4, crop=48, learning_rate=0.01), []
    result = train(job, shown.append)

    scores = [float(row["val_mae"]) for row in read_table(job.out, "metrics.csv") if row["val_mae"]]
    assert len(scores) == 4 and result.val_mae == min(scores) < scores[0] / 3
    counter = crowd.load(job.out, engine="torch")
    held_out = read_table(job.out, "validation.csv")
    errors = [counter.count(Image.open(row["image"])).count - int(row["true_count"]) for row in held_out]
    assert np.abs(errors).mean() == pytest.approx(result.val_mae, abs=0.01)
    assert "loss" in shown[-1].note and "validation MAE" in shown[-1].note and shown[-1].done == shown[-1].total
    files = sorted(Path(job.out, "tensorboard").iterdir())
    values = [value for file in files for event in events(file) for value in event.summary.value]
    assert [value.simple_value for value in values if value.tag == "stage_1/val_mae"] == pytest.approx(scores)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_an_interrupted_run_ends_as_an_unbroken_one(make_job, assert_same_weights, read_table, monkeypatch, optimiser):
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0)
    whole = make_job("whole", stages=2, optimiser=optimiser, checkpoint_seconds=0)
    broken, steps_taken = replace(whole, out=whole.out + "-broken"), []

    def interrupt(progress):
        if progress.total:
            steps_taken.append(progress)
            if len(steps_taken) in (3, 12):
                raise KeyboardInterrupt

    train(whole)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(broken, interrupt)
    train(broken, interrupt)

    assert len(steps_taken) == 12 + 2  # Only the two interrupted steps were taken again.
    assert_same_weights(whole.out, broken.out)
    losses = [[row["loss"] for row in read_table(job.out, "metrics.csv")] for job in (whole, broken)]
    assert losses[0] == losses[1]


def test_stages_can_be_added_to_a_finished_run(make_job, assert_same_weights):
    job = make_job()
    first = train(job)
    grown, at_once = train(replace(job, stages=2)), train(make_job("at-once", stages=2))

    assert grown.stages[0] == first.stages[0] and grown.val_mae <= first.val_mae + 1e-4
    assert_same_weights(grown.model, at_once.model)
    alone, together = fetch_model(f"{job.out}/stage-1").arrays(), fetch_model(job.out).arrays()
    assert all(np.array_equal(weights, together[name]) for name, weights in alone.items())
    assert crowd.load(job.out, engine="torch").count(np.zeros((40, 40, 3), np.uint8)).count > 0
    assert train(replace(job, stages=2)) == grown
    with pytest.raises(JobError, match="already has 2 stages"):
        train(job)


def test_a_callback_stops_the_run_and_a_rerun_goes_on(make_job):
    job, seen = make_job(), []
    stopped = train(job, on_validation=lambda validation: True)
    assert (stopped.stopped, stopped.steps) == (True, 3) and fetch_model(job.out)
    assert not train(job, on_validation=seen.append).stopped
    assert [(validation.index, validation.step) for validation in seen] == [(2, 6)]


def test_fine_tuning_never_returns_worse_than_its_start(make_job):
    seen = []
    job = make_job(init="fast", branches=None, steps=1, validations=1, warmup=0, learning_rate=0.01, optimiser="sgd")
    result = train(job, on_validation=seen.append)
    assert [validation.index for validation in seen] == [0, 1] and result.val_mae == min(each.mae for each in seen)


def test_a_budget_in_minutes_runs_every_stage_to_the_end_of_its_schedule(make_job, read_table):
    job = make_job(steps=None, minutes=0.03, stages=2)
    train(job)
    last_rows = {row["stage"]: row for row in read_table(job.out, "metrics.csv")}
    assert [(float(row["learning_rate"]), bool(row["val_mae"])) for row in last_rows.values()] == [(0, True)] * 2


@pytest.mark.parametrize(("validation_seconds", "affordable"), [(1, 5), (10, 2), (60, 1)])
def test_a_budget_leaves_time_for_the_last_validation(monkeypatch, validation_seconds, affordable):
    now, progress, budget = 0.0, 0.0, Budget(100, validation_seconds)
    monkeypatch.setattr(time, "time", lambda: now)
    assert budget.affordable(5) == affordable
    while progress < 1:
        now += 1
        progress = budget.advance(progress, 1, validations=1)
        assert progress == pytest.approx(now / (100 - validation_seconds))
    assert now + validation_seconds == 100


def test_a_slow_first_step_does_not_use_up_the_warm_up(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 30.0)
    assert Budget(55).advance(0, 30, validations=1) < 0.1
    budget = Budget(129)
    assert budget.advance(0, 30, validations=1) == pytest.approx(0.01)
    assert budget.advance(0, 33, validations=1) == pytest.approx(0.25)


def test_a_loss_that_is_not_finite_stops_the_run(make_job):
    with pytest.raises(DivergedError, match=r"step . of stage 1: the loss is not finite"):
        train(make_job(optimiser="sgd", clip_norm=0, warmup=0, lambda_h=1e30, loss="squared"))


def test_a_network_that_predicts_a_constant_stops_the_run(make_job, tmp_path):
    network = build(ModelConfig(branches="high", output="relu"))
    torch.nn.init.constant_(network.stages[0].hr_out.bias, -100)  # As a step that is too large leaves it.
    (tmp_path / "dead.safetensors").write_bytes(save_network(network, network.config).data)
    with pytest.raises(DivergedError, match="step 3 of stage 1: the network predicts a constant"):
        train(make_job(init=str(tmp_path / "dead.safetensors")))


def test_the_papers_recipe_trains_the_papers_network(crowds, tmp_path):
    settings = read_settings(named_config("paper")) | {"data": crowds, "out": str(tmp_path), "calibrate": False}
    job = from_mapping(TrainJob, settings | {"steps": 2, "validations": 1})
    recipe = (
        job.optimiser,
        job.learning_rate,
        job.momentum,
        job.batch,
        job.lambda_l,
        job.lambda_h,
        job.sigma,
        job.crop,
    )
    assert recipe == ("sgd", 1e-4, 0.9, 1, 1e-2, 1e2, 5, 1 / 3)
    assert fetch_model(train(job).model).config.architecture == "paper"


def test_faults_in_mixed_data_are_reported_and_training_goes_on(make_job, write_crowds, crowds, tmp_path):
    other, said = Path(write_crowds(tmp_path / "other", 3)), []
    (other / "0.png").unlink()
    Image.open(other / "1.png").save(whole := io.BytesIO(), "JPEG")
    (other / "1.png").write_bytes(whole.getvalue()[:900])  # Its header is whole, so only decoding finds the fault.
    job = make_job(data=(crowds, str(other)), validation=1)
    train(job, lambda progress: said.append(progress.label), on_warning=said.append)
    assert "labels without an image" in said[1] and "Stage" not in said[0]
    assert sum("1.png is left out" in line for line in said) == 1
    assert "12 images" in Path(job.out, "run.json").read_text()


def test_a_rerun_with_other_settings_or_labels_is_refused(make_job, write_crowds, tmp_path):
    job = make_job(steps=1)
    train(job)
    with pytest.raises(JobError, match=r"lambda_h was 1\.0, now 2"):
        train(replace(job, lambda_h=2))
    with pytest.raises(JobError, match="steps was 1, now 2"):
        train(replace(job, steps=2))
    assert [stage.steps for stage in train(replace(job, steps=2, stages=2)).stages] == [1, 2]
    with pytest.raises(JobError, match="data was"):
        train(replace(job, data=(write_crowds(tmp_path / "other", seed=1),)))


@pytest.mark.parametrize("name", ["model.safetensors", "config.yaml", "validation.csv"])
def test_a_file_that_is_not_the_runs_own_is_never_overwritten(make_job, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_bytes(b"precious")
    with pytest.raises(JobError, match=f"would overwrite .*{name}"):
        train(make_job())


class Payload:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint ran code",)


@pytest.mark.parametrize(
    ("content", "message"), [(Payload(), "damaged"), ({"format": 99}, "newer")], ids=["code", "new"]
)
def test_a_strange_checkpoint_is_named(make_job, content, message):
    job = make_job()
    train(job, on_validation=lambda validation: True)
    torch.save(content, Path(job.out, "stage-1", "checkpoint.pt"))
    with pytest.raises(JobError, match=f"checkpoint.pt .*{message}"):
        train(job)


def test_validation_images_span_the_counts_and_are_not_trained_on(crowds):
    images = read_labelled(crowds).images
    training, validation = hold_out(images, 0.2)
    assert set(training) | set(validation) == set(images) and len(training) == 8
    assert sorted(len(image.points) for image in validation) == [2, 4]
    with pytest.raises(JobError, match="too few"):
        hold_out(images[:1], 0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minutes": 1}, "steps or minutes"),
        ({"crop": 7}, "crop must be"),
        ({"sigma": float("nan")}, "sigma must be"),
        ({"workers": 3}, "cannot share a batch of 2"),
        ({"lambda_h": 0}, "only one"),
        ({"init": "fast", "model": "paper"}, "cannot start"),
        ({"protocol": "worldexpo"}, "give --init"),
    ],
    ids=str,
)
def test_bad_settings_are_named(make_job, settings, message):
    with pytest.raises(SettingsError, match=message):
        train(make_job(**settings))


def test_the_command_saves_settings_that_repeat_the_run(run_cli, crowds, tmp_path, assert_same_weights):
    (tmp_path / "small.yaml").write_text("branches: high\ntrunk: random\ncrop: 32\nminutes: 5\nlambda-h: 3\n")
    options = ["--config", tmp_path / "small.yaml", "--steps", 2, "--set", "low_stride=8", "--set", "calibrate=false"]
    first = run_cli("train", "--data", crowds, "--out", tmp_path / "first", *options)
    assert first.exit_code == 0 and "Stage 1: 2 steps" in first.stdout, first.stderr
    assert fetch_model(str(tmp_path / "first")).config.low_stride == 8
    assert run_cli("train", "--config", tmp_path / "first" / "config.yaml", "--out", tmp_path / "again").exit_code == 0
    assert_same_weights(str(tmp_path / "first"), str(tmp_path / "again"))
    wrong = run_cli("train", "--data", crowds, "--out", tmp_path / "wrong", "--set", "lamda_h=1")
    assert wrong.exit_code == 2 and "did you mean lambda_h" in wrong.stderr
