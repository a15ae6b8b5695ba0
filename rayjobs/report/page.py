"""The parts of a report, and their rendering. Every string is escaped by the template; only charts are markup."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from PIL import Image

from rayjobs.io.pictures import to_jpeg

Cell = str | int | float | None

_LONGEST_TEXT = 300


@dataclass(frozen=True)
class Tile:
    label: str
    value: Cell
    detail: str = ""
    alarming: bool = False


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def numeric(self) -> list[bool]:
        """Which columns to align right."""
        return [not any(isinstance(row[i], str) and row[i] for row in self.rows) for i in range(len(self.headers))]


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    detail: str = ""
    legend: Mapping[str, str] = field(default_factory=dict)
    """The name of each style."""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    wide: bool = False


@dataclass(frozen=True)
class Picture:
    image: Image.Image | None
    title: str
    details: Sequence[str] = ()

    @property
    def uri(self) -> str | None:
        return "data:image/jpeg;base64," + base64.b64encode(to_jpeg(self.image)).decode() if self.image else None


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    title: str = ""
    strips: bool = False  # The pictures are rows of crops.


Block = Table | Charts | Gallery


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    note: str = ""


@dataclass(frozen=True)
class Page:
    kind: str
    lead: str
    tiles: Sequence[Tile]
    sections: Sequence[Section | None]


def show(value: Cell) -> str:
    """A value as a reader wants it: thousands separated, and no more digits than mean something."""
    if isinstance(value, str):
        half = _LONGEST_TEXT // 2
        return value if len(value) <= _LONGEST_TEXT else f"{value[:half]}…{value[-half:]}"
    if value is None or not math.isfinite(value):
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_rows(headers: Sequence[str], rows: Iterable[Sequence[Cell]], total: int, file: str) -> Table:
    """A table that says where its other rows are, if `rows` is fewer than `total`."""
    shown = list(rows)
    return Table(headers, shown, f"{len(shown):,} of {total:,} rows; {file} has all." if len(shown) < total else "")


def settings_section(settings: Mapping[str, Any]) -> Section | None:
    rows = [
        (name, ", ".join(map(str, value)) if isinstance(value, list) else str(value))
        for name, value in _flat(settings)
        if value not in (None, [])
    ]
    return Section("Settings", [Table(("Setting", "Value"), rows)]) if rows else None


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in settings.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def render(page: Page, name: str) -> str:
    """One HTML document that fetches nothing and runs no script."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"show": show, "kind": lambda block: type(block).__name__}
    here = files("rayjobs.report")
    template = environment.from_string((here / "page.html.jinja").read_text("utf-8"))
    sections = [section for section in page.sections if section is not None]
    return template.render(page=page, sections=sections, name=name, css=Markup((here / "page.css").read_text("utf-8")))
