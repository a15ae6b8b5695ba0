import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.boxes import Detections, as_boxes, matched_scores, merge
from detection.errors import DetectionError
from detection.metrics import Curve, Truth, judge

A, B, FAR = [0, 0, 10, 20], [30, 0, 40, 20], [100, 100, 110, 120]


def found(*rows):
    return Detections(as_boxes([box for box, _ in rows]), np.array([score for _, score in rows], np.float32))


def random_frame(rng):
    corners = rng.uniform(0, 200, (rng.integers(0, 9), 2))
    true = as_boxes(np.hstack([corners, corners + rng.uniform(15, 60, corners.shape)]))
    guesses = np.vstack([true, true[::2]])
    guesses = as_boxes(guesses + rng.uniform(-7, 7, guesses.shape))
    crowds = int(len(true) > 4)
    return Detections(guesses, rng.random(len(guesses), np.float32)), Truth(true[crowds:], crowds=true[:crowds])


def coco_ap50(frames):
    def entry(image, box, **more):
        size = box[2:] - box[:2]
        return {"image_id": image, "category_id": 1, "bbox": [*box[:2], *size], "area": size.prod(), **more}

    labels = [
        entry(image, box, iscrowd=crowd)
        for image, (_, truth) in enumerate(frames)
        for crowd, boxes in enumerate([truth.boxes, truth.crowds])
        for box in boxes
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(frames))],
        "categories": [{"id": 1}],
        "annotations": [label | {"id": number} for number, label in enumerate(labels, start=1)],
    }
    coco.createIndex()
    results = [
        entry(image, box, score=score)
        for image, (each, _) in enumerate(frames)
        for box, score in zip(each.boxes, each.scores, strict=True)
    ]
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1]


@pytest.mark.parametrize("seed", range(4))
def test_ap50_is_that_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    frames = [random_frame(rng) for _ in range(25)]
    assert 20 < Curve.of(frames).ap50() == pytest.approx(coco_ap50(frames), abs=1e-6)


@pytest.mark.parametrize(
    ("truth", "verdicts"),
    [
        pytest.param(Truth(as_boxes(A)), [1, 0, 0], id="a duplicate is wrong"),
        pytest.param(Truth(as_boxes(A), ignored=as_boxes(B)), [1, 0, -1], id="an ignored box excuses"),
        pytest.param(Truth(crowds=as_boxes([0, 0, 25, 99])), [-1, -1, 0], id="a crowd excuses many"),
        pytest.param(Truth(ignored=as_boxes([0, 0, 25, 99])), [0, 0, 0], id="a large ignored box is no crowd"),
        pytest.param(Truth(), [0, 0, 0], id="nobody"),
    ],
)
def test_verdicts(truth, verdicts):
    assert judge(found((A, 0.9), (A, 0.8), (B, 0.7)), truth).tolist() == verdicts


def test_figures_of_a_curve_worked_by_hand():
    busy = found((A, 0.9), (FAR, 0.8), (B, 0.7), (FAR, 0.2)), Truth(as_boxes([A, B, [60, 0, 70, 9], [80, 0, 90, 9]]))
    curve = Curve.of([busy] + [(found(), Truth())] * 8)
    # One false positive in nine frames is over five of the nine rates.
    assert curve.log_average_miss_rate() == pytest.approx(100 * 0.75 ** (5 / 9) * 0.5 ** (4 / 9))
    assert [curve.false_positives_at(recall) for recall in (0.25, 0.5, 0.75)] == [0, 1, None]
    assert curve.at_threshold(0.4) == (0.5, 1)
    assert curve.at_threshold(curve.threshold_for(1 / 9)) == (0.5, 1)
    with pytest.raises(DetectionError, match="never makes"):
        curve.threshold_for(1)


def test_finding_nothing_scores_nothing_and_no_labels_are_refused():
    curve = Curve.of([(found(), Truth(as_boxes(A)))])
    assert (curve.ap50(), curve.log_average_miss_rate(), curve.at_threshold(0.4)) == (0, 100, (0, 0))
    with pytest.raises(DetectionError, match="no scored box"):
        Curve.of([(found((A, 0.9)), Truth())])


def test_a_box_takes_the_score_of_its_best_overlap_or_zero():
    again = found(([2, 0, 12, 20], 0.9), (A, 0.5), ([36, 0, 46, 20], 0.8))
    assert matched_scores(as_boxes([A, B]), again, 0.3).tolist() == [0.5, 0]
    assert matched_scores(as_boxes([A]), found(), 0.3).tolist() == [0]


def test_merging_averages_what_both_looks_saw_and_keeps_the_rest():
    merged = merge(found((A, 0.75)), found((B, 0.5), ([2, 0, 12, 20], 0.25)), 0.45)
    assert (merged.boxes.tolist(), merged.scores.tolist()) == ([[0.5, 0, 10.5, 20], B], [0.75, 0.5])
