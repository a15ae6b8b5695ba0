"""Where a stage's weights start: an ImageNet trunk, a trained model, or the stage before it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from crowd.config import ModelConfig
from crowd.errors import CrowdError
from crowd.networks import build
from crowd.networks.stage import IterativeCounter, Stage


@dataclass(frozen=True)
class Start:
    """A network whose last stage is about to be trained."""

    network: IterativeCounter
    warm: bool  # That stage already counts people, so it is fine-tuned.


def _seeded(config: ModelConfig, seed: int, from_nothing: bool = False) -> IterativeCounter:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = build(config)
        if from_nothing:
            # torch's own scale suits heads on a pretrained trunk. Through all of `paper`, it lets the picture fade out.
            for layer in network.modules():
                if isinstance(layer, nn.Conv2d) and layer.kernel_size != (1, 1):
                    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        return network


def _inherit(stage: Stage, donor: Stage, earlier_maps: int) -> None:
    """Copy the layers that fit. Input channels that are new start at zero, so they change nothing until trained."""
    given = donor.state_dict()
    # The maps come after the shared features, so they move if those are added or dropped.
    maps, donor_maps = (each.fused_channels(0, earlier_maps) for each in (stage, donor))
    maps_move = stage.config.fuses_features != donor.config.fuses_features
    for name, tensor in stage.state_dict().items():
        source = given.get(name)
        if source is None:
            continue
        if source.shape == tensor.shape:
            tensor.copy_(source)
        elif tensor.ndim == 4 and len(source) == len(tensor):
            common = min(source.shape[1], tensor.shape[1])
            tensor.zero_()[:, :common] = source[:, :common]
            if maps_move and name.startswith("hr_head."):
                tensor[:, min(tensor.shape[1] - maps, source.shape[1] - donor_maps) :] = 0
                if maps and maps == donor_maps:
                    tensor[:, -maps:] = source[:, -maps:]


def from_trunk(config: ModelConfig, seed: int, pretrained: Mapping[str, Tensor] | None) -> IterativeCounter:
    """A first stage with fresh heads. `pretrained` is its trunk under timm's names, or None."""
    network = _seeded(replace(config, stages=1), seed, from_nothing=pretrained is None)
    trunk = getattr(network.stages[0], "trunk", None)
    if pretrained is not None and trunk is not None:
        weights = {name.removeprefix("features."): tensor for name, tensor in pretrained.items()}
        for name, tensor in trunk.state_dict().items():
            if name not in weights or weights[name].shape != tensor.shape:
                raise CrowdError(f"the pretrained trunk does not fit `{config.architecture}`: {name} differs")
            tensor.copy_(weights[name])
    return network


def start_stage(
    config: ModelConfig, seed: int, finished: IterativeCounter | None, origin: IterativeCounter, trained: bool
) -> Start:
    """The `finished` stages, and one more.

    The new stage copies its counterpart in `origin`, which may be `trained` already. Past the end of `origin` it copies
    the stage before it, so it begins as good as that one and has only to learn what the earlier maps add.
    """
    earlier = [] if finished is None else list(finished.stages)
    network = _seeded(replace(config, stages=len(earlier) + 1), seed)
    in_origin = len(earlier) < len(origin.stages)
    donors = [*earlier, origin.stages[len(earlier)] if in_origin else earlier[-1]]
    for index, (stage, donor) in enumerate(zip(network.stages, donors, strict=True)):
        _inherit(cast(Stage, stage), cast(Stage, donor), earlier_maps=2 * index)
    return Start(network, warm=trained or not in_origin)
