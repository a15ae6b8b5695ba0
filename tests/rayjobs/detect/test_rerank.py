import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from detection.errors import DetectionError
from rayjobs.detect.evaluation import DetectorEvalJob, evaluate_detector
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.detectors import fetch_detector
from rayjobs.rerank import RerankJob, rerank
from rayjobs.rerank.sampling import spread_stream

QUICK = {"steps": 3, "batch": 2, "promote": 2, "final_steps": 4, "seed_score": 0.85, "learning_rate": 1e-3}


@pytest.fixture(scope="module")
def job(yolo, street, tmp_path_factory):
    return RerankJob(inputs=(str(street),), model=yolo[1], size=192, out=str(tmp_path_factory.mktemp("run")), set=QUICK)


@pytest.fixture(scope="module")
def result(job):
    return rerank(job)


def table(job, name):
    return pyarrow.csv.read_csv(Path(job.out, name)).to_pydict()


def assert_same_weights(first, second):
    ours, theirs = fetch_detector(first).arrays(), fetch_detector(second).arrays()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_rounds_promote_the_best_negative_clusters_until_the_box_number_is_met(job, result):
    rounds, clusters, history = (table(job, f"{name}.csv") for name in ("rounds", "clusters", "cluster_rounds"))
    assert result.rounds == len(rounds["round"]) > 1
    assert max(rounds["validation_boxes"][:-1]) < result.source_boxes <= rounds["validation_boxes"][-1]
    assert result.validation_boxes == result.source_boxes
    joined = np.array([number or 0 for number in clusters["positive_from_round"]])
    assert np.array_equal(joined == 1, np.array(clusters["source_score"]) > 0.85)
    first_scores = np.array(history["score"][: len(joined)])
    assert (joined == 2).sum() == 2 and first_scores[joined == 2].min() >= first_scores[
        (joined > 2) | (joined == 0)
    ].max()
    assert all(Path(job.out, name).stat().st_size for name in clusters["thumbnail"])


def test_the_saved_model_is_the_aligned_one_also_as_darknet_weights(job, result, run_cli):
    frames = table(job, "frames.csv")
    validation = [source for source, role in zip(frames["source"], frames["role"], strict=True) if role == "validation"]
    ours, darknet = (
        run_cli("detect", *validation, "--model", model).stdout for model in (job.out, f"{job.out}/model.cfg")
    )
    assert ours == darknet and ours.count("\n") == result.source_boxes
    with pytest.raises(JobError, match="fine-tuned to find 'person'"):
        fetch_detector(job.out, "car")


def test_the_run_has_a_report(job, result, run_cli):
    assert run_cli("report", job.out).exit_code == 0
    assert Path(job.out, "report.html").read_text().count("data:image/jpeg") == len(
        table(job, "clusters.csv")["cluster"]
    )


def test_only_the_heads_learn(job, result):
    source, adapted = fetch_detector(job.model).arrays(), fetch_detector(job.out).arrays()
    changed = {int(name.split(".")[1]) for name in source if not np.array_equal(source[name], adapted[name])}
    assert min(changed) == 115


def test_an_unaligned_run_gives_no_model_and_resumes_to_the_same_result_without_a_cache(job, result, tmp_path):
    stopped = replace(job, out=str(tmp_path), set=QUICK | {"max_rounds": 1})
    with pytest.raises(DetectionError, match="no alignment: round 1 finds"):
        rerank(stopped)
    assert not list(tmp_path.glob("model.*"))
    phases = []
    rerank(replace(stopped, set=QUICK, cache_mib=0), lambda progress: phases.append(progress.label))
    assert "Round 1" not in phases and "Round 2" in phases
    assert_same_weights(job.out, stopped.out)


def test_a_finished_run_is_not_redone_or_mixed_with_other_settings(job, result, street):
    phases = []
    assert rerank(job, lambda progress: phases.append(progress.label)) == result and phases == ["Listing"]
    with pytest.raises(JobError, match=r"recipe\.promote was 2, now 5"):
        rerank(replace(job, set=QUICK | {"promote": 5}))
    with pytest.raises(JobError, match="inputs_sha256"):
        rerank(replace(job, inputs=(f"{street}/img1/00000*",)))


def test_two_actors_on_s3_that_lose_one_give_the_weights_of_one_process(job, result, yolo, street, s3, ray_address):
    import ray

    killed = []

    def kill_an_actor(progress):
        if progress.label == "Round 2" and not killed:
            actors = ray._private.state.actors(job_id=ray.get_runtime_context().job_id).values()
            killed.append(next(actor["Pid"] for actor in actors if actor["ActorClassName"] == "_Actor"))
            os.kill(killed[0], signal.SIGKILL)

    for file in [*street.glob("img1/*"), *Path(yolo[1]).parent.iterdir()]:
        storage.write_bytes(f"{s3}/{file.parent.name}/{file.name}", file.read_bytes())
    model = f"{s3}/detectors/{Path(yolo[1]).name}"
    remote = replace(job, inputs=(f"{s3}/img1",), model=model, out=f"{s3}/run", address=ray_address, workers=2)
    assert rerank(remote, kill_an_actor).rounds == result.rounds and killed
    ours, theirs = fetch_detector(job.out).arrays(), fetch_detector(remote.out).arrays()
    assert all(np.allclose(ours[name], theirs[name], atol=1e-3) for name in ours)


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        (["--label", "giraffe", "--set", "min_score=0.9"], 1, "finds no box over 0.9"),
        (["--method", "paper", "--set", "seed_score=0.99999"], 1, "no seed cluster"),
        (["--set", "sed_score=0.9"], 2, "did you mean seed_score"),
        (["--set", "promote=0"], 2, "promote must be more than 0"),
        (["--fppi", 1], 2, "go together"),
    ],
)
def test_a_run_that_cannot_work_says_why(run_cli, yolo, street, tmp_path, changes, code, message):
    failed = run_cli("rerank", street, *yolo, "--out", tmp_path, "--max-frames", 4, *changes)
    assert (failed.exit_code, message in failed.stderr) == (code, True), failed.stderr


def test_bad_files_are_left_out_and_the_threshold_can_come_from_labelled_data(
    run_cli, yolo, street, tmp_path, write_video
):
    inputs, out = tmp_path / "in", tmp_path / "out"
    shutil.copytree(street / "img1", inputs)
    (inputs / "broken.mp4").write_bytes(b"no video")
    write_video(inputs / "clip.mp4", frames=3)
    more = "--method", "self-training", "--set", "final_steps=1", "--fppi", 0.5, "--source-data", street
    assert run_cli("rerank", inputs, *yolo, "--out", out, *more).exit_code == 3
    record = json.loads((out / "result.json").read_text())
    assert record["frames"] == 15 and "broken.mp4" in record["failures"][0]
    (scored,) = (out / "source-eval").iterdir()
    scores = evaluate_detector(DetectorEvalJob(data=(str(street),), model=yolo[1], size=192, out=str(scored)))
    assert scores.curve.at_threshold(record["threshold"])[1] == 6


def test_true_labels_improve_the_detector(job, street, tmp_path):
    rerank(replace(job, out=str(tmp_path), method="true-labels", set={"final_steps": 20, "final_augmentation": "flip"}))
    before, after = (
        evaluate_detector(DetectorEvalJob(data=(str(street),), model=model, size=192)).curve.ap50()
        for model in (job.model, str(tmp_path))
    )
    assert after > before + 1


def test_a_long_listing_is_sampled_evenly():
    gaps = np.diff(spread_stream(range(100_000), 50))
    assert len(gaps) == 49 and gaps.min() > 1700 and gaps.max() < 2300
