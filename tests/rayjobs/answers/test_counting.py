import json
import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from rayjobs.answers.cameras import Cameras, short_names
from rayjobs.count import CountJob, count
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import storage
from rayjobs.io.pictures import from_npy, safe_name


def of_gate(table):
    return [row for row in table.to_pylist() if row["camera"] == "gate"]


def test_halves_of_real_footage_sum_to_the_whole(shared_data, kit, tmp_path, run_cli):
    halves = {name: {"polygon": [[x, 0], [x + 320, 0], [x + 320, 360], [x, 360]]} for name, x in (("l", 0), ("r", 320))}
    zones = kit.zones(tmp_path / "zones.json", {"*people-walking.mp4": {"zones": halves}})
    assert (
        run_cli("count", shared_data / "video/people-walking.mp4", "--zones", zones, "--out", tmp_path).exit_code == 0
    )
    wholes, parts = kit.rows(tmp_path / "counts.csv"), kit.rows(tmp_path / "zones.csv")
    assert list(parts[0])[:6] == ["source", "frame", "time_s", "zone", "count", "people_per_m2"]
    assert [row["feed"] for row in wholes] == ["live"] * 14
    for whole, left, right in zip(wholes, parts[::2], parts[1::2], strict=True):
        assert float(left["count"]) + float(right["count"]) == pytest.approx(float(whole["count"]), abs=0.01)
        assert min(float(left["count"]), float(right["count"])) > 1


def test_rows_get_their_camera_and_time(site, kit):
    row = next(
        row for row in kit.rows(site.out / "counts.csv") if row["source"].endswith("180006.mp4") and row["frame"] == "2"
    )
    assert (row["camera"], row["captured_at"]) == ("gate", "2025-06-30 18:00:08+01:00")


def test_dead_feeds_are_flagged_across_files_and_left_out_of_the_summary(site):
    rows = of_gate(site.result.rows)
    assert "".join((row["feed"] or "-")[0] for row in rows) == "llllfffflbbllll-"
    live = [row for row in rows if row["feed"] == "live"]
    peak = max(live, key=lambda row: row["count"])
    whole, left, _ = of_gate(site.result.answers.summary)
    assert (whole["frames"], whole["dead_frames"], whole["failed_frames"]) == (9, 6, 1)
    assert whole["mean"] == pytest.approx(np.mean([row["count"] for row in live]), abs=1e-3)
    assert (whole["peak"], whole["peak_at"]) == (peak["count"], peak["captured_at"])
    lefts = [
        row["count"] for row in of_gate(site.result.answers.zones) if (row["zone"], row["feed"]) == ("left", "live")
    ]
    assert (left["mean"], left["peak_per_m2"]) == pytest.approx((np.mean(lefts), max(lefts) / 2), abs=1e-3)


def spans(table):
    return [(f"{row['start_at']:%M:%S}", f"{row['end_at']:%M:%S}") for row in of_gate(table)]


def test_outages_list_dead_feeds_and_gaps(site):
    assert [row["kind"] for row in of_gate(site.result.answers.outages)] == ["frozen", "black", "gap"]
    assert spans(site.result.answers.outages) == [("00:04", "00:07"), ("00:09", "00:10"), ("00:11", "01:00")]


def test_periods_end_where_nothing_is_known(site):
    assert spans(site.result.answers.periods) == [("00:00", "00:03"), ("01:00", "01:02")]
    assert site.result.answers.untested == 2  # Each camera's zone with no area.


def test_names_stay_text_in_a_spreadsheet(site, kit):
    for name in ("zones", "summary"):
        rows = kit.rows(site.out / f"{name}.csv")
        assert {row["camera"] for row in rows} == {"gate", f"'{site.camera}"}
        assert f"'{site.zone}" in {row["zone"] for row in rows}


def test_each_saved_map_sums_to_its_count(site):
    for row in site.result.rows.to_pylist():
        if row["status"] == "ok":
            density = np.load(site.out / row["density_file"])
            assert density.shape == ((64, 96) if row["time_s"] is None else (16, 24))
            assert density.sum() == pytest.approx(row["count"], abs=0.002)
            assert Image.open(site.out / row["overlay_file"]).size == (320, 213)


def test_a_clip_runs_in_step_with_its_video(site):
    with av.open(next(site.out.glob("clips/180006*.mp4"))) as clip:
        assert clip.duration / av.time_base == pytest.approx(6, abs=0.01)
        assert [frame.time for frame in clip.decode(video=0)] == pytest.approx(range(6))


