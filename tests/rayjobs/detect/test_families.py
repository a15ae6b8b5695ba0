"""Faster R-CNN and DETR, small and untrained. `benchmarks/rerank_families.py` runs trained ones."""

import numpy as np
import pytest
import torch
from torchvision.models import get_model, get_model_weights

from detection.augment import Lesson
from detection.boxes import as_boxes, iou, matched_scores
from detection.crew import Crew, Fit, LocalPool
from detection.detectors.base import Targets
from detection.detectors.loading import load_detector
from detection.shard import Shard
from rayjobs.errors import JobError
from rayjobs.io.detectors import fetch_detector, is_detector

MOBILE = "fasterrcnn_mobilenet_v3_large_fpn"
IMAGE = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8).repeat(16, 0).repeat(16, 1)
TENSOR = torch.tensor(IMAGE).permute(2, 0, 1) / 255


@pytest.fixture(scope="module")
def rcnn(tmp_path_factory):
    torch.manual_seed(0)
    network = get_model(MOBILE, weights=None, weights_backbone=None, num_classes=91, min_size=64, box_score_thresh=0)
    network.roi_heads.detections_per_img = 10_000
    with torch.no_grad():
        for _ in range(3):  # Sets the norms' statistics, without which the features vanish.
            network.backbone(torch.randn(2, 3, 64, 96))
    path = tmp_path_factory.mktemp("hub") / "checkpoints" / get_model_weights(MOBILE).DEFAULT.url.rpartition("/")[2]
    path.parent.mkdir()
    torch.save(network.state_dict(), path)
    return network.eval(), path


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    sizes = {
        f"{side}coder_{name}": 16 if name == "ffn_dim" else 1 for side in ("en", "de") for name in ("layers", "ffn_dim")
    }
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    labels = {0: "car", 1: "person"}
    config = DetrConfig(backbone_config=backbone, d_model=32, num_queries=6, id2label=labels, init_std=0.1, **sizes)
    network, folder = DetrForObjectDetection(config), tmp_path_factory.mktemp("detr")
    network.save_pretrained(folder)
    return network.eval(), folder


def test_faster_rcnn_finds_what_torchvision_finds(rcnn):
    network, path = rcnn
    ours = load_detector(fetch_detector(str(path), "car", 96)).detect(IMAGE, 0)
    with torch.no_grad():
        theirs = network([TENSOR])[0]
    cars = theirs["labels"] == 3
    assert ours.scores[0] == pytest.approx(theirs["scores"][cars][0].item(), abs=1e-6)
    assert iou(theirs["boxes"][cars].numpy()[:1], ours.boxes).max() > 0.999


def test_torchvisions_own_weights_come_from_its_cache(rcnn, monkeypatch):
    monkeypatch.setattr(torch.hub, "_hub_dir", str(rcnn[1].parent.parent))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("it is in the cache"))
    by_name, by_file = (
        load_detector(fetch_detector(model, size=96)).detect(IMAGE, 0) for model in (MOBILE, str(rcnn[1]))
    )
    assert len(by_name) and np.allclose(by_name.scores, by_file.scores)


def test_a_pickled_model_is_not_loaded(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pt")
    with pytest.raises(JobError, match="unsafe to load"):
        fetch_detector(str(tmp_path / "whole.pt"))


def test_detr_scores_as_transformers_does(detr):
    network, folder = detr
    assert is_detector(str(folder))
    ours = load_detector(fetch_detector(str(folder), size=96))
    with torch.no_grad():
        boxes, scores = ours.candidates(ours.encode(IMAGE))
        mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        theirs = network(((TENSOR - mean) / spread)[None])
    torch.testing.assert_close(scores, theirs.logits[0].softmax(-1)[:, 1], atol=1e-4, rtol=1e-3)
    torch.testing.assert_close((boxes[:, 0] + boxes[:, 2]) / 2, 96 * theirs.pred_boxes[0, :, 0], atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(("family", "train_trunk"), [("rcnn", False), ("rcnn", True), ("detr", False), ("detr", True)])
def test_a_family_learns_describes_boxes_and_shifts_its_scores(family, train_trunk, request):
    shard = Shard(load_detector(fetch_detector(str(request.getfixturevalue(family)[1]), size=96)), train_trunk, 1 << 24)
    shard.frames = {0: IMAGE, 1: IMAGE[::-1]}
    crew, source = Crew(LocalPool([shard]), {0: 0, 1: 0}), shard.weights()
    box = shard.predict([0], 0)[0].boxes[:1]
    assert np.isfinite(shard.features({0: box})[0]).all()

    def score():
        return matched_scores(box, shard.predict([0], 0)[0], 0.3)[0]

    before = score()
    crew.load(None, score_shift=1.0)
    assert score() / (1 - score()) == pytest.approx(np.e * before / (1 - before), rel=1e-3)
    crew.load(None)
    lessons = {0: Lesson(Targets(box, ignored=as_boxes([0, 0, 5, 5]))), 1: Lesson(Targets())}
    fit = Fit(steps=2, batch=2, learning_rate=1e-6, location_weight=1, augmentation="none")
    first, second = (crew.fine_tune(lessons, fit, [0], lambda _: None) for _ in range(2))
    assert second < first
    changed = {name for name, values in shard.weights().items() if not np.array_equal(values, source[name])}
    assert any("backbone" in name for name in changed) == train_trunk
    assert any(name.startswith("rpn") for name in changed) == (train_trunk and family == "rcnn")
