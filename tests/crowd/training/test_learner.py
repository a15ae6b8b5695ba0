import copy

import numpy as np
import pytest
import torch
from torch import nn

from crowd.config import ModelConfig
from crowd.counter import Counter
from crowd.errors import CrowdError
from crowd.metrics import score_count
from crowd.networks import load_network
from crowd.saved import shipped
from crowd.training.cpu_layers import use_cpu_layers
from crowd.training.crops import Example, collate
from crowd.training.learner import Learner
from crowd.training.losses import map_loss
from crowd.training.recipe import Recipe
from crowd.training.spectral import SpectralConv2d
from crowd.training.starts import Start, from_trunk, start_stage
from crowd.training.validation import counter_of, ignores_its_input

PIXELS = np.random.default_rng(0).integers(0, 256, (45, 70, 3), dtype=np.uint8)
EXAMPLE = Example(PIXELS, np.array([(10, 10), (60, 30)], np.float32))
LEFT_HALF = np.array([(0, 0), (34, 0), (34, 45), (0, 45)], np.float32)


@pytest.fixture
def fast():
    return load_network(shipped("fast"))


def learner(network, **settings):
    return Learner(Start(network, warm=True), Recipe(precision="fp32", **settings), torch.device("cpu"))


def test_the_loss_is_the_weighted_sum_of_the_branches(fast):
    total, low, high = (
        learner(fast, lambda_l=0.01, lambda_h=100, size_weight=0).losses(collate([EXAMPLE], (96, 64)), 0).tolist()
    )
    assert low > 0 and total == pytest.approx(0.01 * low + 100 * high)


@pytest.mark.parametrize(("stride", "expected"), [(1, 0.25), (4, 64.0)])
def test_the_squared_loss_is_a_mean_over_cells_of_their_counts(stride, expected):
    recipe = Recipe(loss="squared", block_weight=0)
    assert map_loss(torch.full((2, 1, 8, 8), 1.5), torch.ones(2, 1, 8, 8), stride, recipe, 0) == expected


@pytest.mark.parametrize("progress", [0, 1])
def test_the_poisson_loss_is_least_at_the_target(progress):
    target = torch.rand(2, 1, 48, 48)
    under, exact, over = (map_loss(target * factor, target, 1, Recipe(), progress) for factor in (0.9, 1, 1.1))
    assert abs(exact) < 1e-6 and under > 1e-3 and over > 1e-3


def test_labels_outside_the_region_of_interest_teach_nothing(fast):
    trainee = learner(fast)
    near, both = (Example(PIXELS, EXAMPLE.heads_xy[:heads], LEFT_HALF) for heads in (1, 2))
    losses = [trainee.losses(collate([each], (96, 64)), 0) for each in (near, both, EXAMPLE)]
    torch.testing.assert_close(losses[0], losses[1], atol=1e-5, rtol=1e-3)
    assert losses[2][0] > 1.5 * losses[0][0]


def test_a_new_stage_starts_as_good_as_the_last_and_only_it_learns(fast):
    images = torch.randn(1, 3, 32, 32)
    start = start_stage(ModelConfig(stages=2), 0, fast, fast, trained=False)
    torch.testing.assert_close(start.network.eval()(images), fast(images))
    before = copy.deepcopy(start.network.state_dict())
    trainee = learner(start.network, freeze_norm=False)
    trainee.step(collate([EXAMPLE], (96, 64)), 0.5)
    changed = {name for name, now in trainee.averaged.state_dict().items() if not torch.equal(now, before[name])}
    assert changed and all(name.startswith("stages.1.") for name in changed)
    assert trainee.averaged.stages[1].hr_head[0][0].weight[:, -2:].any()  # It has begun to use the earlier maps.


