from datetime import UTC, datetime

import pytest

from rayjobs.errors import SettingsError
from rayjobs.io.clock import KeyPattern, parse_duration, parse_moment, time_zone

EVENING = datetime(2025, 6, 30, 18, 5, 9)


@pytest.mark.parametrize(
    ("pattern", "source", "camera", "time"),
    [
        ("{camera}/%Y-%m-%d/%H%M%S.mp4", "s3://b/site/gate a/2025-06-30/180509.MP4", "gate a", EVENING),
        ("{camera}_%Y%m%d_%H%M%S", "/in/north_gate_20250630_180509.jpg", "north_gate", EVENING),
        (
            "%Y/%m/%d/{camera}-%Y%m%dT%H%M%S%z*",
            "/2025/06/30/c1-20250630T180509Z_7.jpg",
            "c1",
            EVENING.replace(tzinfo=UTC),
        ),
        ("%d %b %y %I.%M.%S %p", "/in/30 Jun 25 06.05.09 pm.png", None, EVENING),
        ("{camera}/%s.jpg", "/in/c/1751306709000.jpg", "c", EVENING.replace(tzinfo=UTC)),
        ("cams/{camera}/", "/in/cams/c (1)/any/depth.jpg", "c (1)", None),
    ],
)
def test_a_pattern_reads_the_end_of_a_key(pattern, source, camera, time):
    found = KeyPattern(pattern).read(source)
    assert (found.camera, found.time) == (camera, time)


@pytest.mark.parametrize("source", ["/in/c/2025-13-30/180509.mp4", "/in/c/x2025-06-30/180509.mp4", "/in/notes.mp4"])
def test_a_key_that_does_not_fit_says_nothing(source):
    assert KeyPattern("{camera}/%Y-%m-%d/%H%M%S.mp4").read(source) is None


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{cam}/%Y%m%d", "{cam}"),
        ("%Y-%M-%d", "whole date"),
        ("%H%M", "whole date"),
        ("*.jpg", "neither"),
        ("%Y%j%I", "%p"),
    ],
)
def test_a_wrong_pattern_is_explained(pattern, cause):
    with pytest.raises(SettingsError, match=cause):
        KeyPattern(pattern)


def test_a_moment_is_read_in_the_time_zone_unless_it_has_an_offset():
    london = time_zone("Europe/London")
    assert parse_moment("2025-06-30 19:05:09", london) == EVENING.replace(tzinfo=UTC).timestamp()
    assert parse_moment("2025-06-30T18:05:09Z", london) == parse_moment("2025-06-30T23:35:09", time_zone("+05:30"))


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("2m", 120), ("2 Minutes", 120), ("1.5h", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (parse_duration, "2"),
        (parse_duration, "500ms"),
        (time_zone, "Mars/Base"),
        (lambda t: parse_moment(t, UTC), "01/02/2025"),
    ],
)
def test_what_is_ambiguous_or_unknown_is_refused(read, text):
    with pytest.raises(SettingsError, match=text):
        read(text)
