"""Crops a second of `cli train`, against a plain fp32 PyTorch loop over the same network, crops and loss.

    python -m benchmarks.train_throughput ../shared/data/crowd/ShanghaiTech/part_B_final

The plain loop is handed its crops and targets ready-made. `cli train` reads, decodes and cuts them as it goes.
"""

import argparse
import csv
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from crowd.config import ModelConfig
from crowd.networks import Normalise, build
from crowd.training.losses import map_loss
from crowd.training.targets import density_targets
from rayjobs.io.labels import read_labelled
from rayjobs.train import TrainJob, train
from rayjobs.train.loader import BatchCutter
from rayjobs.train.plan import hold_out

WARM_UP_STEPS = 5


def plain_crops_per_second(job: TrainJob) -> float:
    training, _ = hold_out(read_labelled(job.data[0], "train").images, job.validation)
    cutter = BatchCutter(training, job, scale=1)
    network = build(ModelConfig(architecture=job.model or "fast"))
    optimiser = torch.optim.AdamW(network.parameters(), 1e-4)
    seconds = []
    for step in range(job.steps or 0):
        batch, _ = cutter(1, step)
        images = Normalise()(torch.from_numpy(batch.pixels)).contiguous()
        heads = map(torch.from_numpy, (batch.heads_xy, batch.head_counts, batch.sizes_wh))
        target = density_targets(*heads, (images.shape[3], images.shape[2]), job.sigma)
        started = time.perf_counter()
        maps = network(images)
        low, high = maps.low, maps.high
        loss = job.lambda_l * map_loss(low, F.avg_pool2d(target, 4), 4, job, 0) + map_loss(high, target, 1, job, 0)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - started)
    return job.batch / statistics.median(seconds[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shared = {"steps": arguments.steps, "trunk": "random", "validation": 1, "validations": 1, "calibrate": False}
        jobs = [
            TrainJob(data=(arguments.data,), out=f"{folder}/{model}", model=model, batch=batch, device="cpu", **shared)
            for model, batch in (("fast", 8), ("paper", 1))
        ]
        # First, since training changes how this process allocates memory.
        plain = [plain_crops_per_second(job) for job in jobs]
        print(f"{torch.get_num_threads()} threads, torch {torch.__version__}, median step")
        for job, theirs in zip(jobs, plain, strict=True):
            stage = train(job, on_warning=lambda warning: None).stages[0]
            rows = list(csv.DictReader(Path(job.out, "metrics.csv").read_text().splitlines()))
            ours = statistics.median(float(row["crops_per_s"]) for row in rows[WARM_UP_STEPS:])
            print(
                f"{job.model}, batch {job.batch}: {ours:.2f} crops/s, plain loop {theirs:.2f}, {ours / theirs:.2f}x; "
                f"waited {stage.waited_seconds:.2f} s of {stage.seconds:.1f} for crops, the first batch included"
            )


if __name__ == "__main__":
    main()
