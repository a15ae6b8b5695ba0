"""Each format, on generated files and on real ones."""

import shutil

import h5py
import numpy as np
import pytest

from rayjobs.errors import JobError
from rayjobs.io.labels import read_labelled
from rayjobs.io.labels.types import Fault

SIZE = (200, 100)
TWO = [[20, 10], [150, 60]]
CVAT = '<annotations><image name="a.jpg" width="200" height="100">{}</image></annotations>'


def shanghai(points):
    cell = np.empty((1, 1), dtype=object)
    cell[0, 0] = {"location": np.array(points, dtype=float), "number": len(points)}
    return {"image_info": cell}


def coco(*annotations, name="a.jpg"):
    return {
        "images": [{"id": 7, "file_name": name, "width": 200, "height": 100}],
        "categories": [{"id": 1, "name": "person", "keypoints": ["nose", "left_knee"]}, {"id": 2, "name": "car"}],
        "annotations": [{"image_id": 7, "category_id": 1} | annotation for annotation in annotations],
    }


def labelme(*shapes):
    return {"shapes": [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]}


def keypoint(x, y):
    return {"type": "keypointlabels", "value": {"x": x, "y": y, "keypointlabels": ["Head"]}}


STUDIO_BOX = {
    "type": "rectanglelabels",
    "value": {"x": 70, "y": 56, "width": 10, "height": 40, "rectanglelabels": ["Person"]},
}
LAYOUTS = {
    "ShanghaiTech": {"images/IMG_1.jpg": SIZE, "ground-truth/GT_IMG_1.mat": shanghai(TWO)},
    "UCF_CC_50": {"1.jpg": SIZE, "1_ann.mat": {"annPoints": TWO}},
    "UCF-QNRF": {"Train/img_0001.jpg": SIZE, "Train/img_0001_ann.mat": {"annPoints": TWO}},
    "NWPU-Crowd": {
        "images_part1/0001.jpg": SIZE,
        "jsons/0001.json": {"human_num": 2, "points": TWO, "boxes": [[0, 0, 9, 9], [5, 5, 9, 9]]},
    },
    "JHU-Crowd++": {
        "val/images/0001.jpg": SIZE,
        "val/gt/0001.txt": "20 10 5 5 1 0\n150 60 5 5 1 0\n",
        "val/image_labels.txt": "0001,2,stadium,0,0\n",
    },
    "CVAT": {"images/a.jpg": SIZE, "annotations.xml": CVAT.format('<points label="p" points="20,10;150,60"/>')},
    "LabelMe": {
        "a.png": SIZE,
        "a.json": labelme(("head", "point", [[20, 10]]), ("head", "circle", [[150, 60], [153, 64]])),
    },
    "Label Studio": {
        "my photo.jpg": SIZE,
        "export.json": [
            {
                "data": {"img": "/data/upload/3/0a1b2c3d-my%20photo.jpg"},
                "annotations": [
                    {"result": [keypoint(1, 1)], "updated_at": "2025-01-01"},
                    {"result": [keypoint(10, 10), STUDIO_BOX, {"type": "relation"}], "updated_at": "2025-01-02"},
                    {"result": [], "was_cancelled": True, "updated_at": "2025-01-03"},
                ],
            }
        ],
    },
    "COCO": {
        "images/a.jpg": SIZE,
        "annotations/people.json": coco(
            {"bbox": [0, 0, 90, 90], "keypoints": [20, 10, 2, 40, 80, 2]},
            {"bbox": [140, 56, 20, 40], "keypoints": [0, 0, 0, 145, 90, 2]},
            {"bbox": [0, 0, 9, 9], "category_id": 2},
            {"bbox": [0, 0, 9, 9], "iscrowd": 1},
        ),
    },
    "YOLO": {
        "images/train/a.jpg": SIZE,
        "labels/train/a.txt": "1 0.1 0.1 0.05 0.05\n0 0.5 0.5 0.1 0.1\n2 0.75 0.76 0.1 0.4\n",
        "data.yaml": "names: [car, head, person]\n",
    },
}


