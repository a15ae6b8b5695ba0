"""The settings that a study may change, from a search-space file or by default."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from crowd.training.recipe import DEFAULT_CROP_PX
from rayjobs.errors import SettingsError
from rayjobs.settings import from_mapping, read_settings, setting_name, shipped_or_given
from rayjobs.train import TrainJob

Settings = dict[str, Any]

_LAMBDA_FACTOR = 30  # How far the default space reaches on either side of a lambda.
TOGETHER = "one_of"
# Trials that differed in the first six could not be compared. The others choose a machine, not a model.
UNSWEPT = (
    *("data", "validation", "validations", "minutes", "protocol", "fold_order"),
    *("out", "address", "workers", "device", "threads", "cache_gb", "checkpoint_seconds", "retries", "calibrate"),
)


@dataclass(frozen=True)
class Range:
    min: float
    max: float
    log: bool = False


@dataclass(frozen=True)
class Space:
    choices: dict[str, list[Settings]] = field(default_factory=dict)
    """For each axis its options. An option sets one setting, or under `one_of` several."""
    ranges: dict[str, Range] = field(default_factory=dict)
    """A range whose ends are both `int` holds whole numbers."""
    seeds: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        chosen = (name for options in self.choices.values() for option in options for name in option)
        return list(dict.fromkeys([*self.ranges, *chosen]))

    @property
    def size(self) -> float:
        return math.inf if self.ranges else math.prod(map(len, self.choices.values()))

    def grid(self) -> Iterator[Settings]:
        for options in itertools.product(*self.choices.values()):
            yield {name: value for option in options for name, value in option.items()}


def default_space(defaults: TrainJob) -> Space:
    """The two lambdas and the crop, around their defaults."""
    crop = defaults.crop or DEFAULT_CROP_PX
    crops = [min(crop * factor, 1) if crop <= 1 else round(crop * factor) for factor in (0.5, 0.75, 1, 1.5)]
    crops = [side for side in dict.fromkeys(crops) if side <= 1 or side >= 32]
    lambda_l = defaults.lambda_l or defaults.lambda_h
    ranges = {"lambda_l": _around(lambda_l)}
    # Adam divides each gradient by its own size, so scaling both lambdas changes little, and one can stay put.
    if defaults.optimiser == "sgd":
        ranges["lambda_h"] = _around(defaults.lambda_h or lambda_l)
    return Space({"crop": [{"crop": float(side)} for side in crops]}, ranges)


def _around(value: float) -> Range:
    return Range(value / _LAMBDA_FACTOR, float(value * _LAMBDA_FACTOR), log=True)


def read_space(name_or_location: str, defaults: TrainJob) -> Space:
    """Every value is checked now, so that a slip costs no trial."""
    location = shipped_or_given(name_or_location, Path(__file__).with_name("spaces"))
    choices: dict[str, list[Settings]] = {}
    ranges = {}
    try:
        for name, values in read_settings(location).items():
            if isinstance(values, dict) and name != TOGETHER:
                ranges[name] = _range(name, values, defaults)
            else:
                choices[name] = _options(name, values if isinstance(values, list) else [values], defaults)
    except SettingsError as error:
        raise SettingsError(f"{location}: {str(error).removeprefix(f'{location}: ')}") from error
    together = {name for option in choices.get(TOGETHER, []) for name in option}
    if twice := together & {*choices, *ranges}:
        raise SettingsError(f"{location}: {min(twice)} is swept both alone and in {TOGETHER}")
    if "seed" in together or "seed" in ranges:
        raise SettingsError(f"{location}: give seed as a list of its own, such as [0, 1, 2]")
    if not choices and not ranges:
        raise SettingsError(f"{location} names no setting to sweep")
    seeds = tuple(option["seed"] for option in choices.pop("seed", []))
    return Space(choices, ranges, seeds)


def _options(name: str, values: list[Any], defaults: TrainJob) -> list[Settings]:
    if not values:
        raise SettingsError(f"{name} has no values")
    if name == TOGETHER and not all(isinstance(value, dict) for value in values):
        raise SettingsError(f"{TOGETHER} takes a list of settings, such as [{{branches: low}}, {{branches: high}}]")
    options = [_checked(value if name == TOGETHER else {name: value}, defaults) for value in values]
    return list({tuple(option.items()): option for option in options}.values())


def _range(name: str, values: Mapping[Any, Any], defaults: TrainJob) -> Range:
    given = {str(key).lower(): value for key, value in values.items()}
    if not {"min", "max"} <= given.keys() <= {"min", "max", "log"}:
        raise SettingsError(f"{name}: a range is written {{min: 0.1, max: 10, log: true}}")
    low, high = (_checked({name: given[end]}, defaults)[name] for end in ("min", "max"))
    if name == "low_stride" or not all(type(end) in (int, float) for end in (low, high)):
        raise SettingsError(f"{name} takes a list of values, not a range")
    log = from_mapping(Range, given, origin=name).log
    if not low < high or (log and low <= 0):
        raise SettingsError(f"{name}: min must be below max{', and above 0 on a log scale' if log else ''}")
    return Range(low, high, log)


def _checked(settings: Mapping[Any, Any], defaults: TrainJob) -> Settings:
    """The settings in their own types: YAML reads 1e-4 as text."""
    settings = {setting_name(name): value for name, value in settings.items()}
    if fixed := [name for name in settings if name in UNSWEPT]:
        raise SettingsError(f"{fixed[0]} cannot be swept: give it as an option or in --config")
    job = from_mapping(TrainJob, asdict(defaults) | settings)
    return {name: getattr(job, name) for name in settings}
