"""A worker's view of its fellow workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed
from torch import nn


@dataclass(frozen=True)
class Team:
    """With `size` 1 it needs no process group, so one loop serves with and without Ray."""

    device: torch.device
    threads: int
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The first worker keeps the clock, writes the files and talks to the listener."""
        return self.rank == 0

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the workers, all of whom must call this."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(tensor)
        return tensor.tolist()

    def agree(self, *values: float) -> list[float]:
        """The first worker's values. Every decision that rests on a clock goes through here."""
        return self.total([value if self.leads else 0 for value in values])

    def distribute(self, network: nn.Module) -> nn.Module:
        return network if self.size == 1 else nn.parallel.DistributedDataParallel(network)