@pytest.mark.parametrize("format", LAYOUTS)
def test_a_layout_is_recognised(make, heads, format):
    labelled = read_labelled(make(LAYOUTS[format]))
    assert labelled.format == format
    assert list(heads(labelled).values()) == [TWO]
    assert labelled.images[0].size == SIZE
    assert {problem.kind for problem in labelled.problems} <= {Fault.NOT_PEOPLE, Fault.UNCOUNTED_CROWD}


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param({"GT_a.mat": shanghai([])}, id="shanghaitech"),
        pytest.param({"a.txt": ""}, id="yolo-empty"),
        pytest.param({"a.txt": "21 0.5 0.5 0.2 0.2"}, id="yolo-bear"),
        pytest.param({"a.json": {"points": [], "human_num": 0}}, id="nwpu"),
        pytest.param({"all.json": coco({"bbox": [0, 0, 9, 9], "category_id": 2})}, id="coco-car"),
        pytest.param({"all.xml": CVAT.format("")}, id="cvat"),
        pytest.param({"all.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": []}]}]}, id="label-studio"),
    ],
)
def test_an_image_of_nobody_is_data(make, heads, labels):
    assert heads(read_labelled(make({"a.jpg": SIZE} | labels))) == {"a.jpg": []}


def test_worldexpo_has_scenes_regions_and_three_kinds_of_matlab_file(make, heads, tmp_path):
    roi = {"maskVerticesXCoordinates": [[0], [100], [100]], "maskVerticesYCoordinates": [[0], [0], [90]]}
    folder = make(
        {f"test_frame/{name}.jpg": SIZE for name in ("104207/a", "104207/b", "104207/c", "104207/d")}
        | {"train_frame/e.jpg": SIZE, "train_label/100156/e.mat": {"point_position": [], "point_num": 0}}
        | {"test_label/104207/roi.mat": roi, "train_label/100156/roi.mat": roi}
        | {"test_label/104207/a.mat": {"point_position": np.array([[20, 10]], dtype=np.uint16)}}
    )
    for name, points in {"b": np.array(TWO).T, "c": np.zeros(2, dtype=np.uint64)}.items():
        path = tmp_path / f"test_label/104207/{name}.mat"
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("point_position", data=points).attrs["MATLAB_empty"] = int(name == "c")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")

    test = read_labelled(folder, "test")
    assert list(heads(test).values()) == [[[20, 10]], TWO, []]
    assert {image.scene for image in test.images} == {"104207"}
    assert test.images[0].roi.tolist() == [[0, 0], [100, 0], [100, 90]]
    assert heads(read_labelled(folder, "train")) == {"train_frame/e.jpg": []}


def test_one_person_marked_three_ways_counts_once(make, heads):
    shapes = labelme(
        ("person", "rectangle", [[40, 90], [0, 0]]),
        ("person", "rectangle", [[10, 0], [50, 100]]),  # Holds the first person's head too, but is someone else.
        ("head", "rectangle", [[15, 5], [27, 15]]),
        ("person", "point", [[20, 10]]),
        ("ROI", "polygon", [[0, 0], [99, 0], [0, 99]]),
    )
    labelled = read_labelled(make({"a.jpg": SIZE, "a.json": shapes}))
    assert len(heads(labelled)["a.jpg"]) == 2
    assert heads(labelled)["a.jpg"][0] == [20, 10]
    assert len(labelled.images[0].roi) == 3


def test_label_studio_labels_that_are_apart_from_their_shapes_are_found(make, heads):
    oval, results = {"x": 10, "y": 10, "radiusX": 2, "radiusY": 4}, []
    for label in ("Head", "Ball"):
        results += [{"id": label, "type": "ellipse", "value": oval}]
        results += [{"id": label, "type": "labels", "value": oval | {"labels": [label]}}]
    export = [{"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}]
    assert heads(read_labelled(make({"a.jpg": SIZE, "all.json": export}))) == {"a.jpg": [[20, 10]]}


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        pytest.param({"all.xml": CVAT.format('<tag label="day"/>')}, Fault.NO_MARKS, id="cvat-not-reached"),
        pytest.param({"all.json": coco()}, Fault.NO_MARKS, id="coco-not-reached"),
        pytest.param({"all.xml": CVAT.format('<skeleton label="person"/>')}, Fault.UNREAD_SHAPES, id="skeleton"),
        pytest.param({"a.json": labelme(("head", "linestrip", TWO))}, Fault.UNREAD_SHAPES, id="linestrip"),
    ],
)
def test_an_image_that_may_only_seem_empty_is_reported(make, labels, fault):
    assert [problem.kind for problem in read_labelled(make({"a.jpg": SIZE} | labels)).problems] == [fault]


