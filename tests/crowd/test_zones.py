import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowd.errors import CrowdError
from crowd.ground import Ground, SpotFinder
from crowd.maps import block_sums
from crowd.zones import Layout, Zone, ZoneMeter

WIDTH, HEIGHT = 64, 48
DENSITY = np.random.default_rng(0).random((HEIGHT, WIDTH), np.float32)


def box(name, left, top, right, bottom, **more):
    return Zone(name, ((left, top), (right, top), (right, bottom), (left, bottom)), **more)


def measure(*zones, **more):
    return ZoneMeter(Layout(zones, **more), WIDTH, HEIGHT).measure(DENSITY)


def test_a_box_holds_exactly_its_pixels():
    (found,) = measure(box("a", 3, 5, 20, 31, area_m2=8)).zones
    assert found.count == pytest.approx(DENSITY[5:31, 3:20].sum())
    assert found.people_per_m2 == pytest.approx(found.count / 8)


@given(x=st.integers(8, 2 * WIDTH - 8), y=st.integers(8, 2 * HEIGHT - 8), along=st.floats(0.1, 0.9))
def test_triangles_that_tile_the_frame_share_no_pixel(x, y, along):
    middle = (x / 2, y / 2)  # Halves put edges right through pixel centres.
    corners = [(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)]
    outlines = [(corners[i], corners[(i + 1) % 4], middle) for i in range(4)]
    outlines[0] += ((middle[0] * along, middle[1] * along),)  # A corner that its neighbour lacks.
    found = measure(*(Zone(str(i), outline) for i, outline in enumerate(outlines)))
    assert sum(zone.count for zone in found.zones) == pytest.approx(DENSITY.sum(dtype=float), abs=1e-3)


def test_a_concave_zone_leaves_out_its_notch():
    u = Zone("u", ((0, 0), (10, 0), (10, 20), (20, 20), (20, 0), (30, 0), (30, 30), (0, 30)))
    assert measure(u).zones[0].count == pytest.approx(DENSITY[:30, :30].sum() - DENSITY[:20, 10:20].sum())


def test_parts_of_one_zone_count_their_overlap_once():
    (found,) = measure(box("a", 0, 0, 20, 10), box("a", 10, 0, 30, 10)).zones
    assert found.count == pytest.approx(DENSITY[:10, :30].sum())


def test_an_ignored_area_leaves_the_count_the_zones_and_the_map():
    meter = ZoneMeter(Layout((box("top", 0, 0, WIDTH, 20),), (box("poster", 10, 10, 30, 30),)), WIDTH, HEIGHT)
    expected = DENSITY.copy()
    expected[10:30, 10:30] = 0
    found = meter.measure(DENSITY)
    assert (found.count, found.zones[0].count) == pytest.approx((expected.sum(), expected[:20].sum()))
    assert np.array_equal(meter.without_ignored(DENSITY), expected)


def test_a_zone_drawn_on_a_resized_frame_is_scaled():
    (found,) = measure(box("a", 0, 0, 64, 96, drawn_on=(128, 96))).zones
    assert found.count == pytest.approx(DENSITY[:, :32].sum())


@pytest.mark.parametrize(
    ("zone", "cause"),
    [
        pytest.param(box("far", 100, 100, 200, 200), "outside the 64x48 frame", id="outside"),
        pytest.param(box("far", 0, 0, 128, 48), r"\(128, 0\) outside", id="for a larger frame"),
        pytest.param(box("far", 0, 0, 0.4, 1), "holds no pixel", id="in fractions"),
        pytest.param(box("far", 0, 0, 9, 9, drawn_on=(48, 64)), "drawn on a 48x64", id="turned"),
    ],
)
def test_a_zone_that_does_not_fit_is_named(zone, cause):
    with pytest.raises(CrowdError, match=f"'far'.*{cause}"):
        measure(zone)


def photograph(x, y, z=0.0):
    """Where a 640x480 camera, 8 m up and tilted down by 20 degrees, sees a point. Its horizon is at y = 58."""
    tilt = np.radians(20)
    depth = y * np.cos(tilt) + (8 - z) * np.sin(tilt)
    return 320 + 500 * x / depth, 240 + 500 * ((8 - z) * np.cos(tilt) - y * np.sin(tilt)) / depth


SQUARE = ((-3, 10), (3, 10), (3, 16), (-3, 16))
SEEN = tuple(photograph(*corner) for corner in SQUARE)


def heads_on(metres, z=0.0):
    density = np.zeros((480, 640), np.float32)
    for x, y in metres:
        column, row = photograph(x, y, z)
        density[int(row), int(column)] += 1
    return density


@pytest.mark.parametrize(
    ("camera_height_m", "area_m2"), [(8, 40), (None, 40 / 0.8**2)], ids=["corrected", "too large without the height"]
)
def test_ground_points_give_the_area_of_a_zone_around_heads(camera_height_m, area_m2):
    zone = Zone("a", tuple(photograph(x, y, 1.6) for x, y in ((-4, 12), (4, 12), (4, 17), (-4, 17))))
    meter = ZoneMeter(Layout((zone,), ground=Ground(SEEN, SQUARE, camera_height_m)), 640, 480)
    assert meter.measure(heads_on([(0, 14)], 1.6)).zones[0].people_per_m2 == pytest.approx(1 / area_m2, rel=0.02)


@pytest.mark.parametrize("offset", [0, 5e6], ids=["local", "survey coordinates"])
def test_the_densest_spot_is_the_densest_on_the_ground_and_not_in_the_picture(offset):
    near = [(x, y) for x in np.arange(-4, -1, 0.5) + 0.2 for y in np.arange(10, 13, 0.5) + 0.2]  # 4 a square metre.
    far = [(x, y) for x in np.arange(2, 8) + 0.2 for y in np.arange(25, 31) + 0.2]  # 1, but closer in pixels.
    ground = Ground(SEEN, tuple((x + offset, y + offset) for x, y in SQUARE))
    spot = SpotFinder(ground, 640, 480).densest(heads_on(near + far))
    assert spot.people_per_m2 == pytest.approx(4, rel=0.1)
    assert (spot.x, spot.y) == pytest.approx(photograph(-2.5, 11.5), abs=35)


def test_a_zone_up_to_the_horizon_has_no_area():
    with pytest.raises(CrowdError, match=r"'all'.*horizon"):
        ZoneMeter(Layout((box("all", 0, 0, 640, 480),), ground=Ground(SEEN, SQUARE)), 640, 480)


@pytest.mark.parametrize(
    ("metres", "cause"),
    [
        (SQUARE[:3], "four points"),
        (((0, 0), (1, 1), (2, 2), (0, 5)), "one line"),
        (SQUARE[1::-1] + SQUARE[2:], "order"),
    ],
)
def test_impossible_ground_points_are_refused(metres, cause):
    with pytest.raises(CrowdError, match=cause):
        Ground(SEEN, metres)


@pytest.mark.parametrize("side", [1, 5, 100])
def test_block_sums_keep_ragged_edges(side):
    blocks = block_sums(DENSITY, side)
    assert blocks.sum() == pytest.approx(DENSITY.sum(), rel=1e-5)
    assert blocks[0, 0] == pytest.approx(DENSITY[:side, :side].sum(), rel=1e-5)
