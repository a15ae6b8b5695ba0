"""Counting on a GPU, beside the ZIP-N loop on the same GPU.

    python -m benchmarks.gpu PHOTOS PEERS_PY [MODEL]

PHOTOS is a folder of JPEGs, such as Part B's test images.
"""

import argparse
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import crowd
from crowd.jpeg import Jpeg

LANES, BATCH, ROUNDS = 4, 64, 20
COMMAND_COPIES = 40


def bytes_to_counts(model: str, photos: list[Path]) -> float:
    counter, files = crowd.load(model, "cuda"), [photo.read_bytes() for photo in photos] * ROUNDS
    batches = list(batched(files, BATCH, strict=False))

    def count(batch: tuple[bytes, ...]) -> list[float]:
        return [estimate.count for estimate in counter.estimate_many([Jpeg.read(data) for data in batch])]

    with ThreadPoolExecutor(LANES) as lanes:
        for state in ("cold", "warm"):
            start = time.perf_counter()
            counts = np.concatenate(list(lanes.map(count, batches))).reshape(ROUNDS, -1)
            rate = len(files) / (time.perf_counter() - start)
            print(f"JPEG bytes to counts, {state}: {rate:.0f} a second over {len(files)}")
    reference = crowd.load(model, "torch")
    exact = np.array([reference.count(Image.open(photo)).count for photo in photos[:12]])
    drift = np.abs(counts[:, :12] - exact).sum(axis=1).max() / exact.sum()
    print(f"Off fp32 by {drift:.2%}; a photo's counts differ between batches by {np.ptp(counts, axis=0).max():.2f}")
    return rate


def whole_command(model: str, photos: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(COMMAND_COPIES):
            shutil.copytree(photos[0].parent, f"{scratch}/photos/{copy}")
        start = time.perf_counter()
        command = ["count", f"{scratch}/photos", "--model", model, "--out", f"{scratch}/out"]
        subprocess.run([sys.executable, "-m", "cli", *command], check=True, stdout=subprocess.DEVNULL)
        seconds, number = time.perf_counter() - start, COMMAND_COPIES * len(photos)
    print(f"cli count: {number} photos in {seconds:.1f} s, {number / seconds:.0f} a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("peers")
    parser.add_argument("model", nargs="?", default="fast")
    options = parser.parse_args()
    photos, peers = sorted(options.photos.glob("*.jpg")), runpy.run_path(options.peers)
    ours = bytes_to_counts(options.model, photos)
    peer = peers["images_per_second"](peers["zip_n"](), photos, "cuda")
    print(f"{torch.cuda.get_device_name()}: the ZIP-N loop {peer:.0f} a second, so {ours / peer:.1f}x", flush=True)
    whole_command(options.model, photos)


if __name__ == "__main__":
    main()
