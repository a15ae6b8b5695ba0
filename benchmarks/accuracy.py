"""The model card's figures, each through the whole `cli count` command with default settings.

    python -m benchmarks.accuracy [--model M] [splits] [engines] [sizes] [nobody] [cameras]

None of these pictures was trained on.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.inputs import PARTS, PHOTOS, SCENES, at_size
from benchmarks.shipped_data import photos_of_nobody_left_out
from rayjobs.io.labels import read_labelled
from rayjobs.io.tables import read_parquet
from tests.servers import SHARED_DATA

ENLARGED, MOSAICS = 64, 8
UNSEEN_NOBODY = ("formats/coco/000000403013.jpg", "video/video_270.mov", "video/chrome57.webm")


class Bench:
    def __init__(self, model: str, scratch: Path) -> None:
        self._model, self._scratch = model, scratch
        self._truth = {
            part: {Path(image.image).name: len(image.points) for image in read_labelled(str(folder), "test").images}
            for part, folder in PARTS.items()
        }

    def _count(self, *arguments: object) -> pa.Table:
        out = tempfile.mkdtemp(dir=self._scratch)
        command = ["count", *map(str, arguments), "--model", self._model, "--out", out]
        subprocess.run([sys.executable, "-m", "cli", *command], check=True, capture_output=True)
        return read_parquet(f"{out}/counts.parquet")

    def _photos(self, name: str, truth: dict[str, int], *arguments: object) -> None:
        rows = self._count(*arguments)
        _show(name, rows, np.array([truth[Path(source).name] for source in rows["source"].to_pylist()]))

    def splits(self) -> None:
        for part, photos in PHOTOS.items():
            self._photos(f"Part {part}", self._truth[part], photos[0].parent)

    def engines(self) -> None:
        for part, photos in PHOTOS.items():
            self._photos(f"Part {part} in fp32", self._truth[part], photos[0].parent, "--engine", "openvino-fp32")

    def sizes(self) -> None:
        photos, truth = PHOTOS["B"], self._truth["B"]
        self._photos(f"{ENLARGED} of Part B", truth, *photos[:ENLARGED])
        self._photos("Enlarged four times", truth, *at_size(photos[:ENLARGED], self._scratch / "large", (4096, 3072)))
        totals = {}
        for number in range(MOSAICS):
            tiles, mosaic = photos[16 * number : 16 * number + 16], Image.new("RGB", (4096, 3072))
            for at, tile in enumerate(tiles):
                mosaic.paste(Image.open(tile), (at % 4 * 1024, at // 4 * 768))
            mosaic.save(self._scratch / (name := f"mosaic-{number}.jpg"), quality=90)
            totals[name] = sum(truth[tile.name] for tile in tiles)
        self._photos("4 x 4 mosaics", totals, *(self._scratch / name for name in totals))

    def nobody(self) -> None:
        for colour in ("black", "grey", "white"):
            Image.new("RGB", (3840, 2160), colour).save(file := self._scratch / f"{colour}.png")
            print(f"A {colour} 4K frame: {self._count(file)['count'][0].as_py():.3f}")
        unseen = [*map(SHARED_DATA.joinpath, UNSEEN_NOBODY), *load_sample_images().filenames]
        for name, files in (("COCO photos", photos_of_nobody_left_out(SHARED_DATA)), ("other pictures", unseen)):
            counts = self._count(*files)["count"].to_numpy()
            print(f"{len(counts)} {name} of nobody: mean {counts.mean():.2f}, most {counts.max():.2f}")

    def cameras(self) -> None:
        for scene in (SCENES / "PETS09-S2L1", SCENES / "TUD-Campus"):
            boxes = np.loadtxt(scene / "gt/gt.txt", delimiter=",")
            rows = self._count(scene / "video.mp4", "--fps", "all")
            _show(scene.name, rows, np.bincount(boxes[boxes[:, 6] > 0, 0].astype(int) - 1, minlength=len(rows)))


def _show(name: str, rows: pa.Table, true: np.ndarray) -> None:
    count, low, high, scale = (rows[column].to_numpy() for column in ("count", "count_low", "count_high", "scale"))
    errors = count - true
    print(
        f"{name}: MAE {np.abs(errors).mean():.2f}, RMSE {np.sqrt((errors**2).mean()):.1f}, "
        f"mean error {np.abs(errors / true).mean():.1%}, total {errors.sum() / true.sum():+.1%}; "
        f"intervals hold {((low <= true) & (true <= high)).mean():.1%}, {(high - low).mean():.1f} wide; "
        f"scales {scale.min():.2f} to {scale.max():.2f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="fast")
    parser.add_argument("measures", nargs="*", default=["splits", "engines", "sizes", "nobody", "cameras"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.model, Path(folder))
        for measure in options.measures:
            getattr(bench, measure)()
