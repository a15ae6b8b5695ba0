"""Turning labelled points and boxes into one point a person."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayjobs.io.labels.marks import Marks, as_points
from rayjobs.io.labels.types import Points

HEAD_DEPTH = 0.1
"""How far down a body's box its head is, as a fraction of the box's height."""

_HEAD_WORDS = frozenset({"head", "heads", "face", "faces"})
_PERSON_WORDS = _HEAD_WORDS | {
    *("person", "persons", "people", "pedestrian", "pedestrians", "human", "humans", "body"),
    *("man", "men", "woman", "women", "adult", "adults", "child", "children"),
}
_NEAREST_HEADS = 8


@dataclass(frozen=True)
class PeopleLabels:
    """The labels that count as people, for points and for boxes."""

    points: frozenset[str]
    boxes: frozenset[str]


def _words(label: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", label.casefold()))


def choose_labels(marked: Sequence[Marks], listed: Sequence[str] | None) -> PeopleLabels:
    """The labels that the user listed; else those that name people; else, since none does, the only plausible ones."""
    of_points = frozenset(label for marks in marked for label, _ in marks.points)
    of_boxes = frozenset(label for marks in marked for label, _ in marks.boxes)
    known = of_points.union(of_boxes, *{marks.declared_labels for marks in marked})
    if listed is not None:
        wanted = {label.strip().casefold() for label in listed}
        people = frozenset(label for label in known if label.strip().casefold() in wanted)
        if known and not people:
            raise ValueError(f"people.txt lists none of the labels in use: {_examples(known)}")
        return PeopleLabels(people, people)
    people = frozenset(label for label in known if _words(label) & _PERSON_WORDS)
    if of_points:  # Points are what crowds are labelled with, whatever they are called.
        counted = of_points & people or of_points
        return PeopleLabels(counted, people | counted)
    if not people and len(of_boxes) > 1:
        raise ValueError(f"no label names people ({_examples(of_boxes)}); list the ones to count in people.txt")
    return PeopleLabels(people, people or of_boxes)


def zone_drawings(marked: Sequence[Marks], listed: Sequence[str] | None) -> list[Marks]:
    """Among heads that are labelled with points, the LabelMe files that only outline other things, such as zones."""
    if not any(marks.points or len(marks.heads) for marks in marked):
        return []
    people = {label.strip().casefold() for marks in marked for label, _ in marks.points}
    people |= {label.strip().casefold() for label in listed or ()}
    return [
        marks
        for marks in marked
        if marks.format == "LabelMe" and marks.boxes and not marks.points
        if not any(label.strip().casefold() in people or _words(label) & _PERSON_WORDS for label, _ in marks.boxes)
    ]


def _examples(labels: frozenset[str]) -> str:
    return ", ".join(sorted(labels)[:10])


def ignored_labels(marked: Sequence[Marks], people: PeopleLabels) -> Counter[str]:
    ignored = Counter(label for marks in marked for label, _ in marks.points if label not in people.points)
    return ignored + Counter(label for marks in marked for label, _ in marks.boxes if label not in people.boxes)


def head_points(marks: Marks, people: PeopleLabels) -> Points:
    """A point, a head's box and a body's box that mark the same person count once, and the most exact is kept."""
    heads = np.concatenate([marks.heads, as_points([xy for label, xy in marks.points if label in people.points])])
    head_labels = {label for label in people.boxes if _words(label) & _HEAD_WORDS}
    for labels, depth in ((head_labels, 0.5), (people.boxes - head_labels, HEAD_DEPTH)):
        if chosen := [(index, box) for index, (label, box) in enumerate(marks.boxes) if label in labels]:
            guesses = as_points(
                [
                    marks.box_heads.get(index, ((x1 + x2) / 2, y1 + depth * (y2 - y1)))
                    for index, (x1, y1, x2, y2) in chosen
                ]
            )
            unmarked = _without_a_head(np.array([box for _, box in chosen]), guesses, heads)
            heads = np.concatenate([heads, guesses[unmarked]])
    return heads


def _without_a_head(boxes: NDArray[np.float64], guesses: Points, heads: Points) -> NDArray[np.bool_]:
    """Which of the (N, 4) boxes are left over once each head is paired with at most one box that holds it."""
    if not len(heads):
        return np.ones(len(boxes), dtype=bool)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    _, nearest = KDTree(heads).query(guesses, k=list(range(1, min(_NEAREST_HEADS, len(heads)) + 1)))
    inside = ((heads[nearest] >= boxes[:, None, :2]) & (heads[nearest] <= boxes[:, None, 2:])).all(axis=2)
    pairs = np.nonzero(inside)[0].astype(np.int32), nearest[inside].astype(np.int32)
    graph = csr_array((np.ones(inside.sum()), pairs), shape=(len(boxes), len(heads)))
    return np.asarray(maximum_bipartite_matching(graph, perm_type="column") < 0)
