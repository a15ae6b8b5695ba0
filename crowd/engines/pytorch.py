"""Plain torch: the fp32 reference on a CPU, and half precision in batches on a GPU."""

import numpy as np
import torch
from numpy.typing import NDArray

from crowd.engines.graph import InferenceGraph
from crowd.errors import CrowdError
from crowd.saved import SavedModel

GPU_BYTES_PER_PIXEL = 2048  # Four times the activations of `paper` in half precision, leaving room for other lanes.


class TorchEngine:
    def __init__(self, saved: SavedModel, on_gpu: bool, threads: int | None) -> None:
        self.name = "cuda" if on_gpu else "torch"
        self.batch_pixels = torch.cuda.mem_get_info()[0] // GPU_BYTES_PER_PIXEL if on_gpu else 0
        self._device = torch.device("cuda" if on_gpu else "cpu")
        self._graph = InferenceGraph(saved).to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if threads:
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def predict(self, pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        try:
            with torch.autocast(self._device.type, torch.float16, enabled=self._device.type == "cuda"):
                low, high = self._graph(torch.from_numpy(pixels).to(self._device))
        except torch.OutOfMemoryError as error:
            raise CrowdError("the GPU ran out of memory: stop whatever else uses it, and run this again") from error
        return low.cpu().numpy(), high.cpu().numpy()
