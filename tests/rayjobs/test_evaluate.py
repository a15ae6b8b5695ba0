import csv
import json
from io import BytesIO, StringIO

import numpy as np
import pytest
from PIL import Image

from crowd.counter import Counter
from crowd.saved import shipped
from rayjobs.evaluate import EvalJob, evaluate, score_images
from rayjobs.io import storage
from rayjobs.io.labels import LabelledImage

TRUE_COUNTS = {"a.png": 3, "b.png": 0, "c.png": 7}


def noise(name):
    return np.random.default_rng(ord(name[0])).integers(0, 256, (96, 128, 3), dtype=np.uint8)


def write_labelled(folder):
    rows = ["image,x,y,scene"]
    for name, people in TRUE_COUNTS.items():
        Image.fromarray(noise(name)).save(file := BytesIO(), "PNG")
        storage.write_bytes(f"{folder}/{name}", file.getvalue())
        scene = "hall" if name == "c.png" else "gate"
        rows += [f"{name},{10 + 15 * person},40,{scene}" for person in range(people)] or [f"{name},,,{scene}"]
    storage.write_bytes(f"{folder}/points.csv", "\n".join(rows).encode())
    return str(folder)


def read_csv(location):
    return list(csv.DictReader(StringIO(storage.read_bytes(str(location)).decode())))


def test_the_figures_are_those_of_cli_count(run_cli, tmp_path):
    data = write_labelled(tmp_path / "data")
    assert run_cli("count", data, "--out", tmp_path / "counts").exit_code == 0
    table = read_csv(tmp_path / "counts/counts.csv")
    counts, lows, highs = (
        np.array([float(row[name]) for row in table]) for name in ("count", "count_low", "count_high")
    )
    errors = np.subtract(counts, list(TRUE_COUNTS.values()))

    result = run_cli("eval", "--data", data, "--model", "fast", "--out", tmp_path / "eval")

    metrics = json.loads((tmp_path / "eval/metrics.json").read_text())
    assert [float(row["count"]) for row in read_csv(tmp_path / "eval/images.csv")] == pytest.approx(counts, abs=0.002)
    expected = np.abs(errors).mean(), np.sqrt((errors**2).mean()), errors.mean()
    assert (metrics["mae"], metrics["rmse"], metrics["bias"]) == pytest.approx(expected, abs=0.002)
    assert metrics["scene_mean_mae"] == pytest.approx((np.abs(errors[:2]).mean() + abs(errors[2])) / 2, abs=0.002)
    assert [group["mean_true"] for group in metrics["groups"]] == [0, 3, 7]
    held = (lows <= list(TRUE_COUNTS.values())) & (highs >= list(TRUE_COUNTS.values()))
    assert metrics["intervals"] == pytest.approx(
        {"coverage": held.mean(), "mean_width": (highs - lows).mean()}, abs=0.01
    )
    assert result.stdout.startswith(f"MAE {metrics['mae']:.2f}, RMSE")
    assert "Low-resolution branch: MAE" in result.stdout


def test_a_damaged_image_is_a_row_and_exit_code_3(run_cli, tmp_path):
    data = write_labelled(tmp_path)
    photo = BytesIO()
    Image.fromarray(noise("c")).save(photo, "JPEG")
    (tmp_path / "c.png").write_bytes(photo.getvalue()[:2000])
    result = run_cli("eval", "--data", data, "--json")
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["images"]) == (3, 2)
    assert [row["status"] for row in figures["rows"]] == ["ok", "ok", "truncated"]


def test_an_image_too_large_at_the_given_scale_is_a_row(tmp_path, monkeypatch):
    data = write_labelled(tmp_path)
    Image.new("RGB", (256, 192)).save(tmp_path / "b.png")
    monkeypatch.setattr("crowd.counter.MAX_PIXELS", 100_000)
    rows = evaluate(EvalJob(data=(data,), scale=2, engine="torch")).rows
    assert [row.status for row in rows] == ["ok", "too_large", "ok"]


def test_a_region_limits_the_true_count_and_both_branches(tmp_path):
    write_labelled(tmp_path)
    heads = np.array([[10, 10], [100, 10], [110, 50]], np.float32)
    halves = [np.array([[left, 0], [left + 63, 0], [left + 63, 95], [left, 95]], np.float32) for left in (0, 64)]
    images = [LabelledImage(f"{tmp_path}/a.png", heads, (128, 96), half) for half in halves]
    left, right = (score_images(shipped("fast"), [image]).rows[0] for image in images)
    whole = Counter(shipped("fast")).count(noise("a"))
    assert (left.score.true_count, right.score.true_count) == (1, 2)
    assert left.score.count == pytest.approx(whole.density[:, :64].sum(), rel=1e-3)
    assert left.low_branch_count + right.low_branch_count == pytest.approx(whole.low_branch_count, rel=1e-3)


def test_another_evaluation_is_not_overwritten(run_cli, tmp_path):
    arguments = "eval", "--data", write_labelled(tmp_path / "data"), "--out", tmp_path / "out"
    assert [run_cli(*arguments).exit_code for _ in range(2)] == [0, 0]
    refused = run_cli(*arguments, "--split", "all")
    assert (refused.exit_code, "split was test, now all" in refused.stderr) == (1, True)


def test_folds_are_cut_from_all_the_images_as_in_training(tmp_path):
    write_labelled(tmp_path / "train"), write_labelled(tmp_path / "test")
    (tmp_path / "order.txt").write_text("c.png\nb.png\na.png")
    job = EvalJob(data=(str(tmp_path),), fold=4, fold_order=str(tmp_path / "order.txt"), engine="torch")
    assert [row.image for row in evaluate(job).rows] == [f"{tmp_path}/test/a.png", f"{tmp_path}/train/a.png"]


def test_ray_and_s3_give_the_same_rows(s3, ray_address):
    data = (write_labelled(f"{s3}/data"),)
    on_ray = evaluate(EvalJob(data=data, out=f"{s3}/out", address=ray_address))
    assert on_ray.game == pytest.approx(evaluate(EvalJob(data=data)).game, abs=0.002)
    assert [row["image"] for row in read_csv(f"{s3}/out/images.csv")] == [f"{data[0]}/{name}" for name in TRUE_COUNTS]


def test_a_detector_is_scored_on_boxes(run_cli, shared_data, tmp_path):
    (tmp_path / "eval.yaml").write_text(f"model: {shared_data}/detectors/yolo-fastest-1.1-xl.cfg")
    result = run_cli("eval", "--data", shared_data / "formats/coco", "--config", tmp_path / "eval.yaml", "--json")
    figures = json.loads(result.stdout)
    assert (figures["frames"], figures["objects"], figures["ap50"] > 10) == (3, 16, True)
