import json

import numpy as np
import pytest

from crowd.zones import ZoneMeter
from rayjobs.errors import JobError
from rayjobs.io.globs import SourceGlob
from rayjobs.io.zones import read_zones

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="zones.json"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_zones(str(tmp_path / name))

    return read


def pixels_in(plan, source="/in/a.jpg", size=(100, 50)):
    meter = ZoneMeter(plan.layout(plan.matching(source, None)), *size)
    return {zone.zone: zone.count for zone in meter.measure(np.ones(size[::-1], np.float32)).zones}


def labelme(picture, **shapes):
    drawn = [{"label": label, "shape_type": "rectangle", "points": points} for label, points in shapes.items()]
    return {"shapes": drawn, "imagePath": picture, "imageWidth": 100, "imageHeight": 50}


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        *[(glob, True) for glob in ("*", "*.mp4", "gate/*", "*/gate/*", "**/gate/**/*.mp4", "gate", "gate/", "*gat*")],
        *[(glob, True) for glob in ("day [1]/18.MP4", "18", "1?.mp4", "/home/alice/gate/*", "./gate/*")],
        *[(glob, False) for glob in ("a*.mp4", "a*", "ate/*", "gate2/*", "*.jpg", "8.mp4", "gat")],
    ],
)
def test_globs(glob, matches):
    assert SourceGlob(glob).matches("/home/alice/gate/day [1]/18.MP4") == matches


@pytest.mark.parametrize(
    ("glob", "name"), [("*/gate/*.mp4", "gate"), ("cam1_*", "cam1"), ("*.mp4", None), ("**/*", None)]
)
def test_a_glob_names_its_camera(glob, name):
    assert SourceGlob(glob).name == name


def test_entries_combine_and_the_more_particular_one_wins(read):
    wide = [[0, 0], [20, 0], [20, 10], [0, 10]]
    plan = read(
        {"gate/*": {"Zones": {"a": {"Polygon": wide}}, "ignore": [SQUARE]}, "*": {"zones": {"a": SQUARE, "b": SQUARE}}}
    )
    assert pixels_in(plan, "/in/hall/1.jpg") == {"a": 100, "b": 100}
    assert pixels_in(plan, "/in/gate/1.jpg") == {"a": 100, "b": 0}


def test_the_hash_follows_the_zones_and_not_their_spelling(read):
    plain = read({"*": {"zones": {"a": {"polygon": SQUARE}}}}).sha256
    assert plain == read({"*": {"zones": {"a": np.array(SQUARE, float).tolist()}, "note": "x"}}).sha256
    assert plain != read({"*": {"zones": {"a": {"polygon": SQUARE, "area_m2": 1}}}}).sha256


def test_a_real_labelme_file(shared_data, caplog):
    found = pixels_in(read_zones(str(shared_data / "formats/labelme/primitives.json")), size=(560, 450))
    assert found["rectangle"] == 100 * 100 + 151 * 102
    assert found["circle"] == pytest.approx(np.pi * (30**2 + 41**2), rel=0.01)
    assert list(found) == ["rectangle", "circle", "polygon"]
    assert "'octagon' is not an outline" in caplog.text


def test_a_folder_of_drawings_on_sampled_frames_finds_each_camera(tmp_path):
    for camera, right in (("gate", 10), ("site%2Fhall", 20)):
        drawing = labelme(f"..\\{camera}__18-mp4-0a1b__f25.jpg", door=[[right, 10], [0, 0]])
        (tmp_path / f"{camera}.json").write_text(json.dumps(drawing))
    plan = read_zones(str(tmp_path))
    assert [pixels_in(plan, f"/site/{camera}/x.mp4") for camera in ("gate", "hall", "yard")] == [
        {"door": 100},
        {"door": 200},
        {},
    ]


def test_our_file_adds_an_area_to_a_drawing(read):
    read(labelme("a.png", door=[[0, 0], [10, 10]], Ignore=[[0, 0], [5, 10]]), "drawn.json")
    plan = read({"in/*": {"drawing": "drawn.json", "zones": {"door": {"area_m2": 4}}}})
    assert (pixels_in(plan), plan.entries[0].layout.zones[0].area_m2) == ({"door": 50}, 4)


