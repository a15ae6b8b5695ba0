"""Scores shards of images in a pool of Ray actors, each of which holds the model and reads its own images."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched

import ray
from ray.util import ActorPool

from crowd.engines import EngineName
from crowd.saved import SavedModel
from rayjobs.errors import JobError, remote_cause
from rayjobs.evaluate.scoring import ImageRow, Scorer
from rayjobs.io.labels import LabelledImage
from rayjobs.runtime import Cluster

SHARD_IMAGES = 16
RETRIES = 3


class _ScoringActor:
    def __init__(self, saved: SavedModel, engine: EngineName, threads: int, scale: float | None) -> None:
        self._scorer = Scorer(saved, engine, threads, scale)

    def score(self, images: Sequence[LabelledImage]) -> list[tuple[ImageRow, str]]:
        return [(row, self._scorer.engine) for row in self._scorer.score_all(images)]


def score_on_ray(
    saved: SavedModel, images: Sequence[LabelledImage], engine: EngineName, scale: float | None, cluster: Cluster
) -> Iterator[tuple[ImageRow, str]]:
    gpus = cluster.gpus if engine in ("auto", "cuda") else 0
    actors = max(1, min(gpus or cluster.cpus, math.ceil(len(images) / SHARD_IMAGES)))
    actor = ray.remote(num_cpus=1, num_gpus=min(gpus, 1), max_restarts=RETRIES, max_task_retries=RETRIES)(_ScoringActor)
    model = ray.put(saved)
    pool = ActorPool([actor.remote(model, engine, 1, scale) for _ in range(actors)])
    shards = list(batched(images, SHARD_IMAGES, strict=False))
    try:
        for rows in pool.map_unordered(lambda worker, shard: worker.score.remote(shard), shards):
            yield from rows
    except ray.exceptions.RayError as error:
        raise JobError(f"Ray could not finish the evaluation: {remote_cause(error)}") from error
