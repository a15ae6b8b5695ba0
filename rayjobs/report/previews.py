"""Thumbnails for a report: a frame is read again, under its saved map or else one that the job's model makes afresh."""

from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crowd.counter import Counter
from crowd.errors import CrowdError
from crowd.images import Pixels
from crowd.pictures import thumbnail
from crowd.saved import MODEL_NAMES
from crowd.zones import ZoneMeter
from rayjobs.answers.cameras import Cameras
from rayjobs.answers.publish import Notes
from rayjobs.errors import JobError, StorageError
from rayjobs.io import storage
from rayjobs.io.frames import Frame, read_frames
from rayjobs.io.models import fetch_model
from rayjobs.io.pictures import from_npy
from rayjobs.report.folder import Folder

FACES_NOTE = "The photos are coarse on purpose, so that no face can be recognised."

_SAME_COUNT = 0.1  # Engines differ by a few hundredths at most.
_UNAVAILABLE = (JobError, CrowdError, OSError, ValueError)  # A report is still worth having without a picture.


class PixelReader:
    """Gives None for a frame that cannot be read, and waits for an unreachable store only once."""

    def __init__(self) -> None:
        self._s3_is_down = False

    def __call__(self, source: str, frame: int | None = 0) -> Pixels | None:
        if self._s3_is_down and storage.is_s3(source):
            return None
        try:
            entry = storage.stat(source)
            found = next(read_frames(entry, None, {frame or 0}), None) if entry else None
        except _UNAVAILABLE as error:
            self._s3_is_down |= isinstance(error, StorageError)
            return None
        return found.pixels if isinstance(found, Frame) else None


class Previews:
    def __init__(self, folder: Folder, notes: Notes, sha256: str | None) -> None:
        """sha256: of the model that made the folder's counts; None to use the one in `notes` whatever it is."""
        self._folder, self._notes, self._sha256 = folder, notes, sha256
        self.read_pixels = PixelReader()

    @cached_property
    def counter(self) -> Counter | None:
        for name in filter(None, (self._notes.model, *(MODEL_NAMES if self._sha256 else ()))):
            with suppress(*_UNAVAILABLE):
                if self._sha256 in (None, (saved := fetch_model(name)).sha256):
                    return Counter(saved, scale=self._folder.settings.get("scale"))
        return None

    def of_frame(
        self, source: str, count: float, frame: int | None = 0, density_file: str | None = None
    ) -> tuple[Image.Image | None, str]:
        """The thumbnail, and what it lacks if anything."""
        if (pixels := self.read_pixels(source, frame)) is None:
            return None, "The source can no longer be read."
        if (density := self._density(source, pixels, density_file)) is None:
            return thumbnail(pixels, None), "No heat: the job's model or zones were not found."
        if abs(density.sum() - count) > _SAME_COUNT * count + 2:
            return thumbnail(pixels, None), "No heat: this picture now counts differently."
        return thumbnail(pixels, density), ""

    def _density(self, source: str, pixels: Pixels, file: str | None) -> NDArray[np.float32] | None:
        with suppress(*_UNAVAILABLE):
            if file:
                return from_npy(self._folder.read(file))
        with suppress(*_UNAVAILABLE):
            if self.counter is not None:
                density = self.counter.count(pixels).density
                cameras = Cameras.from_settings(self._notes.pattern, zones=self._notes.zones)
                if cameras.plan is None:
                    return density
                meter = ZoneMeter(cameras.plan.layout(cameras.zone_entries(source)), *density.shape[::-1])
                return meter.without_ignored(density)
        return None
