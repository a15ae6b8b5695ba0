"""The initial boxes of all training frames, grouped once by how they look to the source detector."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from detection.boxes import Detections, Floats
from detection.crew import Crew
from detection.recipe import Recipe

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Clustered:
    """One entry a box, sorted by frame."""

    frames: Integers
    boxes: Floats  # (N, 4). They never change: they are the regression targets of every round.
    scores: Floats
    clusters: Integers  # From 0, with none empty.
    distances: Floats  # From the centroid.

    @property
    def sizes(self) -> Integers:
        return np.bincount(self.clusters)

    def means(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Each cluster's mean of a value that each box has."""
        return np.bincount(self.clusters, values) / self.sizes

    def outliers(self, sigmas: float) -> Flags:
        excess = self.distances - self.means(self.distances)[self.clusters]
        # The margin keeps rounding from making an outlier of one of two boxes, or of equal ones.
        return excess > sigmas * np.sqrt(self.means(excess**2))[self.clusters] + 1e-3 * self.distances

    def rows(self, frame: int) -> slice:
        return slice(*np.searchsorted(self.frames, [frame, frame + 1]))


def by_frame(frames: Integers, boxes: Floats) -> dict[int, Floats]:
    """frames: the sorted frame of each box."""
    numbers, starts = np.unique(frames, return_index=True)
    return dict(zip(numbers.tolist(), np.split(boxes, starts[1:]), strict=True))


def cluster_boxes(crew: Crew, found: Mapping[int, Detections], recipe: Recipe, seed: int) -> Clustered:
    frames = np.repeat(list(found), [len(detections) for detections in found.values()])
    boxes = np.concatenate([detections.boxes for detections in found.values()])
    sample = np.sort(np.random.default_rng(seed).permutation(len(boxes))[: recipe.max_clustered])
    features = np.concatenate(list(crew.gather("features", by_frame(frames[sample], boxes[sample])).values()))
    number = max(1, min(recipe.clusters, len(sample) // recipe.boxes_per_cluster))
    with threadpool_limits(1), warnings.catch_warnings():  # Threads would add in an order that varies.
        warnings.simplefilter("ignore", ConvergenceWarning)  # Still frames repeat boxes; empty clusters are dropped.
        centroids = KMeans(number, random_state=seed).fit(features).cluster_centers_
    nearest, distances = zip(*crew.gather("assign", by_frame(frames, boxes), centroids).values(), strict=True)
    return Clustered(
        frames=frames,
        boxes=boxes,
        scores=np.concatenate([detections.scores for detections in found.values()]),
        clusters=np.unique(np.concatenate(nearest), return_inverse=True)[1],
        distances=np.concatenate(distances),
    )
