import pyarrow as pa
import pytest

from rayjobs.io.storage import Entry
from rayjobs.scan import journal

COLUMNS = pa.schema([("count", pa.float64())])


def row(frame=0, version="a", run=1, count=1.0, frames_in_file=1, source="/v.mp4"):
    return locals() | {"status": "ok" if count else "undecodable"}


@pytest.mark.parametrize(
    ("written", "settled"),
    [
        pytest.param([row(), row()], [(0, 1)], id="retried-task"),
        pytest.param([row(count=None), row(run=2, count=2)], [(0, 2)], id="failure-mended"),
        pytest.param([row(), row(count=None)], [(0, 1)], id="result-beats-failure"),
        pytest.param([row(), row(frame=9), row(version="b", run=2, count=2)], [(0, 2)], id="file-shortened"),
        pytest.param([row(), row(version="b", run=2, count=None)], [(0, None)], id="file-spoiled"),
        pytest.param([row(frame=10), row(frame=9, run=2)], [(9, 1), (10, 1)], id="resumed"),
    ],
)
def test_rows_settle(tmp_path, written, settled):
    for entry in written:
        journal.append(str(tmp_path), [entry], COLUMNS)
    assert [(row["frame"], row["count"]) for row in journal.read_rows(str(tmp_path), COLUMNS).to_pylist()] == settled


def test_what_is_left_to_do(tmp_path):
    rows = [row(source="/p.jpg"), row(frames_in_file=3), row(frame=5, frames_in_file=3, count=None)]
    journal.append(str(tmp_path), rows, COLUMNS)
    done = journal.read_done(str(tmp_path))
    assert done.remainder(Entry("/p.jpg", 1, "a")) is None
    assert done.remainder(Entry("/p.jpg", 1, "b")).skip == set()
    assert done.remainder(Entry("/v.mp4", 1, "a")).skip == {0}


def test_many_parts_are_merged_without_loss(tmp_path):
    for frame in range(journal.MAX_LOOSE_PARTS + 1):
        journal.append(str(tmp_path), [row(frame)], COLUMNS)
    before = journal.read_rows(str(tmp_path), COLUMNS)
    assert len(list((tmp_path / "parts").iterdir())) == 1
    assert journal.read_rows(str(tmp_path), COLUMNS) == before
    assert len(before) == journal.MAX_LOOSE_PARTS + 1


def test_a_users_own_file_among_the_parts_is_not_read(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "engine.parquet").write_bytes(b"theirs")
    assert journal.is_empty(str(tmp_path))
    journal.append(str(tmp_path), [row()], COLUMNS)
    assert len(journal.read_rows(str(tmp_path), COLUMNS)) == 1
