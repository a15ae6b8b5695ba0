"""The benchmarks' inputs, made from the test splits and videos in ../shared/data."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import av
from av.video.frame import PictureType
from PIL import Image

from tests.servers import SHARED_DATA

PARTS = {part: SHARED_DATA / f"crowd/ShanghaiTech/part_{part}_final" for part in "AB"}
PHOTOS = {part: sorted((folder / "test_data/images").glob("*.jpg")) for part, folder in PARTS.items()}
SCENES = SHARED_DATA / "pedestrians"
DETECTOR = SHARED_DATA / "detectors/yolo-fastest-1.1-xl.cfg"


def copies(photos: Sequence[Path], folder: Path, times: int) -> Path:
    """Links, so that they take no room."""
    for copy in range(times):
        (folder / str(copy)).mkdir(parents=True)
        for photo in photos:
            os.symlink(photo, folder / str(copy) / photo.name)
    return folder


def at_size(photos: Sequence[Path], folder: Path, size_wh: tuple[int, int]) -> list[Path]:
    folder.mkdir()
    for photo in photos:
        Image.open(photo).resize(size_wh, Image.Resampling.BICUBIC).save(folder / photo.name, quality=90)
    return [folder / photo.name for photo in photos]


def looped(source: Path, target: Path, seconds: int) -> Path:
    """Repeat a clip's packets without encoding them again."""
    with av.open(str(source)) as clip, av.open(str(target), "w") as longer:
        stream = longer.add_stream_from_template(clip.streams.video[0])
        length, tick = clip.streams.video[0].duration, clip.streams.video[0].time_base
        for start in range(0, int(seconds / tick), length):
            clip.seek(0)
            for packet in clip.demux(video=0):
                if packet.size:
                    packet.pts, packet.dts, packet.stream = packet.pts + start, packet.dts + start, stream
                    longer.mux(packet)
    return target


def as_a_camera_records(source: Path, target: Path) -> Path:
    """Encode a clip again with a key frame each second and no B-frames, as surveillance cameras commonly are set."""
    with av.open(str(source)) as clip, av.open(str(target), "w") as recording:
        given = clip.streams.video[0]
        rate = round(float(given.average_rate))
        stream = recording.add_stream("libx264", rate, {"preset": "veryfast", "g": str(rate), "sc_threshold": "0"})
        stream.width, stream.height, stream.bit_rate = given.width, given.height, 4_000_000
        stream.codec_context.max_b_frames = 0
        for frame in islice(clip.decode(given), given.frames // rate * rate):
            frame.pict_type = PictureType.NONE  # Or the source's key frames would stay.
            recording.mux(stream.encode(frame))
        recording.mux(stream.encode())
    return target
