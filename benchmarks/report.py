"""Times `cli report` on a million rows, and checks that the page shows every true peak.

python benchmarks/report.py [--rows N] [--cameras N] [--keep DIR]

The rows are made up: each camera has a daily rhythm, two zones, a one-frame spike, a black hour and a gap.
"""

import argparse
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from rayjobs.answers.columns import timestamps
from rayjobs.io.tables import write_parquet

START_S = 1_751_241_600  # 30 June 2025.
STEP_S = 10
FRAMES_A_FILE = 360


def write_tables(folder: Path, rows: int, cameras: int) -> dict[str, float]:
    """Returns the peak of each camera and zone, by its chart's title."""
    random = np.random.default_rng(0)
    camera, step = np.divmod(np.arange(rows), rows // cameras)
    share = step / (rows // cameras)
    seconds = START_S + STEP_S * step * np.where(share > 0.7, 1.05, 1)
    people = random.gamma(30, (1.1 - np.cos(seconds / 86_400 * 2 * np.pi)) * (2 + camera % 7)).round(3)
    people[np.flatnonzero(step == 0) + random.integers(0, rows // cameras // 3, camera[-1] + 1)] = 1400 + np.unique(
        camera
    )
    is_black = (share > 0.4) & (share < 0.42)
    file, frame = np.divmod(step, FRAMES_A_FILE)
    names = np.char.add("camera-", np.char.zfill(camera.astype(str), 4))
    place = {
        "source": np.char.add(np.char.add("/footage/", names), np.char.mod("/%06d.mp4", file)),
        "frame": frame,
        "time_s": frame * float(STEP_S),
    }
    context = {"camera": names, "captured_at": timestamps(seconds, "UTC"), "feed": np.where(is_black, "black", "live")}
    write_parquet(
        str(folder / "counts.parquet"), pa.table(place | {"count": people, "status": ["ok"] * rows} | context)
    )
    parts = {"gate": 0.25, "square": 0.75}
    zones = [pa.table(place | {"zone": [name] * rows, "count": people * part}) for name, part in parts.items()]
    write_parquet(str(folder / "zones.parquet"), pa.concat_tables(zones))
    tops = np.maximum.reduceat(people, np.flatnonzero(step == 0))
    titles = {"": 1} | {f" · {name}": part for name, part in parts.items()}
    return {f"camera-{one:04}{title}": top * part for one, top in enumerate(tops) for title, part in titles.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cameras", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="leave the tables and the page in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        peaks = write_tables(folder, arguments.rows // arguments.cameras * arguments.cameras, arguments.cameras)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cli", "report", folder], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        page = (folder / "report.html").read_text()
    labels = re.findall(r'<svg [^>]*aria-label="([^"]*)".*?class="mark"[^>]*>([^<]*)', page)
    marked = sum(label == f"{peaks[title]:,.1f}" for title, label in labels)
    memory_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{arguments.rows:,} counts and twice as many zone rows from {arguments.cameras} cameras:")
    print(f"{seconds:.1f} s, {len(page.encode()) / 1e6:.2f} MB, {memory_gb:.2f} GB of memory")
    print(f"{len(labels)} timelines for {len(peaks)} series; {marked} mark their true peak")


if __name__ == "__main__":
    main()
