"""The GPU engine's own logic, on a CPU, with stand-ins for torch's streams."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from crowd.counter import Counter
from crowd.engines import cuda
from crowd.errors import OutOfGpuMemoryError
from crowd.networks import load_network
from crowd.saved import shipped

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


@pytest.fixture
def counter(monkeypatch):
    for name in ("Stream", "stream", "set_stream", "current_stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 30, 1 << 30))
    monkeypatch.setattr(cuda, "_fuse_activations", lambda _: None)
    saved = shipped("fast")
    return Counter(saved, cuda.CudaEngine(load_network(saved), torch.device("cpu")), scale=0.8)


def test_threads_that_come_and_go_reuse_one_stream_and_count_alike(counter):
    expected = Counter(shipped("fast"), "torch", scale=0.8).count(PIXELS).count
    for _ in range(3):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(counter.count, PIXELS).result().count == pytest.approx(expected, rel=0.05)
    assert [call.kwargs for call in torch.cuda.Stream.call_args_list] == [{"priority": -1}, {}]


def test_a_full_gpu_is_an_error_of_its_own(counter, monkeypatch):
    monkeypatch.setattr(torch, "stack", MagicMock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(OutOfGpuMemoryError):
        counter.count(PIXELS)
