import json

import pytest
from PIL import Image

from rayjobs.io.labels import read_labelled

TRIANGLE = [[1, 1], [30, 1], [30, 20]]


def labelme(file, *shapes):
    listed = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in shapes]
    file.write_text(json.dumps({"imagePath": f"{file.stem}.png", "shapes": listed}))


@pytest.mark.parametrize("zones", [["gate"], ["gate", "stairs"]])
@pytest.mark.parametrize("heads_in", ["points.csv", "LabelMe"])
def test_zones_drawn_beside_head_labels_are_not_people(tmp_path, zones, heads_in):
    for name in "ab":
        Image.new("RGB", (40, 30)).save(tmp_path / f"{name}.png")
    if heads_in == "LabelMe":
        labelme(tmp_path / "a.json", ("head", "point", [[5, 5]]))
    else:
        (tmp_path / heads_in).write_text("image,x,y\na.png,5,5\n")
    labelme(tmp_path / "b.json", *((zone, "polygon", TRIANGLE) for zone in zones))
    labelled = read_labelled(str(tmp_path))
    assert [(image.image[-5:], len(image.points)) for image in labelled.images] == [("a.png", 1)]
    assert any("zones" in warning and "b.json" in warning for warning in labelled.warnings())
