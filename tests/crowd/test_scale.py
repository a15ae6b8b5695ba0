import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import crowd
from crowd.counter import Counter
from crowd.engines.host import HostEngine
from crowd.errors import CrowdError
from crowd.images import to_pixels
from crowd.jpeg import Jpeg
from crowd.maps import resampled
from crowd.saved import shipped
from crowd.scale import EASY_HEAD_PX, MOST_LOOKS, NEARLY_WHOLE, Sighting, first_scale, next_scale, standing


def looks(size_hw, see):
    """The looks that are taken, where `see(scale)` gives the people and their head size."""
    sightings, scale = [], first_scale(size_hw)
    while scale:
        sightings.append(Sighting(scale, *see(scale)))
        scale = next_scale(size_hw, sightings)
    return sightings


def settle(size_hw, see):
    return [sighting.scale for sighting in looks(size_hw, see)]


@given(st.floats(EASY_HEAD_PX[0], 400))
def test_a_huge_photo_ends_with_heads_of_an_easy_size(head_px):
    scales = settle((6000, 8000), lambda scale: (100, head_px * scale))
    assert 0.8 * EASY_HEAD_PX[0] <= head_px * scales[-1] <= 1.2 * EASY_HEAD_PX[1]
    assert len(scales) <= 2


@given(st.tuples(st.integers(1, 15_000), st.integers(1, 15_000)), st.randoms())
def test_no_answer_of_the_network_makes_the_work_unbounded(size_hw, random):
    scales = settle(size_hw, lambda _: (random.choice([0, 50]), 2 ** random.uniform(-3, 10)))
    assert len(scales) <= MOST_LOOKS
    assert all(0 < scale**2 * size_hw[0] * size_hw[1] <= max(size_hw[0] * size_hw[1], 2**23) for scale in scales)


def test_a_picture_of_nobody_gets_a_closer_look_only_if_people_could_have_vanished():
    assert [len(settle(size, lambda _: (0, 24))) for size in [(1080, 1920), (6000, 8000)]] == [1, 3]


def test_a_closer_look_stands_only_if_it_finds_more_than_its_extra_pixels_explain():
    first = first_scale((2160, 3840))
    assert standing(looks((2160, 3840), lambda scale: (0.2 * (scale / first) ** 2, 20))).scale == first
    assert standing(looks((2160, 3840), lambda scale: (0.2 if scale == first else 3, 20))).scale == 2 * first


@pytest.fixture
def streets(shared_data):
    folder = shared_data / "crowd/ShanghaiTech/part_B_final/train_data/images"
    return [Image.open(folder / f"IMG_{number}.jpg") for number in range(11, 20)]


def test_a_scene_counts_the_same_at_any_resolution(streets):
    counter = crowd.load()
    small, large = counter.count_many([streets[0], streets[0].resize((4096, 3072))])
    assert large.count == pytest.approx(small.count, rel=0.06)
    assert large.scale < 0.5 and large.density.shape == (3072, 4096)
    assert large.density.sum() == pytest.approx(large.count, rel=1e-4)


def test_a_large_photo_of_small_heads_is_not_shrunk(streets):
    counter = crowd.load()
    mosaic = np.vstack([np.hstack(streets[start : start + 3]) for start in (0, 3, 6)])
    whole, *tiles = counter.estimate_many([mosaic, *streets])
    assert whole.scale > 0.6
    assert whole.count == pytest.approx(sum(tile.count for tile in tiles), rel=0.1)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_holds_nobody(level):
    counted = crowd.load().count(np.full((2160, 3840, 3), level, np.uint8))
    assert counted.count < 0.5 and counted.count_low == 0


def test_rounding_errors_in_an_empty_picture_give_a_finite_head_size():
    class Empty(HostEngine):
        name = "empty"

        def predict(self, pixels):
            sizes = np.float32([-1e-8, 1e-7]).reshape(1, 2, 1, 1) * np.ones((8, 8), np.float32)
            return np.zeros((1, 16, 16), np.float32), np.zeros((1, 16, 16, 16), np.float32), sizes

    assert Counter(shipped("fast"), Empty(), scale=1).estimate_many([np.zeros((64, 64, 3), np.uint8)])[0].count == 0


@pytest.mark.parametrize("head_px", [5, 20])
def test_a_picture_is_never_counted_in_its_own_sharp_pixels(head_px):
    assert settle((480, 640), lambda scale: (100, head_px * scale)) == [NEARLY_WHOLE]


def test_a_given_scale_is_used_and_a_wrong_one_refused():
    assert crowd.load(scale=0.5).count(np.zeros((64, 64, 3), np.uint8)).scale == 0.5
    with pytest.raises(CrowdError, match="scale must be"):
        crowd.load(scale=0)


@pytest.mark.parametrize("size_hw", [(3, 5), (41, 70), (200, 300)])
def test_a_resampled_map_keeps_its_people(size_hw):
    density = np.random.default_rng(0).random((40, 60), np.float32) ** 8
    assert resampled(density, size_hw).sum() == pytest.approx(density.sum(), rel=1e-5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_decodes_upright_at_full_and_reduced_size(orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 83, 3), np.uint8)).save(file, "JPEG", exif=exif)
    jpeg, expected = Jpeg.read(file.getvalue()), to_pixels(Image.open(file))
    assert np.array_equal(jpeg.at_least(jpeg.shape), expected)
    assert jpeg.at_least((11, 11)).shape[:2] == tuple(-(-side // 4) for side in expected.shape[:2])
