"""Installs the last commit as a wheel and from git, each into a fresh venv, and counts a photo with each.

    python -m benchmarks.install [PIP_ARGUMENT...]

The arguments go to `pip install`, to choose a build of torch for example. Needs ../shared, and 7 GB of disk for CUDA.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.servers import ROOT, SHARED_DATA

PHOTO = SHARED_DATA / "crowd/ShanghaiTech/part_B_final/test_data/images/IMG_1.jpg"
TOLERANCE = 0.01  # A fresh install may bring a newer engine.


def run(*command: object, cwd: Path, **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=environment, text=True).strip()


def install_and_count(requirement: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        run(sys.executable, "-m", "venv", "venv", cwd=home)
        run(home / "venv/bin/pip", "install", "--quiet", "--no-compile", requirement, *sys.argv[1:], cwd=home)
        # With a cache of its own, it cannot lean on a model that the checkout has converted.
        return float(run(home / "venv/bin/cli", "count", PHOTO, cwd=home, XDG_CACHE_HOME=str(home / "cache")))


if __name__ == "__main__":
    expected = float(run(sys.executable, "-m", "cli", "count", PHOTO, cwd=ROOT))
    from_git = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT)}"
    with tempfile.TemporaryDirectory() as wheels:
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", from_git, cwd=Path(wheels))
        (wheel,) = Path(wheels).glob("*.whl")
        for name, requirement in ((f"The wheel ({wheel.stat().st_size / 1e6:.1f} MB)", wheel), ("Git", from_git)):
            start = time.perf_counter()
            counted = install_and_count(requirement)
            print(f"{name}: {counted} people, the checkout {expected}; {time.perf_counter() - start:.0f} s", flush=True)
            if abs(counted - expected) > TOLERANCE * expected:
                sys.exit("The counts differ")
