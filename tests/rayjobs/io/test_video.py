import socket
from fractions import Fraction

import av
import numpy as np
import pytest

from rayjobs.errors import BadInputError, SettingsError
from rayjobs.io import storage
from rayjobs.io.frames import Failure, Frame, Piece, decode_piece, read_frames, sampling_rate, split_video

H264 = {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}
OPEN_GOP = {"x264-params": H264["x264-params"] + ":open-gop=1"}
CLIPS = {
    "b-frames.mp4": H264,
    "open-gop.mp4": OPEN_GOP,
    "open-gop.mkv": OPEN_GOP,
    "b-frames.ts": H264,
    "b-frames.flv": H264,
    "b-frames.avi": H264,
    "raw.h264": H264,
    "hevc.MOV": {"codec": "libx265", "x265-params": "keyint=12:log-level=none:pools=none", "preset": "ultrafast"},
    "vp8.webm": {"codec": "libvpx", "g": "12"},
    "mjpeg.avi": {"codec": "mjpeg"},
    "mpeg4.avi": {"codec": "mpeg4", "g": "12", "bf": "2"},
    "mpeg2.mpg": {"codec": "mpeg2video", "g": "12", "bf": "2"},
    "mpeg2.ts": {"codec": "mpeg2video", "g": "12", "bf": "2"},
    "old.wmv": {"codec": "wmv2", "g": "12"},
}


def read(path, fps, only=None):
    return list(read_frames(storage.stat(str(path)), fps, only))


