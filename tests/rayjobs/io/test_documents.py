import pickle

import pytest

from rayjobs.io.documents import MAX_BYTES, MAX_DEPTH, DocumentError, read_json, read_text, read_xml


def saved(tmp_path, content):
    path = tmp_path / "document"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


@pytest.mark.parametrize(("read", "opening", "closing"), [(read_json, "[", "]"), (read_xml, "<a>", "</a>")])
def test_nesting_is_accepted_up_to_the_limit(tmp_path, read, opening, closing):
    assert len(read(saved(tmp_path, opening * MAX_DEPTH + closing * MAX_DEPTH))) == 1
    for depth in (MAX_DEPTH + 1, 200_000):
        with pytest.raises(DocumentError, match="deeper than the limit of 64"):
            read(saved(tmp_path, opening * depth + closing * depth))


@pytest.mark.parametrize("read", [read_json, read_xml, read_text])
def test_a_file_over_the_size_limit_is_refused(tmp_path, read):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(DocumentError, match=r"sparse: .* over the limit of 1,024 MiB"):
        read(str(tmp_path / "sparse"))


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        pytest.param(read_json, '{"a": 1', "not valid JSON.*line 1", id="cut-json"),
        pytest.param(read_xml, "<a><b></a>", "not valid XML.*line 1", id="crossed-tags"),
        pytest.param(read_xml, '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities", id="entity"),
        pytest.param(read_text, "café".encode("cp1252"), "save it as UTF-8", id="legacy-encoding"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, read, content, cause):
    with pytest.raises(DocumentError, match=f"document: .*{cause}") as caught:
        read(saved(tmp_path, content))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
