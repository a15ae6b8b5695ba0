"""Short adaptations of DETR and of a Faster R-CNN on TUD-Campus, to show that they run from start to end.

    python -m benchmarks.rerank_families [detr] [faster-rcnn]

The Faster R-CNN is trained here from nothing, briefly, on the very frames that it then adapts to. It is no detector
to use, and neither run measures a gain.
"""

import sys
import tempfile
from pathlib import Path

import torch
from torchvision.models import get_model

from detection.detectors.base import fit
from rayjobs.io import storage
from rayjobs.io.box_labels import read_box_labels
from rayjobs.io.frames import read_frames
from rayjobs.rerank import RerankJob, rerank
from tests.servers import SHARED_DATA

SCENE = SHARED_DATA / "pedestrians" / "TUD-Campus"
RCNN_SIZE, RCNN_STEPS = 160, 300


def train_faster_rcnn(file: Path) -> None:
    torch.manual_seed(0)
    (video,) = read_box_labels([str(SCENE)], "person", "all").files
    examples = []
    for frame in read_frames(storage.stat(video.location), None):
        image = fit(frame.pixels, RCNN_SIZE)
        boxes = torch.tensor(video.truths[frame.frame].rescaled(frame.pixels.shape[:2], image.shape[:2]).boxes)
        target = {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.long)}
        examples.append((torch.tensor(image).permute(2, 0, 1) / 255, target))
    options = {"weights_backbone": None, "max_size": RCNN_SIZE, "box_batch_size_per_image": 24}
    network = get_model("fasterrcnn_mobilenet_v3_large_fpn", weights=None, num_classes=2, **options)
    optimiser = torch.optim.Adam(network.parameters(), 3e-4, fused=True)
    for batch in torch.randint(len(examples), (RCNN_STEPS, 2)):
        optimiser.zero_grad()
        sum(network(*zip(*(examples[index] for index in batch), strict=True)).values()).backward()
        optimiser.step()
    torch.save(network.state_dict(), file)


def main(family: str, scratch: Path) -> None:
    model, size, short = "facebook/detr-resnet-50", 320, {"steps": 5, "final_steps": 5, "promote": 2}
    if family == "faster-rcnn":
        train_faster_rcnn(file := scratch / "faster-rcnn.pth")
        model, size, short = str(file), RCNN_SIZE, short | {"seed_score": 0.45, "batch": 2}
    job = RerankJob(inputs=(str(SCENE),), model=model, size=size, max_frames=10, out=str(scratch / "run"), set=short)
    print(family, rerank(job), (scratch / "run" / "rounds.csv").read_text(), sep="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["detr", "faster-rcnn"]:
        with tempfile.TemporaryDirectory() as folder:
            main(name, Path(folder))