def test_ray_gives_the_same_answers_on_s3(site, s3, ray_address):
    folder = Path(site.job.inputs[0])
    for file in folder.rglob("*.*"):
        storage.write_bytes(f"{s3}/in/{file.relative_to(folder)}", file.read_bytes())
    result = count(replace(site.job, inputs=(f"{s3}/in",), out=f"{s3}/out", address=ray_address))
    assert result.used_ray
    for name, columns in {
        "counts": ["camera", "captured_at", "feed"],
        "outages": ["kind", "start_at", "end_at"],
    }.items():
        assert getattr(result.answers, name).select(columns) == getattr(site.result.answers, name).select(columns)
    assert result.answers.zones["count"].to_pylist() == pytest.approx(
        site.result.answers.zones["count"].to_pylist(), abs=0.01
    )
    first = result.rows.to_pylist()[0]
    assert from_npy(storage.read_bytes(f"{s3}/out/{first['density_file']}")).sum() == pytest.approx(
        first["count"], abs=0.002
    )
    assert len(list(storage.walk(f"{s3}/out/clips"))) == 3


@pytest.mark.parametrize("key", ["s3://b/../../x.jpg", "s3://b/..", "s3://b/..\\..\\x.jpg", "s3://b/" + "é" * 500])
def test_a_key_becomes_one_harmless_name(key):
    name = safe_name(key)
    assert name.replace("-", "").isalnum()
    assert len(name.encode()) < 100
    assert name != safe_name(key.replace("s3://b", "s3://c"))


def test_a_rerun_asks_another_question_without_counting(site, tmp_path):
    out = shutil.copytree(site.out, tmp_path / "out")
    window = {"since": "2025-06-30T18:00:08", "until": "2025-06-30T18:01:01"}
    result = count(replace(site.job, out=str(out), over=(), lasting="0s", **window))
    assert result.frames == 0
    assert [f"{row['captured_at']:%M:%S}" for row in of_gate(result.rows)] == [
        "00:08",
        "00:09",
        "00:10",
        "00:11",
        "01:00",
    ]
    assert not (out / "periods.csv").exists()
    assert count(replace(site.job, out=str(out))).rows == site.result.rows


def test_a_window_between_two_frames_gives_empty_tables(site, tmp_path, run_cli):
    out = shutil.copytree(site.out, tmp_path / "out")
    result = count(replace(site.job, out=str(out), since="2025-06-30T18:00:01.2", until="2025-06-30T18:00:01.7"))
    assert (len(result.rows), len(result.answers.zones), len(result.answers.summary)) == (0, 0, 0)
    assert run_cli("report", out).exit_code == 0


def test_a_clock_that_was_never_set_gives_no_time():
    assert Cameras().start_s(Cameras().read_key("/a.jpg"), datetime(1, 1, 1)) is None


def test_other_zones_are_refused_in_the_same_folder(site, kit, tmp_path):
    with pytest.raises(JobError, match="zones_sha256"):
        count(replace(site.job, zones=kit.zones(tmp_path / "other.json")))


def test_a_job_never_counts_its_own_pictures(kit, tmp_path):
    kit.photo(tmp_path / "a.jpg", 0)
    kit.video(tmp_path / "b.mp4", [1, 2])
    job = CountJob(inputs=(str(tmp_path),), out=str(tmp_path), density=True)
    first = count(job).rows
    made = next(tmp_path.glob("clips/*.mp4")).stat().st_mtime_ns
    assert count(job).rows == first
    assert next(tmp_path.glob("clips/*.mp4")).stat().st_mtime_ns == made


def test_an_ignored_area_and_ground_points(kit, tmp_path):
    kit.photo(tmp_path / "in/a.png", 0)
    ground = {"pixels": [[0, 0], [96, 0], [96, 64], [0, 64]], "metres": [[0, 0], [6, 0], [6, 4], [0, 4]]}
    plan = {"*": {"zones": {"right": kit.halves["right"]}, "ignore": [kit.halves["left"]["polygon"]], "ground": ground}}
    job = CountJob(
        inputs=(str(tmp_path / "in"),), out=str(tmp_path / "out"), zones=kit.zones(tmp_path / "z.json", plan)
    )
    result = count(replace(job, density=True))
    (row,), (zone,) = result.rows.to_pylist(), result.answers.zones.to_pylist()
    density = np.load(tmp_path / "out" / row["density_file"])
    assert not density[:, :48].any()
    assert (row["count"], zone["count"], zone["people_per_m2"] * 12) == pytest.approx([density.sum()] * 3, abs=0.001)
    assert row["densest_x"] > 48


@pytest.mark.parametrize(
    ("glob", "right", "cause"), [("yard/*", 96, r"'yard/\*' matches none"), ("*", 1920, r"'far'.*outside.*a\.jpg")]
)
def test_wrong_zones_stop_the_job_before_it_writes(kit, tmp_path, glob, right, cause):
    kit.photo(tmp_path / "in/a.jpg", 0)
    zones = kit.zones(tmp_path / "z.json", {glob: {"zones": {"far": [[0, 0], [right, 0], [0, 50]]}}})
    with pytest.raises(JobError, match=cause):
        count(CountJob(inputs=(str(tmp_path / "in"),), out=str(tmp_path / "out"), zones=zones))
    assert not (tmp_path / "out").exists()


