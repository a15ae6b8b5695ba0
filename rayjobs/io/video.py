"""Decodes the wanted frames of one span of a video."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from crowd.images import Pixels
from rayjobs.errors import BadInputError
from rayjobs.io.containers import open_video
from rayjobs.io.timeline import Span

MAX_REPEAT = 2  # A sound packet may hold no picture, and a player then keeps showing the one before.


def decode_span(file: BinaryIO, span: Span) -> Iterator[Pixels | BadInputError]:
    """One item for each of `span.frames`: its upright pixels, or why there are none."""
    wanted = deque(span.frames.tolist())
    damage = BadInputError("undecodable", "the video is damaged at this frame")
    converter = VideoReformatter()
    before: tuple[int, av.VideoFrame | None] = (0, None)
    for number, picture in chain(_pictures(file, span), [(wanted[-1] + 1, None)]):
        while wanted and wanted[0] <= number:
            frame = wanted.popleft()
            shown = picture if frame == number else before[1] if frame - before[0] <= MAX_REPEAT else None
            yield damage if shown is None else _upright(shown, converter)
        if not wanted:
            return
        before = number, picture


def _upright(picture: av.VideoFrame, converter: VideoReformatter) -> Pixels:
    pixels = converter.reformat(picture, format="rgb24", threads=1).to_ndarray()
    return np.ascontiguousarray(np.rot90(pixels, round(picture.rotation / 90)), np.uint8)


def _pictures(file: BinaryIO, span: Span) -> Iterator[tuple[int, av.VideoFrame | None]]:
    """Numbered pictures in showing order. After an error they are None up to the next key frame, which is sound."""
    wanted = set(span.frames.tolist())
    key_frames = span.key_frames.tolist()
    decoded = count()
    damaged_groups = set()
    for packet, frame, decoder in _needed_packets(file, span):
        if packet is not None:
            packet.pts = frame  # The decoder hands it back on the picture, however it reorders them.
            decoder.skip_frame = "NONREF" if span.by_timestamp and frame not in wanted else "DEFAULT"
        try:
            pictures = decoder.decode(packet)
        except av.FFmpegError:
            pictures = []
            frame = frame if span.by_timestamp else next(decoded)
            damaged_groups.add(bisect_right(key_frames, frame))
        if packet is None:
            decoder.flush_buffers()
        for picture in pictures:
            number = (picture.pts or 0) if span.by_timestamp else next(decoded)
            group = bisect_right(key_frames, number)
            if picture.is_corrupt or picture.decode_error_flags:
                damaged_groups.add(group)
            elif picture.key_frame and not span.by_timestamp:
                damaged_groups.clear()
            yield number, None if group in damaged_groups else picture
        if not pictures and frame in wanted and bisect_right(key_frames, frame) in damaged_groups:
            yield frame, None  # Or the picture before would stand in for it.


def _needed_packets(file: BinaryIO, span: Span) -> Iterator[tuple[av.Packet | None, int, av.VideoCodecContext]]:
    """The packets to decode, each with its frame's number. None drains the decoder before a gap, and at the end."""
    for seek_to in dict.fromkeys((span.seek_to, None)):  # If a seek overshoots or fails, read from the start.
        with open_video(file) as (container, stream):
            packets = _from_first_packet(container, stream, span, seek_to)
            if packets is None:
                continue
            decoder = stream.codec_context
            decoder.thread_count = 1  # Spans run side by side, and threads would report errors late.
            ends_run = span.packet_needed & ~np.append(span.packet_needed[1:], False)
            for frame, is_needed, is_last, packet in zip(
                span.packet_frames.tolist(), span.packet_needed, ends_run, packets, strict=False
            ):
                if is_needed:
                    yield packet, frame, decoder
                if is_last:
                    yield None, -1, decoder
            return


def _from_first_packet(
    container: av.container.InputContainer, stream: av.VideoStream, span: Span, seek_to: int | None
) -> Iterator[av.Packet] | None:
    packets = (packet for packet in container.demux(stream) if packet.size)
    if seek_to is None:
        return islice(packets, span.first_packet, None)
    with suppress(av.FFmpegError):
        container.seek(seek_to, stream=stream)
        for packet in packets:
            if (packet.pts, packet.size) == span.first_packet_mark:
                return chain([packet], packets)
            if packet.is_keyframe and (packet.pts or 0) > span.first_packet_mark[0]:
                break
    return None
