"""The training step: a network's last stage with its optimiser and the moving average of its weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crowd.config import Architecture
from crowd.engines.graph import InferenceGraph
from crowd.networks import Normalise
from crowd.networks.stage import IterativeCounter, Maps
from crowd.training.cpu_layers import use_cpu_layers
from crowd.training.crops import Batch
from crowd.training.losses import map_loss, size_loss
from crowd.training.recipe import DEFAULT_CROP_PX, Recipe
from crowd.training.replay import Replayed
from crowd.training.starts import Start
from crowd.training.targets import density_targets

# `paper` has no normalisation layers, so it needs smaller steps.
FRESH_RATE: dict[Architecture, float] = {"fast": 1.5e-3, "best": 1e-3, "paper": 2e-4}
WARM_RATE: dict[Architecture, float] = {"fast": 3e-4, "best": 2e-4, "paper": 7e-5}


def uses_bf16(recipe: Recipe, device: torch.device) -> bool:
    """By default only where the hardware has it: emulated, bf16 is slower than fp32."""
    if recipe.precision != "auto":
        return recipe.precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def _optimiser(stage: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Biases and normalisation scales do not decay. `share` is each group's part of the learning rate."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in stage.named_parameters():
        share = recipe.trunk_rate if name.startswith("trunk.") else 1.0
        parameter.requires_grad_(share > 0)
        if share > 0:
            groups.setdefault((share, recipe.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    listed = [{"params": members, "share": share, "weight_decay": decay} for (share, decay), members in groups.items()]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(listed, momentum=recipe.momentum)
    return torch.optim.AdamW(listed, betas=(recipe.momentum, 0.99), fused=True)


def _floats(stage: nn.Module) -> list[Tensor]:
    """The weights and the normalisation statistics."""
    return [tensor for tensor in stage.state_dict().values() if tensor.is_floating_point()]


class Learner:
    """`network` is what the optimiser moves; `averaged` is what is validated and saved."""

    def __init__(
        self,
        start: Start,
        recipe: Recipe,
        device: torch.device,
        distribute: Callable[[nn.Module], nn.Module] = lambda network: network,
        teacher: IterativeCounter | None = None,
    ) -> None:
        self.recipe, self.device, self.bf16 = recipe, device, uses_bf16(recipe, device)
        self.network = start.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.eval().requires_grad_(False)
        if device.type == "cpu":
            use_cpu_layers(self.network)
        self.averaged = copy.deepcopy(self.network)
        self.config = start.network.config
        self.rate = recipe.learning_rate or (WARM_RATE if start.warm else FRESH_RATE)[self.config.architecture]
        self.steps = 0
        self._stage = self.network.stages[-1]
        self._optimiser = _optimiser(self._stage, recipe)
        self._forward: Callable[[Tensor], Maps] = distribute(self.network)
        if device.type == "cuda" and self._forward is self.network and (recipe.crop or DEFAULT_CROP_PX) > 1:
            self._forward = Replayed(start.network)
        self._normalise = Normalise().to(device)
        self._teacher = None if teacher is None else InferenceGraph(teacher)
        if self._teacher is not None:
            precision = torch.bfloat16 if self.bf16 else torch.float32
            self._teacher.to(device, precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
        is_frozen = start.warm if recipe.freeze_norm is None else recipe.freeze_norm
        self._norm_follows_until = 0.0 if is_frozen else 1 - recipe.settle
        self._averaged_weights, self._weights = _floats(self.averaged.stages[-1]), _floats(self._stage)

    def losses(self, batch: Batch, progress: float) -> Tensor:
        """(3,): the weighted loss, then L(low) and L(high). A branch that the network lacks has no loss."""
        given = {name: torch.as_tensor(array, device=self.device) for name, array in vars(batch).items()}
        pixels, heads = given["pixels"], (given["heads_xy"], given["head_counts"])
        recipe, stride = self.recipe, self.config.low_stride
        target = density_targets(*heads, given["sizes_wh"], (pixels.shape[2], pixels.shape[1]), recipe.sigma)
        # A replayed graph cannot keep casts of the weights from one step to the next.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            maps = self._forward(self._normalise(pixels))
        if self._teacher is not None:
            taught = self._teacher.network(self._teacher.normalise(pixels)).high
            # Where the labels show nobody at all, they are better than any teacher.
            target = target.lerp(taught, recipe.teacher_share * (heads[1] > 0).view(-1, 1, 1, 1).float())
        mask = given["mask"][:, None] * given["weights"].view(-1, 1, 1, 1)
        low, high, target = maps.low * F.avg_pool2d(mask, stride), maps.high * mask, target * mask
        low_loss = map_loss(low, F.avg_pool2d(target, stride), stride, recipe, progress) * self.config.has_low
        high_loss = map_loss(high, target, 1, recipe, progress) * self.config.has_high
        total = recipe.lambda_l * low_loss + recipe.lambda_h * high_loss
        if self.config.sizes_heads:  # In proportion to the maps' weights, so that only the lambdas' ratio matters.
            weight = recipe.size_weight * (recipe.lambda_l + recipe.lambda_h)
            total = total + weight * size_loss(maps.octaves, *heads, given["octaves"], given["mask"])
        return torch.stack([total, low_loss, high_loss])

    def step(self, batch: Batch, progress: float, weight: float = 1.0) -> Tensor:
        """Learn from a batch at `progress` through the stage, and return its `losses`, times `weight`.

        Workers' gradients are averaged, so a worker with more or fewer crops than the mean says so in `weight`.
        """
        # Training mode means nothing to these networks but that batch normalisation follows the batches. A batch's
        # statistics tell how crowded it is, so the network must end by learning to do without them.
        if (follows := progress < self._norm_follows_until) != self._stage.training:
            self._stage.train(follows)
        losses = self.losses(batch, progress) * weight
        losses[0].backward()
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self._stage.parameters(), self.recipe.clip_norm, foreach=True)
        for group in self._optimiser.param_groups:
            group["lr"] = self.rate * self.recipe.rate_factor(progress) * group["share"]
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.steps += 1
        decay = min(self.recipe.average, self.steps / (self.steps + 10))  # A short run must forget its start.
        torch._foreach_lerp_(self._averaged_weights, self._weights, 1 - decay)
        return losses.detach()

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "stage": self._stage.state_dict(),
            "averaged": self.averaged.stages[-1].state_dict(),
            "optimiser": self._optimiser.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self._stage.load_state_dict(state["stage"])
        self.averaged.stages[-1].load_state_dict(state["averaged"])
        self._optimiser.load_state_dict(state["optimiser"])
