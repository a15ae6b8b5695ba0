"""Ways to run a network, behind one interface. Each imports its library only when it is chosen."""

import os
from typing import Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from crowd.errors import CrowdError
from crowd.saved import SavedModel

EngineName = Literal["auto", "openvino", "openvino-int8", "openvino-bf16", "openvino-fp32", "cuda", "torch"]
ENGINE_NAMES: tuple[str, ...] = get_args(EngineName)


class Engine(Protocol):
    name: str
    batch_pixels: int  # How many pixels are worth sending at once. One image always goes.

    def predict(self, pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """(N, H, W, 3), sides divisible by 16, to the low map (N, h, w) and the high map (N, H, W).

        Both are in people per full-size pixel, and are valid until the same thread's next call.
        """
        ...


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
    if name in ("cuda", "torch"):
        from crowd.engines.pytorch import TorchEngine

        return TorchEngine(saved, on_gpu=name == "cuda", threads=threads and max(1, threads // lanes))
    from crowd.engines.compiled import OpenVinoEngine

    return OpenVinoEngine(saved, name.partition("-")[2] or None, threads, lanes)
