"""The report of `cli count`. Every figure is worked out afresh from the tables of counts and zones."""

from collections.abc import Sequence
from heapq import nlargest

import pyarrow as pa

from rayjobs.answers.publish import Notes
from rayjobs.answers.summary import Outage, Period, Summary, Threshold, examine
from rayjobs.answers.tracks import Track, split_tracks
from rayjobs.report.busiest import busiest_frames
from rayjobs.report.failures import failures
from rayjobs.report.folder import Folder
from rayjobs.report.moments import Moments, duration
from rayjobs.report.page import Cell, Gallery, Page, Picture, Section, Tile, first_rows, settings_section, show
from rayjobs.report.previews import FACES_NOTE, Previews
from rayjobs.report.timeline import timelines

_MOST_ROWS = 2000
_MOST_EVENTS = 300
_PREVIEW_COLUMNS = ("source", "count", "frame", "density_file")


def build(folder: Folder) -> Page:
    counts = folder.table("counts", "source", "count", "status")
    tracks = list(split_tracks(counts, folder.optional_table("zones", "source", "zone", "count")))
    moments, notes = Moments(counts), Notes.of(counts)
    thresholds = notes.thresholds
    found = examine(tracks, thresholds)
    failed, failure_section = failures(counts, "counts.csv")

    tiles = _totals([summary for summary in found.summaries if summary.zone is None], moments)
    if thresholds:
        periods = len(found.periods)
        tiles.append(Tile("Periods over threshold", periods, _describe(thresholds), alarming=periods > 0))
    sections = [
        _summary(found.summaries, moments),
        _periods(found.periods, thresholds, found.untested, moments),
        timelines(tracks, moments, thresholds),
        _busiest(tracks, counts, moments, Previews(folder, notes, folder.settings.get("model_sha256"))),
        _outages(found.outages, moments),
        failure_section,
        settings_section(folder.settings),
    ]
    return Page("People count", moments.describe(len(tracks)), [*tiles, failed], sections)


def _totals(cameras: list[Summary], moments: Moments) -> list[Tile]:
    live, dead = sum(camera.frames for camera in cameras), sum(camera.dead_frames for camera in cameras)
    people = sum((camera.mean or 0) * camera.frames for camera in cameras)
    tiles = [Tile("Frames counted", live, f"{people:,.0f} people summed over them")]
    if live:
        top = max((camera for camera in cameras if camera.frames), key=lambda camera: camera.peak or 0)
        tiles.append(Tile("Mean", people / live, "people in a frame"))
        tiles.append(Tile("Peak", top.peak, _join(top.camera if len(cameras) > 1 else "", moments.when(top.peak_row))))
    detail = "left out of every figure" if dead else "none black, covered or frozen"
    return [*tiles, Tile("Dead frames", dead, detail, alarming=dead > 0)]


def _join(*parts: str) -> str:
    return ", ".join(part for part in parts if part)


def _zone(name: str | None) -> str:
    return "Whole frame" if name is None else name


def _summary(summaries: list[Summary], moments: Moments) -> Section:
    shown = (
        summaries if len(summaries) <= _MOST_ROWS else nlargest(_MOST_ROWS, summaries, key=lambda row: row.peak or 0)
    )
    columns: dict[str, list[Cell]] = {
        "Camera": [row.camera for row in shown],
        "Zone": [_zone(row.zone) for row in shown],
        "Frames": [row.frames for row in shown],
        "Mean": [row.mean for row in shown],
        "Peak": [row.peak for row in shown],
        "Time of peak": [moments.when(row.peak_row) for row in shown],
        "Mean per m²": [row.mean_per_m2 for row in shown],
        "Peak per m²": [row.peak_per_m2 for row in shown],
        "Dead frames": [row.dead_frames or None for row in shown],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) - {None, _zone(None)}}
    note = "Counts are a model's estimates. They are people in view at one moment, not visitors."
    if any(row.zone is None and row.peak_per_m2 is not None for row in shown):
        note += " For a whole frame, people per m² is that of its densest 2 m square."
    table = first_rows(list(columns), zip(*columns.values(), strict=True), len(summaries), "summary.csv")
    return Section("Summary", [table], note)


def _describe(thresholds: Sequence[Threshold]) -> str:
    limits = " or ".join(threshold.label for threshold in thresholds)
    return f"over {limits}" + (f" for {duration(thresholds[0].least_s)}" if thresholds[0].least_s else "")


def _periods(periods: list[Period], thresholds: Sequence[Threshold], untested: int, moments: Moments) -> Section | None:
    if not thresholds:
        return None
    caveat = (
        f" Cameras and zones that could not be tested, for want of an area or of times: {untested:,}."
        if untested
        else ""
    )
    if not periods:
        return Section("Periods over threshold", [], f"None was found {_describe(thresholds)}.{caveat}")
    rows = (
        (
            period.camera,
            "Densest spot" if period.zone is None and period.unit != "people" else _zone(period.zone),
            moments.when(period.start_row),
            moments.when(period.end_row),
            duration(period.duration_s),
            f"{show(period.peak)}\N{NO-BREAK SPACE}{period.unit.replace('m2', 'm²')}",
            moments.when(period.peak_row),
        )
        for period in nlargest(_MOST_EVENTS, periods, key=lambda period: period.peak / (period.over or 1))
    )
    table = first_rows(
        ("Camera", "Zone", "Start", "End", "Lasted", "Peak", "Time of peak"), rows, len(periods), "periods.csv"
    )
    return Section(
        "Periods over threshold", [table], f"Every frame was {_describe(thresholds)}. The highest come first.{caveat}"
    )


def _outages(outages: list[Outage], moments: Moments) -> Section | None:
    if not outages:
        return None
    rows = (
        (
            outage.camera,
            "No footage" if outage.kind == "gap" else outage.kind.capitalize(),
            moments.when(outage.start_row),
            moments.when(outage.end_row),
            duration(outage.duration_s),
            outage.frames or None,
        )
        for outage in nlargest(_MOST_EVENTS, outages, key=lambda outage: outage.duration_s or 0)
    )
    table = first_rows(("Camera", "What", "From", "To", "Lasted", "Frames"), rows, len(outages), "outages.csv")
    return Section("Dead feeds and gaps", [table], "Nothing is known of these times. The longest come first.")


def _busiest(tracks: list[Track], counts: pa.Table, moments: Moments, previews: Previews) -> Section | None:
    pictures = []
    for people, row, camera in busiest_frames(tracks):
        cells = counts.select([name for name in _PREVIEW_COLUMNS if name in counts.column_names]).slice(row, 1)
        image, trouble = previews.of_frame(**cells.to_pylist()[0])
        details = (_join(camera if len(tracks) > 1 else "", moments.time(row)), moments.place(row), trouble)
        pictures.append(Picture(image, f"{show(people)} people", details))
    if not pictures:
        return None
    return Section("Busiest frames", [Gallery(pictures)], f"Colour shows where the model found people. {FACES_NOTE}")
