import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowd.series import after_gap, envelope, periods_over, runs
from crowd.variety import choose_varied


@given(st.lists(st.tuples(st.booleans(), st.booleans())))
def test_runs_agree_with_a_loop(rows):
    expected = []
    for index, (inside, joined) in enumerate(rows):
        if inside and joined and expected and expected[-1][1] == index:
            expected[-1][1] += 1
        elif inside:
            expected.append([index, index + 1])
    assert np.transpose(runs(*np.array(rows, bool).reshape(-1, 2).T)).tolist() == expected


@pytest.mark.parametrize(
    ("values", "broken_at", "expected"),
    [
        pytest.param([1, 5, 7, 5, 4], None, [[1, 3, 2]], id="long enough"),
        pytest.param([1, 5, 7, 4, 9], None, [], id="too short"),
        pytest.param([5, 5, np.nan, 5, 5], None, [], id="a dead frame"),
        pytest.param([5, 5, 5, 5, 6], 2, [[2, 4, 4]], id="a gap"),
    ],
)
def test_periods_over_four_for_two_minutes(values, broken_at, expected):
    found = periods_over(np.array(values, float), np.arange(5) * 60.0, np.arange(5) != broken_at, 4, 120)
    assert np.transpose(found).tolist() == expected


def test_a_gap_is_judged_by_the_usual_step():
    seconds = np.array([0, 60, 121, 240, 300, 900, 960.0])
    assert np.flatnonzero(after_gap(seconds, np.ones(7, bool))).tolist() == [5]
    assert not after_gap(seconds, np.arange(7) != 5).any()


def test_the_envelope_keeps_each_columns_extremes():
    found = envelope(np.array([0, 0, 0, 4]), np.array([1.0, 9, 2, 5]))
    assert [part.tolist() for part in found] == [[0, 3], [1, 5], [4, 5], [9, 5]]


def test_a_varied_sample_starts_typical_and_finds_the_rare_scenes():
    looks = np.random.default_rng(0).normal(0, 0.01, (100, 4)).astype(np.float32)
    looks[[40, 41], [0, 1]] = 5
    first, *others = choose_varied(looks, 3)
    assert first not in (40, 41)
    assert sorted(others) == [40, 41]


def test_a_varied_sample_has_no_repeats():
    assert len(choose_varied(np.eye(2, dtype=np.float32).repeat(5, axis=0), 8)) == 2
