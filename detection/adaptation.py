"""Box Re-Ranking from first boxes to final weights, and the two baselines that it is measured against."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from detection.augment import Lesson
from detection.boxes import Detections, areas, merge
from detection.clusters import Flags, by_frame, cluster_boxes
from detection.crew import Crew, Fit
from detection.detectors.base import Targets
from detection.errors import DetectionError
from detection.metrics import Truth
from detection.pseudo_labels import final_lessons, round_lessons
from detection.recipe import Recipe
from detection.shard import Weights
from detection.state import Round, State

SAME_OBJECT_IOU = 0.45
MAX_SCORE_SHIFT = 4.0  # In log-odds.
LANDING_HALVINGS = 14


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    validation_boxes: int | None = None
    score_shift: float = 0.0


@dataclass(frozen=True)
class Adaptation:
    crew: Crew
    recipe: Recipe
    seed: int = 0
    on_step: Callable[[str, int, int], None] = lambda phase, done, total: None

    def start(self) -> State:
        """Run the source detector, and cluster its boxes."""
        recipe, frames = self.recipe, sorted(self.crew.owners)
        if len(frames) < 2:
            raise DetectionError("re-ranking needs at least two frames, one to train on and one to validate")
        number = min(len(frames) - 1, max(1, round(recipe.validation_share * len(frames))))
        validation = [frames[int((index + 0.5) * len(frames) / number)] for index in range(number)]
        training = sorted(set(frames) - set(validation))
        self.crew.load(None)
        found, is_noisy = self._initial_boxes(training)
        if not any(map(len, found.values())):
            raise DetectionError(
                f"the detector finds no box over {recipe.min_score:g} in {len(training)} frames, so there is nothing "
                "to re-rank: check the label and the input size"
            )
        source_boxes = self.crew.count(validation, recipe.threshold)
        if not source_boxes:
            raise DetectionError(
                f"the detector finds no box over {recipe.threshold:g} in {len(validation)} validation frames, so "
                "there is no number to align with: give more frames, or a lower threshold"
            )
        return State(training, validation, source_boxes, is_noisy, cluster_boxes(self.crew, found, recipe, self.seed))

    def _initial_boxes(self, frames: list[int]) -> tuple[dict[int, Detections], bool]:
        """Also whether the frames are noisy: blur costs a detector some boxes, unless noise was hiding more."""
        first = self.crew.gather("predict", frames, self.recipe.min_score)
        if not self.recipe.second_look:
            return first, False
        second = self.crew.gather("second_look", frames, self.recipe.min_score)
        plain, blurred = (
            sum(len(each.over(self.recipe.threshold)) for each in look.values()) for look in (first, second)
        )
        if blurred > plain:
            return second, True
        return {frame: merge(first[frame], second[frame], SAME_OBJECT_IOU) for frame in frames}, False

    def rerank(self, state: State, on_round: Callable[[State], None] = lambda state: None) -> Outcome:
        """Go on from a state, which is updated in place, to an aligned model."""
        self.crew.load(state.weights)
        while not state.is_aligned:
            self._run_round(state, self._next_positive(state))
            on_round(state)
        weights = state.weights
        if self.recipe.final_steps:
            weights = self._final_fit(final_lessons(state, self.recipe))
        if self.recipe.land:
            return self._land(state, weights)
        boxes = self.crew.count(state.validation, self.recipe.threshold)
        if boxes < state.source_boxes:
            raise _unaligned("the final fit", boxes, state, "set land to true, in a new folder")
        return Outcome(weights, boxes)

    def _next_positive(self, state: State) -> Flags:
        recipe = self.recipe
        if not state.rounds:
            scores = state.boxes.means(state.boxes.scores)
            if scores.max() <= recipe.seed_score:
                raise DetectionError(
                    f"no seed cluster: the best mean score is {scores.max():.3f}, not over {recipe.seed_score:g}. "
                    "If its boxes are right, lower seed_score; if not, start from a stronger detector"
                )
            return scores > recipe.seed_score
        last = state.rounds[-1]
        positive = state.positive_in(last)
        if positive.all():
            advice = "raise steps, in a new folder"
            raise _unaligned("with every cluster positive, the model", last.validation_boxes, state, advice)
        if len(state.rounds) >= recipe.max_rounds:
            raise _unaligned(f"round {len(state.rounds)}", last.validation_boxes, state, "raise max_rounds to go on")
        # Clusters that no re-predicted box matches all score zero, and then the source's score decides.
        ranking = np.lexsort((-state.boxes.means(state.boxes.scores), -np.array(last.scores), positive))
        positive[ranking[: recipe.promote]] = True
        return positive

    def _run_round(self, state: State, positive: Flags) -> None:
        recipe, start, number = self.recipe, time.monotonic(), len(state.rounds) + 1
        lessons = round_lessons(state.boxes, state.training, positive, recipe.outlier_sigmas)
        fit = Fit(
            steps=recipe.steps,
            batch=recipe.batch,
            learning_rate=recipe.learning_rate,
            location_weight=recipe.location_weight,
            augmentation=recipe.augmentation,
        )
        phase = f"Round {number}"
        loss = self.crew.fine_tune(lessons, fit, (self.seed, number), lambda done: self.on_step(phase, done, fit.steps))
        rescored = self.crew.gather("rescore", by_frame(state.boxes.frames, state.boxes.boxes), recipe.match_iou)
        scores = state.boxes.means(np.concatenate(list(rescored.values())))
        boxes = self.crew.count(state.validation, recipe.threshold)
        state.weights = self.crew.weights()
        seconds = time.monotonic() - start
        state.rounds.append(Round(np.flatnonzero(positive).tolist(), scores.tolist(), boxes, loss, seconds))

    def _final_fit(self, lessons: Mapping[int, Lesson]) -> Weights:
        """From the source's weights: those of the rounds have spent long learning that real objects are background."""
        recipe = self.recipe
        if not recipe.final_steps:
            raise DetectionError("this method is one final fit, so final_steps must be more than 0")
        fit = Fit(
            steps=recipe.final_steps,
            batch=recipe.batch,
            learning_rate=recipe.final_learning_rate,
            location_weight=recipe.final_location_weight,
            augmentation=recipe.final_augmentation,
            graded=recipe.final_graded,
            decays=True,
        )
        self.crew.load(None)
        self.crew.fine_tune(lessons, fit, (self.seed, 0), lambda done: self.on_step("Final fit", done, fit.steps))
        return self.crew.weights()

    def _land(self, state: State, weights: Weights) -> Outcome:
        """Search for the shift of all scores that gives the source's box number."""

        def count(shift: float) -> int:
            self.crew.load(weights, shift)
            return self.crew.count(state.validation, self.recipe.threshold)

        low, high = -MAX_SCORE_SHIFT, MAX_SCORE_SHIFT
        if (boxes := count(high)) < state.source_boxes:
            raise _unaligned("the final fit", boxes, state, "lower final_learning_rate, in a new folder")
        for _ in range(LANDING_HALVINGS):
            middle = (low + high) / 2
            boxes = count(middle)
            low, high = (middle, high) if boxes < state.source_boxes else (low, middle)
            if boxes == state.source_boxes:
                break
        boxes = count(high)
        return Outcome(self.crew.weights(), boxes, high)

    def self_train(self) -> Outcome:
        """The plain baseline: every box over the threshold is positive, and all else is background."""
        self.crew.load(None)
        found = self.crew.gather("predict", list(self.crew.owners), self.recipe.threshold)
        return self.supervise({frame: Truth(detections.boxes) for frame, detections in found.items()})

    def supervise(self, truths: Mapping[int, Truth]) -> Outcome:
        """Fine-tune on given boxes, in the pixels of the frames as the shards hold them."""
        lessons = {}
        for frame, truth in truths.items():
            positive = truth.boxes[areas(truth.boxes) >= 1]
            lessons[frame] = Lesson(Targets(positive, ignored=np.vstack([truth.ignored, truth.crowds])), positive)
        if not any(len(lesson.surest) for lesson in lessons.values()):
            raise DetectionError(f"there is no box to learn from in {len(lessons)} frames")
        return Outcome(self._final_fit(lessons))


def _unaligned(what: str, boxes: int, state: State, advice: str) -> DetectionError:
    return DetectionError(
        f"no alignment: {what} finds {boxes} boxes where the source finds {state.source_boxes}. "
        f"An unaligned model misses objects, so none is given; {advice}"
    )
