"""AP50 and false positives before and after adaptation, on three MOTChallenge scenes.

python benchmarks/rerank_quality.py ../shared/data --methods paper default
python benchmarks/rerank_quality.py ../shared/data --dark --methods paper default self-training true-labels

Each scene adapts on 100 frames spread over its first 70%, as `cli rerank --max-frames 100` does, and is scored on
every frame of the rest. It calls the job's own `Adaptation` in this process, so that seeds share the trunk's cache.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import yaml

from detection.adaptation import Adaptation
from detection.crew import Crew, LocalPool
from detection.detectors.base import Pixels, fit
from detection.detectors.loading import load_detector
from detection.errors import DetectionError
from detection.metrics import Curve, Truth
from detection.recipe import METHODS
from detection.shard import Shard
from rayjobs.detect.frozen import load_frozen
from rayjobs.io import storage
from rayjobs.io.box_labels import read_box_labels
from rayjobs.io.detectors import fetch_detector
from rayjobs.io.frames import read_frames
from rayjobs.rerank.sampling import spread
from rayjobs.scan import Machine

SCENES = ["PETS09-S2L1", "MOT16-09", "TUD-Campus"]
ADAPT_SHARE, ADAPT_FRAMES = 0.7, 100
DARK_GAIN, DARK_NOISE = 0.25, 10  # Applied at the input size, where shrinking cannot average the noise away.
SCORE_FLOOR = 0.005


def read_scene(folder: Path, size: int, dark: bool) -> tuple[dict[int, Pixels], dict[int, Truth], list[int]]:
    """Frames and labels at the input size, and which frames are for adapting."""
    (video,) = read_box_labels([str(folder)], "person", "all").files
    cut = int(ADAPT_SHARE * len(video.truths))
    early = spread(range(cut), ADAPT_FRAMES)
    images, truths = {}, {}
    for frame in read_frames(storage.stat(video.location), None, [*early, *range(cut, len(video.truths))]):
        image = fit(frame.pixels, size)
        if dark:
            noise = np.random.default_rng(frame.frame).standard_normal(image.shape, dtype=np.float32)
            image = (image * np.float32(DARK_GAIN) + DARK_NOISE * noise).clip(0, 255).round().astype(np.uint8)
        images[frame.frame] = image
        truths[frame.frame] = video.truths[frame.frame].rescaled(frame.pixels.shape[:2], image.shape[:2])
    return images, truths, early


def run_scene(options: argparse.Namespace, scene: str) -> None:
    saved = fetch_detector(str(options.data / "detectors" / "yolo-fastest-1.1-xl.cfg"))
    images, truths, early = read_scene(options.data / "pedestrians" / scene, saved.spec.size, options.dark)
    train_trunk = options.set.get("train_trunk", False)
    torch.set_num_threads(1)
    detector = load_detector(saved) if train_trunk else load_frozen(saved, Machine(cpus=1, has_gpu=False))
    shard = Shard(detector, train_trunk, cache_bytes=1 << 30)
    shard.frames = images
    crew = Crew(LocalPool([shard]), dict.fromkeys(early, 0))

    def score() -> Curve:
        found = shard.predict(images.keys() - set(early), SCORE_FLOOR)
        return Curve.of(
            (detections.within(images[frame].shape[:2]), truths[frame]) for frame, detections in found.items()
        )

    source = score()
    recall, _ = source.at_threshold(0.4)
    print(f"{scene} source: AP50 {source.ap50():.1f}, {source.false_positives_at(recall)} false at recall {recall:.3f}")
    for method in options.methods:
        gains, false, notes, start = [], [], [], time.process_time()
        for seed in range(options.seeds):
            adaptation = Adaptation(crew, replace(METHODS[method], **options.set), seed)
            try:
                if method == "true-labels":
                    adaptation.supervise({frame: truths[frame] for frame in early})
                elif method == "self-training":
                    adaptation.self_train()
                else:
                    outcome = adaptation.rerank(state := adaptation.start())
                    noisy = ", noisy" if state.is_noisy else ""
                    notes.append(f"{len(state.rounds)} rounds, {outcome.validation_boxes}/{state.source_boxes}{noisy}")
            except DetectionError as error:
                notes.append(str(error)[:60])
                continue
            adapted = score()
            gains.append(adapted.ap50() - source.ap50())
            false.append(adapted.false_positives_at(recall))
        mean = f"{np.mean(gains):+.2f}" if gains else "no model"
        seconds = (time.process_time() - start) / options.seeds
        print(f"  {method}: {mean} {np.round(gains, 1)}, false {false}, {seconds:.0f} CPU s a run {notes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds pedestrians/ and detectors/")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--scenes", nargs="+", default=SCENES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", type=yaml.safe_load, default={}, help="such as '{land: false}'")
    options = parser.parse_args()
    for scene in options.scenes:
        run_scene(options, scene)


if __name__ == "__main__":
    main()
