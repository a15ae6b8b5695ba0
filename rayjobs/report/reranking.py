"""The report of `cli rerank`."""

from typing import Any

import numpy as np
import pyarrow as pa

from crowd.pictures import coarse_strip
from rayjobs.answers.columns import numbers
from rayjobs.report.curves import curves
from rayjobs.report.failures import failures
from rayjobs.report.folder import Folder
from rayjobs.report.moments import duration
from rayjobs.report.page import Charts, Gallery, Page, Picture, Section, Tile, plural, settings_section, show
from rayjobs.report.previews import FACES_NOTE, PixelReader

_MOST_CLUSTERS = 120  # Of each kind, nearest the boundary, which is where mistakes are.


def build(folder: Folder) -> Page:
    """The baseline methods have no rounds or clusters, and an unfinished run has no result."""
    rounds = folder.optional_table("rounds", "round", "validation_boxes", "source_boxes")
    table = folder.optional_table("clusters", "cluster", "boxes", "source_score", "positive_from_round")
    result = folder.json("result.json") if folder.has("result.json") else None
    tiles, sections = [], []
    if rounds:
        tiles.append(Tile("Rounds", len(rounds), duration(float(np.nansum(numbers(rounds, "seconds"))))))
        sections.append(_rounds(rounds))
    if result and result["validation_boxes"] is not None:
        detail = "on the validation frames" + (
            f"; the source has {result['source_boxes']:,}" if result["source_boxes"] else ""
        )
        tiles.append(Tile("Final boxes", result["validation_boxes"], detail))

    clusters = sorted(table.to_pylist(), key=lambda cluster: -cluster["source_score"]) if table else []
    kept = [cluster for cluster in clusters if cluster["positive_from_round"] is not None]
    suppressed = [cluster for cluster in clusters if cluster["positive_from_round"] is None]
    for fate, own, shown in (
        ("kept", kept, kept[-_MOST_CLUSTERS:]),
        ("suppressed", suppressed, suppressed[:_MOST_CLUSTERS]),
    ):
        if own:
            tiles.append(Tile(f"Clusters {fate}", len(own), _boxes(sum(cluster["boxes"] for cluster in own))))
            note = f"{len(shown):,} of {len(own):,}, by the source detector's score. {FACES_NOTE}"
            gallery = Gallery([_picture(folder, cluster) for cluster in shown], strips=True)
            sections.append(Section(f"Clusters {fate}", [gallery], note))

    failed, failure_section = failures(folder.table("frames", "source", "status"), "frames.csv")
    lead = (
        f"Adapted on {plural(result['frames'], 'frame')}." if result else "Unfinished: there is no aligned model yet."
    )
    closing = [failure_section, settings_section(folder.settings)]
    return Page("Box Re-Ranking", lead, [*tiles, failed], [*sections, *closing])


def _rounds(rounds: pa.Table) -> Section:
    number, target = numbers(rounds, "round"), (numbers(rounds, "source_boxes")[-1], "Source detector")
    charts = [
        curves("Box number by round", "Round", number, {"Adapted": numbers(rounds, "validation_boxes")}, level=target),
        curves("Positive clusters", "Round", number, {"Clusters": numbers(rounds, "positive_clusters")}),
    ]
    note = "Rounds go on until the detector finds as many boxes on the validation frames as its source did."
    return Section("Rounds", [Charts([chart for chart in charts if chart])], note)


def _boxes(number: int) -> str:
    return f"{number:,} {'box' if number == 1 else 'boxes'}"


def _picture(folder: Folder, cluster: dict[str, Any]) -> Picture:
    pixels = PixelReader()(f"{folder.location}/{cluster['thumbnail']}") if cluster.get("thumbnail") else None
    scores = f"Score {show(cluster['source_score'])}"
    scores += "" if cluster.get("last_score") is None else f", then {show(cluster['last_score'])}"
    promoted = (
        "" if cluster.get("positive_from_round") is None else f"; positive from round {cluster['positive_from_round']}"
    )
    title = f"Cluster {cluster['cluster']}: {_boxes(cluster['boxes'])}"
    return Picture(None if pixels is None else coarse_strip(pixels), title, [scores + promoted])
