"""Ways to run a network, behind one interface. Each imports its library only when it is chosen."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from crowd.errors import CrowdError
from crowd.jpeg import Picture
from crowd.saved import SavedModel

EngineName = Literal["auto", "openvino", "openvino-int8", "openvino-bf16", "openvino-fp32", "cuda", "torch"]
ENGINE_NAMES: tuple[str, ...] = get_args(EngineName)

Array = Any  # NumPy's, or a torch tensor on a GPU.


class Engine(Protocol):
    name: str
    batch_pixels: int  # How many pixels are worth sending at once. One image always goes.

    def lane(self) -> AbstractContextManager[None]:
        """Surrounds one thread's calls, from `stack` until the results are NumPy's."""
        ...

    def stack(self, pictures: Sequence[Picture], size_hw: tuple[int, int]) -> Array:
        """Pictures of one size, resized, as uint8 (N, H, W, 3)."""
        ...

    def empty(self, shape: tuple[int, ...]) -> Array:
        """Of uint8."""
        ...

    def predict(self, pixels: Array) -> Sequence[Array]:
        """The outputs of `InferenceGraph`. They are the caller's to change, until the same thread's next call."""
        ...

    def to_numpy(self, array: Array) -> NDArray[np.float32]: ...


def gpu_count() -> int:
    """The CUDA devices that torch can use. Machines without NVIDIA's driver are spared the import."""
    if not any(os.path.exists(device) for device in ("/dev/nvidiactl", "/dev/dxg")):  # The second is WSL's.
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def make_engine(saved: SavedModel, name: EngineName, threads: int | None, lanes: int) -> Engine:
    if name not in ENGINE_NAMES:
        raise CrowdError(f"engine must be one of {', '.join(ENGINE_NAMES)}, got {name!r}")
    if name == "auto":
        name = "cuda" if gpu_count() else "openvino"
    if name == "cuda" and not gpu_count():
        raise CrowdError("the cuda engine needs an NVIDIA GPU, and torch finds none")
    if name == "cuda":
        from crowd.engines.cuda import CudaEngine
        from crowd.networks import load_network

        return CudaEngine(load_network(saved))
    if name == "torch":
        from crowd.engines.pytorch import TorchEngine
        from crowd.networks import load_network

        return TorchEngine(load_network(saved), threads and max(1, threads // lanes))
    from crowd.engines.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(saved, name.partition("-")[2] or None, threads, lanes)
