import csv
import json
import shutil

import pytest
import torch
from PIL import Image

from rayjobs.detect.evaluation import DetectorEvalJob, evaluate_detector
from rayjobs.errors import JobError
from rayjobs.io.detectors import fetch_detector, is_detector
from rayjobs.runtime import torch_threads_restored


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_every_frame_is_a_row_and_boxes_are_in_upright_original_pixels(run_cli, yolo, street, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    picture = Image.open(street / "img1" / "000001.png")
    picture.save(photos / "a.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.resize((576, 432)).transpose(Image.Transpose.ROTATE_90).save(photos / "b.jpg", exif=exif, quality=95)
    Image.new("RGB", (300, 7)).save(photos / "c.png")
    (photos / "d.jpg").write_bytes(b"not a photo")

    assert run_cli("detect", photos, *yolo, "--out", out, "--threshold", 0.6).exit_code == 3
    frames, boxes = read(out / "frames.csv"), read(out / "boxes.csv")
    assert [(row["status"], row["boxes"]) for row in frames[2:]] == [("ok", "0"), ("undecodable", "")]
    assert list(boxes[0]) == ["source", "frame", "x1", "y1", "x2", "y2", "score", "label"]
    assert all(float(box["score"]) > 0.6 and box["label"] == "person" for box in boxes)
    small, large = (
        max(float(box["x2"]) for box in boxes if box["source"].endswith(name)) for name in ("a.png", "b.jpg")
    )
    assert large == pytest.approx(3 * small, abs=12)

    (photos / "d.jpg").unlink()
    again = run_cli("detect", photos, *yolo, "--out", out, "--threshold", 0.6)
    assert (again.exit_code, read(out / "boxes.csv")) == (0, boxes) and "already done: 3" in again.stdout
    other = run_cli("detect", photos, *yolo, "--out", out, "--threshold", 0.6, "--label", "car")
    assert other.exit_code == 1 and "label was person, now car" in other.stderr


def test_a_job_leaves_torch_its_threads(run_cli, yolo, street):
    with torch_threads_restored():
        torch.set_num_threads(3)
        assert run_cli("detect", street, *yolo).exit_code == 0
        assert torch.get_num_threads() == 3


def test_ray_finds_the_same_boxes(run_cli, yolo, street, tmp_path, ray_address):
    here, there = (run_cli("detect", street, *yolo, *more) for more in ([], ["--address", ray_address, "--workers", 1]))
    assert here.stdout.count("\n") > 24 and here.stdout == there.stdout


def test_a_real_detector_scores_well_and_another_class_finds_no_people(yolo, street, tmp_path):
    job = {"data": (str(street),), "model": yolo[1], "size": 192}
    people = evaluate_detector(DetectorEvalJob(**job, out=str(tmp_path), recall=0.5))
    assert people.curve.frames == 12 and people.curve.ap50() > 60
    assert json.loads((tmp_path / "metrics.json").read_text()) == people.metrics()
    assert evaluate_detector(DetectorEvalJob(**job, label="Giraffe")).curve.ap50() < 30


def test_detectors_are_told_from_counting_models(yolo, tiny_model, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(fetch_detector(yolo[1]).data)
    assert all(map(is_detector, [yolo[1], str(tmp_path), "facebook/detr-resnet-50", "fasterrcnn_resnet50_fpn"]))
    assert not any(map(is_detector, ["fast", tiny_model, "runs/typo"]))


def test_a_wrong_model_is_named_with_the_cause(yolo, tiny_model, tmp_path):
    shutil.copy(yolo[1], tmp_path / "alone.cfg")
    (tmp_path / "junk.pth").write_bytes(b"junk")
    for model, label, message in [
        (tmp_path / "alone.cfg", None, "alone.weights is missing"),
        (tmp_path / "junk.pth", None, "junk.pth: it is damaged"),
        (tmp_path / "nothing", None, "no detector is there"),
        (tiny_model, None, "a counting model"),
        (yolo[1], "persn", "no class 'persn'; its classes include person"),
    ]:
        with pytest.raises(JobError, match=message):
            fetch_detector(str(model), label)
