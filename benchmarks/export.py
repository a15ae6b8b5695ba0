"""How closely ONNX Runtime, on the exported model, follows torch on a real photo at three sizes.

python benchmarks/export.py ../shared/data/crowd/ShanghaiTech/part_B_final/test_data/images/IMG_2.jpg [--model M]
"""

import argparse

import numpy as np
from PIL import Image

from crowd.export import check_against_torch, to_onnx
from rayjobs.io.models import fetch_model

SIZES = ((501, 375), (1024, 768), (1920, 1080))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--model", default="fast")
    arguments = parser.parse_args()
    saved, photo = fetch_model(arguments.model), Image.open(arguments.photo).convert("RGB")
    for check in check_against_torch(saved, to_onnx(saved), [np.asarray(photo.resize(size)) for size in SIZES]):
        counts = f"torch {check.torch_count:.5f}, ONNX Runtime {check.onnx_count:.5f}"
        print(f"{check.width}x{check.height}: {counts}, {check.difference:.5%} apart")


if __name__ == "__main__":
    main()