def test_a_later_frame_that_the_zones_do_not_fit_is_an_error_row(kit, tmp_path):
    kit.photo(tmp_path / "in/a.jpg", 0)
    kit.photo(tmp_path / "in/b.jpg", 1, size=(48, 32))
    rows = count(CountJob(inputs=(str(tmp_path / "in"),), zones=kit.zones(tmp_path / "z.json"))).rows
    assert rows["status"].to_pylist() == ["ok", "zones_misfit"]


def test_exif_and_container_times_select_files(kit, tmp_path):
    for name, stamp, offset in (("naive", "12:00:00", ""), ("offset", "12:00:00", "-02:00"), ("late", "23:00:00", "")):
        exif = Image.Exif()
        details = {ExifTags.Base.DateTimeOriginal: f"2025:01:15 {stamp}", ExifTags.Base.OffsetTimeOriginal: offset}
        exif.get_ifd(ExifTags.IFD.Exif).update(details)
        kit.photo(tmp_path / f"in/{name}.jpg", len(name), exif=exif)
    kit.photo(tmp_path / "in/untimed.jpg", 0)
    kit.video(tmp_path / "plain.mp4", [1, 2, 3])
    with av.open(tmp_path / "plain.mp4") as plain, av.open(tmp_path / "in/video.mp4", "w") as dated:
        dated.metadata["creation_time"] = "2025-01-15T09:59:58Z"
        stream = dated.add_stream_from_template(plain.streams.video[0])
        for packet in filter(lambda packet: packet.size, plain.demux()):
            packet.stream = stream
            dated.mux(packet)
    job = CountJob(
        inputs=(str(tmp_path / "in"),),
        timezone="Europe/Paris",
        since="2025-01-15 11:00",
        until=datetime(2025, 1, 15, 20),
    )
    result = count(job)
    assert [f"{moment:%H:%M:%S%z}" for moment in result.rows["captured_at"].to_pylist()] == [
        "12:00:00+0100",
        "15:00:00+0100",
        "11:00:00+0100",
    ]
    assert (result.files_outside, result.files_untimed) == (1, 1)
    with pytest.raises(JobError, match="4 files are outside and 1 have no capture time"):
        count(replace(job, since="2026-01-01", until=None))


def test_exif_gives_the_minutes_in_a_folder_for_each_hour(kit, tmp_path):
    for seed, stamp in enumerate(("2025:06:30 18:10:00", "2025:06:30 18:40:05", "2009:01:01 00:00:00")):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = stamp
        kit.photo(tmp_path / f"gate/2025/06/30/18/{seed}.jpg", seed, exif=exif)
    job = CountJob(inputs=(str(tmp_path),), pattern="{camera}/%Y/%m/%d/%H/*")

    def times(job):
        return [f"{moment:%H:%M:%S}" for moment in count(job).rows["captured_at"].to_pylist()]

    assert times(job) == ["18:10:00", "18:40:05", "18:00:00"]
    assert times(replace(job, since="2025-06-30T18:30")) == ["18:40:05"]


def test_a_config_file_may_hold_bare_dates_and_numbers(kit, tmp_path, run_cli):
    kit.photo(tmp_path / "in/20250630-1800.jpg", 0)
    (tmp_path / "job.yaml").write_text(
        "pattern: '%Y%m%d-%H%M'\nsince: 2025-06-30\nuntil: 2025-06-30 19:00:00\nover: 200\n"
    )
    result = run_cli("count", tmp_path / "in", "--out", tmp_path / "out", "--config", tmp_path / "job.yaml")
    assert "Periods over the threshold: 0" in result.stdout, result.stderr
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"].keys().isdisjoint({"since", "over"})


def test_a_black_photo_is_not_passed_off_as_a_count(tmp_path, run_cli):
    Image.new("RGB", (96, 64)).save(tmp_path / "a.png")
    assert "1 black" in run_cli("count", tmp_path / "a.png").stderr


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"over": ("4/m2",)}, SettingsError, "needs a zones file"),
        ({"over": ("2,5/m2",)}, SettingsError, "cannot read the threshold"),
        ({"lasting": "2m"}, SettingsError, "needs a threshold"),
        ({"since": "2025-06-30", "until": "2025-06-30"}, SettingsError, "must be before"),
        ({"pattern": "{camera}/%Y%m%d"}, JobError, "fits none of the inputs"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(kit, tmp_path, settings, error, cause):
    kit.photo(tmp_path / "a.jpg", 0)
    with pytest.raises(error, match=cause):
        count(CountJob(inputs=(str(tmp_path),), out=str(tmp_path / "out"), **settings))


def test_cameras_without_a_pattern_are_videos_and_folders_of_photos():
    sources = ["/in/a/x.mp4", "/in/b/x.mp4", "/in/a/y.mp4", "/in/c/1.jpg", "/in/c/2.jpg"]
    identities = [Cameras().identity(source, Cameras().read_key(source)) for source in sources]
    assert list(short_names(identities).values()) == ["a/x.mp4", "b/x.mp4", "y.mp4", "c"]
