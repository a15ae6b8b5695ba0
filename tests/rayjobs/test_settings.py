from dataclasses import dataclass

import pytest

from rayjobs.errors import SettingsError
from rayjobs.settings import from_mapping, read_settings


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    learning_rate: float = 1.0


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "job.yaml").write_text(text, encoding)
    return from_mapping(Job, read_settings(str(tmp_path / "job.yaml")), origin="job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["inputs: é\r\nLearning-Rate: 1e-4\r\n", '{\n\t"inputs": ["é"],\n\t"learning_rate": 0.0001\n}']
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    assert load(tmp_path, text, encoding) == Job(("é",), 1e-4)


@pytest.mark.parametrize("text", ["2025_06_30", "010", "+10:00", "7", "2025.10", "01.5", "2.5"])
def test_text_that_looks_like_a_number_keeps_its_spelling(tmp_path, text):
    assert load(tmp_path, f"inputs: [{text}]\nlearning_rate: 1_000") == Job((text,), 1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("inputs: a\nlerning_rate: 1", "did you mean learning_rate"),
        ("inputs: a\nlearning_rate: 0,1", "learning_rate.*0,1"),
        ("inputs: a\ninputs: b", "set twice"),
        ("learning_rate: 1", "inputs is required"),
        ("- a", "name: value"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        pytest.param("a: " + "[" * 2000, "not valid", id="deep"),
        pytest.param("#" * 300_000, "at most", id="large"),
    ],
)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(SettingsError, match=f"job.yaml: .*{cause}"):
        load(tmp_path, text)
