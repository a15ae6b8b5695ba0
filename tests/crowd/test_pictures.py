import numpy as np
import pytest

from crowd.ground import Spot
from crowd.maps import block_sums
from crowd.pictures import overlay, thumbnail
from crowd.zones import Layout, Zone, ZoneCount

GREY = np.full((360, 640, 3), 128, np.uint8)
DENSITY = np.zeros((360, 640), np.float32)
DENSITY[200:240, 400:440] = 0.004


def colourfulness(picture):
    return np.ptp(np.asarray(picture), axis=2)


def test_heat_lies_on_the_people_and_nowhere_else():
    rows, columns = np.nonzero(colourfulness(overlay(GREY, DENSITY, "6 people")) > 40)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx((200, 240, 400, 440), abs=4)


def test_a_shrunken_map_gives_the_same_thumbnail():
    full, shrunken = (np.asarray(thumbnail(GREY, density), int) for density in (DENSITY, block_sums(DENSITY, 4)))
    assert np.abs(full - shrunken)[110, 210].max() <= 2
    assert colourfulness(full)[110, 210] > 40


@pytest.mark.parametrize("shape", [(1, 1), (3, 2000), (2000, 3)])
def test_any_shape_can_be_drawn(shape):
    height, width = shape
    layout = Layout((Zone("two\nlines", ((0, 0), (width, 0), (width, height), (0, height))),))
    pixels, density = np.zeros((*shape, 3), np.uint8), np.ones(shape, np.float32)
    assert max(overlay(pixels, density, "1", layout, [ZoneCount("two\nlines", 1, 2)], Spot(1, 0, 0)).size) <= 1280
    assert max(thumbnail(pixels, density).size) == 320


def test_a_speaker_before_a_crowd_keeps_no_detail_the_size_of_an_eye():
    stripes = GREY.copy()
    stripes[:, np.arange(640) // 14 % 2 == 0] = 0
    crowd = np.zeros_like(DENSITY)
    crowd[:80] = 0.01
    assert np.asarray(thumbnail(stripes, crowd))[110:, 30:-30].std() < 5
