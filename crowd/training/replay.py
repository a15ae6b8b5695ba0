"""A network's forward and backward passes as CUDA graphs. Its kernels take longer to launch than to run."""

import copy
import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from crowd.networks.stage import IterativeCounter, Maps


class Replayed:
    """Records the first shape of batch that it is given in each mode. Any other goes through the network as usual."""

    def __init__(self, network: IterativeCounter) -> None:
        # Recording runs on a stream of its own, which the parameters' gradients then remember.
        torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
        self._network = network
        self._recorded: dict[bool, tuple[torch.Size, Callable[..., Any]]] = {}

    def __call__(self, images: Tensor) -> Maps:
        mode = self._network.stages[-1].training
        if mode not in self._recorded:
            self._recorded.clear()
            gc.collect()  # The old graph is in a cycle, and ties the parameters' gradients to its own stream.
            before = copy.deepcopy(list(self._network.buffers()))
            wrapper = nn.Sequential(self._network)  # It is what gets a new `forward`.
            graphed = torch.cuda.make_graphed_callables(wrapper, (images.clone(),), allow_unused_input=True)
            for statistics, earlier in zip(self._network.buffers(), before, strict=True):
                statistics.copy_(earlier)  # Warming up has moved them.
            self._recorded[mode] = images.shape, graphed
        shape, graphed = self._recorded[mode]
        return Maps(*graphed(images)) if images.shape == shape else self._network(images)
