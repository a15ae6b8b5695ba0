"""The ic-CNN networks, and their way to and from a saved model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from crowd.config import Architecture, ModelConfig
from crowd.errors import CrowdError
from crowd.networks.best import BestStage
from crowd.networks.fast import FastStage
from crowd.networks.paper import PaperStage
from crowd.networks.stage import IterativeCounter, Stage

if TYPE_CHECKING:
    from crowd.saved import SavedModel

STAGES: dict[Architecture, Callable[..., Stage]] = {"fast": FastStage, "paper": PaperStage, "best": BestStage}
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def build(config: ModelConfig) -> IterativeCounter:
    """A network with fresh weights."""
    kind = STAGES[config.architecture]
    return IterativeCounter(config, [kind(config, earlier_maps=2 * index) for index in range(config.stages)])


class Normalise(torch.nn.Module):
    """uint8 (N, H, W, 3) to what the networks take: float (N, 3, H, W), laid out channels-last."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1) * 255)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std


def load_network(saved: SavedModel) -> IterativeCounter:
    """The saved model as an fp32 network in evaluation mode."""
    network = build(saved.config)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in saved.arrays().items()})
    except RuntimeError as error:
        raise CrowdError(f"the model's weights do not fit its config: {error}") from error
    return network.eval()


def save_network(network: torch.nn.Module, config: ModelConfig, interval_width: float | None = None) -> SavedModel:
    from crowd.saved import SavedModel

    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in network.state_dict().items()}
    return SavedModel.pack(config, arrays, interval_width=interval_width)
