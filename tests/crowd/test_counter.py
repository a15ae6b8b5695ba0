import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import crowd
from crowd.config import ModelConfig
from crowd.counter import Counter
from crowd.engines import calibrate as calibration
from crowd.engines.openvino_engine import gains_from_int8
from crowd.errors import CrowdError
from crowd.networks import build, load_network, save_network
from crowd.saved import SavedModel, shipped
from crowd.tiling import Tiling
from crowd.training.starts import start_stage

REFERENCE_COUNTS = {"A": [230.96, 1350.22, 457.16], "B": [22.72, 49.08, 60.19]}
needs_int8 = pytest.mark.skipif(not gains_from_int8(), reason="int8 needs an x86 CPU with AVX2")


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def photo(shared_data, part, number):
    return Image.open(shared_data / f"crowd/ShanghaiTech/part_{part}_final/test_data/images/IMG_{number}.jpg")


@pytest.mark.parametrize(
    ("engine", "tolerance"),
    [
        ("torch", 1e-3),
        ("openvino-fp32", 1e-3),
        ("openvino-bf16", 0.02),
        pytest.param("openvino-int8", 0.02, marks=needs_int8),
        pytest.param("cuda", 0.01, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
    ],
)
def test_every_engine_gives_the_reference_counts(shared_data, engine, tolerance):
    counter = crowd.load("fast", engine)
    for part, expected in REFERENCE_COUNTS.items():
        counts = counter.count_many([photo(shared_data, part, number) for number in (1, 2, 3)])
        assert [counted.count for counted in counts] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (17, 15), (50, 33)])
def test_any_size_gives_a_map_that_sums_to_the_count(size):
    counted = crowd.load().count(noise(*size))
    assert counted.density.shape == size
    assert counted.density.sum() == pytest.approx(counted.count)
    assert 0 <= counted.low_branch_count < 50


def test_seams_do_not_change_the_count(shared_data):
    counter, image = crowd.load("fast", "openvino-fp32"), photo(shared_data, "A", 2)
    whole = counter.count(image)
    counter.tiling = Tiling(640 * 640, counter.tiling.margin)
    tiled = counter.count(image)
    assert len(list(counter.tiling.tiles(image.height, image.width))) > 2
    assert (tiled.count, tiled.low_branch_count) == pytest.approx((whole.count, whole.low_branch_count), rel=1e-3)


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_tiles_keep_each_pixel_once_and_stay_small(height, width):
    tiling, kept = Tiling(512 * 512, 96), np.zeros((height, width), np.uint8)
    for tile in tiling.tiles(height, width):
        kept[tile.kept] += 1
        assert kept[tile.seen].size <= 1.15 * tiling.max_pixels
        assert tile.seen[0].start % 32 == tile.seen[1].start % 32 == 0
    assert (kept == 1).all()


def test_the_same_picture_in_any_form():
    counter, pixels = crowd.load(), noise(48, 64)
    forms = [Image.fromarray(pixels), pixels / 255, pixels.astype(np.uint16) * 257, np.asfortranarray(pixels)]
    assert {counter.count(form).count for form in forms} == {counter.count(pixels).count}
    with pytest.raises(CrowdError, match="shape"):
        counter.count(pixels.transpose(2, 0, 1))


def test_a_two_stage_paper_model_compiles_for_any_size():
    torch.manual_seed(0)
    config = ModelConfig(architecture="paper", stages=2)
    saved = save_network(build(config), config)
    compiled, reference = Counter(saved, "openvino-fp32"), Counter(saved, "torch")
    for size in [(32, 48), (70, 20)]:
        assert compiled.count(noise(*size)).density == pytest.approx(reference.count(noise(*size)).density, rel=1e-2)


@needs_int8
def test_a_stage_that_is_still_a_copy_of_the_one_before_runs_in_int8():
    first = load_network(shipped("fast"))
    network = start_stage(first.config, 0, first, first, trained=True).network
    saved, image = save_network(network, network.config), noise(96, 96)
    ranges, (exact,) = calibration.measure_ranges(saved, [image])
    counter = Counter(saved.with_ranges(ranges), "openvino-int8", scale=1)
    assert counter.count(image).count == pytest.approx(exact, rel=0.1, abs=0.1)


@needs_int8
def test_calibration_is_kept_only_if_the_counts_hold(shared_data, monkeypatch):
    images = [photo(shared_data, "A", number).crop((0, 200, 320, 520)) for number in (2, 3, 4)]
    assert calibration.calibrate(shipped("fast"), images).int8_ranges.keys() == shipped("fast").int8_ranges.keys()
    monkeypatch.setattr(calibration, "CLIPPED_SHARE", 0.0035)
    assert not calibration.calibrate(shipped("fast"), images).int8_ranges


@pytest.mark.parametrize(("spare_s", "kept"), [(100, list(range(12))), (5, [0, 3, 6, 9]), (4, [])])
def test_a_hurried_calibration_spreads_over_the_images(monkeypatch, spare_s, kept):
    now = [0]
    monkeypatch.setattr(calibration.time, "time", lambda: now[0])
    monkeypatch.setattr(calibration, "measure_ranges", lambda *_: now.insert(0, now[0] + 1))
    crops = [np.full((1, 1, 3), number) for number in range(12)]
    chosen = calibration._affordable(None, crops, ends_at=calibration.COMPILING_SECONDS + spare_s)
    assert [crop.max() for crop in chosen] == kept


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-10], "cut short"),
        (lambda data: b"\x80\x02pickle", "not a counting model"),
        (lambda data: data.replace(rb"\"format\": 1", rb"\"format\": 9"), "newer"),
    ],
)
def test_a_bad_model_file_says_why(spoil, cause):
    with pytest.raises(CrowdError, match=cause):
        SavedModel(spoil(shipped("fast").data))


def test_a_name_without_weights_says_how_to_train_them():
    with pytest.raises(CrowdError, match="cli train --model paper"):
        crowd.load("paper")


def test_a_second_load_needs_neither_torch_nor_telemetry():
    crowd.load("fast", "openvino")
    script = "import crowd, sys; crowd.load('fast', 'openvino'); print(*(n for n, m in sys.modules.items() if m))"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "openvino" in loaded
    assert not {"torch", "ray", "openvino_telemetry"} & set(loaded)
