import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from rayjobs.count import CountJob, count
from rayjobs.errors import SettingsError
from rayjobs.frames import FramesJob, frames
from rayjobs.io.labels import read_labelled
from rayjobs.report import ReportJob, report


@pytest.fixture
def job(kit, tmp_path):
    kit.video(tmp_path / "in/gate.mp4", [0, 0, 0, 0, None, 1, 0, 0, 2, 0])
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for number in range(5):
        kit.photo(tmp_path / f"in/hall: west/{number}.jpg", number, exif=turned)
    return FramesJob(inputs=(str(tmp_path / "in"),), out=str(tmp_path / "in/samples"), number=3)


def test_each_camera_gives_its_most_different_live_frames_upright(job, tmp_path):
    samples = frames(job).samples.to_pylist()
    assert [row["camera"] for row in samples] == ["gate.mp4"] * 3 + ["hall: west"] * 3
    assert {5, 8} < {row["frame"] for row in samples[:3]} - {4}
    pictures = [Image.open(tmp_path / "in/samples" / row["image"]) for row in samples]
    assert [picture.size for picture in pictures] == [(96, 64)] * 3 + [(64, 96)] * 3
    assert all(np.asarray(picture).mean() > 50 for picture in pictures)


def test_a_rerun_adds_to_the_sample_and_does_not_sample_it(job):
    first = set(frames(job).samples["image"].to_pylist())
    more = frames(replace(job, number=4))
    assert first < set(more.samples["image"].to_pylist())
    assert (more.scan.files, more.scan.frames) == (6, 0)


def test_a_sample_can_be_drawn_on_labelled_and_reported(job, tmp_path):
    folder, image = tmp_path / "in/samples", frames(job).samples["image"][-1].as_py()
    shape = {"label": "door", "shape_type": "rectangle", "points": [[0, 0], [64, 96]]}
    (folder / "drawn.json").write_text(
        json.dumps({"shapes": [shape], "imagePath": image, "imageWidth": 64, "imageHeight": 96})
    )
    inputs = (str(tmp_path / "in/gate.mp4"), str(tmp_path / "in/hall: west"))
    zones = count(CountJob(inputs=inputs, zones=str(folder))).answers.zones
    assert zones["camera"].to_pylist() == ["hall: west"] * 5

    (folder / "drawn.json").unlink()
    (folder / "points.csv").write_text(f"image,x,y\n{image},3,4\n")
    assert [len(labelled.points) for labelled in read_labelled(str(folder), "train").images] == [1]
    report(ReportJob(folder=str(folder)))
    assert (folder / "report.html").read_text().count("<img") == 6


def test_samples_are_not_written_among_the_inputs(job):
    with pytest.raises(SettingsError, match="among their own inputs"):
        frames(replace(job, out=job.inputs[0]))
