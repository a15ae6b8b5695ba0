"""How far the weights move when a run of the whole `fast` network is interrupted, or shared between two workers.

python benchmarks/train_exactness.py FRAMES
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np

from rayjobs.io.models import fetch_model
from rayjobs.train import TrainJob, TrainResult, train


def weights(model: str | None) -> np.ndarray:
    return np.concatenate([array.ravel() for _, array in sorted(fetch_model(str(model)).arrays().items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"init": "fast", "steps": 20, "batch": 4, "crop": 128, "validation": 2, "validations": 2}
        job = TrainJob(
            data=(arguments.data,), out="", precision=arguments.precision, threads=1, calibrate=False, **settings
        )
        alone = train(replace(job, out=f"{folder}/alone"))
        print(f"training moved the weights by {np.linalg.norm(weights(alone.model) - weights('fast')):.3g} (L2)")

        def compare(name: str, other: TrainResult) -> None:
            change = weights(other.model) - weights(alone.model)
            print(
                f"{name}: they differ by {np.linalg.norm(change):.3g} (L2), and by {np.abs(change).max():.3g} at most"
            )

        train(replace(job, out=f"{folder}/resumed"), on_validation=lambda validation: validation.index == 1)
        compare("stopped halfway and resumed", train(replace(job, out=f"{folder}/resumed")))
        compare("two workers", train(replace(job, out=f"{folder}/shared", workers=2)))


if __name__ == "__main__":
    main()
