"""One worker's share of each step's batch, cut ahead of need: by threads from memory, or by Ray Data from storage."""

import itertools
import math
import pickle
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from crowd.training.crops import Batch, Crop, Example, Source, canvas_for, collate, cut, epoch_visits, plan_step
from crowd.training.recipe import Recipe
from crowd.training.sizes import TRAINING_PIXELS, head_octaves, spacings_px, training_scale
from rayjobs.errors import BadInputError, JobError
from rayjobs.io import storage
from rayjobs.io.images import decode_image
from rayjobs.io.labels import LabelledImage

Loaded = tuple[Batch, list[str]]
"""A batch, and a warning for each of its images that could not be decoded."""

STEPS_A_BLOCK = 4
BLOCKS_A_DATASET = 512  # A run against the clock has no last step, so one dataset follows another.
STREAM_BUFFER_BYTES = 256 << 20


def read_example(image: LabelledImage) -> Example:
    try:
        return Example(decode_image(storage.read_bytes(image.image)), image.points, image.roi)
    except BadInputError as error:
        raise BadInputError(error.status, f"{image.image} is left out: {error}") from error
    except FileNotFoundError as error:
        raise JobError(f"{image.image} has gone since training began: put it back and run the same command") from error


def _own_scale(image: LabelledImage) -> float:
    return 1.0 if math.prod(image.size) <= TRAINING_PIXELS else training_scale(image.size, spacings_px(image.points))


class BatchCutter:
    """Maps a step to the crops of worker `rank` out of `workers`. It reads only the images that those crops need.

    `scale` is the model's fixed working scale, or None if it chooses one for each picture.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        recipe: Recipe,
        scale: float | None,
        rank: int = 0,
        workers: int = 1,
        cache: bool = True,
    ) -> None:
        self._images, self._recipe, self._share = images, recipe, slice(rank, None, workers)
        self._sources = [Source(image.size, scale or _own_scale(image), image.points) for image in images]
        self._visits = epoch_visits(recipe, [len(image.points) for image in images])
        self._decoded: dict[int, Example] | None = {} if cache else None

    def _cut(self, crop: Crop) -> Example:
        decoded = {} if self._decoded is None else self._decoded
        if crop.image not in decoded:
            example = read_example(self._images[crop.image])
            octaves = head_octaves(spacings_px(example.heads_xy), self._sources[crop.image].scale)
            decoded[crop.image] = replace(example, octaves=octaves)
        return cut(decoded[crop.image], crop)

    def __call__(self, stage: int, step: int) -> Loaded:
        crops = plan_step(self._recipe, self._sources, self._visits, stage, step)
        examples, warnings = [], []
        for crop in crops[self._share]:
            try:
                examples.append(self._cut(crop))
            except BadInputError as error:
                warnings.append(str(error))
                examples.append(Example(np.empty((0, 0, 3), np.uint8), np.empty((0, 2), np.float32)))  # All padding.
        # The canvas fits the other workers' crops too, so that padding does not depend on their number.
        return collate(examples, canvas_for(crops)), warnings


def prefetch(cutter: BatchCutter, stage: int, first_step: int, threads: int) -> Generator[Loaded]:
    """Decoding and resizing release the GIL, so threads keep ahead of the step without copying between processes."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="crops")
    futures = (pool.submit(cutter, stage, step) for step in itertools.count(first_step))
    try:
        ahead = deque(itertools.islice(futures, 2 * threads))
        for future in futures:
            ahead.append(future)
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def stream(cutter: BatchCutter, stage: int, first_step: int, tasks: int, steps: int | None) -> Generator[Loaded]:
    """The same batches from Ray Data tasks, which hold no image for longer than it takes to crop it."""
    import ray.data

    def load(block: dict[str, Any]) -> dict[str, list[bytes]]:
        storage.known_to_work.set()  # As in the worker that this task serves.
        # A batch's arrays differ in shape, and from step to step, so it travels as one value.
        return {"loaded": [pickle.dumps(cutter(stage, int(step))) for step in block["item"]]}

    length = STEPS_A_BLOCK * BLOCKS_A_DATASET
    for start in itertools.count(first_step, length):
        numbers = list(range(start, start + length)[: steps and steps - start])
        plan = ray.data.from_items(numbers, override_num_blocks=math.ceil(len(numbers) / STEPS_A_BLOCK))
        plan.context.enable_progress_bars = False
        plan.context.execution_options.preserve_order = True
        plan.context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=STREAM_BUFFER_BYTES
        )
        # The workers may have reserved every core. Tasks that waited for one would then never start.
        batches = plan.map_batches(load, batch_size=None, num_cpus=0, compute=ray.data.TaskPoolStrategy(size=tasks))
        for row in batches.iter_rows():
            yield pickle.loads(row["loaded"])
