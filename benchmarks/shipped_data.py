"""Writes what the shipped weights learn from besides ShanghaiTech.

    python benchmarks/shipped_data.py ../shared/data OUT

OUT gets frames of MOT16-09, four fifths of the COCO photos of nobody, and drawn patterns.
"""

import argparse
import csv
import shutil
import string
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from rayjobs.io.labels.heads import HEAD_DEPTH

FRAME_STEP = 8
FRAME_SCALE = 0.5  # Which makes the heads about as large as the nearer ones of Part B.
PEOPLE_CLASSES = (1, 2, 7)  # MOTChallenge's pedestrians, riders and people who stand or sit still.
LEAST_VISIBLE = 0.2
PATTERNS_OF_A_KIND = 14
SIZE = (768, 576)


def write_frames(scene: Path, out: Path) -> None:
    boxes = np.loadtxt(scene / "gt/gt.txt", delimiter=",")  # frame, id, left, top, width, height, scored, class, seen
    boxes = boxes[np.isin(boxes[:, 7], PEOPLE_CLASSES) & (boxes[:, 8] >= LEAST_VISIBLE)]
    out.mkdir(parents=True)
    with av.open(scene / "video.mp4") as video, (out / "points.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "x", "y"])
        for number, frame in enumerate(video.decode(video=0), start=1):
            if number % FRAME_STEP == 1:
                picture = frame.to_image().reduce(round(1 / FRAME_SCALE))
                picture.save(out / (name := f"{number:04}.jpg"), quality=88)
                for x, y, width, tall in boxes[boxes[:, 0] == number, 2:6] * FRAME_SCALE:
                    head = np.clip((x + width / 2, y + HEAD_DEPTH * tall), 0, np.subtract(picture.size, 1))
                    table.writerow([name, *head.round(1)])


def plain(random: np.random.Generator) -> Image.Image:
    """Black, white or any colour, flat or shaded, clean or with a sensor's noise."""
    corners = random.integers(0, 256, (*[random.choice([1, 1, 2])] * 2, 3)) * random.choice([0, 0.1, 1, 1, 255])
    shade = Image.fromarray(corners.clip(0, 255).astype(np.uint8)).resize(SIZE, Image.Resampling.BILINEAR)
    noise = random.normal(0, random.choice([0, 0, 3, 15, 50]), (*SIZE[::-1], 3))
    return Image.fromarray((np.asarray(shade) + noise).clip(0, 255).astype(np.uint8))


def pebbles(random: np.random.Generator) -> Image.Image:
    """Overlapping shaded blobs, like gravel or leaves, which are the size of heads."""
    picture, radius = Image.new("RGB", SIZE), random.uniform(2.5, 14)
    tint, draw = random.uniform(0.5, 1, 3) ** random.uniform(0, 2), ImageDraw.Draw(picture)
    for _ in range(int(1.2 * SIZE[0] * SIZE[1] / radius**2)):
        centre, radii = random.uniform(0, SIZE), radius * random.lognormal(0, 0.35, 2)
        colour = random.uniform(40, 255) * tint * random.uniform(0.9, 1.1, 3)
        for shrink, light in ((1, 0.3), (0.85, 0.75), (0.55, 1)):
            box = [*(centre - radii * shrink), *(centre + radii * shrink)]
            draw.ellipse(box, tuple((colour * light).clip(0, 255).astype(int)))
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(0.4, 1.2)))


def text(random: np.random.Generator) -> Image.Image:
    paper = int(random.choice([0, 30, 220, 255]))
    picture, size = Image.new("RGB", SIZE, (paper,) * 3), int(random.uniform(3, 7) ** 2)
    letters = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 20 + ".,")
    lines = "\n".join("".join(random.choice(letters, 200)) for _ in range(SIZE[1] // size))
    ImageDraw.Draw(picture).multiline_text((4, 4), lines, (255 - paper,) * 3, ImageFont.load_default(size))
    return picture


def photos_of_nobody_left_out(data: Path) -> list[Path]:
    return sorted((data / "crowd/no_people").glob("*.jpg"))[::5]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    write_frames(options.data / "pedestrians/MOT16-09", options.out / "street")
    (learnt := options.out / "no_people").mkdir()
    for photo in {*(options.data / "crowd/no_people").glob("*.jpg")} - {*photos_of_nobody_left_out(options.data)}:
        shutil.copyfile(photo, learnt / photo.name)
    random = np.random.default_rng(0)
    for index in range(PATTERNS_OF_A_KIND):
        for kind in (plain, pebbles, text)[: 3 - index % 2]:
            kind(random).save(learnt / f"{kind.__name__}-{index}.jpg", quality=80)


if __name__ == "__main__":
    main()
