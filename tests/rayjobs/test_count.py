import csv
import os
import subprocess
import sys

import pytest
from PIL import Image

from rayjobs.count import CountJob, count
from rayjobs.io import storage
from rayjobs.io.tables import read_parquet
from rayjobs.scan import shards


def rows(out):
    return read_parquet(f"{out}/counts.parquet").to_pylist()


def test_every_input_ends_as_a_row(tmp_path, run_cli, write_photos, write_video):
    photo, cut = write_photos(tmp_path / "in", 2)
    os.truncate(cut, 1000)
    write_video(tmp_path / "in" / "clip.MP4", frames=60)
    (tmp_path / "in" / "empty.png").touch()
    (tmp_path / "in" / "link.jpg").symlink_to("nowhere")
    (tmp_path / "in" / "notes.txt").write_text("not a photo")
    (tmp_path / "in" / "text.mov").write_text("not a video")
    os.link(photo, os.fsencode(tmp_path / "in") + b"/\xe9.jpg")

    result = run_cli("count", tmp_path / "in", "--out", tmp_path / "out")

    assert result.exit_code == 3
    assert "other files skipped: 1" in result.stdout
    assert f"{cut}: image file is truncated" in result.stderr
    table = rows(tmp_path / "out")
    assert [(os.path.basename(row["source"]), row["frame"], row["time_s"], row["status"]) for row in table] == [
        ("0000.jpg", 0, None, "ok"),
        ("0001.jpg", 0, None, "truncated"),
        ("\\xe9.jpg", 0, None, "ok"),
        ("clip.MP4", 0, 0, "ok"),
        ("clip.MP4", 25, 1, "ok"),
        ("clip.MP4", 50, 2, "ok"),
        ("empty.png", 0, None, "empty"),
        ("link.jpg", 0, None, "missing"),
        ("text.mov", 0, None, "undecodable"),
    ]
    assert all((row["count"] is None) == (row["error"] is not None) == (row["status"] != "ok") for row in table)
    assert (table[0]["width"], table[0]["height"]) == (64, 48)
    with open(tmp_path / "out" / "counts.csv") as file:
        assert [float(row["count"]) if row["count"] else None for row in csv.DictReader(file)] == [
            row["count"] for row in table
        ]


def test_a_rerun_counts_only_what_is_new_changed_or_failed(tmp_path, write_photos):
    kept, changed, mended, removed = write_photos(tmp_path, 4)
    sound = storage.read_bytes(mended)
    for location in (mended, removed):
        storage.write_bytes(location, b"spoiled")
    job = CountJob(inputs=(str(tmp_path),), out=str(tmp_path / "out"))
    assert len(count(job).failures) == 2

    for location in (changed, mended, f"{tmp_path}/new.jpg"):
        storage.write_bytes(location, sound)
    os.remove(removed)
    second = count(job)
    assert (second.frames, second.files_done_before, len(second.failures)) == (3, 1, 0)
    assert count(job).frames == 0
    count(CountJob(inputs=job.inputs, out=str(tmp_path / "clean")))
    assert rows(job.out) == rows(tmp_path / "clean")
    assert rows(job.out)[0]["source"] == kept


def test_a_row_has_its_interval_and_the_scale_that_was_given(tmp_path, run_cli, write_photos):
    write_photos(tmp_path / "in", 1)
    run_cli("count", tmp_path / "in", "--out", tmp_path / "out", "--scale", "1.5")
    (row,) = rows(tmp_path / "out")
    assert row["scale"] == 1.5
    assert 0 <= row["count_low"] <= row["count"] < row["count_high"]


def test_a_scale_that_makes_a_photo_too_large_costs_only_its_row(tmp_path, run_cli, write_photos):
    write_photos(tmp_path / "in", 1)
    Image.new("RGB", (2400, 1800)).save(tmp_path / "in/large.png")
    assert run_cli("count", tmp_path / "in", "--out", tmp_path / "out", "--scale", "8").exit_code == 3
    assert [row["status"] for row in rows(tmp_path / "out")] == ["ok", "too_large"]


