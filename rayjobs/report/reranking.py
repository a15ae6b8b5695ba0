"""The report of `cli rerank`."""

from typing import Any

import numpy as np

from crowd.pictures import coarse_strip
from rayjobs.answers.columns import numbers
from rayjobs.report.curves import curves
from rayjobs.report.folder import Folder
from rayjobs.report.moments import duration
from rayjobs.report.page import Charts, Gallery, Page, Picture, Section, Tile, plural, settings_section, show
from rayjobs.report.previews import FACES_NOTE, PixelReader

_MOST_CLUSTERS = 120  # Of each kind, nearest the boundary, which is where mistakes are.


def build(folder: Folder) -> Page:
    rounds = folder.table("rounds", "round", "validation_boxes", "source_boxes")
    table = folder.optional_table("clusters", "cluster", "boxes", "source_score", "kept")
    clusters = sorted(table.to_pylist(), key=lambda cluster: -cluster["source_score"]) if table else []
    kept, suppressed = ([cluster for cluster in clusters if bool(cluster["kept"]) == fate] for fate in (True, False))
    number, boxes = numbers(rounds, "round"), numbers(rounds, "validation_boxes")
    tiles = [Tile("Rounds", len(rounds), duration(float(np.nansum(numbers(rounds, "seconds")))))]
    sections, lead = [], "No round has ended yet."
    if len(rounds):
        target = numbers(rounds, "source_boxes")[-1]
        aligned = boxes[-1] >= target
        verb = "reached" if aligned else "has not reached"
        lead = f"The box number {verb} the source detector's after {plural(len(rounds), 'round')}."
        tiles.append(
            Tile("Validation boxes", int(boxes[-1]), f"in the last round; {target:,.0f} to reach", not aligned)
        )
        charts = [
            curves("Box number by round", "Round", number, {"Adapted": boxes}, level=(target, "Source detector")),
            curves("Positive clusters", "Round", number, {"Clusters": numbers(rounds, "positive_clusters")}),
        ]
        sections.append(Section("Rounds", [Charts([chart for chart in charts if chart])]))
    for title, own, shown in (
        ("kept", kept, kept[-_MOST_CLUSTERS:]),
        ("suppressed", suppressed, suppressed[:_MOST_CLUSTERS]),
    ):
        if own:
            tiles.append(Tile(f"Clusters {title}", len(own), f"{sum(cluster['boxes'] for cluster in own):,} boxes"))
            note = f"{len(shown):,} of {len(own):,}, by the source detector's score. {FACES_NOTE}"
            gallery = Gallery([_picture(folder, cluster) for cluster in shown], strips=True)
            sections.append(Section(f"Clusters {title}", [gallery], note))
    return Page("Box Re-Ranking", lead, tiles, [*sections, settings_section(folder.settings)])


def _picture(folder: Folder, cluster: dict[str, Any]) -> Picture:
    pixels = PixelReader()(f"{folder.location}/{cluster['thumbnail']}") if cluster.get("thumbnail") else None
    scores = f"Score {show(cluster['source_score'])}"
    scores += "" if cluster.get("last_score") is None else f", then {show(cluster['last_score'])}"
    promoted = "" if cluster.get("promoted_round") is None else f"; positive from round {cluster['promoted_round']}"
    title = f"Cluster {cluster['cluster']}: {cluster['boxes']:,} boxes"
    return Picture(None if pixels is None else coarse_strip(pixels), title, [scores + promoted])
