"""Decodes the wanted frames of one span of a video."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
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
    spoiled: set[int] = set()
    converter = VideoReformatter()
    last_number, last_picture = 0, None
    for number, picture in chain(_sound_pictures(file, span, spoiled), [(wanted[-1] + 1, None)]):
        while wanted and wanted[0] <= number:
            frame = wanted.popleft()
            may_repeat = frame not in spoiled and frame - last_number <= MAX_REPEAT
            shown = picture if frame == number else last_picture if may_repeat else None
            if shown is None:
                yield BadInputError("undecodable", "the video is damaged at this frame")
            else:
                yield _upright(shown, converter)
        if not wanted:
            return
        last_number, last_picture = number, picture


def _upright(picture: av.VideoFrame, converter: VideoReformatter) -> Pixels:
    pixels = converter.reformat(picture, format="rgb24", threads=1).to_ndarray()
    return np.ascontiguousarray(np.rot90(pixels, round(picture.rotation / 90)), np.uint8)


def _sound_pictures(file: BinaryIO, span: Span, spoiled: set[int]) -> Iterator[tuple[int, av.VideoFrame | None]]:
    """Numbered pictures in showing order. Those from an error up to the next key frame go into `spoiled` instead."""
    wanted = set(span.frames.tolist())
    group_of = partial(bisect_right, span.key_frames.tolist())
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
            damaged_groups.add(group_of(frame))
        if group_of(frame) in damaged_groups:
            spoiled.add(frame)
        if packet is None:
            decoder.flush_buffers()
        for picture in pictures:
            number = (picture.pts or 0) if span.by_timestamp else next(decoded)
            if picture.is_corrupt or picture.decode_error_flags:
                damaged_groups.add(group_of(number))
            elif picture.key_frame and not span.by_timestamp:
                damaged_groups.clear()
            if group_of(number) in damaged_groups:
                spoiled.add(number)
            else:
                yield number, picture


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
