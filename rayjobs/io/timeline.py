"""Numbers a video's frames from its packets, without decoding, and cuts the wanted ones into spans.

Headers lie about frame counts, rates and durations, so none is used where packets can tell. A frame's number is its
place in showing order, which makes it the same whether the video is read whole or a span at a time.
"""

import io
from array import array
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import BadInputError
from rayjobs.io.containers import creation_time, declared_size, indexed_frames, indexed_size, open_video

Integers = NDArray[np.int64]

SPAN_FRAMES = 32  # Wanted frames, after which a span ends at the next key frame.
NOT_SHOWN = -1

_BLANK_TAIL_BYTES = 4096
_NO_TIME = -(2**62)
_MAX_REORDERING = 64  # Frames. Codecs allow 16.
_FORMATS_WITH_SHOWING_TIMES = ("mov", "matroska", "mpegts", "flv")


@dataclass(frozen=True)
class Span:
    """Frames that can be decoded without the rest of the video, and the packets that they need."""

    frames: Integers
    times_s: NDArray[np.float64]
    first_packet: int  # Its place in the file; always a key frame.
    first_packet_mark: tuple[int, int]  # Its timestamp and size, to know it by after a seek.
    seek_to: int | None  # A timestamp safely before it, or None to read from the start.
    packet_frames: Integers  # For each packet from the first on, its frame's number or NOT_SHOWN.
    packet_needed: NDArray[np.bool_]
    key_frames: Integers
    by_timestamp: bool  # If not, `packet_frames` is in stored order and frames are numbered as they are decoded.


@dataclass(frozen=True)
class Timeline:
    stamps: Integers  # By packet, in the stream's time base.
    sizes: Integers
    packet_frames: Integers
    key_packets: Integers
    times_s: NDArray[np.float64]  # By frame, from 0.
    by_timestamp: bool
    recorded: datetime | None

    def sample(self, fps: float | None) -> Integers:
        """The first frame at or after each of 0, 1 / fps, 2 / fps... seconds; every frame if `fps` is None."""
        if fps is None:
            return np.arange(len(self.times_s))
        ticks = np.floor((self.times_s + 5e-4) * fps)  # Matroska rounds times to milliseconds.
        return np.flatnonzero(np.diff(ticks, prepend=-1))

    def spans(self, frames: Collection[int] | Integers) -> Iterator[Span]:
        """Cut at key frames, so that no packet is decoded twice."""
        wanted = np.sort(np.fromiter(frames, np.int64))
        key_frames = self.packet_frames[self.key_packets]
        keys = np.searchsorted(key_frames, wanted, side="right") - 1
        shown = np.flatnonzero(self.packet_frames != NOT_SHOWN)
        packets = shown[np.argsort(self.packet_frames[shown])][wanted]
        start = 0
        while start < len(wanted):
            stop = np.searchsorted(keys, keys[min(start + SPAN_FRAMES, len(wanted)) - 1], side="right")
            yield self._span(wanted[start:stop], keys[start:stop], packets[start:stop])
            start = int(stop)

    def _span(self, frames: Integers, keys: Integers, packets: Integers) -> Span:
        first = int(self.key_packets[keys[0]])
        if not self.by_timestamp:
            packets = packets + _MAX_REORDERING
        packet_frames = self.packet_frames[first : packets.max() + 1]
        needed = np.zeros(len(packet_frames), bool)
        for key, packet in zip(self.key_packets[keys], packets, strict=True):
            needed[key - first : packet - first + 1] = True
        return Span(
            frames=frames,
            times_s=self.times_s[frames],
            first_packet=first,
            first_packet_mark=(int(self.stamps[first]), int(self.sizes[first])),
            seek_to=int(self.stamps[self.key_packets[keys[0] - 1]]) if keys[0] else None,
            packet_frames=packet_frames,
            packet_needed=needed,
            key_frames=self.packet_frames[self.key_packets[keys[0] : keys[-1] + 2]],
            by_timestamp=self.by_timestamp,
        )


def read_timeline(file: BinaryIO) -> Timeline:
    """Read through a video once, refusing it if it is cut short."""
    promised = declared_size(file)
    size = file.seek(0, io.SEEK_END)
    file.seek(max(promised - _BLANK_TAIL_BYTES, 0))
    ends_blank = file.read(_BLANK_TAIL_BYTES) == bytes(_BLANK_TAIL_BYTES)
    with open_video(file) as (container, stream):
        listed = indexed_frames(container, stream)
        facts = array("q")
        is_cut, reached = False, 0
        for packet in container.demux():  # Sound too, since the cut may lie in it.
            if not packet.size:
                continue
            is_cut, reached = packet.is_corrupt, max(reached, (packet.pos or 0) + packet.size)
            if packet.stream_index == stream.index:
                stamp = _NO_TIME if packet.pts is None else packet.pts
                facts.extend((stamp, packet.size, packet.is_keyframe, packet.is_discard))
        if (promised := max(promised, indexed_size(container))) > size:
            raise BadInputError("truncated", f"the video is cut short: it has {size:,} of its {promised:,} bytes")
        if is_cut:
            raise BadInputError("truncated", "the video is cut short in the middle of a frame")
        if ends_blank and reached < 0.95 * promised:
            raise BadInputError("truncated", "the video is cut short: it ends in zeros, as an unfinished download does")
        if listed > len(facts) // 4:
            raise BadInputError("undecodable", f"the video is damaged: {listed - len(facts) // 4} frames are missing")
        # AVI and the like store only the decoding order, which B-frames make differ from the showing order.
        stamps_are_true = not stream.codec_context.has_b_frames or container.format.name.startswith(
            _FORMATS_WITH_SHOWING_TIMES
        )
        tick_s, frame_s = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 25)
        return _number(np.reshape(facts, (-1, 4)), stamps_are_true, tick_s, frame_s, creation_time(container))


def _number(
    facts: Integers, stamps_are_true: bool, tick_s: float, frame_s: float, recorded: datetime | None
) -> Timeline:
    stamps, sizes, is_key, is_discarded = facts.T
    key_packets = np.flatnonzero(is_key)
    # A recording that joins a stream starts with packets that refer to pictures which it lacks.
    is_shown = (is_discarded == 0) & (is_key.cumsum() > 0)
    if not is_shown.any():
        raise BadInputError("undecodable", "the video has no frames that can be decoded")
    usable = stamps[key_packets[0] :]
    # A key frame is shown after all that is stored before it. If not, the clock stepped back, as in joined recordings.
    keeps_order = stamps[is_shown] == np.maximum.accumulate(stamps[is_shown])
    has_clock = usable.min() > _NO_TIME and keeps_order[is_key[is_shown] == 1].all()
    by_timestamp = bool(has_clock and stamps_are_true)
    if by_timestamp:
        is_shown &= stamps >= usable[0]
    shown = np.flatnonzero(is_shown)
    in_showing_order = shown[np.argsort(stamps[shown], kind="stable")] if by_timestamp else shown
    packet_frames = np.full(len(stamps), NOT_SHOWN)
    packet_frames[in_showing_order] = np.arange(len(shown))
    times_s = (np.sort(stamps[shown]) - stamps[shown].min()) * tick_s if has_clock else np.arange(len(shown)) * frame_s
    # The first key frame may be one that an edit list hides. Without true timestamps it is the only safe start.
    later_keys = key_packets[1:][is_shown[key_packets[1:]]] if by_timestamp else []
    return Timeline(
        stamps,
        sizes,
        packet_frames,
        np.r_[key_packets[:1], later_keys].astype(np.int64),
        np.asarray(times_s, np.float64),
        by_timestamp,
        recorded,
    )
