import numpy as np
import pytest

from crowd.intervals import Estimate, calibrated_width


@pytest.mark.parametrize("held_out", [1, 5, 29, 30, 200])
def test_a_calibrated_width_holds_nine_new_errors_in_ten(held_out):
    errors = np.random.default_rng(0).exponential(3, (4000, held_out + 1))
    assert np.mean([row[0] <= calibrated_width(row[1:].tolist()) for row in errors]) == pytest.approx(0.9, abs=0.02)


def test_an_interval_grows_with_its_count_and_never_goes_below_zero():
    few, many = (Estimate(count, scale=1, crowding=1000, interval_width=0.5) for count in (0.1, 500))
    assert few.count_low == 0 < many.count_low < 500
    assert many.count_high - 500 > 10 * (few.count_high - 0.1) > 0


def test_a_denser_crowd_gets_a_wider_interval():
    near, far = (Estimate(500, scale=1, crowding=crowding, interval_width=0.2) for crowding in (500, 2000))
    assert far.count_high - 500 == pytest.approx(2 * (near.count_high - 500))


def test_a_model_without_calibration_gives_no_interval():
    estimate = Estimate(10, scale=1, crowding=1000, interval_width=None)
    assert estimate.count_low is estimate.count_high is None
