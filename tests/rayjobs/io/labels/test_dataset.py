"""Matching labels to images, splits, orientation and the problems that are reported."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.labels import FOLDS, LabelledImage, read_labelled, split_fold
from rayjobs.io.labels.types import Fault

SIZE = (60, 40)


def csv(*names):
    return "image,x,y\n" + "".join(f"{name},5,6\n" for name in names)


def faults(labelled):
    return sorted((problem.kind.name, Path(problem.location).name) for problem in labelled.problems)


def test_problems_are_reported_and_the_rest_is_read(make, heads):
    files = {"a.jpg": SIZE, "unlabelled.jpg": SIZE, "cut.jpg": b"\xff\xd8", "b.jpg": SIZE, "b.json": "{"}
    labelled = read_labelled(make(files | {"points.csv": csv("a.jpg", "gone.jpg", "cut.jpg") + "a.jpg,61,5\n"}))
    assert heads(labelled) == {"a.jpg": [[5, 6], [61, 5]]}
    assert faults(labelled) == [
        ("NO_IMAGE", "points.csv"),
        ("NO_LABELS", "b.jpg"),
        ("NO_LABELS", "unlabelled.jpg"),
        ("OUTSIDE", "a.jpg"),
        ("UNREADABLE_IMAGE", "cut.jpg"),
        ("UNREADABLE_LABELS", "b.json"),
    ]
    assert len(labelled.warnings()) == 5


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"one/points.csv": csv("1.jpg", "2.jpg")}, id="a-file-a-camera"),
        pytest.param({"points.csv": csv("one/1.jpg", "one/2.jpg")}, id="one-file"),
        pytest.param({"points.csv": csv("one/1.jpg", "1.jpg"), "two/1.jpg": SIZE}, id="ambiguous"),
        pytest.param({"one/points.csv": csv("1.jpg", "../../elsewhere/2.jpg")}, id="outside"),
    ],
)
def test_labels_never_land_on_another_cameras_frame(make, heads, files):
    labelled = read_labelled(make({"one/1.jpg": SIZE, "two/2.jpg": SIZE} | files))
    assert heads(labelled) == {"one/1.jpg": [[5, 6]]}
    assert Fault.NO_IMAGE in {problem.kind for problem in labelled.problems}


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        pytest.param(["train_data", "test_data", "val"], ["train_data"], ["test_data"], id="three"),
        pytest.param(["Train", "valid"], ["Train"], ["valid"], id="val-stands-for-test"),
        pytest.param(["gate", "test"], ["gate"], ["test"], id="only-test-is-named"),
        pytest.param(["gate", "train_station"], ["gate", "train_station"], ["gate", "train_station"], id="none"),
    ],
)
def test_splits_come_from_folder_names(make, folders, train, test):
    names = [f"{folder}/a.png" for folder in folders]
    folder = make(dict.fromkeys(names, SIZE) | {"points.csv": csv(*names)})
    for split, expected in {"train": train, "test": test}.items():
        labelled = read_labelled(folder, split)
        assert ([Path(image.image).parent.name for image in labelled.images], labelled.problems) == (expected, ())


def test_splits_come_from_nwpu_lists(make, heads):
    files = {f"images/000{n}.png": SIZE for n in (1, 2, 3)} | {f"jsons/000{n}.json": {"points": []} for n in (1, 2)}
    folder = make(files | {"train.txt": "0001 1 0\n", "val.txt": "0002 1 0\n", "test.txt": "0003\n"})
    assert list(heads(read_labelled(folder, "train"))) == ["images/0001.png"]
    assert list(heads(read_labelled(folder, "test"))) == ["images/0002.png"]


def test_broken_test_labels_do_not_turn_training_images_into_test_images(make):
    folder = make({"train/a.png": SIZE, "train/a.json": {"points": []}, "test/b.png": SIZE, "test/b.json": "{"})
    with pytest.raises(JobError, match=r"b\.json: is not valid JSON"):
        read_labelled(folder, "test")


def test_darknets_valid_list_is_kept_out_of_training(make, heads):
    files = {"a.png": SIZE, "a.txt": "", "b.png": SIZE, "b.txt": ""}
    folder = make(files | {"train.txt": "data/a.png\n", "valid.txt": "data/b.png\n"})
    assert [list(heads(read_labelled(folder, split))) for split in ("train", "test")] == [["a.png"], ["b.png"]]


@pytest.mark.parametrize(("split", "other"), [("train", "test"), ("test", "train"), ("test", "gate")])
def test_a_split_without_labels_is_not_replaced_by_the_other(make, split, other):
    folder = make({f"{split}/a.png": SIZE, f"{other}/b.png": SIZE, "points.csv": csv("b.png")})
    with pytest.raises(JobError, match=f"no labels for its {split} images, such as {split}/a.png"):
        read_labelled(folder, split)


def test_without_a_training_split_the_test_split_is_still_spared(make, heads):
    labelled = read_labelled(make({"val/a.png": SIZE, "test/b.png": SIZE, "points.csv": csv("a", "b")}), "train")
    assert list(heads(labelled)) == ["val/a.png"]
    assert "its val images are used" in labelled.warnings()[0]


@pytest.mark.parametrize(("training", "scored"), [("train", "test"), ("gate", "test"), ("train", "val")])
def test_a_copy_of_a_scored_image_is_not_trained_on(make, heads, tmp_path, training, scored):
    make({f"{training}/a.png": SIZE, f"{training}/b.png": SIZE, "points.csv": csv("a", "b", "c")})
    labelled = read_labelled(make({f"{scored}/c.png": (tmp_path / training / "b.png").read_bytes()}), "train")
    assert (list(heads(labelled)), faults(labelled)) == ([f"{training}/a.png"], [("TEST_COPY", "b.png")])


@pytest.mark.parametrize(("name", "cause"), [("points.csv", "is a file: give the folder"), ("typo", "does not exist")])
def test_a_location_that_is_no_folder_is_named(make, name, cause):
    with pytest.raises(JobError, match=f"{name}: {cause}"):
        read_labelled(f"{make({'points.csv': csv('a.png')})}/{name}")


def test_a_folder_named_no_people_needs_no_labels_and_frames_keep_their_order(make, heads):
    labelled = read_labelled(make({"no_people/f10.png": SIZE, "no_people/f2.png": SIZE}))
    assert list(heads(labelled).items()) == [("no_people/f2.png", []), ("no_people/f10.png", [])]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_are_taken_as_upright(make, orientation):
    (image,) = read_labelled(make({"a.jpg": (*SIZE, orientation), "points.csv": csv("a.jpg")})).images
    assert (image.points.tolist(), image.size) == ([[5, 6]], SIZE if orientation < 5 else SIZE[::-1])


@pytest.mark.parametrize("orientation", range(5, 9))
@pytest.mark.parametrize("canvas", [{"imageWidth": 60, "imageHeight": 40}, {}], ids=["stated", "inferred"])
def test_points_on_the_stored_pixels_are_turned_with_the_image(make, tmp_path, orientation, canvas):
    shapes = [{"shape_type": "point", "points": [[x + 0.5, y + 0.5]]} for x, y in [(50, 3), (44, 30)]]
    stored = Image.new("L", SIZE)
    stored.putpixel((50, 3), 255)
    exif = stored.getexif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    labelled = read_labelled(make({"a.json": {"shapes": shapes} | canvas}))
    x, y = labelled.images[0].points[0]
    assert ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).getpixel((int(x), int(y))) == 255
    assert faults(labelled) == [("MOVED", "a.png")]


def test_a_resized_image_takes_its_points_along_and_a_cropped_one_is_left_out(make, heads):
    labels = {"shapes": [{"shape_type": "point", "points": [[100, 20]]}], "imageWidth": 120, "imageHeight": 80}
    labelled = read_labelled(make({"a.png": SIZE, "a.json": labels, "b.png": (60, 60), "b.json": labels}))
    assert heads(labelled) == {"a.png": [[50, 10]]}
    assert faults(labelled) == [("MOVED", "a.png"), ("OTHER_SIZE", "b.png")]


def test_an_s3_prefix_reads_like_a_folder(make, s3):
    folder = make({"set/images/a.jpg": SIZE, "set/labels/a.txt": "0 0.5 0.5 0.2 0.5", "set2/b.jpg": SIZE})
    for entry in storage.walk(folder):
        storage.write_bytes(entry.location.replace(folder, s3), storage.read_bytes(entry.location))
    labelled = read_labelled(f"{s3}/set/")
    assert [(image.image, image.points.tolist()) for image in labelled.images] == [
        (f"{s3}/set/images/a.jpg", [[30, 12]])
    ]
    assert labelled.problems == ()


def test_five_folds_test_every_image_once():
    images = [LabelledImage(f"/data/{number}.jpg", np.zeros((0, 2)), SIZE) for number in range(12)]
    folds = [split_fold(images, fold) for fold in range(FOLDS)]
    assert sorted(image.image for _, test in folds for image in test) == sorted(image.image for image in images)
    assert all(set(train) == set(images) - set(test) for train, test in folds)


def test_the_published_ucf_folds(shared_data):
    images = read_labelled(str(shared_data / "crowd/UCF_CC_50")).images
    _, test = split_fold(images, 0, str(shared_data / "formats/ucf_cc_50_order.txt"))
    assert sum(len(image.points) for image in images) == 63_974
    assert [int(Path(image.image).stem) for image in test] == sorted([37, 48, 29, 10, 14, 1, 45, 47, 40, 24])
