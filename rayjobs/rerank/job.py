"""What an adaptation is asked for, and what it answers."""

from dataclasses import asdict, dataclass
from typing import Any

from detection.recipe import METHODS, MethodName, Recipe
from rayjobs.detect import DetectorJob
from rayjobs.errors import SettingsError
from rayjobs.io.frames import sampling_rate
from rayjobs.settings import from_mapping, setting_name

MAX_FRAMES = 100_000


@dataclass(frozen=True, kw_only=True)
class RerankJob(DetectorJob):
    inputs: tuple[str, ...]  # Files, folders, globs or s3:// prefixes; labelled folders for "true-labels".
    out: str
    method: MethodName = "default"
    set: dict[str, Any] | tuple[str, ...] = ()  # Fields of `Recipe` to change, also as "name=value".
    fppi: float | None = None  # Take the threshold that gives this many false positives an image on `source_data`.
    source_data: str | None = None
    fps: float | str = "all"
    max_frames: int = 200
    cache_mib: int = 2048  # Over all workers.
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        sampling_rate(self.fps)
        self.recipe()
        if (self.fppi is None) != (self.source_data is None):
            raise SettingsError("fppi (--fppi) and source_data (--source-data) go together")
        if self.fppi is not None and (not self.fppi > 0 or "threshold" in self._changes()):
            raise SettingsError("fppi must be more than 0, and takes the place of setting the threshold")
        if not 2 <= self.max_frames <= MAX_FRAMES:
            raise SettingsError(f"max_frames must be from 2 to {MAX_FRAMES:,}, got {self.max_frames}")
        if self.cache_mib < 0 or not 0 <= self.seed < 2**32:
            raise SettingsError("cache_mib must be 0 or more, and seed from 0 to 4294967295")

    def _changes(self) -> dict[str, Any]:
        pairs = self.set.items() if isinstance(self.set, dict) else (text.partition("=")[::2] for text in self.set)
        return {setting_name(name): value for name, value in pairs}

    def recipe(self) -> Recipe:
        return from_mapping(Recipe, asdict(METHODS[self.method]) | self._changes())


@dataclass(frozen=True, kw_only=True)
class RerankResult:
    model: str
    frames: int
    failures: list[str]  # A line for each frame or file that could not be read.
    threshold: float
    rounds: int = 0
    source_boxes: int | None = None  # Over the threshold, on the validation frames.
    validation_boxes: int | None = None  # The same for the adapted model.
    score_shift: float = 0.0  # In log-odds: what landing on the source's number took.
    is_noisy: bool = False
