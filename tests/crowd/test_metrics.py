import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crowd.metrics import Errors, count_errors, count_groups, region_mask, score_image


def test_errors():
    assert count_errors([13, 6], [10, 10]) == Errors(mae=3.5, rmse=12.5**0.5, bias=-0.5)


def test_game_sees_a_person_in_the_wrong_cell():
    density = np.zeros((16, 32))
    density[1, 1] = 1
    # Eight pixels to the right: the same half of the image, but another quarter.
    assert score_image(density, np.array([[9.5, 1.5]])).game == (0, 0, 2, 2)


def test_a_region_limits_both_counts_and_a_stray_point_still_counts():
    density = np.full((10, 20), 0.1)
    heads = np.array([[2.0, 2], [15, 2], [-3, 40]])
    assert score_image(density, heads).true_count == 3
    left = score_image(density, heads, region_mask(np.array([[0, 0], [9, 0], [9, 9], [0, 9]]), (10, 20)))
    assert (left.true_count, left.count) == (2, pytest.approx(10))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 20))
def test_game_starts_at_the_count_error_and_never_falls(height, width, people):
    random = np.random.default_rng(height * width)
    density = random.random((height, width)) / 20
    score = score_image(density, random.random((people, 2)) * (width, height))
    assert score.game[0] == pytest.approx(abs(density.sum() - people))
    assert np.all(np.diff(score.game) > -1e-9)


@pytest.mark.parametrize(("images", "sizes"), [(182, [18] * 9 + [20]), (3, [1, 1, 1])])
def test_groups_rise_and_the_last_takes_the_remainder(images, sizes):
    true = list(range(images, 0, -1))
    groups = count_groups([count + 2 for count in true], true)
    assert [group.images for group in groups] == sizes
    assert (groups[0].mean_true, groups[0].mae) == ((sizes[0] + 1) / 2, 2)
