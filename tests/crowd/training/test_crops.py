import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from crowd.config import DENSITY_SCALE
from crowd.training.crops import Crop, Example, Source, canvas_for, collate, cut, epoch_visits, plan_step
from crowd.training.recipe import Recipe
from crowd.training.sizes import head_octaves, spacings_px, training_scale
from crowd.training.targets import density_targets

SAME_COLOUR = (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)
PLAIN = {"scale_min": 1, "scale_max": 1, "overhang": 0, "stretch": 0}


def plan(recipe, sizes_wh, step):
    return plan_step(recipe, [Source(size) for size in sizes_wh], range(len(sizes_wh)), 1, step)


def targets(examples, canvas_wh, sigma=5.0):
    batch = collate(examples, canvas_wh)
    return density_targets(
        *map(torch.from_numpy, (batch.heads_xy, batch.head_counts, batch.sizes_wh)), canvas_wh, sigma
    )


def blank(width, height, heads, roi=None):
    return Example(np.zeros((height, width, 3), np.uint8), np.array(heads, np.float32).reshape(-1, 2), roi)


@given(
    size=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    heads=st.integers(0, 40),
    crop=st.sampled_from([1 / 3, 0.5, 1, 48]),
    sigma=st.sampled_from([0.01, 5, 40]),
    step=st.integers(0, 1000),
)
def test_a_target_sums_to_the_heads_in_its_crop_at_every_resolution(size, heads, crop, sigma, step):
    points = np.random.default_rng(step).uniform(0, size, (heads, 2))
    crops = plan(Recipe(crop=crop, batch=3, far_share=0.3), [size], step)
    high = targets([cut(blank(*size, points), each) for each in crops], canvas_for(crops), sigma)
    inside = [((points >= each.box[:2]) & (points < each.box[2:])).all(axis=1).sum() for each in crops]
    for stride in (1, 2, 4, 8):
        mass = F.avg_pool2d(high, stride).sum((1, 2, 3)) * stride**2 / DENSITY_SCALE
        np.testing.assert_allclose(mass, inside, rtol=1e-4)
    for target, (width, height) in zip(high, (each.size_wh for each in crops), strict=True):
        assert not target[0, height:].any() and not target[0, :, width:].any()


def test_a_head_is_a_gaussian_of_sigma_5():
    column = targets([blank(64, 64, [(32, 32)])], (64, 64))[0, 0].sum(1) / DENSITY_SCALE
    offsets = torch.arange(64) + 0.5 - 32
    assert float(column @ offsets) == pytest.approx(0, abs=1e-4)
    assert float(column @ offsets**2) == pytest.approx(25, rel=1e-3)


@pytest.mark.parametrize("flip", [False, True])
def test_heads_and_regions_move_with_the_pixels(flip):
    example = blank(100, 80, [(30, 20)], roi=np.array([(0, 0), (40, 0), (40, 80), (0, 80)], np.float32))
    example.pixels[19:21, 29:31] = 255
    piece = cut(example, Crop(0, (20, 10, 80, 42), (120, 64), flip, SAME_COLOUR))
    rows, columns = np.nonzero(piece.pixels[..., 0] > 100)
    np.testing.assert_allclose(piece.heads_xy, [(columns.mean() + 0.5, rows.mean() + 0.5)])
    mask = collate([piece], (128, 64)).mask[0]
    assert mask[rows, columns].all() and mask.sum() == pytest.approx(40 * 64, rel=0.03)


def test_a_head_just_outside_the_image_counts_and_one_far_outside_does_not():
    piece = cut(blank(50, 50, [(-0.2, 10), (50, 53), (300, 10)]), Crop(0, (0, 0, 50, 50), (50, 50), False, SAME_COLOUR))
    assert len(piece.heads_xy) == 2


@pytest.mark.parametrize(("crop", "size_wh"), [(1 / 3, (341, 256)), (1 / 2, (512, 384)), (256, (256, 256))])
def test_crop_sizes(crop, size_wh):
    assert {each.size_wh for each in plan(Recipe(crop=crop, **PLAIN), [(1024, 768)], 0)} == {size_wh}


def test_each_epoch_visits_every_image_once_in_a_new_order():
    images = [each.image for step in range(5) for each in plan(Recipe(batch=4), [(300, 300)] * 10, step)]
    assert sorted(images[:10]) == sorted(images[10:]) == list(range(10))
    assert images[:10] != images[10:]


def test_head_share_puts_crops_over_heads():
    def holding_the_head(head_share):
        recipe = Recipe(batch=400, **PLAIN, head_share=head_share)
        crops = plan_step(recipe, [Source((1024, 768), heads_xy=np.float32([[900.5, 20.5]]))], [0], 1, 0)
        return np.mean([crop.box[0] <= 900 < crop.box[2] and crop.box[1] <= 20 for crop in crops])

    assert holding_the_head(0) < 0.05 and 0.4 < holding_the_head(0.5) < 0.6 and holding_the_head(1) == 1


def test_overhang_brings_crops_to_the_top_edge():
    def at_the_top(overhang):
        crops = plan(Recipe(batch=2000, **PLAIN | {"overhang": overhang}), [(1024, 768)], 0)
        return np.mean([each.box[1] == 0 for each in crops])

    assert at_the_top(0) < 0.02 and at_the_top(0.5) == pytest.approx(128 / 768, abs=0.03)


def test_crowded_images_can_be_visited_more_often():
    assert epoch_visits(Recipe(crowd_bias=0.5), [0, 3, 8]) == [0, 1, 1, 2, 2, 2]


def grid(step_px):
    return np.indices((6, 6), np.float32).reshape(2, -1).T * step_px + 1


@pytest.mark.parametrize(("step_px", "octaves"), [(6, -2), (12, -1), (100, 0)])
def test_a_head_is_as_large_as_its_spacing_or_else_usual_and_grows_with_its_crop(step_px, octaves):
    sizes = head_octaves(spacings_px(grid(step_px)), scale=1)
    example = Example(np.zeros((600, 600, 3), np.uint8), grid(step_px), octaves=sizes)
    piece = cut(example, Crop(0, (0, 0, 600, 600), (150, 150), False, SAME_COLOUR))
    assert piece.octaves == pytest.approx([octaves - 2] * 36)


@pytest.mark.parametrize(("step_px", "scale"), [(10, 1), (48, 0.5), (500, 0.25)])
def test_a_large_photo_is_trained_on_as_small_as_its_closest_heads_allow(step_px, scale):
    assert training_scale((4096, 4096), spacings_px(grid(step_px))) == scale
    assert training_scale((768, 1024), spacings_px(grid(step_px))) == 1
