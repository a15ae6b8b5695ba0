"""Writes 50 labelled frames from the first 70% of a MOTChallenge scene, as a user would label a new camera.

python benchmarks/camera_frames.py ../shared/data/pedestrians/PETS09-S2L1 FRAMES

With --later, it writes every frame of the last 30% instead, to test on.
"""

import argparse
import csv
from pathlib import Path

import av
import numpy as np

from rayjobs.io.labels.heads import HEAD_DEPTH

FRAMES = 50
EARLY_SHARE = 0.7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="holds video.mp4 and gt/gt.txt")
    parser.add_argument("out", type=Path)
    parser.add_argument("--later", action="store_true")
    options = parser.parse_args()
    boxes = np.loadtxt(options.scene / "gt" / "gt.txt", delimiter=",")  # frame, id, left, top, width, height, scored
    last = int(boxes[:, 0].max())
    early = int(EARLY_SHARE * last)
    chosen = set(range(early + 1, last + 1) if options.later else np.linspace(1, early, FRAMES).round())
    options.out.mkdir(parents=True, exist_ok=True)
    with av.open(options.scene / "video.mp4") as video, (options.out / "points.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "x", "y"])
        for number, frame in enumerate(video.decode(video=0), start=1):
            if number in chosen:
                frame.to_image().save(options.out / (name := f"{number:04}.jpg"), quality=92)
                people = boxes[(boxes[:, 0] == number) & (boxes[:, 6] > 0), 2:6]
                rows = [[name, f"{x + width / 2:.1f}", f"{y + HEAD_DEPTH * tall:.1f}"] for x, y, width, tall in people]
                table.writerows(rows or [[name, "", ""]])


if __name__ == "__main__":
    main()
