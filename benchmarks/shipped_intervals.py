"""Calibrates a run's intervals on its validation images and on UCF_CC_50, and writes the model to ship.

    python benchmarks/shipped_intervals.py ../shared/data RUN FILE

The starter weights learnt from those validation images, so they alone would make the intervals too narrow.
"""

import csv
import sys
from pathlib import Path

from PIL import Image

from crowd.counter import Counter
from crowd.intervals import calibrated_width
from crowd.saved import SavedModel, read_model
from rayjobs.io.labels import read_labelled

if __name__ == "__main__":
    data, run, file = map(Path, sys.argv[1:])
    rows = csv.DictReader((run / "validation.csv").read_text().splitlines())
    truth = {row["image"]: people for row in rows if (people := int(row["true_count"]))}
    truth |= {image.image: len(image.points) for image in read_labelled(str(data / "crowd/UCF_CC_50"), "all").images}
    model = read_model(run)
    estimates = Counter(model).estimate_many([Image.open(image) for image in truth])
    errors = [abs(seen.count - people) / seen.spread for seen, people in zip(estimates, truth.values(), strict=True)]
    print(f"Width {(width := calibrated_width(errors)):.3f}, from {len(errors)} images")
    file.write_bytes(SavedModel.pack(model.config, model.arrays(), model.int8_ranges, width).data)