def test_cvat_for_images(read):
    plan = read(
        """<annotations>
        <image name="gate/1.jpg" width="100" height="50">
          <polygon label="zone" points="0,0;10,0;10,10;0,10"><attribute name="name">queue</attribute></polygon>
          <box label="turned" xtl="20" ytl="20" xbr="60" ybr="30" rotation="90"/>
          <box label="ignore" xtl="0" ytl="40" xbr="100" ybr="50"/>
        </image>
        <image name="gate/2.jpg" width="100" height="50"/>
        <image name="hall/1.jpg" width="100" height="50"><ellipse label="ring" cx="50" cy="25" rx="30" ry="20"/></image>
        </annotations>""",
        "annotations.xml",
    )
    assert pixels_in(plan, "/in/gate/9.mp4") == {"queue": 100, "turned": 350}
    assert pixels_in(plan, "/in/hall/9.mp4") == {"ring": pytest.approx(np.pi * 600, rel=0.01)}


def test_cvat_for_video(read):
    size = "<meta><task><original_size><width>200</width><height>100</height></original_size></task></meta>"
    track = '<track label="a"><polygon frame="0" points="0,0;20,0;20,20;0,20"/></track>'
    assert pixels_in(read(f"<annotations>{size}{track}</annotations>", "a.xml")) == {"a": 100}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "line 1"),
        ("{}", "holds no zones"),
        ({"*": {"zones": {" ": SQUARE}}}, "has no name"),
        ({"*": {"zones": {"\ud800": SQUARE}}}, "surrogates"),
        ("[]", "glob of sources"),
        ("[" * 100_000, "nested"),
        ('{"*": {"zones": {"a": [], "a": []}}}', "'a' is given twice"),
        ('{"*": {"ignored": []}}', "unknown key 'ignored'"),
        ('{"*": {"zones": {"a": {}}}}', "zone 'a': 'polygon' is missing"),
        ('{"*": {"zones": {"a": [[0, 0], [1, 1]]}}}', "2 corners"),
        ('{"*": {"zones": {"a": [[0, 0], [1, NaN], [2, 0]]}}}', "expected points"),
        ({"*": {"zones": {"a": {"polygon": SQUARE, "area_m2": "1,5"}}}}, "area_m2.*'1,5'"),
        ({"*": {"zones": {"a": {"polygon": SQUARE, "area_m2": 0}}}}, "positive area_m2"),
        ({"*": {"ground": {"pixels": SQUARE}}}, "ground: 'metres' is missing"),
        ({"*": {"zones": {"a": SQUARE * 6000}}}, "more than 20,000 corners"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_file_is_named_with_its_cause(read, content, cause):
    with pytest.raises(JobError, match=rf"zones\.json: .*{cause}"):
        read(content)


def test_labelme_files_saved_beside_their_pictures_find_their_folders(tmp_path):
    for camera, picture, right in (("gate", "0001.jpg", 10), ("hall", "0007.jpg", 20)):
        (tmp_path / camera).mkdir()
        (tmp_path / camera / "drawn.json").write_text(json.dumps(labelme(picture, door=[[0, 0], [right, 10]])))
    (tmp_path / "gate/._drawn.json").write_bytes(b"\0\5\x16\7")
    plan = read_zones(str(tmp_path))
    assert [pixels_in(plan, f"/in/{camera}/0002.jpg") for camera in ("gate", "hall")] == [{"door": 100}, {"door": 200}]


def cvat_boxes(*shapes):
    box = '<box label="{}" xtl="{}" ytl="0" xbr="{}" ybr="10"><attribute name="{}">{}</attribute></box>'
    boxes = "".join(box.format(label, left, left + 10, key, value) for label, left, key, value in shapes)
    return f'<annotations><image name="a.jpg" width="100" height="50">{boxes}</image></annotations>'


def test_an_ignored_cvat_shape_may_have_a_name(read):
    plan = read(cvat_boxes(("zone", 0, "name", "queue"), ("ignore", 5, "name", "poster")), "a.xml")
    assert pixels_in(plan) == {"queue": 50}


def test_the_areas_of_a_cvat_zone_in_two_parts_add_up(read):
    plan = read(cvat_boxes(("queue", 0, "area_m2", 10), ("queue", 20, "area_m2", 30)), "a.xml")
    (zone,) = ZoneMeter(plan.layout([0]), 100, 50).measure(np.ones((50, 100), np.float32)).zones
    assert zone.people_per_m2 == 200 / 40
    with pytest.raises(JobError, match=r"a\.xml: only some of the shapes named 'queue'"):
        read(cvat_boxes(("queue", 0, "area_m2", 10), ("queue", 20, "area_m2", 0)), "a.xml")


def test_a_numbered_camera_is_not_a_month_or_a_day():
    matched = [glob for glob in ("01", "02", "06") if SourceGlob(glob).matches("/in/02/2025/06/01/1800.mp4", "02")]
    assert matched == ["02"]
