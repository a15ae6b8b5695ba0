import os

import pyarrow as pa
import pytest

from rayjobs.errors import JobError, StorageError
from rayjobs.io import storage
from rayjobs.io.runs import claim_run
from rayjobs.io.tables import write_csv


@pytest.fixture(params=["folder", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue("s3")


def test_write_read_seek_and_delete(root):
    location = f"{root}/a/b.bin"
    storage.write_bytes(location, b"0123456789")
    with storage.open_file(location) as file:
        file.seek(-3, os.SEEK_END)
        assert file.read() == b"789"
    before = storage.stat(location)
    assert list(storage.walk(root)) == [before]
    storage.write_bytes(location, b"other")
    assert storage.stat(location).version != before.version
    storage.delete(location)
    assert not storage.exists(location)
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(location)


def test_a_run_continues_only_with_its_own_settings(root):
    claim_run(root, "count", {"fps": 1, "size": (1, 2)})
    claim_run(root, "count", {"fps": 1, "size": (1, 2)})
    with pytest.raises(JobError, match="fps was 1, now 2"):
        claim_run(root, "count", {"fps": 2, "size": (1, 2)})
    with pytest.raises(JobError, match="cli count"):
        claim_run(root, "detect", {})


@pytest.mark.parametrize("job", ["detect", "eval-detector"])
@pytest.mark.parametrize("name", ["boxes.csv", "boxes.parquet", "frames.csv"])
def test_a_users_boxes_are_not_overwritten(tmp_path, job, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(JobError, match=f"would overwrite .*{name}"):
        claim_run(str(tmp_path), job, {})


def test_a_run_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(JobError, match="newer"):
        claim_run(str(tmp_path), "count", {})


def test_a_uri_of_another_kind_is_refused_without_repeating_it():
    with pytest.raises(StorageError, match=r"^https:// locations are not supported"):
        storage.absolute("https://user:secret@localhost/a.jpg")


def test_csv_text_is_never_a_formula(tmp_path):
    write_csv(str(tmp_path / "a.csv"), pa.table({"name": ["=1+1", " @x", 'a,"b"', None], "n": [-1, 2, 3, 4]}))
    assert (tmp_path / "a.csv").read_text() == 'name,n\n"\'=1+1",-1\n"\' @x",2\n"a,""b""",3\n,4\n'