def test_a_pretrained_trunk_loads_by_its_usual_names():
    from torchvision.models import vgg

    weights = vgg.make_layers(vgg.cfgs["D"][:9]).state_dict(prefix="features.")
    network = from_trunk(ModelConfig(architecture="paper"), 0, weights)
    assert torch.equal(network.stages[0].trunk[14].weight, weights["features.14.weight"])
    with pytest.raises(CrowdError, match="does not fit `fast`"):
        from_trunk(ModelConfig(), 0, weights)


@pytest.mark.parametrize(("kernel", "height", "width"), [(7, 13, 20), (5, 8, 16), (7, 2, 3)])
def test_spectral_convolution_has_the_same_values_and_gradients(kernel, height, width):
    direct = nn.Conv2d(65, 9, kernel, padding=kernel // 2)
    spectral = copy.deepcopy(direct)
    use_cpu_layers(spectral)
    images = torch.randn(2, 65, height, width, requires_grad=True)

    def results(layer):
        output = layer(images)
        return output, torch.autograd.grad(output.square().sum(), [images, layer.weight, layer.bias])

    assert isinstance(spectral, SpectralConv2d)
    torch.testing.assert_close(results(spectral), results(direct), atol=1e-3, rtol=1e-4)


def test_validation_counts_as_the_counter_does(fast):
    counted = Counter(shipped("fast"), "torch").count(PIXELS)
    with counter_of(fast, bf16=False) as counter:
        validated = counter.count(PIXELS)
    score, low, high = score_count(validated, EXAMPLE.heads_xy, None)
    assert (score.true_count, low, high.count) == pytest.approx((2, counted.low_branch_count, counted.count), rel=1e-3)
    score, _, high = score_count(validated, EXAMPLE.heads_xy, LEFT_HALF)
    assert (score.true_count, high.count) == pytest.approx((1, counted.density[:, :35].sum()), rel=1e-3)


def test_a_teacher_takes_its_share_of_the_targets_except_where_nobody_is(fast):
    def high_loss(example, **settings):
        recipe = Recipe(precision="fp32", **settings)
        pupil = Learner(Start(copy.deepcopy(fast), True), recipe, torch.device("cpu"), teacher=copy.deepcopy(fast))
        return float(pupil.losses(collate([example], (96, 64)), 0)[2].detach())

    nobody = Example(PIXELS, np.empty((0, 2), np.float32))
    assert high_loss(EXAMPLE, teacher_share=1) < 1e-3 * high_loss(EXAMPLE, teacher_share=0)
    assert high_loss(nobody, teacher_share=1) == high_loss(nobody, teacher_share=0) > 0


def test_dropping_the_shared_features_keeps_the_weights_of_the_shared_prediction(fast):
    start = start_stage(ModelConfig(share_features=False), 0, None, fast, trained=True)
    given, kept = (network.stages[0].hr_head[0][0].weight for network in (fast, start.network))
    assert torch.equal(kept, torch.cat([given[:, :31], given[:, -1:]], 1))
    regrown = start_stage(ModelConfig(), 0, None, start.network, trained=True).network.stages[0].hr_head[0][0].weight
    assert torch.equal(regrown, torch.cat([given[:, :31], 0 * given[:, 31:-1], given[:, -1:]], 1))


def test_a_dead_network_is_told_from_a_live_one(fast):
    assert not ignores_its_input(fast, EXAMPLE)
    assert not ignores_its_input(from_trunk(ModelConfig(architecture="paper", output="relu"), 0, None), EXAMPLE)
    nn.init.constant_(fast.stages[0].hr_head[1][1].bias, -1e4)
    assert ignores_its_input(fast, EXAMPLE)


def test_the_schedule_warms_up_and_decays():
    factors = [Recipe(warmup=0.1).rate_factor(progress) for progress in (0, 0.05, 0.1, 0.5, 1)]
    assert factors == pytest.approx([0, 0.5, 0.98, 0.5, 0], abs=0.01)
    assert Recipe(warmup=0, schedule="constant").rate_factor(0.7) == 1
