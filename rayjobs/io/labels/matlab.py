"""ShanghaiTech, UCF_CC_50, UCF-QNRF and WorldExpo'10: a MATLAB file an image."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import PurePosixPath
from threading import Lock
from typing import Any

import numpy as np

from rayjobs.errors import BadInputError
from rayjobs.io.documents import read_limited
from rayjobs.io.isolation import IsolatedProcess
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import MAX_IMAGE_LABEL_BYTES, Marks, as_points, as_polygon
from rayjobs.io.labels.types import Points

_REGION_FILE = "roi.mat"
_REGION_VARIABLES = ("maskVerticesXCoordinates", "maskVerticesYCoordinates")
_HANG_TIMEOUT_S = 60.0

# SciPy trusts the types and sizes in a file, and damaged ones crash it. One child serves all files and threads.
_parser = cache(IsolatedProcess)
_parser_lock = Lock()


def read_matlab(folder: Folder, path: str) -> Iterator[Marks]:
    file = PurePosixPath(path)
    stem, above = file.stem, file.parent.parent
    roi = scene = None
    if stem.lower().startswith("gt_"):
        format, name = "ShanghaiTech", stem[len("gt_") :]
        image = folder.image_at(f"{above}/images/{name}", f"{file.parent}/{name}", f"{above}/{name}")
        heads = _variable(folder, path, "image_info")["location"]
    elif stem.lower().endswith("_ann"):
        name = stem[: -len("_ann")]
        format = "UCF_CC_50" if name.isdigit() else "UCF-QNRF"
        image = folder.image_at(f"{file.parent}/{name}")
        heads = _variable(folder, path, "annPoints")
    elif (above.name or PurePosixPath(folder.root).name).lower().endswith("_label") and file.name != _REGION_FILE:
        format, name, scene = "WorldExpo'10", stem, file.parent.name
        frames = str(above)[: -len("_label")] + "_frame"
        image = folder.image_at(f"{frames}/{scene}/{name}", f"{frames}/{name}", f"{file.parent}/{name}")
        heads, roi = _variable(folder, path, "point_position"), _region(folder, file.parent)
    else:
        return
    yield Marks(format=format, label_file=path, name=name, image=image, heads=as_points(heads), roi=roi, scene=scene)


def _region(folder: Folder, scene: PurePosixPath) -> Points:
    if not (path := folder.file(f"{scene}/{_REGION_FILE}")):
        raise ValueError(f"its scene has no {_REGION_FILE}")
    try:
        return as_polygon(np.stack([np.ravel(_variable(folder, path, name)) for name in _REGION_VARIABLES], axis=1))
    except ValueError as error:
        raise ValueError(f"its scene's {_REGION_FILE}: {error}") from error


def _variable(folder: Folder, path: str, name: str) -> Any:
    data = read_limited(folder.location(path), MAX_IMAGE_LABEL_BYTES)
    try:
        with _parser_lock:
            found = list(_parser().run(_parse, data, name, timeout_s=_HANG_TIMEOUT_S))
    except BadInputError as error:
        raise ValueError(f"it is not a whole MATLAB file ({error})") from error
    if not found:
        raise ValueError(f"it has no variable {name}")
    return found[0]


def _parse(data: bytes, name: str) -> Iterator[Any]:
    """The variable, if the file has it."""
    from scipy.io.matlab import loadmat

    with suppress(KeyError):
        if data.startswith(b"MATLAB 7.3"):
            yield _hdf5_variable(data, name)
        else:
            yield loadmat(BytesIO(data), variable_names=[name], simplify_cells=True)[name]


def _hdf5_variable(data: bytes, name: str) -> Any:
    """MATLAB 7.3 is HDF5, with arrays transposed. An empty array is stored as its shape, with a flag."""
    import h5py

    with h5py.File(BytesIO(data)) as file:
        variable = file[name]
        if not isinstance(variable, h5py.Dataset) or variable.nbytes > MAX_IMAGE_LABEL_BYTES:
            raise ValueError(f"{name} is not a list of points")
        return np.empty((0, 2)) if variable.attrs.get("MATLAB_empty") else variable[()].T
