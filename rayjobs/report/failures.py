"""The inputs that could not be read, by cause."""

import numpy as np
import pyarrow as pa

from rayjobs.answers.columns import categories
from rayjobs.report.page import Cell, Section, Table, Tile, first_rows

_EXAMPLES = 200


def failures(frames: pa.Table, file: str) -> tuple[Tile, Section | None]:
    """frames: a row a frame, with `source`, `status` and `error`. file: where the reader finds them all."""
    status_of, statuses = categories(frames, "status")
    failed = {status: np.flatnonzero(status_of == code) for code, status in enumerate(statuses) if status != "ok"}
    total = sum(map(len, failed.values()))
    tile = Tile("Failed", total, "could not be read" if total else "every input was read", alarming=total > 0)
    if not total:
        return tile, None
    causes = sorted(failed, key=lambda status: -len(failed[status]))
    examples: list[list[Cell]] = []
    for status in causes:
        rows = frames.take(failed[status][: max(1, _EXAMPLES // len(causes))]).to_pylist()
        examples += [[status, row["source"], row.get("error") or ""] for row in rows]
    by_cause = Table(("Cause", "Rows"), [(status, len(failed[status])) for status in causes])
    return tile, Section("Failures", [by_cause, first_rows(("Cause", "Source", "Error"), examples, total, file)])
