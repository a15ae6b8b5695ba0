import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import crowd
from crowd.engines import make_engine
from rayjobs.errors import JobError
from rayjobs.train import train


def crop_of(run):
    return json.loads(Path(run, "run.json").read_text())["settings"]["crop"]


@pytest.fixture(autouse=True)
def no_compiling(monkeypatch):
    """Compiling an engine takes far longer than counting these few pixels."""
    monkeypatch.setattr("crowd.counter.make_engine", lambda saved, _, *rest: make_engine(saved, "torch", *rest))


def test_shanghaitech_scores_each_stage_on_the_test_split(make_job, write_crowds, read_table, tmp_path):
    write_crowds(tmp_path / "part" / "train_data")
    write_crowds(tmp_path / "part" / "test_data", images=3, seed=1)
    job = make_job(data=(str(tmp_path / "part"),), protocol="shanghaitech", crop=None, stages=2, steps=2)
    result = train(job)
    counter = crowd.load(job.out)
    errors = [counter.count(Image.open(tmp_path / f"part/test_data/{n}.png")).count - (n + 1) for n in range(3)]
    assert [(row["part"], row["images"]) for row in read_table(job.out, "scores.csv")] == [
        ("stage 1", "3"),
        ("stage 2", "3"),
    ]
    assert result.scores[1].mae == pytest.approx(np.abs(errors).mean(), rel=1e-3) and crop_of(job.out) == 1 / 3


def test_a_protocol_never_scores_on_training_images(make_job):
    with pytest.raises(JobError, match="needs a test split"):
        train(make_job(protocol="shanghaitech"))


def test_worldexpo_scores_each_scene_inside_its_region(make_job, tmp_path):
    random = np.random.default_rng(0)
    for split, scene, frames in [("train", "100156", 4), ("test", "104207", 1), ("test", "200608", 2)]:
        images, labels = tmp_path / "expo" / f"{split}_frame" / scene, tmp_path / "expo" / f"{split}_label" / scene
        images.mkdir(parents=True), labels.mkdir(parents=True)
        corners = {
            "maskVerticesXCoordinates": [[1], [32], [32], [1]],
            "maskVerticesYCoordinates": [[1], [1], [48], [48]],
        }
        savemat(labels / "roi.mat", corners)
        for frame in range(frames):
            Image.fromarray(random.integers(0, 256, (48, 64, 3), dtype=np.uint8)).save(images / f"{scene}_{frame}.jpg")
            savemat(labels / f"{scene}_{frame}.mat", {"point_position": [[10, 10], [50, 20], [60, 30]], "point_num": 3})
    job = make_job(data=(str(tmp_path / "expo"),), protocol="worldexpo", init="fast", branches=None, crop=None, steps=1)

    first, second, mean = train(job).scores

    assert (first.part, second.images, crop_of(job.out)) == ("stage 1 scene 104207", 2, 0.5)
    assert mean.mae == pytest.approx((first.mae + second.mae) / 2)
    density = crowd.load(job.out).count(Image.open(tmp_path / "expo/test_frame/104207/104207_0.jpg")).density
    assert first.mae == pytest.approx(abs(density[1:, 1:33].sum() - 1), rel=0.005)


def test_five_folds_train_at_once_and_test_every_image_once(make_job, crowds, ray_address, read_table):
    job = make_job(protocol="ucf_cc_50", address=ray_address, crop=None, steps=2, validations=1, threads=None)
    job = replace(job, data=(crowds, crowds))  # A second folder must not bring a fold's test images into training.
    *folds, pooled = train(job).scores
    assert [fold.images for fold in folds] == [2] * 5 and pooled.images == 10
    assert pooled.mae == pytest.approx(np.mean([fold.mae for fold in folds]))
    assert len(read_table(job.out, "scores.csv")) == 6
    assert "protocol: ucf_cc_50" in Path(job.out, "config.yaml").read_text()
    data = {json.loads(Path(job.out, f"fold-{fold}", "run.json").read_text())["settings"]["data"] for fold in range(5)}
    assert len(data) == 5 and all(each.startswith("8 images") for each in data)
