"""Counts pictures of any size: finds each one's working scale, sums its density there, and says how sure that is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowd.config import check_scale
from crowd.engines import Engine, EngineName, make_engine
from crowd.errors import NotFiniteError, TooLargeError
from crowd.images import MAX_PIXELS, to_pixels
from crowd.intervals import Estimate
from crowd.jpeg import Jpeg, Picture
from crowd.looks import Look, look
from crowd.maps import resampled
from crowd.saved import SavedModel
from crowd.scale import FIRST_LOOK_PIXELS, first_scale, next_scale, scaled_size, standing
from crowd.tiling import Tiling

AnyImage = Image.Image | NDArray | Jpeg


@dataclass(frozen=True)
class Count(Estimate):
    density: NDArray[np.float32]  # (H, W) people per pixel of the upright image; sums to `count`.
    low_density: NDArray[np.float32]  # The low-resolution branch's map, in people per square of `low_stride` pixels.
    low_stride: int

    @property
    def low_branch_count(self) -> float:
        return float(self.low_density.sum())


class Counter:
    """A loaded model. Up to `lanes` threads may count at once, sharing `threads` cores (default: all).

    `scale` resizes every picture by that much, in place of the model's own choice.
    """

    def __init__(
        self,
        saved: SavedModel,
        engine: EngineName | Engine = "auto",
        threads: int | None = None,
        lanes: int = 1,
        scale: float | None = None,
    ) -> None:
        check_scale(scale)
        self.engine = make_engine(saved, engine, threads, lanes) if isinstance(engine, str) else engine
        self.tiling = Tiling.for_model(saved.config)
        self.scale = scale or saved.config.fixed_scale
        # A JPEG that was decoded at a reduced size with this many pixels is seldom decoded again.
        self.enough_pixels = None if self.scale else FIRST_LOOK_PIXELS
        self._low_stride, self._width = saved.config.low_stride, saved.interval_width

    def count(self, image: AnyImage) -> Count:
        return self.count_many([image])[0]

    def count_many(self, images: Sequence[AnyImage]) -> list[Count]:
        """Count several images. On a GPU, those of one size go through the network together."""
        pictures, counts = list(map(_picture, images)), {}
        for index, estimate, seen in self._last_looks(pictures, self._low_stride):
            assert seen.density is not None and seen.low_density is not None
            height, width = pictures[index].shape[:2]
            low_density = resampled(seen.low_density, (-(-height // self._low_stride), -(-width // self._low_stride)))
            density = resampled(seen.density, (height, width))
            counts[index] = Count(
                **vars(estimate), density=density, low_density=low_density, low_stride=self._low_stride
            )
        return [counts[index] for index in range(len(pictures))]

    def estimate_many(self, images: Sequence[AnyImage]) -> list[Estimate]:
        """The same counts without their maps, which is faster."""
        estimates = {index: estimate for index, estimate, _ in self._last_looks(list(map(_picture, images)), None)}
        return [estimates[index] for index in range(len(images))]

    def _last_looks(self, pictures: Sequence[Picture], low_stride: int | None) -> Iterator[tuple[int, Estimate, Look]]:
        looks: dict[int, list[Look]] = defaultdict(list)
        scales = {index: self.scale or first_scale(picture.shape[:2]) for index, picture in enumerate(pictures)}
        while scales:
            again = {}
            for scale, batch in self._batches(pictures, scales):
                with self.engine.lane():
                    latest = look(self.engine, self.tiling, [pictures[index] for index in batch], scale, low_stride)
                for index, seen in zip(batch, latest, strict=True):
                    if not math.isfinite(seen.people + seen.head_px):
                        raise NotFiniteError(f"the model's output is not finite on the {self.engine.name} engine")
                    looks[index].append(seen)
                    if not self.scale and (wanted := next_scale(pictures[index].shape[:2], looks[index])):
                        again[index] = wanted
                    else:
                        kept = standing(looks.pop(index))
                        megapixels = math.prod(scaled_size(pictures[index].shape, kept.scale)) / 1e6
                        yield index, Estimate(kept.people, kept.scale, kept.people / megapixels, self._width), kept
            scales = again

    def _batches(self, pictures: Sequence[Picture], scales: dict[int, float]) -> Iterator[tuple[float, list[int]]]:
        alike = defaultdict(list)
        for index, scale in scales.items():
            alike[pictures[index].shape[:2], scale].append(index)
        for (source_hw, scale), indices in alike.items():
            size_hw = scaled_size(source_hw, scale)
            if math.prod(size_hw) > MAX_PIXELS:
                raise TooLargeError(f"at scale {self.scale} the picture has over {MAX_PIXELS // 10**6} megapixels")
            most = max(1, self.engine.batch_pixels // max(math.prod(source_hw), math.prod(size_hw)))
            while indices:
                # Powers of two, since a GPU plans its convolutions anew for each shape.
                number = 1 << min(most, len(indices)).bit_length() - 1
                yield scale, indices[:number]
                del indices[:number]


def _picture(image: AnyImage) -> Picture:
    return image if isinstance(image, Jpeg) else to_pixels(image)