def test_other_settings_are_refused_by_name(tmp_path, run_cli, write_photos):
    write_photos(tmp_path / "in", 1)
    run_cli("count", tmp_path / "in", "--out", tmp_path / "out")
    result = run_cli("count", tmp_path / "in", "--out", tmp_path / "out", "--fps", "2")
    assert result.exit_code == 1
    assert "fps was 1.0, now 2.0" in result.stderr


def test_a_failed_start_does_not_bind_the_folder(tmp_path, run_cli, write_photos, monkeypatch):
    monkeypatch.setattr("crowd.engines.gpu_count", lambda: 0)
    command = ["count", *write_photos(tmp_path / "in", 1), "--out", tmp_path / "out"]
    assert "needs an NVIDIA GPU" in run_cli(*command, "--engine", "cuda").stderr
    assert run_cli(*command).exit_code == 0


def test_one_photo_prints_its_count(shared_data, run_cli):
    result = run_cli("count", shared_data / "crowd/ShanghaiTech/part_A_final/test_data/images/IMG_1.jpg")
    assert float(result.stdout) == pytest.approx(230.96, rel=0.02)


def test_ray_and_s3_give_the_table_of_one_process(tmp_path, s3, ray_address, run_cli, write_photos, write_video):
    write_photos(f"{s3}/in", 40)
    video = write_video(tmp_path / "a.mp4", frames=250, size=(160, 128), qp="0", g="1", preset="ultrafast")
    assert video.stat().st_size > shards.WHOLE_CLIP_BYTES
    storage.write_bytes(f"{s3}/in/a.mp4", video.read_bytes())
    storage.write_bytes(f"{s3}/in/bad.mp4", video.read_bytes()[:-5000])
    source = ["--bucket", s3.removeprefix("s3://"), "--prefix", "in", "--fps", "12"]

    assert "on Ray" in run_cli("count", *source, "--out", f"{s3}/out", "--address", ray_address).stdout
    assert "on Ray" not in run_cli("count", *source, "--out", tmp_path / "out").stdout

    assert rows(f"{s3}/out") == rows(tmp_path / "out")
    assert len(rows(f"{s3}/out")) == 40 + 120 + 1


@pytest.mark.parametrize(
    ("source", "out", "variables", "cause"),
    [
        ("s3://no-such-bucket/a", "{tmp}/out", {}, "no bucket named no-such-bucket"),
        ("{s3}/in", "s3://no-such-bucket/out", {}, "no bucket named no-such-bucket"),
        ("{s3}/in", "{tmp}/out", {"AWS_SECRET_ACCESS_KEY": "mistyped"}, "rejected the AWS credentials"),
        ("{s3}/in", "{tmp}/out", {"AWS_PROFILE": "nobody"}, "nobody"),
        ("{s3}/elsewhere", "{tmp}/out", {}, "no files"),
        ("{tmp}", "{tmp}/out", {}, "no photos or videos"),
        ("{s3}/in", "{tmp}/notes.txt/out", {}, "cannot write to"),
    ],
)
def test_a_hopeless_job_gets_one_line(tmp_path, s3, run_cli, write_photos, monkeypatch, source, out, variables, cause):
    write_photos(f"{s3}/in", 1)
    (tmp_path / "notes.txt").touch()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = run_cli("count", source.format(s3=s3, tmp=tmp_path), "--out", out.format(tmp=tmp_path))
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert cause in line and "mistyped" not in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [[], ["a.jpg", "--fps", "0"], ["--prefix", "a"], ["a.jpg", "--engine", "tpu"]])
def test_wrong_usage(run_cli, arguments):
    assert run_cli("count", *arguments).exit_code == 2


def test_help_imports_nothing_heavy():
    shown = subprocess.run([sys.executable, "-X", "importtime", "-m", "cli", "--help"], capture_output=True, text=True)
    assert "Count the people" in shown.stdout
    assert not {"torch", "ray", "numpy", "pyarrow"} & set(shown.stderr.split())
