"""Pictures as a video that plays in every browser: H.264, 4:2:0, in MP4 with its index first."""

import tempfile
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from rayjobs.io import storage

_TICKS_A_SECOND = 1000


def write_clip(location: str, pictures: Iterable[tuple[float, Image.Image]], rate: float) -> None:
    """Show each picture from its time in seconds, so that the clip runs in step with its source.

    rate: the usual pictures a second, which sets how long the last one is shown.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")  # Moving the index to the front reopens the file by name.
        with av.open(path, "w", options={"movflags": "+faststart"}) as container:
            stream = container.add_stream("libx264", Fraction(rate).limit_denominator(100_000), {"preset": "veryfast"})
            codec, tick = stream.codec_context, -1
            codec.time_base = Fraction(1, _TICKS_A_SECOND)
            codec.max_b_frames = 0  # With them, MP4 gets the length of a variable-rate clip wrong.
            for time_s, picture in pictures:
                if tick < 0:
                    codec.width, codec.height = (side + side % 2 for side in picture.size)  # 4:2:0 needs even sides.
                frame = av.VideoFrame.from_image(picture)
                frame.pts = tick = max(tick + 1, round(time_s * _TICKS_A_SECOND))  # Real footage repeats timestamps.
                frame.time_base = codec.time_base
                container.mux(_lasting(stream.encode(frame), rate))
            container.mux(_lasting(stream.encode(), rate))
        with path.open("rb") as clip:
            storage.write_file(location, clip)


def _lasting(packets: list[av.Packet], rate: float) -> list[av.Packet]:
    for packet in packets:
        packet.duration = max(1, round(_TICKS_A_SECOND / rate))
    return packets