def decode_plainly(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", CLIPS)
def test_spans_give_the_frames_of_a_plain_decode(tmp_path, write_video, name):
    path = write_video(tmp_path / name, frames=130, **CLIPS[name])
    pictures = decode_plainly(path)
    for fps, only, numbers in [(None, None, range(130)), (1, None, range(0, 130, 25)), (None, [47, 95], [47, 95])]:
        frames = read(path, fps, only)
        assert [frame.frame for frame in frames] == list(numbers)
        assert [frame.time_s for frame in frames] == pytest.approx([number / 25 for number in numbers], abs=1e-3)
        assert all(np.array_equal(frame.pixels, pictures[frame.frame]) for frame in frames)


def test_a_long_video_is_cut_into_spans(tmp_path, write_video):
    entry = storage.stat(str(write_video(tmp_path / "a.mp4", frames=130, **H264)))
    assert [len(piece.places()) for piece in split_video(Piece(entry), None)] == [36, 36, 36, 22]


@pytest.mark.parametrize(
    ("name", "frames", "size"),
    [
        ("people-walking.mp4", 340, (360, 640)),
        ("pedestrians.avi", 795, (360, 480)),
        ("tud-campus.webm", 71, (480, 640)),
        ("video_270.mov", 3, (568, 320)),
        ("chrome57.webm", 185, (480, 640)),
    ],
)
def test_real_videos_whose_headers_lie(shared_data, name, frames, size):
    entry = storage.stat(str(shared_data / "video" / name))
    found = [(frame.frame, frame.time_s, frame.pixels.shape[:2]) for frame in read_frames(entry, None)]
    numbers, times, sizes = zip(*found, strict=True)
    assert list(numbers) == list(range(frames))
    assert times[0] == 0 and list(times) == sorted(times)
    assert set(sizes) == {size}


def test_rotation_turns_counterclockwise(shared_data):
    path = shared_data / "video" / "video_270.mov"
    assert np.array_equal(read(path, 1)[0].pixels[-1, 0], decode_plainly(path)[0][0, 0])


def test_a_fractional_rate_does_not_drift(tmp_path, write_video):
    frames = read(write_video(tmp_path / "a.mp4", frames=1200, rate=Fraction(30000, 1001), size=(16, 16)), 1)
    assert len(frames) == 41
    assert all(-1e-3 < frame.time_s - second < 1 / 29 for second, frame in enumerate(frames))


def test_a_gap_in_a_variable_rate_repeats_no_frame(tmp_path, write_video):
    frames = read(write_video(tmp_path / "a.mkv", stamps=[50, 55, 76, 80, 200, 201, 226], bf="0"), 1)
    assert [(frame.frame, frame.time_s) for frame in frames] == [(0, 0), (2, 1.04), (4, 6), (6, 7.04)]


def test_joined_recordings_whose_clock_restarts(tmp_path, write_video):
    joined = tmp_path / "joined.ts"
    joined.write_bytes(write_video(tmp_path / "a.ts", frames=100, **H264).read_bytes() * 2)
    assert [(frame.frame, frame.time_s) for frame in read(joined, 0.5)] == [(0, 0), (50, 2), (100, 4), (150, 6)]


@pytest.mark.parametrize(
    ("name", "options", "filler"),
    [
        ("a.mp4", H264, b""),
        ("index-first.mp4", H264 | {"muxer": {"movflags": "faststart"}}, b""),
        ("a.mkv", H264, b""),
        ("a.avi", H264, b""),
        ("a.wmv", CLIPS["old.wmv"], b""),
        ("preallocated.mkv", H264, b"\0"),
        ("preallocated.avi", H264, b"\0"),
    ],
)
def test_a_truncated_video_is_one_failure(tmp_path, write_video, name, options, filler):
    path = write_video(tmp_path / name, frames=300, **options)
    third = path.stat().st_size // 3
    path.write_bytes(path.read_bytes()[:-third] + filler * third)
    (failure,) = read(path, 1)
    assert "cut short" in failure.cause


def test_an_avi_with_a_hole_gives_no_shifted_times(tmp_path, write_video):
    path = write_video(tmp_path / "a.avi", codec="mjpeg")
    data = bytearray(path.read_bytes())
    data[20_000:30_000] = bytes(10_000)
    path.write_bytes(data)
    (failure,) = read(path, 1)
    assert "frames are missing" in failure.cause


def test_a_small_step_back_of_the_clock_loses_no_frame(tmp_path, write_video):
    halves = [write_video(tmp_path / f"{start}.ts", stamps=range(start, start + 48), **H264) for start in (10, 48)]
    (tmp_path / "joined.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    found = [frame.pixels for frame in read(tmp_path / "joined.ts", None)]
    assert np.array_equal(found, decode_plainly(tmp_path / "joined.ts"))


def test_damage_fails_frames_until_the_next_key_frame(tmp_path, write_video):
    path = write_video(tmp_path / "a.mp4", frames=36, size=(256, 192), **H264)
    pictures = decode_plainly(path)
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux(video=0) if packet.is_keyframe][1]
    data = bytearray(path.read_bytes())
    data[key.pos + 100 : key.pos + key.size] = b"\xff" * (key.size - 100)
    path.write_bytes(data)
    frames = read(path, None)
    assert [frame.frame for frame in frames if isinstance(frame, Failure)] == list(range(12, 24))
    assert all(np.array_equal(frame.pixels, pictures[frame.frame]) for frame in frames if isinstance(frame, Frame))


@pytest.mark.parametrize(
    "playlist",
    ["#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{url}\n#EXT-X-ENDLIST\n", "ffconcat version 1.0\nfile other.ts\n"],
    ids=["hls", "concat"],
)
def test_a_playlist_opens_nothing(tmp_path, write_video, playlist):
    write_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        (tmp_path / "a.mp4").write_text(playlist.format(url=f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"))
        assert [failure.status for failure in read(tmp_path / "a.mp4", 1)] == ["undecodable"]
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_video_replaced_after_splitting_is_not_misnumbered(tmp_path, write_video):
    piece = next(split_video(Piece(storage.stat(str(write_video(tmp_path / "a.mp4")))), 1))
    write_video(tmp_path / "a.mp4", frames=50)
    with pytest.raises(BadInputError, match="changed"):
        next(decode_piece(piece))


def test_a_span_is_read_from_s3_by_range(tmp_path, write_video, s3, monkeypatch):
    from rayjobs.io import s3 as client

    path = write_video(tmp_path / "a.mp4", frames=600, size=(256, 192), qp="1", preset="ultrafast", **H264)
    storage.write_bytes(f"{s3}/a.mp4", path.read_bytes())
    last = list(split_video(Piece(storage.stat(f"{s3}/a.mp4")), None))[-1]
    fetched, fetch = [], client._RangeReader._fetch
    monkeypatch.setattr(client, "RANGE_BYTES", 1 << 16)
    monkeypatch.setattr(client._RangeReader, "_fetch", lambda self, n: fetched.append(n) or fetch(self, n))
    assert np.array_equal(list(decode_piece(last))[-1].pixels, decode_plainly(path)[-1])
    assert sum(fetched) < path.stat().st_size / 3


@pytest.mark.parametrize(("given", "rate"), [("2", 2), (0.5, 0.5), ("1/4", 0.25), ("ALL", None)])
def test_sampling_rate(given, rate):
    assert sampling_rate(given) == rate


@pytest.mark.parametrize("given", ["0", "-1", "nan", "inf", "1/0", "fast"])
def test_a_senseless_rate_is_refused(given):
    with pytest.raises(SettingsError, match="fps"):
        sampling_rate(given)
