import numpy as np
import pytest

from detection.boxes import as_boxes
from detection.clusters import Clustered
from detection.state import Round, State
from rayjobs.errors import JobError
from rayjobs.io.storage import Entry
from rayjobs.rerank.record import Record

ENTRIES = [Entry("a.mp4", 1, "1"), Entry("b.mp4", 1, "1")]


def started(folder, rounds):
    record, zero = Record(str(folder)), np.zeros(1, int)
    record.claim({"seed_score": 0.95})
    record.write_sample(ENTRIES, [(ENTRIES[1], 7), (ENTRIES[1], 9)])
    boxes = Clustered(zero, as_boxes([0, 0, 5, 5]), np.ones(1), zero, np.zeros(1))
    record.write_state(State([0], [1], 1, False, boxes, [Round([0], [0.5], 0, 1.0, 1.0)] * rounds))
    return record


def test_a_run_with_no_round_starts_again_with_other_settings(tmp_path):
    record = started(tmp_path, rounds=0)
    record.claim({"seed_score": 0.9})
    assert (record.read_state(), record.read_sample(ENTRIES)) == (None, [])


def test_a_run_with_a_round_keeps_its_settings_and_its_frames(tmp_path):
    record = started(tmp_path, rounds=1)
    with pytest.raises(JobError, match="seed_score was"):
        record.claim({"seed_score": 0.9})
    record.claim({"seed_score": 0.95})
    assert len(record.read_state().rounds) == 1
    assert record.read_sample(ENTRIES) == [(ENTRIES[1], 7), (ENTRIES[1], 9)]


@pytest.mark.parametrize("name", ["model.weights", "model.safetensors"])
def test_a_users_model_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(JobError, match=f"would overwrite .*{name}"):
        Record(str(tmp_path)).claim({})


def test_a_checkpoint_keeps_boxes_that_lie_in_column_order():
    """Mirroring gives such boxes, and in a noisy scene all of them are mirrored."""
    boxes, zeros = np.asfortranarray(as_boxes([[0, 1, 5, 6], [2, 3, 7, 8]])), np.zeros(2, int)
    state = State([0], [1], 1, True, Clustered(zeros, boxes, np.ones(2), zeros, np.zeros(2)))
    assert State.from_bytes(state.to_bytes()).boxes.boxes.tolist() == boxes.tolist()
