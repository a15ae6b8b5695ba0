"""Plain torch on a CPU: the fp32 reference, and the engine that validates a network while it trains."""

import numpy as np
import torch
from numpy.typing import NDArray

from crowd.engines.graph import InferenceGraph
from crowd.engines.host import HostEngine
from crowd.networks.stage import IterativeCounter


class TorchEngine(HostEngine):
    name = "torch"

    def __init__(self, network: IterativeCounter, threads: int | None = None, bf16: bool = False) -> None:
        self._graph = InferenceGraph(network).to(memory_format=torch.channels_last)
        self._bf16 = bf16
        if threads:
            torch.set_num_threads(threads)

    @torch.no_grad()
    def predict(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bf16):
            return [maps.numpy() for maps in self._graph(torch.from_numpy(pixels.copy()))]
