"""`points.csv`: a row a head, as spreadsheets in any locale save it."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from typing import NamedTuple

from rayjobs.io.documents import DocumentError, read_text
from rayjobs.io.labels.folder import Folder
from rayjobs.io.labels.marks import Marks, as_points

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_COLUMNS = {
    "image": re.compile(r"(image|img|file|photo|source)(file)?(name|path)?"),
    "x": re.compile(r"x(px|pixels?)?"),
    "y": re.compile(r"y(px|pixels?)?"),
    "scene": re.compile(r"scene"),
}
_REQUIRED = {"image", "x", "y"}
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"[+-]?(\d{1,9}(\.\d*)?|\.\d+)(e[+-]?[01]?\d|e-\d{2,3})?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d?[.,]\d{3}")  # No image is 100,000 pixels wide.
_GROUPING = {
    ".": re.compile(r"(?<=\d)[,'’\s](?=\d{3}(?!\d))"),
    ",": re.compile(r"(?<=\d)[.'’\s](?=\d{3}(?!\d))"),
}


class _Row(NamedTuple):
    line: int
    image: str
    x: str
    y: str
    scene: str = ""


def read_points_csv(folder: Folder, path: str) -> Iterator[Marks]:
    """A row with an image and no coordinates says that nobody is in that image."""
    location = folder.location(path)
    heads: dict[str, list[tuple[float, float]]] = defaultdict(list)
    try:
        separator, rows = _read_rows(read_text(location))
        mark = _decimal_mark(rows, separator)
        for row in rows:
            found = heads[row.image]
            if row.x or row.y:
                found.append((_number(row.x, "x", row.line, mark), _number(row.y, "y", row.line, mark)))
    except (ValueError, csv.Error) as error:
        raise DocumentError(location, str(error)) from error
    coordinates = [value for points in heads.values() for point in points for value in point]
    if any(0 < value < 1 for value in coordinates) and all(0 <= value <= 1 for value in coordinates):
        raise DocumentError(location, "every coordinate is between 0 and 1; give pixels, not fractions of the image")

    scenes = {row.image: row.scene for row in rows if row.scene}
    by_image: dict[str, Marks] = {}  # Two spellings of a name are one image.
    for name, points in heads.items():
        image = folder.image_named(name, path)
        marks = Marks(format="points.csv", label_file=path, name=name, image=image, scene=scenes.get(name))
        marks = by_image.setdefault(image or name, marks)
        marks.heads = as_points([*marks.heads, *points])
    yield from by_image.values()


def _read_rows(text: str) -> tuple[str, list[_Row]]:
    separator, header_line, columns, width = _find_header(text)
    reader = csv.reader(
        islice(StringIO(text, newline=""), header_line, None), delimiter=separator, skipinitialspace=True
    )
    rows: list[_Row] = []
    for cells in reader:
        line = header_line + reader.line_num
        cells = [cell.strip() for cell in cells] + [""] * (width - len(cells))
        row = _Row(line, **{name: cells[index] for name, index in columns.items()})
        is_repeated_header = row.x[:1] in ("x", "X") and _columns(cells) == columns
        is_note = not (row.image or rows) or row.image.startswith("# ")  # Units under the header, or a comment.
        if not (row.image or row.x or row.y) or is_repeated_header or (is_note and not _DIGIT.search(row.x + row.y)):
            continue
        if any(cells[width:]):
            raise ValueError(f"line {line} has more cells than the header; quote values that hold {separator!r}")
        if not row.image:
            raise ValueError(f"line {line} has a point but no image name")
        rows.append(row)
    if not rows:
        raise ValueError("has a header but no rows")
    return separator, rows


def _find_header(text: str) -> tuple[str, int, dict[str, int], int]:
    """The separator, the header's line (from 1), each known column's index and the number of columns."""
    for line, content in enumerate(islice(StringIO(text, newline=""), _HEADER_SEARCH_LINES), start=1):
        if "\0" in content:
            raise ValueError("is not UTF-8 text; save it as UTF-8")
        for separator in _SEPARATORS:
            cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True), [])
            if (columns := _columns(cells)).keys() >= _REQUIRED:
                if twice := [name for name in ("x", "y") if _columns(cells[columns[name] + 1 :]).get(name) is not None]:
                    raise ValueError(f"line {line} has two columns named {twice[0]}")
                return separator, line, columns, len(cells)
    raise ValueError(f"has no header with the columns image, x and y in its first {_HEADER_SEARCH_LINES} lines")


def _columns(cells: list[str]) -> dict[str, int]:
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    columns = {}
    for name, pattern in _COLUMNS.items():
        if matches := [index for index, word in enumerate(words) if pattern.fullmatch(word)]:
            columns[name] = words.index(name) if name in words else matches[0]
    return columns


def _decimal_mark(rows: list[_Row], separator: str) -> str:
    """One mark holds for the whole file, and any value that cannot be a grouped thousand shows which."""
    doubtful = None
    for row in rows:
        for value in (row.x, row.y):
            if (last := max(value.rfind("."), value.rfind(","))) >= 0:
                if not _MAYBE_THOUSANDS.fullmatch(value):
                    return value[last]
                if value[last] == "," or separator == ";":
                    doubtful = doubtful or (row.line, value)
    if doubtful:
        raise ValueError(
            f"line {doubtful[0]}: {doubtful[1]!r} could be a decimal or a number over a thousand; "
            "save numbers without a thousands separator, and not with exactly three decimals"
        )
    return "."


def _number(value: str, column: str, line: int, decimal_mark: str) -> float:
    plain = _GROUPING[decimal_mark].sub("", unicodedata.normalize("NFKC", value)).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain := plain.replace(",", ".")):
        found = repr(value[:40]) if value else "empty"
        raise ValueError(f"line {line}: {column} is {found}, not a number of pixels")
    return float(plain)
