"""Scores a counting model against labelled images."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from crowd.config import check_scale
from crowd.engines import EngineName
from crowd.saved import SavedModel
from rayjobs.errors import SettingsError
from rayjobs.evaluate.scoring import ImageRow, Scorer
from rayjobs.evaluate.summary import Evaluation, summarise
from rayjobs.io import storage
from rayjobs.io.labels import FOLDS, LabelledImage, Split, read_mixed, split_fold
from rayjobs.io.models import fetch_model, portable_model
from rayjobs.io.runs import claim_run
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.runtime import ray_session, wants_ray

__all__ = ["EvalJob", "Evaluation", "evaluate", "score_images"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EvalJob:
    data: tuple[str, ...]
    model: str = "fast"
    out: str | None = None
    split: Split = "test"
    fold: int | None = None  # Score only this fold's test images, from 0.
    fold_order: str | None = None
    scale: float | None = None  # As in `CountJob`.
    engine: EngineName = "auto"
    address: str | None = None

    def __post_init__(self) -> None:
        check_scale(self.scale, SettingsError)
        if not self.data:
            raise SettingsError("data is required (--data)")
        if self.fold is not None and self.fold not in range(FOLDS):
            raise SettingsError(f"fold must be from 0 to {FOLDS - 1}, got {self.fold}")
        if self.fold_order and self.fold is None:
            raise SettingsError("fold_order needs a fold to score (--fold)")


def evaluate(
    job: EvalJob,
    on_progress: OnProgress = ignore_progress,
    on_warning: Callable[[str], None] = _log.warning,
) -> Evaluation:
    saved = fetch_model(job.model)
    on_progress(Progress("Reading labels", 0, None))
    if job.fold is None:
        images = read_mixed(job.data, job.split, on_warning)
    else:  # Training cuts its folds from all the images, whatever splits they are in.
        _, images = split_fold(read_mixed(job.data, "all", on_warning), job.fold, job.fold_order)
    data = [storage.absolute(folder) for folder in job.data]
    if out := job.out and storage.absolute(job.out):
        settings = {"model": saved.sha256, "data": data, "split": job.split, "fold": job.fold, "engine": job.engine}
        fold_order = job.fold_order and storage.absolute(job.fold_order)
        claim_run(out, "eval", settings | {"fold_order": fold_order, "scale": job.scale})
    if wants_ray(job.address):
        with ray_session(job.address) as cluster:
            from rayjobs.evaluate.distributed import score_on_ray

            for folder in data:
                cluster.require_shared(folder, "the data")
            evaluation = _collect(score_on_ray(saved, images, job.engine, job.scale, cluster), images, on_progress)
    else:
        evaluation = score_images(saved, images, job.engine, on_progress=on_progress, scale=job.scale)
    if out:
        evaluation.write(out, portable_model(job.model))
    return evaluation


def score_images(
    saved: SavedModel,
    images: Sequence[LabelledImage],
    engine: EngineName = "auto",
    threads: int | None = None,
    on_progress: OnProgress = ignore_progress,
    scale: float | None = None,
) -> Evaluation:
    """In this process, on `threads` cores (default: all)."""
    scorer = Scorer(saved, engine, threads, scale)
    return _collect(((row, scorer.engine) for row in scorer.score_all(images)), images, on_progress)


def _collect(
    scored: Iterable[tuple[ImageRow, str]], images: Sequence[LabelledImage], on_progress: OnProgress
) -> Evaluation:
    """`scored` gives each image's row, in any order, with the engine that counted it."""
    rows, engines = {}, set()
    for row, engine in scored:
        rows[row.image] = row
        engines.add(engine)
        on_progress(Progress("Scoring", len(rows), len(images), f"{len(rows)} of {len(images)} images"))
    return summarise([rows[image.image] for image in images], " and ".join(sorted(engines)))