def test_labels_that_do_not_name_people_are_chosen_in_a_list(make, heads):
    shapes = labelme(("Fan", "rectangle", [[10, 0], [30, 100]]), ("flag", "rectangle", [[0, 0], [9, 9]]))
    with pytest.raises(JobError, match=r"no label names people \(Fan, flag\).*people.txt"):
        read_labelled(make({"a.jpg": SIZE, "a.json": shapes}))
    assert heads(read_labelled(make({"people.txt": "fan\n"}))) == {"a.jpg": [[20, 10]]}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        pytest.param({"a.txt": "0 20 10 5 5"}, "a.txt: line 1 is not a class and a box in fractions", id="yolo-pixels"),
        pytest.param({"a.txt": "0 20 10 5 5 0.9"}, "line 1 is not a class and a box", id="scored-pixels-are-not-jhu"),
        pytest.param({"a.json": labelme(*[("roi", "polygon", [*TWO, [0, 90]])] * 2)}, "two polygons", id="two-regions"),
        pytest.param({"a_ann.mat": "not MATLAB"}, "a_ann.mat: it is not a whole MATLAB file", id="text-as-matlab"),
        pytest.param({"a_ann.mat": {"other": 1}}, "no variable annPoints", id="other-variable"),
        pytest.param({"a.json": '{"points": [[NaN, 1]]}'}, "a.json: a coordinate is not a finite", id="nan"),
        pytest.param({"a.json": {"shapes": [{"label": "x"}]}}, "a.json: an entry has no 'points'", id="missing-key"),
        pytest.param({"a.json": {"shapes": 3}}, "a.json: a value has the wrong form", id="wrong-type"),
        pytest.param({"a.xml": "<annotations><track/></annotations>"}, "CVAT for images", id="cvat-video"),
        pytest.param({"run.json": {"format": 1}}, "1 images but no labels.*points.csv", id="no-labels"),
    ],
)
def test_unusable_labels_are_named(make, labels, cause):
    with pytest.raises(JobError, match=cause):
        read_labelled(make({"a.jpg": SIZE} | labels))


def test_a_matlab_file_that_crashes_scipy_costs_only_its_image(make, heads, tmp_path):
    folder = make({"a.jpg": SIZE, "b.jpg": SIZE, "a_ann.mat": {"annPoints": TWO}, "b_ann.mat": {"annPoints": TWO}})
    data = bytearray((tmp_path / "a_ann.mat").read_bytes())
    data[data.index(b"annPoints") + 16] = 0  # The type of its numbers, by which SciPy indexes a table unchecked.
    (tmp_path / "a_ann.mat").write_bytes(data)
    labelled = read_labelled(folder)
    assert list(heads(labelled)) == ["b.jpg"]
    assert "a_ann.mat: it is not a whole MATLAB file" in " ".join(labelled.warnings())


@pytest.mark.parametrize(
    ("sample", "stand_in", "format", "counts", "first"),
    [
        ("cvat", {"FKP/1.jpg": (3000, 4500)}, "CVAT", [15], (1579.99, 2153.33)),
        ("labelme", {}, "LabelMe", [1], (345, 174)),
        ("cclabeler", {}, "NWPU-Crowd", [5], (492, 186)),
        ("coco", {}, "COCO", [13, 3, 0], None),
        ("ucf_qnrf", {"img_0001.jpg": (2500, 1875)}, "UCF-QNRF", [977], (445.194, 1790.518)),
        ("label_studio", {"image1.jpg": (216, 174)}, "Label Studio", [3], (139.2, 68.37)),
        ("label_studio", {"test_image1.jpg": (500, 320)}, "Label Studio", [2], (112.98, 101.67)),
        ("yolo", {}, "YOLO", [13], None),
    ],
)
def test_real_samples(shared_data, make, tmp_path, sample, stand_in, format, counts, first):
    shutil.copytree(shared_data / "formats" / sample, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    labelled = read_labelled(make(stand_in), "test")
    assert (labelled.format, [len(image.points) for image in labelled.images]) == (format, counts)
    assert first is None or labelled.images[0].points[0] == pytest.approx(first, abs=0.01)


def test_real_shanghaitech(shared_data):
    everything = read_labelled(str(shared_data / "crowd/ShanghaiTech"))
    assert (len(everything.images), sum(len(image.points) for image in everything.images)) == (1198, 330_165)
    train = read_labelled(str(shared_data / "crowd/ShanghaiTech/part_A_final"), "train")
    assert len(train.images) == 299
    assert any("IMG_121.jpg: same as test_data/images/IMG_98.jpg" in line for line in train.warnings())
