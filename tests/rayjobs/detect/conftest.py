import av
import numpy as np
import pytest

SCALE = 0.3  # Of 640 x 480.


@pytest.fixture(scope="session")
def yolo(shared_data):
    """The options for a real detector at a small size."""
    return "--model", str(shared_data / "detectors" / "yolo-fastest-1.1-xl.cfg"), "--size", 192


@pytest.fixture(scope="session")
def street(shared_data, tmp_path_factory):
    """Twelve small frames of a real scene, in MOT's layout."""
    scene, folder = shared_data / "pedestrians" / "TUD-Campus", tmp_path_factory.mktemp("street")
    (folder / "img1").mkdir()
    (folder / "gt").mkdir()
    with av.open(scene / "video.mp4") as video:
        for number, frame in enumerate(video.decode(video=0), start=1):
            if number % 6 == 1:
                frame.to_image(width=192, height=144).save(folder / "img1" / f"{number:06}.png")
    rows = np.loadtxt(scene / "gt" / "gt.txt", delimiter=",")
    rows[:, 2:6] *= SCALE
    np.savetxt(folder / "gt" / "gt.txt", rows, "%g", delimiter=",")
    return folder
