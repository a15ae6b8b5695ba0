import html
import json
import re
import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from rayjobs.count import CountJob, count
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.runs import claim_run
from rayjobs.io.tables import write_parquet
from rayjobs.report import ReportJob, report
from rayjobs.report.axes import fitting_axis, number_axis, time_axis


def page_of(folder):
    return storage.read_bytes(report(ReportJob(folder=str(folder))).location).decode()


def words(page):
    return " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def test_a_count_report_tells_what_happened(site, tmp_path):
    text = words(page_of(shutil.copytree(site.out, tmp_path / "fair")))
    assert "7 files from 2 cameras, 30 Jun 2025, 18:00:00 to 30 Jun 2025, 18:02:00. Times are in Europe/London." in text
    assert "Frames counted 12 " in text
    assert "gate Frozen 30 Jun 2025, 18:00:04 30 Jun 2025, 18:00:07 3 s 4" in text
    assert "gate left 30 Jun 2025, 18:01:00 30 Jun 2025, 18:01:02 2 s" in text
    assert "undecodable 1" in text
    assert "No heat" not in text


def test_csv_files_alone_on_s3_are_enough(site, s3):
    for name in ("counts.csv", "zones.csv"):
        storage.write_bytes(f"{s3}/{name}", (site.out / name).read_bytes())
    page = page_of(s3)
    assert (page.count("<svg"), "gate Frozen 30 Jun 2025, 17:00:04" in words(page)) == (6, True)


def test_heat_is_made_afresh_without_saved_maps_and_a_lost_source_is_said(kit, tmp_path):
    for seed in range(2):
        kit.photo(tmp_path / f"in/{seed}.jpg", seed)
    count(CountJob(inputs=(str(tmp_path / "in"),), out=str(tmp_path / "out"), zones=kit.zones(tmp_path / "z.json")))
    (tmp_path / "in/0.jpg").unlink()
    page = page_of(tmp_path / "out")
    assert (page.count("<img"), page.count("can no longer be read"), page.count("No heat")) == (1, 1, 0)


def write_counts(folder, sources, people, **more):
    frames = np.arange(len(people))
    columns = {
        "source": sources,
        "frame": frames,
        "time_s": frames / 5,
        "count": people,
        "status": ["ok"] * len(people),
    }
    write_parquet(str(folder / "counts.parquet"), pa.table(columns | more))


def test_thinning_keeps_a_one_frame_peak_and_a_one_frame_outage(tmp_path):
    people, feeds = np.full(200_000, 10.0), np.full(200_000, "live", object)
    people[[777, 123_457, 150_001]], feeds[150_001] = (400, 987.6, 5000), "black"
    write_counts(tmp_path, ["/v.mp4"] * len(people), people, feed=feeds)
    page = page_of(tmp_path)
    assert len(page) < 100_000
    assert "peak 987.6 (v.mp4 at 6:51:31)" in page
    assert "5,000" not in page
    assert page.count('class="span black"') == 1
    heights = re.search(r'class="band first" d="M([^"]*)"', page)[1].replace("zM", " ").strip("z").split()[1::2]
    tallest, second, floor = sorted(set(map(float, heights)))
    assert (floor - second) / (floor - tallest) == pytest.approx(390 / 977.6, abs=0.01)


def test_a_table_in_which_every_input_failed(tmp_path):
    write_counts(tmp_path, ["/a.jpg", "/b.mp4"], pa.nulls(2, pa.float64()), status=["empty", "truncated"])
    assert "Frames counted 0" in words(page_of(tmp_path))


def test_an_evaluation(kit, tmp_path, run_cli):
    for seed in range(12):
        kit.photo(tmp_path / f"data/{seed}.jpg", seed)
    points = "".join(f"{seed}.jpg,5,{y}\n" for seed in range(12) for y in range(4 * seed + 1))
    (tmp_path / "data/points.csv").write_text("image,x,y\n" + points)
    assert run_cli("eval", "--data", tmp_path / "data", "--out", tmp_path / "out").exit_code == 0
    page = page_of(tmp_path / "out")
    assert (page.count("<circle"), page.count('class="bar first"'), page.count("<img")) == (12, 10, 8)
    assert re.search(r"Worst images .*? too few [\d.]+ counted, 45 true 11.jpg", words(page))
    assert "No heat" not in page


def test_a_training_run_of_two_stages(kit, tmp_path, tiny_model):
    kit.photo(tmp_path / "a.jpg", 0)
    shutil.copy(tiny_model, tmp_path / "model.safetensors")
    held_out = f"{tmp_path}/a.jpg,50,false\n{tmp_path}/gone.jpg,3,false\n{tmp_path}/a.jpg,9,true\n"
    (tmp_path / "validation.csv").write_text(f"image,true_count,has_roi\n{held_out}")
    rows = ["1,0,0,,30", "1,10,20,0.5,11.5", "2,5,20,0.4,12.5", "2,10,41,0.3,13.5"]
    (tmp_path / "metrics.csv").write_text("\n".join(["stage,step,seconds,loss,val_mae", *rows]))
    text = words(page_of(tmp_path))
    assert "Validation MAE 12.5 of the kept weights, at step 15" in text
    assert "Steps 20 in 2 stages Time 1 min 1 s" in text
    assert "On 1 of the 3 validation images" in text


