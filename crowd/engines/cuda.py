"""The GPU engine: JPEGs are decoded, resized and counted on the device, in half precision and in batches."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from queue import Empty, LifoQueue
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.io import ImageReadMode, decode_jpeg

from crowd.engines.graph import InferenceGraph
from crowd.errors import OutOfGpuMemoryError
from crowd.images import halvings
from crowd.jpeg import Jpeg, Picture, pixels_of
from crowd.networks.stage import IterativeCounter

BYTES_PER_PIXEL = 2048  # Four times the activations of `paper` in half precision, leaving room for other lanes.

warnings.filterwarnings("ignore", "The given (buffer|NumPy array) is not writable", module=__name__)  # Only read.
warnings.filterwarnings("ignore", ".*image decoding and encoding capabilities of TorchVision")


class CudaEngine:
    name = "cuda"

    def __init__(self, network: IterativeCounter, device: torch.device | None = None) -> None:
        self._device = device or torch.device("cuda", torch.cuda.current_device())
        self.batch_pixels = torch.cuda.mem_get_info(self._device)[0] // BYTES_PER_PIXEL
        graph = InferenceGraph(network)
        self._graph = graph.to(self._device, torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
        _fuse_activations(self._graph)
        torch.cuda.synchronize(self._device)
        # cuDNN plans anew for each shape on each thread, which takes as long as counting hundreds of photos.
        # torch deals out a few streams in rotation, so only another priority keeps this one from a lane.
        own_stream = torch.cuda.Stream(self._device, priority=-1)
        self._network_thread = ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(own_stream,))
        self._idle_streams: LifoQueue[torch.cuda.Stream] = LifoQueue()

    @contextmanager
    def lane(self) -> Iterator[None]:
        """nvJPEG writes on a stream of its own, so it must not be given memory that queued work still uses.

        torch keeps each stream's memory apart, and a lane has waited for its counts when it hands its stream back.
        """
        try:
            stream = self._idle_streams.get_nowait()
        except Empty:
            stream = torch.cuda.Stream(self._device)
        try:
            with torch.cuda.stream(stream):
                yield
        except torch.OutOfMemoryError as error:
            raise OutOfGpuMemoryError("the GPU ran out of memory: stop what else uses it, and try again") from error
        self._idle_streams.put(stream)

    def stack(self, pictures: Sequence[Picture], size_hw: tuple[int, int]) -> Tensor:
        decoded = iter(self._decode([picture for picture in pictures if isinstance(picture, Jpeg)]))
        pixels = torch.stack([next(decoded) if isinstance(one, Jpeg) else self._upload(one) for one in pictures])
        if pixels.shape[1:3] == size_hw:
            return pixels
        planes = pixels.permute(0, 3, 1, 2).half()
        for size in (*halvings(pixels.shape[1:3], size_hw), size_hw):  # As `resized` does.
            planes = F.interpolate(planes, size, mode="bilinear")
        return planes.permute(0, 2, 3, 1).round_().byte()

    def _upload(self, pixels: NDArray[np.uint8]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(pixels)).to(self._device)

    def _decode(self, jpegs: Sequence[Jpeg]) -> list[Tensor]:
        if not jpegs:
            return []
        try:
            data = [torch.frombuffer(jpeg.data, dtype=torch.uint8) for jpeg in jpegs]
            planes = decode_jpeg(data, ImageReadMode.RGB, self._device)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # nvJPEG lacks some rare codings.
            warnings.warn(f"decoding JPEGs on the CPU, since the GPU could not: {error}", stacklevel=1)
            return [self._upload(pixels_of(jpeg, jpeg.shape)) for jpeg in jpegs]
        return [jpeg.upright(stored.permute(1, 2, 0), torch.flip) for jpeg, stored in zip(jpegs, planes, strict=True)]

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.uint8, device=self._device)

    def predict(self, pixels: Tensor) -> Sequence[Tensor]:
        torch.cuda.current_stream(self._device).synchronize()
        maps, finished = self._network_thread.submit(self._launch, pixels).result()
        finished.synchronize()
        return maps

    @torch.no_grad()
    def _launch(self, pixels: Tensor) -> tuple[Sequence[Tensor], torch.cuda.Event]:
        return self._graph(pixels), torch.cuda.current_stream(self._device).record_event()

    def to_numpy(self, array: Tensor) -> NDArray[np.float32]:
        return array.cpu().numpy()


class _ConvRelu(nn.Module):
    """One cuDNN call. torch adds the bias and applies the ReLU in two more passes over memory, which is the limit."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, features: Tensor) -> Tensor:
        conv: Any = self.conv
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        return torch.cudnn_convolution_relu(features, conv.weight, conv.bias, *geometry)


def _fuse_activations(network: nn.Module) -> None:
    """In these networks a ReLU that is registered straight after a convolution also follows it."""
    for parent in list(network.modules()):
        layers = [(name, layer) for name, layer in parent.named_children() if not isinstance(layer, nn.Identity)]
        for (conv_name, conv), (relu_name, relu) in pairwise(layers):
            if isinstance(conv, nn.Conv2d) and conv.groups == 1 and isinstance(relu, nn.ReLU):
                setattr(parent, conv_name, _ConvRelu(conv))
                setattr(parent, relu_name, nn.Identity())
