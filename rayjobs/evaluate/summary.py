"""A data set's figures from its images' rows, as numbers, as files and as text."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import pyarrow as pa

from crowd.metrics import GAME_LEVELS, CountGroup, Errors, count_errors, count_groups
from rayjobs.errors import JobError
from rayjobs.evaluate.scoring import ImageRow
from rayjobs.io import storage
from rayjobs.io.tables import write_csv

FORMAT = 1
_NUMBERS = ("count", "difference", "low_branch_count", *(f"game_{level}" for level in range(1, GAME_LEVELS)))
_ESTIMATES = ("count_low", "count_high", "scale")
_IMAGES = pa.schema(
    [("image", pa.string()), ("scene", pa.string()), ("true_count", pa.int64())]
    + [(name, pa.float64()) for name in _NUMBERS]
    + [("status", pa.string()), ("error", pa.string())]
    + [(name, pa.float64()) for name in _ESTIMATES]
)


@dataclass(frozen=True)
class SceneErrors:
    scene: str
    images: int
    errors: Errors


@dataclass(frozen=True)
class Intervals:
    coverage: float  # The share of the images whose true count is inside theirs.
    mean_width: float  # In people.


@dataclass(frozen=True)
class Evaluation:
    rows: tuple[ImageRow, ...]
    engine: str
    errors: Errors
    low_errors: Errors | None  # Of the low-resolution branch, if the model has one.
    game: tuple[float, ...]
    groups: tuple[CountGroup, ...]
    scenes: tuple[SceneErrors, ...]
    intervals: Intervals | None  # None if the model has no calibration.

    @property
    def images(self) -> int:
        return len(self.rows) - self.failed

    @property
    def failed(self) -> int:
        return sum(row.score is None for row in self.rows)

    @property
    def scene_mean_mae(self) -> float | None:
        """WorldExpo'10's headline figure, in which every scene weighs the same."""
        return fmean(scene.errors.mae for scene in self.scenes) if self.scenes else None

    def metrics(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "images": self.images,
            "failed": self.failed,
            "engine": self.engine,
            **asdict(self.errors),
            "low": self.low_errors and asdict(self.low_errors),
            "intervals": self.intervals and asdict(self.intervals),
            "game": self.game,
            "groups": [asdict(group) for group in self.groups],
            "scenes": [{"scene": one.scene, "images": one.images, **asdict(one.errors)} for one in self.scenes],
            "scene_mean_mae": self.scene_mean_mae,
        }

    def table(self) -> pa.Table:
        records = []
        for row in self.rows:
            record: dict[str, Any] = {"image": row.image, "scene": row.scene, "status": row.status, "error": row.error}
            if score := row.score:
                numbers = score.count, score.count - score.true_count, row.low_branch_count, *score.game[1:]
                record |= {name: value and round(value, 3) for name, value in zip(_NUMBERS, numbers, strict=True)}
                record["true_count"] = score.true_count
                record |= {
                    name: (value := getattr(row.estimate, name, None)) and round(value, 3) for name in _ESTIMATES
                }
            records.append(record)
        return pa.Table.from_pylist(records, _IMAGES)

    def write(self, out: str, model: str) -> None:
        """`model` is its name or location, from which a report draws the worst images' density."""
        write_csv(storage.join(out, "images.csv"), self.table())
        storage.write_bytes(
            storage.join(out, "metrics.json"), json.dumps(self.metrics() | {"model": model}, indent=2).encode()
        )

    def summary(self) -> list[str]:
        lines = [f"{_described(self.errors)} on {self.images} images ({self.engine})"]
        if self.low_errors:
            lines.append(f"Low-resolution branch: {_described(self.low_errors)}")
        if found := self.intervals:
            lines.append(
                f"90% intervals hold {found.coverage:.1%} of the true counts; mean width {found.mean_width:.1f}"
            )
        lines.append(", ".join(f"GAME({level}) {value:.2f}" for level, value in enumerate(self.game)))
        lines += ["", "group  images  mean true  mean count       MAE"]
        for number, group in enumerate(self.groups, start=1):
            lines.append(f"{number:5}{group.images:8}{group.mean_true:11.1f}{group.mean_count:12.1f}{group.mae:10.2f}")
        if self.scenes:
            lines += [
                "",
                *(f"Scene {one.scene}: {_described(one.errors)} on {one.images} images" for one in self.scenes),
            ]
            lines.append(f"Mean of the scenes: MAE {self.scene_mean_mae:.2f}")
        return lines


def _described(errors: Errors) -> str:
    return f"MAE {errors.mae:.2f}, RMSE {errors.rmse:.2f}, bias {errors.bias:+.2f}"


def _intervals(rows: Sequence[ImageRow]) -> Intervals | None:
    bounds = [
        (low, row.score.true_count, high)
        for row in rows
        if row.score and row.estimate
        if (low := row.estimate.count_low) is not None and (high := row.estimate.count_high) is not None
    ]
    if not bounds:
        return None
    return Intervals(
        fmean(low <= true <= high for low, true, high in bounds), fmean(high - low for low, _, high in bounds)
    )


def summarise(rows: Sequence[ImageRow], engine: str) -> Evaluation:
    if not (scores := [row.score for row in rows if row.score]):
        raise JobError(f"no image could be read, such as {rows[0].image}: {rows[0].error}")
    counts, true_counts = [score.count for score in scores], [score.true_count for score in scores]
    low_branch_counts = [row.low_branch_count for row in rows if row.low_branch_count is not None]
    by_scene = defaultdict(list)
    for row in rows:
        if row.score and row.scene:
            by_scene[row.scene].append((row.score.count, row.score.true_count))
    return Evaluation(
        rows=tuple(rows),
        engine=engine,
        errors=count_errors(counts, true_counts),
        low_errors=count_errors(low_branch_counts, true_counts) if low_branch_counts else None,
        game=tuple(map(fmean, zip(*(score.game for score in scores), strict=True))),
        groups=tuple(count_groups(counts, true_counts)),
        scenes=tuple(
            SceneErrors(scene, len(pairs), count_errors(*zip(*pairs, strict=True)))
            for scene, pairs in sorted(by_scene.items())
        ),
        intervals=_intervals(rows),
    )
