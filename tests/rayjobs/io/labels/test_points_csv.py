import pytest

from rayjobs.errors import JobError
from rayjobs.io.labels import read_labelled

IMAGES = {"a.jpg": (2000, 100), "b.jpg": (40, 40)}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("image,x,y\na.jpg,1200.5,20\nb.jpg,,\na.jpg,3,4.25\n", id="clean"),
        pytest.param("\ufeffImage;X;Y\r\na.jpg;1200,5;20\r\nb.jpg;;\r\na.jpg;3;4,25\r\n", id="german-excel"),
        pytest.param("sep=;\nimage;x;y\na.jpg;1.200,5;20\nb.jpg\na.jpg;3;4,25\n", id="grouped-with-dots"),
        pytest.param('image,x,y\na.jpg,"1,200.5",20\nb.jpg,,\na.jpg,3,4.25\n', id="grouped-with-commas"),
        pytest.param('image,x,y\na.jpg,"1200,5",20\nb.jpg,,\na.jpg,3,"4,25"\n', id="quoted-decimal-commas"),
        pytest.param("Gate 3\n\nimage\tx\ty\n\na.jpg\t1200.5\t20\n\t\t\nb.jpg\na.jpg\t3\t4.25", id="title-and-gaps"),
        pytest.param("image,x,y\n,px,px\na.jpg,1200.5,20\n# checked\nb.jpg\na.jpg,3,4.25", id="units-and-comment"),
        pytest.param("Y (px), note, File name, X (px)\r20,,A.JPG,1200.5\r,,b,\r4.25,hat,a.jpg,3\r", id="other-columns"),
        pytest.param("image,x,y\nC:\\me\\a.jpg,1200.5,20\nimage,x,y\n./b.jpg,,\n./a.jpg,3,4.25\n", id="joined-files"),
    ],
)
def test_every_spelling_gives_the_same_points(make, heads, text):
    labelled = read_labelled(make(IMAGES | {"Points.CSV": text}))
    assert heads(labelled) == {"a.jpg": [[1200.5, 20], [3, 4.25]], "b.jpg": []}
    assert labelled.problems == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("image,x,y\n", "a header but no rows", id="no-rows"),
        pytest.param("a.jpg,1,2\n", "no header with the columns image, x and y", id="no-header"),
        pytest.param("image,x,y\na.jpg,1,2\na.jpg,left,2\n", "line 3: x is 'left'", id="word"),
        pytest.param("image,x,y\na.jpg,nan,2\n", "line 2: x is 'nan'", id="nan"),
        pytest.param("image,x,y\na.jpg,5,\n", "line 2: y is empty", id="half-a-point"),
        pytest.param("image,x,y\n,5,6\n", "line 2 has a point but no image", id="merged-cells"),
        pytest.param("image,x,y\na.jpg,1,5,2,5\n", "line 2 has more cells", id="unquoted-decimal-commas"),
        pytest.param("image;x;y\na.jpg;1.234;20\n", "line 2: '1.234' could be a decimal or", id="ambiguous"),
        pytest.param("image,x,y\na.jpg,0.5,0.25\n", "not fractions", id="fractions"),
        pytest.param("image,x,y,x\na.jpg,5,6,7\n", "two columns named x", id="two-columns"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(make, text, cause):
    with pytest.raises(JobError, match=f"points.csv: .*{cause}"):
        read_labelled(make(IMAGES | {"points.csv": text}))


def test_a_scene_column_groups_images(make):
    labelled = read_labelled(make(IMAGES | {"points.csv": "image,x,y,scene\na.jpg,5,6,gate\nb.jpg,,,hall\n"}))
    assert [image.scene for image in labelled.images] == ["gate", "hall"]
