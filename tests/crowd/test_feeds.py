import numpy as np
import pytest
from PIL import Image, ImageDraw

from crowd.feeds import find_frozen, glance

RANDOM = np.random.default_rng(0)
SCENE = np.asarray(Image.fromarray(RANDOM.integers(0, 256, (27, 48, 3), np.uint8)).resize((640, 360)))


def noisy(picture, sigma):
    return np.clip(picture + RANDOM.normal(0, sigma, (360, 640, 1)) * np.ones(3), 0, 255).astype(np.uint8)


def with_clock(picture):
    picture[10:40, 10:300] = RANDOM.integers(0, 2, (30, 290, 1)) * 255
    return picture


def with_words(picture):
    picture = Image.fromarray(picture)
    ImageDraw.Draw(picture).text((130, 140), "NO SIGNAL", "white", font_size=70, stroke_width=2)
    return np.asarray(picture)


def with_strip_of_scene(picture):
    picture[320:] = SCENE[320:]
    return picture


LAMP = np.exp(-((np.indices((360, 640)).T - (200, 320)).T ** 2).sum(axis=0) / (2 * 45**2))[..., None]


@pytest.mark.parametrize(
    ("pixels", "feed"),
    [
        pytest.param(SCENE, "live", id="scene"),
        pytest.param(SCENE // 4, "live", id="dusk"),
        pytest.param(SCENE * np.array([1, 0, 0], np.uint8), "live", id="red stage light"),
        pytest.param(noisy(SCENE * LAMP, 1), "live", id="under one street lamp"),
        pytest.param(with_strip_of_scene(noisy(3, 1)), "live", id="below a night sky"),
        pytest.param(with_strip_of_scene(noisy(200, 1)), "live", id="below a plain sky"),
        pytest.param(noisy(200 * LAMP, 2), "black", id="a lamp through a cover"),
        pytest.param(with_words(noisy(0, 0)), "black", id="no signal"),
        pytest.param(noisy(0, 0), "black", id="black"),
        pytest.param(with_clock(noisy(16, 4)), "black", id="noisy black with a clock"),
        pytest.param(with_clock(noisy(128, 2)), "covered", id="a boxed clock on a cover"),
        pytest.param(noisy(255, 0), "covered", id="white"),
        pytest.param(noisy(np.linspace(60, 180, 640)[:, None], 8), "covered", id="light through a cover"),
        pytest.param(np.full((1, 1, 3), 99, np.uint8), "covered", id="one pixel"),
    ],
)
def test_one_frame_is_judged(pixels, feed):
    assert glance(pixels).feed == feed


def test_real_crowds_are_live(shared_data):
    photos = sorted(shared_data.glob("crowd/ShanghaiTech/*/test_data/images/*7.jpg"))
    assert {glance(np.asarray(Image.open(photo).convert("RGB"))).feed for photo in photos} == {"live"}


def frozen(frames, count=20, step_s=1.0, follows=None):
    prints = np.array([np.frombuffer(glance(frame).fingerprint, "<f4") for frame in frames])
    follows = np.ones(len(frames), bool) if follows is None else np.array(follows, bool)
    found = find_frozen(prints, np.full(len(frames), float(count)), np.arange(len(frames)) * step_s, follows)
    return "".join("F" if flag else "." for flag in found)


def walking(step):
    frame = SCENE.copy()
    frame[100:130, 100 + 8 * step : 112 + 8 * step] = 0
    return frame


def test_repeats_are_frozen_but_not_the_picture_that_they_repeat():
    assert frozen([walking(step) for step in (0, 1, 2, 2, 2, 2, 3)]) == "...FFF."


def test_one_small_walker_keeps_a_feed_live():
    assert "F" not in frozen([walking(step) for step in range(8)])


def test_a_still_scene_with_sensor_noise_is_live():
    assert "F" not in frozen([noisy(SCENE, 2) for _ in range(8)])


def test_a_few_doubled_frames_are_not_a_frozen_feed():
    assert "F" not in frozen([SCENE] * 10, step_s=0.04)


def test_a_key_frame_does_not_thaw_a_frozen_feed():
    assert frozen([SCENE] * 3 + [noisy(SCENE + 0.5, 2)] * 3) == ".FFFFF"


def test_a_wavering_picture_is_frozen_only_with_people_in_it():
    frames = [noisy(SCENE + 0.5, 0.25) for _ in range(5)]
    assert (frozen(frames, count=20), frozen(frames, count=0)) == (".FFFF", ".....")


def test_two_cameras_are_not_compared():
    assert "F" not in frozen([SCENE] * 4, step_s=np.nan, follows=[0, 1, 0, 1])


@pytest.mark.parametrize("step_s", [1, 0.2])
def test_a_crowd_that_barely_moves_is_live_until_it_freezes(step_s):
    moving, stuck = round(12 / step_s), round(5 / step_s)
    frames = [SCENE // 2 for _ in range(moving)]
    for index, frame in enumerate(frames):  # A dim figure that shifts a little.
        frame[100:140, 100:140] += round(10 * index * step_s) // 5
    found = frozen(frames + frames[-1:] * stuck, step_s=step_s)
    assert "F" not in found[: moving - 2]
    assert found[moving:] == "F" * stuck
