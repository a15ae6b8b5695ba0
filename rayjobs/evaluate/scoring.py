"""Counts labelled images with the `Counter` that `cli count` uses, and compares each count with its labels."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from crowd.counter import Counter
from crowd.engines import EngineName
from crowd.errors import TooLargeError
from crowd.intervals import Estimate
from crowd.metrics import ImageScore, score_count
from crowd.saved import SavedModel
from rayjobs.errors import BadInputError
from rayjobs.io import storage
from rayjobs.io.images import decode_photo
from rayjobs.io.labels import LabelledImage
from rayjobs.runtime import local_cpus

MOST_LANES = 4  # Each holds an image, its density map and the network's activations.


@dataclass(frozen=True)
class ImageRow:
    image: str
    scene: str | None
    score: ImageScore | None = None  # None if the image could not be read.
    low_branch_count: float | None = None  # None if the model has no low-resolution branch.
    estimate: Estimate | None = None  # Of the same region as `score`.
    status: str = "ok"
    error: str = ""


class Scorer:
    def __init__(self, saved: SavedModel, engine: EngineName, threads: int | None, scale: float | None) -> None:
        threads = threads or local_cpus()
        self._lanes, self._config = min(threads, MOST_LANES), saved.config
        self._counter = Counter(saved, engine, threads, self._lanes, scale)
        self.engine = self._counter.engine.name

    def score_all(self, images: Iterable[LabelledImage]) -> Iterator[ImageRow]:
        pool = ThreadPoolExecutor(self._lanes)
        try:
            yield from pool.map(self._score, images)
        finally:
            pool.shutdown(cancel_futures=True)

    def _score(self, image: LabelledImage) -> ImageRow:
        try:
            picture, _ = decode_photo(storage.read_bytes(image.image), self._counter.enough_pixels)
            counted = self._counter.count(picture)
        except TooLargeError as error:
            return ImageRow(image.image, image.scene, status="too_large", error=str(error))
        except BadInputError as error:
            return ImageRow(image.image, image.scene, status=error.status, error=error.cause)
        except OSError as error:
            return ImageRow(image.image, image.scene, status="unreadable", error=error.strerror or str(error))
        score, low_branch_count, estimate = score_count(counted, image.points, image.roi)
        return ImageRow(image.image, image.scene, score, low_branch_count if self._config.has_low else None, estimate)
