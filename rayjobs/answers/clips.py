"""Joins each video's overlays into a clip. Workers count a video in any order, so this comes after them all."""

import hashlib
import io
import json
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from rayjobs.answers.columns import encoded
from rayjobs.io import storage
from rayjobs.io.clips import write_clip
from rayjobs.progress import OnProgress, Progress
from rayjobs.runtime import local_cpus, ray_session, wants_ray


@dataclass(frozen=True)
class _Clip:
    out: str
    name: str
    frames: pa.Table


def make_clips(out: str, rows: pa.Table, address: str | None, on_progress: OnProgress) -> None:
    """Write `clips/NAME.mp4` for each folder `overlays/NAME`, unless it already shows these rows."""
    frames = rows.select(["source", "time_s", "overlay_file", "fingerprint"]).drop_null()
    starts = np.flatnonzero(np.diff(encoded(frames, "source")[0], prepend=-1)).tolist()
    videos = [frames.slice(start, stop - start) for start, stop in pairwise([*starts, len(frames)])]
    clips = [
        _Clip(out, posixpath.basename(posixpath.dirname(video["overlay_file"][0].as_py())), video) for video in videos
    ]
    for done, _ in enumerate(_on_ray(clips, address) if clips and wants_ray(address) else _here(clips), 1):
        on_progress(Progress("Making clips", done, len(clips)))


def _here(clips: list[_Clip]) -> Iterator[None]:
    with ThreadPoolExecutor(local_cpus()) as pool:
        yield from pool.map(_make, clips)


def _on_ray(clips: list[_Clip], address: str | None) -> Iterator[None]:
    with ray_session(address):
        import ray

        make = ray.remote(_make)
        # A slice would be pickled with the whole table behind it.
        compact = (_Clip(clip.out, clip.name, pc.take(clip.frames, np.arange(len(clip.frames)))) for clip in clips)
        yield from map(ray.get, [make.remote(clip) for clip in compact])


def _make(clip: _Clip) -> None:
    times_s, files = clip.frames["time_s"].to_pylist(), clip.frames["overlay_file"].to_pylist()
    shown = hashlib.sha256(json.dumps(times_s).encode() + b"".join(clip.frames["fingerprint"].to_pylist())).hexdigest()
    location, receipt = (
        storage.join(clip.out, name) for name in (f"clips/{clip.name}.mp4", f"parts/.{clip.name}.clip")
    )
    if storage.exists(location) and storage.exists(receipt) and storage.read_bytes(receipt) == shown.encode():
        return
    # Someone may have cleared overlays away to save space; the clip that was made from them then stays.
    if not storage.exists(storage.join(clip.out, files[0])):
        return
    pictures = (Image.open(io.BytesIO(storage.read_bytes(storage.join(clip.out, file)))) for file in files)
    rate = (len(files) - 1) / (times_s[-1] - times_s[0]) if times_s[-1] > times_s[0] else 1
    write_clip(location, zip(times_s, pictures, strict=True), rate)
    storage.write_bytes(receipt, shown.encode())
