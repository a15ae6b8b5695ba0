import json
import re

import pytest

from rayjobs.errors import JobError
from rayjobs.io.box_labels import read_box_labels

MOT16 = "1,1,10,20,5,8.5,1,1,0.9\n1,2,30,20,5,8,1,1,0.1\n1,3,50,20,5,8,0,3,1\n3,1,11,20,5,8,1,1,1\n"
KITTI_TAIL = "1.5 1.6 3.9 1 1 9 0.1"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [str(folder)]


def lefts(truth):
    return [boxes[:, 0].tolist() for boxes in (truth.boxes, truth.ignored, truth.crowds)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(MOT16, id="clean"),
        pytest.param(
            "\ufeffScene 9\nframe , id,x,y,w,h,a,b,c\n-,px\n" + MOT16.replace("\n", "\r\n,,,\r\n"), id="titled"
        ),
        pytest.param(MOT16.replace(",", ";").replace(".", ","), id="semicolons"),
        pytest.param(MOT16.replace(",", " "), id="spaces"),
        pytest.param(re.sub(r"[\d.]+", lambda number: f"{float(number[0]):.18e}", MOT16), id="numpy"),
    ],
)
def test_mot_scores_visible_people_and_counts_empty_frames(tmp_path, text):
    (video,) = read_box_labels(write(tmp_path, {"gt/gt.txt": text, "video.mp4": ""}), "person", "test").files
    assert [lefts(truth) for truth in video.truths.values()] == [[[10], [30, 50], []], [[], [], []], [[11], [], []]]
    assert video.truths[0].boxes.tolist() == [[10, 20, 15, 28.5]]


@pytest.mark.parametrize("name", ["img1/000001.jpg", "img1/frame_000000.PNG"])
def test_mot_images_are_numbered_from_one_or_from_zero(tmp_path, name):
    (image,) = read_box_labels(write(tmp_path, {"a/gt/gt.txt": MOT16, f"a/{name}": ""}), "car", "test").files
    assert lefts(image.truths[0]) == [[50], [10, 30], []]


def test_mot_classes_are_those_of_cvats_list_and_a_screenshot_is_no_frame(tmp_path):
    rows = "1,1,10,20,5,8,1,1\n1,2,30,20,5,8,1,2\n1,3,50,20,5,8,0,1\n"
    files = {"gt/gt.txt": rows, "gt/labels.txt": "car\r\nPerson\r\n", "video.mp4": "", "shot1.png": ""}
    data = write(tmp_path, files)
    (people,), (cars,) = (read_box_labels(data, label, "test").files for label in ("pedestrian", "car"))
    assert people.location.endswith("video.mp4")
    assert (lefts(people.truths[0]), lefts(cars.truths[0])) == ([[30], [10, 50], []], [[10], [30, 50], []])


def test_kitti_ignores_neighbouring_classes_and_dont_care(tmp_path):
    kinds = ["Pedestrian", "Person_sitting", "DontCare", "Car", "Van"]
    text = "".join(f"{kind} 0 0 0 {left} 2 30 40 {KITTI_TAIL}\n" for left, kind in enumerate(kinds))
    data = write(tmp_path, {"training/label_2/7.txt": text, "training/image_2/7.png": "", "testing/image_2/7.png": ""})
    people, cars = (read_box_labels(data, label, "test").files[0] for label in ("person", "Car"))
    assert people.location.endswith("training/image_2/7.png")
    assert (lefts(people.truths[0]), lefts(cars.truths[0])) == ([[0], [1], [2]], [[3], [4], [2]])


def coco(name, **annotation):
    annotations = [{"image_id": 1, "category_id": 4, "bbox": [1, 2, 3, 4]} | annotation]
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": name}],
            "categories": [{"id": 4, "name": "Person"}],
            "annotations": annotations,
        }
    )


def test_coco_keeps_its_splits_apart(tmp_path):
    files = {
        "instances_train2017.json": coco("a.jpg"),
        "instances_val2017.json": coco("b.jpg"),
        "image_info_test2017.json": "{}",
        "a.jpg": "",
        "b.jpg": "",
    }
    data = write(tmp_path, files)
    found = {split: read_box_labels(data, "person", split).files for split in ("train", "test", "all")}
    assert {split: [file.location[-5] for file in found[split]] for split in found} == {
        "train": ["a"],
        "test": ["b"],
        "all": ["a", "b"],
    }


def test_real_coco_and_mot_files(shared_data):
    labels = read_box_labels([str(shared_data / "formats" / "coco")], "person", "test")
    assert sorted((len(file.truths[0].boxes), len(file.truths[0].crowds)) for file in labels.files) == [
        (0, 0),
        (3, 0),
        (13, 1),
    ]
    scenes = read_box_labels([str(shared_data / "pedestrians")], "person", "test").files
    assert [len(scene.truths) for scene in scenes] == [525, 795, 71]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": ""}, "no box labels"),
        ({"gt/gt.txt": MOT16}, "needs one folder of numbered images, or one video"),
        ({"gt/gt.txt": MOT16 + "4,1,x,2,3,4,1,1,1"}, "gt.txt: line 5 must hold plain numbers"),
        ({"gt/gt.txt": MOT16 + "4,1,2,3,4,5"}, "line 5 has 6 values"),
        ({"gt/gt.txt": "0,1,1,1,1,1"}, r"frame \(from 1"),
        ({"label_2/1.txt": "0 0.5 0.5 0.1 0.1"}, "a KITTI label has 15"),
        ({"gt/gt.txt": "frame,id,x1,y1,x2,y2\n1,1,5,5,9,9"}, "line 1 has the column 'x2'"),
        ({"gt/gt.txt": ",frame,id,x,y,w,h\n0,1,1,5,5,9,9"}, "line 1 has the column 'frame'"),
        ({"gt/gt.txt": MOT16, "gt/labels.txt": "dog"}, "labels.txt: has no class 'person'"),
        ({"gt/gt.txt": "1,1,5,5,9,9,0", "video.mp4": ""}, "no scored box of 'person'"),
        ({"label_2/1.txt": f"Pedestrian 0 0 0 50 60 10 30 {KITTI_TAIL}"}, "line 1 is not a box"),
        ({"old.json": coco("a.jpg"), "new.json": coco("a.jpg"), "a.jpg": ""}, "a.jpg is listed 2 times"),
        ({"a.json": coco("a.jpg").replace('"a.jpg"}', '"a.jpg"}, {"id": 1}')}, "one id to several images"),
        ({"a.json": coco("gone.jpg")}, "gone.jpg"),
        ({"a.json": coco("a.jpg", bbox=[1, 2, -3, 4]), "a.jpg": ""}, "is not a box"),
        ({"a.json": coco("a.jpg", image_id=9), "a.jpg": ""}, "missing id"),
    ],
)
def test_wrong_labels_name_the_file_and_the_cause(tmp_path, files, message):
    with pytest.raises(JobError, match=message):
        read_box_labels(write(tmp_path, files), "person", "test")
