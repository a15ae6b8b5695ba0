"""Reads config files and checks their values against a job's dataclass."""

import re
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from rayjobs.errors import SettingsError
from rayjobs.io import storage

MAX_CONFIG_BYTES = 1 << 18


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML keeps the last of two equal keys without a word.
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        # Nested aliases let a few lines stand for billions of values.
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases (*name) are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 reads +10:00 as 600, 010 as 8 and 2025_06 as 202506. As text, they follow their field's type.
        text = str(self.construct_scalar(node))
        return int(text) if re.fullmatch(r"-?(0|[1-9]\d*)", text) else text

    def construct_fraction(self, node: yaml.ScalarNode) -> float | str:
        # As a number, the folder 2025.10 would become 2025.1.
        text, number = str(self.construct_scalar(node)), self.construct_yaml_float(node)
        return text if re.fullmatch(r"[\d_]+\.[\d_]*", text) and text != str(number) else number


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_fraction)


def setting_name(spelled: object) -> str:
    """The field that a user means by `--Lambda-H` or the like."""
    return str(spelled).strip("- ").lower().replace("-", "_")


def shipped_or_given(name_or_location: str, folder: Path) -> str:
    """The YAML file of that name in one of the package's folders. Anything else is a location already."""
    return {file.stem: str(file) for file in folder.glob("*.yaml")}.get(name_or_location, name_or_location)


def read_settings(location: str) -> dict[str, Any]:
    """The `name: value` pairs of a YAML or JSON file. Names may be spelled as options are."""
    with storage.open_file(storage.absolute(location)) as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise SettingsError(f"{location}: a config file may hold at most {MAX_CONFIG_BYTES >> 10} KiB")
    try:
        # JSON may be indented with tabs, which YAML forbids.
        settings = yaml.load(data.replace(b"\t", b" "), _Loader) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise SettingsError(f"{location}: not valid YAML or JSON: {cause}") from error
    if not isinstance(settings, dict):
        raise SettingsError(f"{location}: expected lines of 'name: value'")
    return {setting_name(name): value for name, value in settings.items()}


def from_mapping[Settings](
    settings_type: type[Settings], values: Mapping[str, Any], origin: str | None = None
) -> Settings:
    """Build a dataclass, nested ones too, converting each value to its field's type. `origin` names their file."""
    where = f"{origin}: " if origin else ""
    names = [field.name for field in fields(settings_type)]  # type: ignore[arg-type]
    for name in values.keys() - set(names):
        hint = next((f"did you mean {close}?" for close in get_close_matches(name, names)), None)
        raise SettingsError(f"{where}unknown setting {name}; {hint or 'known are ' + ', '.join(names)}")
    types = get_type_hints(settings_type)
    listed = {
        name: [value] if isinstance(value, str) and get_origin(types[name]) is tuple else value
        for name, value in values.items()
    }
    # Pydantic takes no config for a bare dataclass, but passes a container's config down to it.
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)
    try:
        return TypeAdapter(list[settings_type], config=config).validate_python([listed])[0]  # type: ignore[valid-type]
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(str(part) for part in first["loc"][1:2])
        if first["type"] == "missing":
            raise SettingsError(f"{where}{name} is required (--{name.replace('_', '-')})") from error
        cause = first["msg"].removeprefix("Value error, ")
        message = f"{name}: {cause}, got {first['input']!r:.80}" if name else cause
        raise SettingsError(where + message) from error
