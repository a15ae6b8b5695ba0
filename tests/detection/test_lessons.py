import numpy as np
import pytest

from detection.augment import Lesson, strong_view
from detection.boxes import as_boxes
from detection.clusters import Clustered
from detection.detectors.base import Targets
from detection.errors import DetectionError
from detection.pseudo_labels import final_lessons, round_lessons
from detection.recipe import METHODS, Recipe
from detection.state import Round, State


def clustered(scores, clusters, distances):
    """Boxes side by side in frame 0, each known by its left edge."""
    boxes = as_boxes([[left, 0, left + 0.5, 1] for left in range(len(scores))])
    return Clustered(np.zeros(len(scores), int), boxes, np.float32(scores), np.array(clusters), np.float32(distances))


def kinds(lesson):
    return {kind: boxes[:, 0].tolist() for kind, boxes in vars(lesson.targets).items()}


def test_the_papers_method_has_the_papers_constants():
    paper = METHODS["paper"]
    constants = paper.min_score, paper.clusters, paper.seed_score, paper.match_iou, paper.promote, paper.threshold
    assert constants == (0.1, 100, 0.95, 0.3, 3, 0.4)
    assert not (paper.second_look or paper.final_steps or paper.land)


@pytest.mark.parametrize(
    "wrong", [{"threshold": 1.0}, {"promote": 0}, {"learning_rate": float("nan")}, {"final_steps": -1}]
)
def test_a_constant_out_of_range_is_named(wrong):
    with pytest.raises(DetectionError, match=next(iter(wrong))):
        Recipe(**wrong)


def test_a_box_is_what_its_cluster_is_unless_it_is_an_outlier():
    boxes = clustered([0.2, 0.9, 0.9, 0.9, 0.99, 0.1], [0, 0, 0, 0, 1, 1], [1, 1, 1, 5, 1, 3])
    lessons = round_lessons(boxes, [0, 1], np.array([True, False]), sigmas=1)
    assert kinds(lessons[0]) == {"positive": [0, 1, 2], "negative": [4, 5], "ignored": [3]}
    assert kinds(lessons[1]) == {"positive": [], "negative": [], "ignored": []}


@pytest.mark.parametrize(
    ("is_noisy", "expected"),
    [
        (False, {"positive": [0, 1], "negative": [5], "ignored": [2, 3, 4]}),
        (True, {"positive": [0, 1, 2, 3, 4], "negative": [], "ignored": [5]}),
    ],
)
def test_final_labels_follow_the_ranking_not_the_sources_scores(is_noisy, expected):
    boxes = clustered([0.9, 0.5, 0.8, 0.45, 0.2, 0.3], [0, 0, 1, 2, 2, 1], [1] * 6)
    state = State([0], [1], 1, is_noisy, boxes, [Round([0], [0.9, 0.02, 0.3], 1, 0, 0)])
    assert kinds(final_lessons(state, Recipe(final_share=0.5))[0]) == expected


def test_boxes_stay_on_their_objects_through_strong_augmentation():
    image, box = np.full((120, 200, 3), 40, np.uint8), as_boxes([60, 30, 90, 90])
    image[30:90, 60:90] = (255, 0, 0)
    pasted = 0
    for seed in range(20):
        view, targets = strong_view(image, Lesson(Targets(box), box), np.random.default_rng(seed))
        is_red = view[..., 0] > view[..., 1].astype(int) + 55
        outside = is_red.copy()
        for left, top, right, bottom in np.vstack([targets.positive, targets.ignored]).round().astype(int):
            outside[max(top - 1, 0) : max(bottom + 1, 0), max(left - 1, 0) : max(right + 1, 0)] = False
        assert not outside.any()
        assert all(is_red[int(y), int(x)] for x, y in (targets.positive[:, :2] + targets.positive[:, 2:]) / 2)
        pasted += len(targets.positive) - 1
    assert pasted > 20