def test_a_study_plots_each_setting_that_varies(tmp_path):
    rows = [
        "0,2,complete,1,256,poisson,0,9.5,",
        "1,1,complete,100,256,mse,0,7.25,",
        "2,,failed,1e4,256,mse,0,,<diverged>",
    ]
    (tmp_path / "trials.csv").write_text("\n".join(["trial,rank,status,lambda_h,crop,loss,seed,val_mae,error", *rows]))
    page = page_of(tmp_path)
    assert re.findall(r'aria-label="Validation MAE against (\w+)"', page) == ["lambda_h", "loss"]
    assert "has lambda_h 100, loss mse" in words(page)
    assert "&lt;diverged&gt;" in page


def test_detections_are_counted_by_frame_with_empty_frames(kit, tmp_path):
    kit.video(tmp_path / "v.mp4", [0, 1, 2])
    frames = "".join(f"{tmp_path}/v.mp4,{frame},{frame},ok,\n" for frame in range(3))
    (tmp_path / "frames.csv").write_text("source,frame,time_s,status,error\n" + frames)
    header = "source,frame,x1,y1,x2,y2,score,label\n"
    (tmp_path / "boxes.csv").write_text(header)
    assert "Boxes 0 " in words(page_of(tmp_path))
    boxes = "".join(f"{tmp_path}/v.mp4,{frame},1,2,30,40,0.7,person\n" for frame in (0, 2, 2))
    (tmp_path / "boxes.csv").write_text(header + boxes)
    page = page_of(tmp_path)
    assert "Mean 1.00, peak 2.00 (v.mp4 at 0:02)" in page
    assert page.count("<img") == 2


def test_reranking_shows_the_clusters_kept_and_suppressed(kit, tmp_path):
    claim_run(str(tmp_path), "rerank", {})
    (tmp_path / "frames.csv").write_text("source,status\n/a.jpg,ok\n")
    assert "Unfinished" in page_of(tmp_path)
    kit.photo(tmp_path / "thumbnails/0.jpg", 0, size=(192, 64))
    (tmp_path / "rounds.csv").write_text("round,validation_boxes,source_boxes\n1,10,40\n2,44,40\n")
    header = "cluster,boxes,source_score,positive_from_round,thumbnail\n"
    (tmp_path / "clusters.csv").write_text(header + "0,12,0.9,1,thumbnails/0.jpg\n1,5,0.2,,\n")
    (tmp_path / "result.json").write_text('{"frames": 9, "validation_boxes": 41, "source_boxes": 40}')
    page = page_of(tmp_path)
    assert "Final boxes 41 on the validation frames; the source has 40" in words(page)
    assert re.search("Cluster 0: 12 boxes.*Clusters suppressed.*Cluster 1: 5 boxes", words(page))
    assert (page.count("<img"), page.count("<svg")) == (1, 1)


def test_a_detectors_evaluation(shared_data, tmp_path):
    from rayjobs.detect.evaluation import DetectorEvalJob, evaluate_detector

    model = str(next(shared_data.glob("detectors/*.cfg")))
    evaluate_detector(
        DetectorEvalJob(data=(str(shared_data / "formats/coco"),), model=model, out=str(tmp_path), size=160)
    )
    page = page_of(tmp_path)
    shown = float(re.search(r"AP50 ([\d.]+)", words(page))[1])
    assert shown == pytest.approx(json.loads((tmp_path / "metrics.json").read_text())["ap50"], abs=0.05)
    assert page.count('class="line first" d="M') == 2


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("notes.txt", "", "no job's output"),
        ("run.json", '{"format": 1, "job": "count", "settings": {}}', "published nothing there yet"),
        ("counts.csv", "a,b\n1,2\n", "no column source"),
        ("counts.parquet", "rubbish", "not a readable Parquet"),
    ],
)
def test_a_folder_with_nothing_to_report_says_why(tmp_path, file, content, cause):
    (tmp_path / file).write_text(content)
    with pytest.raises(JobError, match=cause):
        page_of(tmp_path)


@pytest.mark.parametrize("values", [[], [np.nan], [0], [5, 5], [-3, 0.001], [1e-9, 1e4]])
def test_an_axis_holds_its_values(values):
    for axis in (number_axis(values), number_axis(values, from_zero=True), fitting_axis(values)):
        assert axis.low < axis.high
        assert all(0 <= axis.share(value) <= 1 for value in values if np.isfinite(value))


def test_clock_ticks_stay_round_when_summer_time_ends():
    london = ZoneInfo("Europe/London")
    start = datetime(2025, 10, 25, 5, 7, tzinfo=london).timestamp()
    labels = [label for _, label in time_axis(start, start + 40 * 3600, london).ticks]
    assert labels == ["06:00", "12:00", "18:00", "Sun 26 Oct", "06:00", "12:00", "18:00"]
