"""The ic-CNN networks, and their way to and from a saved model."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from crowd.config import ModelConfig
from crowd.errors import CrowdError
from crowd.networks.paper import PaperStage
from crowd.networks.residual import ResidualStage
from crowd.networks.stage import IterativeCounter

if TYPE_CHECKING:
    from crowd.saved import SavedModel

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def build(config: ModelConfig) -> IterativeCounter:
    """A network with fresh weights."""
    kind = PaperStage if config.architecture == "paper" else ResidualStage
    return IterativeCounter(config, [kind(config, earlier_maps=2 * index) for index in range(config.stages)])


def normalise(pixels: Tensor) -> Tensor:
    """uint8 (N, H, W, 3) to what the networks take: float (N, 3, H, W), laid out channels-last."""
    mean = torch.tensor(IMAGENET_MEAN, device=pixels.device) * 255
    std = torch.tensor(IMAGENET_STD, device=pixels.device) * 255
    return ((pixels.float() - mean) / std).permute(0, 3, 1, 2)


def load_network(saved: "SavedModel") -> IterativeCounter:
    """The saved model as an fp32 network in evaluation mode."""
    network = build(saved.config)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in saved.arrays().items()})
    except RuntimeError as error:
        raise CrowdError(f"the model's weights do not fit its config: {error}") from error
    return network.eval()


def save_network(network: torch.nn.Module, config: ModelConfig) -> "SavedModel":
    from crowd.saved import SavedModel

    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in network.state_dict().items()}
    return SavedModel.pack(config, arrays)
