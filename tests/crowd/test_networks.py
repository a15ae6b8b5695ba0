import pytest
import torch
import torch.nn.functional as F

from crowd.config import ModelConfig
from crowd.errors import CrowdError
from crowd.networks import build, load_network, save_network
from crowd.networks.fast import Trunk
from crowd.saved import SavedModel

IMAGES = torch.randn(1, 3, 32, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("architecture", "parameters"), [("paper", 7_943_230), ("fast", 3_505_363)])
def test_parameter_counts(architecture, parameters):
    assert sum(weight.numel() for weight in build(ModelConfig(architecture=architecture)).parameters()) == parameters


def test_the_fast_trunk_is_timms_resnet():
    import timm

    reference, trunk = timm.create_model("resnet18").eval(), Trunk(deep=True).eval()
    assert not trunk.load_state_dict(reference.state_dict(), strict=False).missing_keys
    (expected,) = reference.forward_intermediates(IMAGES, indices=[3], intermediates_only=True)
    torch.testing.assert_close(trunk.layer3(trunk.layer2(trunk(IMAGES))), expected, atol=0, rtol=1e-5)


def test_paper_head_equals_the_papers_order_of_layers():
    head = build(ModelConfig(architecture="paper")).stages[0].hr_head
    fused = torch.randn(1, 281, 6, 5)
    halfway = head.narrow(F.interpolate(head.wide(fused), scale_factor=2, mode="bilinear"))
    torch.testing.assert_close(head([fused]), head.out(F.interpolate(halfway, scale_factor=2, mode="bilinear")))


@pytest.mark.parametrize("architecture", ["fast", "paper"])
@pytest.mark.parametrize("low_stride", [8, 2, 1])
def test_low_resolutions(architecture, low_stride):
    maps = build(ModelConfig(architecture=architecture, low_stride=low_stride))(IMAGES)
    assert (maps.low.shape, maps.high.shape) == ((1, 1, 32 // low_stride, 64 // low_stride), (1, 1, 32, 64))


@pytest.mark.parametrize("architecture", ["fast", "paper", "best"])
@pytest.mark.parametrize(("branches", "absent"), [("low", "hr_"), ("high", "lr_")])
def test_a_lone_branch_answers_for_both_with_one_count(architecture, branches, absent):
    network = build(ModelConfig(architecture=architecture, branches=branches))
    low, high, _ = network(IMAGES)
    assert not any(absent in name for name in network.state_dict())
    torch.testing.assert_close(low.mean(), high.mean())


@pytest.mark.parametrize(("architecture", "features"), [("fast", "lr_head.0.0"), ("paper", "trunk.0")])
@pytest.mark.parametrize("share_features", [True, False])
@pytest.mark.parametrize("share_prediction", [True, False])
def test_what_the_high_branch_sees(architecture, features, share_features, share_prediction):
    config = ModelConfig(architecture=architecture, share_features=share_features, share_prediction=share_prediction)
    network = build(config)
    network(IMAGES)[1].sum().backward()
    reached = {name for name, weight in network.stages[0].named_parameters() if weight.grad is not None}
    assert bool(reached & {"lr_out.weight", "lr_head.out.weight"}) == share_prediction
    assert (f"{features}.weight" in reached) == (share_features or share_prediction)


@pytest.mark.parametrize("architecture", ["fast", "paper"])
def test_a_stage_sees_every_earlier_map_as_a_fixed_input(architecture):
    network = build(ModelConfig(architecture=architecture, stages=3))
    outputs, inputs = [], []
    for stage in network.stages:
        stage.register_forward_hook(lambda _, given, made: (inputs.append(given[1]), outputs.append(made))[1])
    network(IMAGES)[1].sum().backward()
    expected = [
        torch.cat([low, F.avg_pool2d(high, 4)], 1) for low, high in ((maps.low, maps.high) for maps in outputs[:2])
    ]
    torch.testing.assert_close(inputs[2], expected)
    assert [next(stage.parameters()).grad is not None for stage in network.stages] == [False, False, True]


def test_a_saved_network_comes_back_the_same():
    config = ModelConfig(stages=2, low_stride=8)
    network = build(config).eval()
    torch.testing.assert_close(load_network(save_network(network, config))(IMAGES), network(IMAGES))


def test_weights_of_another_network_are_refused():
    arrays = save_network(build(ModelConfig(branches="high")), ModelConfig()).arrays()
    with pytest.raises(CrowdError, match="do not fit"):
        load_network(SavedModel.pack(ModelConfig(), arrays))


@pytest.mark.parametrize("wrong", [{"stages": 0}, {"scale": 0}, {"low_stride": 3}, {"architecture": "huge"}], ids=str)
def test_bad_configs_name_the_field(wrong):
    with pytest.raises(CrowdError, match=next(iter(wrong))):
        ModelConfig(**wrong)
