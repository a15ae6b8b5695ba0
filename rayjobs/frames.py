"""The sampling job: a few varied frames of each camera, to draw zones on or to label."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from crowd.feeds import glance, miniature
from crowd.maps import block_sums
from crowd.variety import choose_varied
from rayjobs.answers.cameras import Cameras
from rayjobs.answers.columns import with_iso_times
from rayjobs.answers.selection import check_pattern
from rayjobs.answers.tracks import Track, split_tracks
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.io.frames import Frame, read_frames, sampling_rate, source_name
from rayjobs.io.inputs import MediaListing
from rayjobs.io.pictures import safe_name, to_jpeg
from rayjobs.io.storage import Entry
from rayjobs.io.tables import write_csv
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.scan import Machine, ScanResult, ScanTask, scan

_COLUMNS = pa.schema([("feed", pa.string()), ("look", pa.binary()), ("recorded", pa.string())])
_SAMPLE_COLUMNS = ["camera", "source", "frame", "time_s", "captured_at", "width", "height"]
_FILES_A_SAMPLE = 10  # More candidates would cost time and add little variety.
_LONGEST_CAMERA_BYTES = 130
_JPEG_QUALITY = 95


@dataclass(frozen=True, kw_only=True)
class FramesJob:
    inputs: tuple[str, ...]
    out: str
    number: int = 20  # For each camera.
    fps: float | str = 1.0  # Candidates in each second of video.
    pattern: str | None = None  # As in `CountJob`.
    timezone: str = "UTC"
    address: str | None = None

    def __post_init__(self) -> None:
        if self.number < 1:
            raise SettingsError(f"number must be at least 1, got {self.number}")


@dataclass(frozen=True)
class FramesResult:
    samples: pa.Table  # As samples.csv: `image` in the output folder, and where it came from.
    dead_cameras: list[str]  # With no frame that is readable and neither black nor covered.
    scan: ScanResult


class _LookAnalyser:
    lanes = batch = 1
    enough_pixels: int | None = None

    def __init__(self, machine: Machine) -> None:
        pass

    def __call__(self, frames: Sequence[Frame]) -> list[dict[str, Any]]:
        return [
            {
                "feed": glance(frame.pixels).feed,
                "look": (block_sums(miniature(frame.pixels), 4) / 16).round().astype(np.uint8).tobytes(),
                "recorded": frame.recorded and frame.recorded.isoformat(),
            }
            for frame in frames
        ]


def frames(job: FramesJob, on_progress: OnProgress = ignore_progress) -> FramesResult:
    """Save upright, full-size JPEGs and `samples.csv`. A rerun keeps every picture, which may have labels by now."""
    out = storage.absolute(job.out)
    cameras, listing = Cameras.from_settings(job.pattern, job.timezone), MediaListing(job.inputs, exclude=[out])
    if any(f"{given}/".startswith(f"{out}/") for given in listing.inputs):
        raise SettingsError(f"the samples would land among their own inputs in {out}: choose another output folder")
    check_pattern(listing, cameras)
    entries: dict[str, Entry] = {}

    def spread(listed: Iterator[Entry]) -> Iterator[Entry]:
        by_camera = defaultdict(list)
        for entry in listed:
            entries[source := source_name(entry.location)] = entry
            by_camera[cameras.identity(source, cameras.read_key(source))].append(entry)
        for files in by_camera.values():
            yield from files[:: -(-len(files) // (_FILES_A_SAMPLE * job.number))]

    task = ScanTask(out=out, fps=sampling_rate(job.fps), columns=_COLUMNS, make_analyser=_LookAnalyser, gpu=False)
    scanned = scan(
        listing,
        task,
        job="frames",
        settings={},
        label="Looking",
        select=spread,
        address=job.address,
        on_progress=on_progress,
    )
    rows = cameras.annotate(scanned.rows)
    saved = {_frame_name_in(entry.location): entry.location[len(out) + 1 :] for entry in storage.walk(out)}
    tracks = list(split_tracks(rows))
    images: dict[int, str] = {}
    for done, track in enumerate(tracks):
        on_progress(Progress("Saving frames", done, len(tracks)))
        images |= _sample(track, rows, job.number, saved, entries, out)
    if not images:
        raise JobError("no frame is worth saving: every one is unreadable, black or covered")
    samples = rows.select(_SAMPLE_COLUMNS).take(list(images)).add_column(0, "image", pa.array(images.values()))
    write_csv(storage.join(out, "samples.csv"), with_iso_times(samples))
    return FramesResult(samples, [track.camera for track in tracks if not track.live.any()], scanned)


def _sample(
    track: Track, rows: pa.Table, number: int, saved: dict[str, str], entries: dict[str, Entry], out: str
) -> dict[int, str]:
    """The picture of each chosen row of one camera, in time order.

    saved: the file in `out` for each `_frame_name`. It gains the pictures that are written here.
    """
    live = track.rows[track.live]
    if not len(live):
        return {}
    found = rows.select(["source", "frame", "look"]).take(live).to_pydict()
    names = [_frame_name(source, frame) for source, frame in zip(found["source"], found["frame"], strict=True)]
    looks = np.frombuffer(b"".join(found["look"]), np.uint8).reshape(len(live), -1).astype(np.float32)
    chosen = sorted(choose_varied(looks, number, [index for index, name in enumerate(names) if name in saved]))

    wanted = defaultdict(set)
    for index in chosen:
        if names[index] not in saved and found["source"][index] in entries:
            wanted[found["source"][index]].add(found["frame"][index])
    for source, numbers in wanted.items():
        for frame in read_frames(entries[source], None, numbers):
            if isinstance(frame, Frame):
                name = _frame_name(source, frame.frame)
                file = saved[name] = f"{_quoted(track.camera)}__{name}"
                storage.write_bytes(storage.join(out, file), to_jpeg(Image.fromarray(frame.pixels), _JPEG_QUALITY))
    return {int(live[index]): saved[names[index]] for index in chosen if names[index] in saved}


def _frame_name(source: str, frame: int) -> str:
    return f"{safe_name(source)}__f{frame:06}.jpg"


def _frame_name_in(location: str) -> str:
    """A saved picture's `_frame_name`, which stays the same when its camera is renamed."""
    return "__".join(location.rsplit("__", 2)[-2:])


def _quoted(camera: str) -> str:
    """As one file name on any system. A zones drawing finds its camera by undoing this."""
    name = re.sub(r'^[.=+@ -]|[\x00-\x1f%/\\<>:"|?*]', lambda unsafe: f"%{ord(unsafe[0]):02X}", camera)
    return name.encode()[:_LONGEST_CAMERA_BYTES].decode(errors="ignore")
