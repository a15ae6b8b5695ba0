"""What each feature is timed against. Each gives items a second, and leaves its own start-up out unless it says so."""

import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from crowd.engines.convert import convert_module
from crowd.engines.openvino_library import ov
from crowd.networks import Normalise
from detection.detectors.loading import load_detector
from rayjobs.io import storage
from rayjobs.io.detectors import fetch_detector
from rayjobs.io.frames import Piece, decode_piece, split_video
from rayjobs.io.images import decode_image
from rayjobs.runtime import local_cpus
from tests.servers import SHARED_DATA

PEERS_FILE = str(SHARED_DATA.parent / "peers.py")


@cache
def peers() -> dict[str, Any]:
    return runpy.run_path(PEERS_FILE)


def rate(work: Callable[[Any], object], items: Iterable[Any]) -> float:
    """The first item warms up."""
    remaining = iter(items)
    work(next(remaining))
    start = time.perf_counter()
    return len([work(item) for item in remaining]) / (time.perf_counter() - start)


def plain_loop(network: str | nn.Module, photos: Sequence[Path]) -> float:
    """One photo at a time in fp32, as the peers' users run them. A name is that of a peer."""
    return peers()["images_per_second"](peers()[network]() if isinstance(network, str) else network, photos)


def zip_n_process(photo: Path) -> float:
    """A new Python that counts one photo, start-up included."""
    script = (
        "import runpy, sys; peers = runpy.run_path(sys.argv[1]); "
        "peers['images_per_second'](peers['zip_n'](), [sys.argv[2]])"
    )
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script, PEERS_FILE, photo], check=True)
    return 1 / (time.perf_counter() - start)


def _frames(video: Path, every: int) -> Iterator[Image.Image]:
    with av.open(str(video)) as container:
        yield from (frame.to_image() for frame in islice(container.decode(video=0), 0, None, every))


@torch.no_grad()
def zip_n_on_video(video: Path, every: int, frames: int) -> float:
    network = peers()["zip_n"]().eval()
    return rate(lambda frame: network(to_tensor(frame)[None]).sum().item(), islice(_frames(video, every), frames))


def decoding_alone(video: Path, fps: float) -> float:
    """The sampled frames, by our own decoder, with no model beside it. FFmpeg frees the GIL."""
    entry = storage.stat(str(video))
    assert entry
    spans, start = list(split_video(Piece(entry), fps)), time.perf_counter()
    with ThreadPoolExecutor(local_cpus()) as decoders:
        frames = sum(decoders.map(lambda span: sum(1 for _ in decode_piece(span)), spans))
    return frames / (time.perf_counter() - start)


def _int8_rate(network: nn.Module, load: Callable[[Any], np.ndarray], items: Sequence[Any]) -> float:
    """As our engine runs a model: dense convolutions in 8 bits, an item to a core. Any range serves here."""
    dense = [name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1]
    graph = convert_module(network.eval(), torch.from_numpy(load(items[0])), dict.fromkeys(dense, (0.0, 8.0)))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": local_cpus(), "ENABLE_CPU_PINNING": False}
    compiled = ov.Core().compile_model(graph, "CPU", settings)

    def run(share: Sequence[Any]) -> None:
        request = compiled.create_infer_request()
        for item in share:
            request.start_async([load(item)], share_inputs=True)
            request.wait()

    run(items[:2])
    start = time.perf_counter()
    with ThreadPoolExecutor(local_cpus()) as lanes:
        list(lanes.map(run, [items[lane :: local_cpus()] for lane in range(local_cpus())]))
    return len(items) / (time.perf_counter() - start)


def zip_n_on_our_engine(photos: Sequence[Path]) -> float:
    network = nn.Sequential(Normalise(), peers()["zip_n"]())
    return _int8_rate(network, lambda photo: decode_image(photo.read_bytes())[None], photos)


def peak_macs_a_second() -> float:
    """Of a stack of wide 3 x 3 convolutions that stays in the caches."""
    wide = [layer for _ in range(16) for layer in (nn.Conv2d(256, 256, 3, padding=1), nn.ReLU())]
    network, pixels = (
        nn.Sequential(Normalise(), nn.Conv2d(3, 256, 1), nn.ReLU(), *wide),
        np.ones((1, 48, 48, 3), np.uint8),
    )
    return _int8_rate(network, np.copy, [pixels] * 60) * 16 * 9 * (256 * 48) ** 2


def detector_loop(model: Path, video: Path, frames: int) -> float:
    """Our own network for the detector in plain torch, fed one frame at a time."""
    detector = load_detector(fetch_detector(str(model)), "cpu")
    return rate(lambda frame: detector.detect(np.asarray(frame), 0.4), islice(_frames(video, 1), frames))
