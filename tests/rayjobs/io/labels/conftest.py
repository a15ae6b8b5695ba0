import json

import pytest
from PIL import Image
from scipy.io import savemat


@pytest.fixture
def make(tmp_path):
    """Write {path: content} and return the folder. An image is (width, height), then any EXIF turn."""

    def write(files):
        for number, (name, content) in enumerate(files.items()):
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                exif = Image.Exif()
                exif[0x0112] = content[2] if len(content) > 2 else 1
                Image.new("L", content[:2], number * 8).save(path, exif=exif)
            elif isinstance(content, str | bytes):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            elif path.suffix == ".mat":
                savemat(path, content)
            else:
                path.write_text(json.dumps(content))
        return str(tmp_path)

    return write


@pytest.fixture
def heads(tmp_path):
    """A labelled set as {path in the folder: points}."""
    return lambda labelled: {
        image.image.removeprefix(f"{tmp_path}/"): image.points.astype(float).round(2).tolist()
        for image in labelled.images
    }
