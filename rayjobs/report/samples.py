"""The report of `cli frames`."""

import numpy as np

from crowd.pictures import thumbnail
from rayjobs.answers.columns import categories
from rayjobs.report.folder import Folder
from rayjobs.report.moments import Moments
from rayjobs.report.page import Gallery, Page, Picture, Section, Table, Tile
from rayjobs.report.previews import FACES_NOTE, PixelReader

_MOST_PICTURES = 200


def build(folder: Folder) -> Page:
    samples = folder.table("samples", "image", "camera", "source")
    moments, (camera_of, cameras) = Moments(samples), categories(samples, "camera")
    galleries, read_pixels = [], PixelReader()
    for code, camera in enumerate(cameras[:_MOST_PICTURES]):
        pictures = []
        for row in np.flatnonzero(camera_of == code)[: max(1, _MOST_PICTURES // len(cameras))].tolist():
            pixels = read_pixels(f"{folder.location}/{samples['image'][row].as_py()}")
            pictures.append(
                Picture(None if pixels is None else thumbnail(pixels, None), moments.place(row), [moments.time(row)])
            )
        galleries.append(Gallery(pictures, camera))
    totals = Table(("Camera", "Frames"), list(zip(cameras, np.bincount(camera_of).tolist(), strict=True)))
    sections = [Section("Cameras", [totals]), Section("Frames", galleries, FACES_NOTE)]
    tiles = [Tile("Frames saved", len(samples)), Tile("Cameras", len(cameras))]
    return Page("Sampled frames", moments.describe(len(cameras)), tiles, sections)
