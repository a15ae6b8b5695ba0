import numpy as np
import pytest
from PIL import Image

from crowd.errors import CrowdError
from crowd.export import check_against_torch, open_session, sample_images
from crowd.saved import SavedModel, shipped


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    from rayjobs.export import ExportJob, export

    file = tmp_path_factory.mktemp("export") / "fast.onnx"
    assert len(export(ExportJob(out=str(file))).agreements) == 3
    return file.read_bytes()


def test_real_photos_count_as_in_torch_at_three_sizes(graph, shared_data):
    photo = Image.open(shared_data / "crowd/ShanghaiTech/part_B_final/test_data/images/IMG_2.jpg")
    images = [np.asarray(photo.resize(size)) for size in ((512, 384), (401, 299), (300, 420))]
    for check in check_against_torch(shipped("fast"), graph, images):
        assert check.onnx_count == pytest.approx(check.torch_count, rel=1e-3)
        assert check.torch_count > 10


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 32)])
def test_batch_and_size_are_dynamic(graph, shape):
    count, density = open_session(graph).run(["count", "density"], {"image": np.zeros((*shape, 3), np.uint8)})
    assert density.shape == shape
    assert open_session(graph).get_outputs()[1].shape == ["batch", "height", "width"]
    assert count == pytest.approx(density.sum(axis=(1, 2)), rel=1e-4)


def test_the_graph_holds_no_path_of_this_machine(graph):
    assert b"site-packages" not in graph


def test_the_check_refuses_another_models_graph(graph):
    fast = shipped("fast")
    other = SavedModel.pack(
        fast.config, {name: array * 2 if "hr_out" in name else array for name, array in fast.arrays().items()}
    )
    with pytest.raises(CrowdError, match="does not count as torch does"):
        check_against_torch(other, graph, sample_images())


def test_the_command_wants_an_onnx_file(run_cli, tmp_path):
    result = run_cli("export", "--out", tmp_path / "model.safetensors")
    assert (result.exit_code, ".onnx" in result.stderr) == (2, True)
