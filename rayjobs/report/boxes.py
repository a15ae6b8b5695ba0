"""The report of `cli detect`."""

import numpy as np
from numpy.typing import NDArray

from crowd.pictures import boxed_thumbnail
from rayjobs.answers.columns import numbers, rows_of_frames
from rayjobs.answers.tracks import split_tracks
from rayjobs.report.axes import number_axis
from rayjobs.report.busiest import busiest_frames
from rayjobs.report.failures import failures
from rayjobs.report.folder import Folder
from rayjobs.report.moments import Moments
from rayjobs.report.page import Chart, Charts, Gallery, Page, Picture, Section, Tile, settings_section
from rayjobs.report.plot import WIDE, Plot
from rayjobs.report.previews import FACES_NOTE, PixelReader
from rayjobs.report.timeline import timelines

_CORNERS = ("x1", "y1", "x2", "y2")


def build(folder: Folder) -> Page:
    frames = folder.table("frames", "source", "frame", "status")
    boxes = folder.table("boxes", "source", "frame", "score", *_CORNERS)
    frame_of = rows_of_frames(boxes, frames)
    found = np.bincount(frame_of[frame_of >= 0], minlength=len(frames))
    counts = frames.drop_columns(["count"] if "count" in frames.column_names else []).append_column("count", [found])
    tracks, moments = list(split_tracks(counts)), Moments(frames)
    failed, failure_section = failures(frames, "frames.csv")

    read_pixels, pictures = PixelReader(), []
    corners = np.stack([numbers(boxes, name) for name in _CORNERS], axis=1)
    for _, row, _ in busiest_frames(tracks):
        pixels = read_pixels(frames["source"][row].as_py(), frames["frame"][row].as_py())
        image = None if pixels is None else boxed_thumbnail(pixels, corners[frame_of == row])
        pictures.append(Picture(image, f"{found[row]:,} in one frame", [moments.place(row)]))

    read = sum(int(track.live.sum()) for track in tracks)
    tiles = [
        Tile("Frames read", read),
        Tile("Boxes", len(boxes)),
        Tile("Mean", len(boxes) / max(read, 1), "boxes in a frame"),
    ]
    sections = [timelines(tracks, moments, unit="Boxes")]
    if pictures:
        sections.append(Section("Scores", [Charts([_scores(numbers(boxes, "score"))], wide=True)]))
        sections.append(Section("Busiest frames", [Gallery(pictures)], FACES_NOTE))
    closing = [failure_section, settings_section(folder.settings)]
    return Page("Detections", moments.describe(len(tracks)), [*tiles, failed], [*sections, *closing])


def _scores(scores: NDArray[np.float64]) -> Chart:
    boxes, edges = np.histogram(scores, bins=50, range=(0, 1))
    plot = Plot(
        number_axis([0, 1], "Score", ticks=10), number_axis(boxes, "Boxes", from_zero=True, ticks=4, whole=True), WIDE
    )
    tips = (f"{number:,} from {edge:.2f}" for number, edge in zip(boxes, edges, strict=False))
    plot.bars(edges[:-1] + 0.01, boxes, 0.018, "first", tips)
    return Chart("Boxes by score", plot.svg("Boxes by score"))
