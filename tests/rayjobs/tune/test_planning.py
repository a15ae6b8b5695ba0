"""What a study decides, with made-up scores in place of training."""

import csv
import math
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from crowd.errors import CrowdError
from rayjobs.errors import JobError, SettingsError
from rayjobs.settings import from_mapping, read_settings
from rayjobs.train import Validation, named_config
from rayjobs.tune import TuneJob
from rayjobs.tune.placement import place
from rayjobs.tune.ranking import ranked
from rayjobs.tune.results import write_tables
from rayjobs.tune.study import Study
from rayjobs.tune.trainable import _Training
from rayjobs.tune.tuner import EarlyStopping


@pytest.fixture
def open_study(tmp_path):
    def opened(text=None, out="study", fingerprint="labels", **settings):
        if text is not None:
            (tmp_path / "space.yaml").write_text(text)
            settings["space"] = str(tmp_path / "space.yaml")
        study = Study(from_mapping(TuneJob, {"data": ["data"], "out": str(tmp_path / out)} | settings))
        study.open(fingerprint)
        return study

    return opened


def validation(index, mae):
    return Validation(stage=1, index=index, step=index, progress=index / 5, seconds=1, mae=mae, rmse=mae, low_mae=mae)


def play(study, score=lambda trial: 1.0, limit=math.inf):
    played = []
    while len(played) < limit and (trial := study.next_trial(None)):
        trial.add(validation(5, score(trial)))
        trial.status = "complete"
        study.journal.write(trial)
        played.append(trial)
    return played


def values(trials, name):
    return [trial.settings[name] for trial in trials]


@pytest.mark.parametrize(("optimiser", "both"), [("adamw", False), ("sgd", True)])
def test_the_defaults_come_first_and_adam_sweeps_only_the_ratio(open_study, optimiser, both):
    trials = play(open_study(optimiser=optimiser, lambda_l=0.5))
    assert trials[0].settings == {"lambda_l": 0.5, "lambda_h": 1, "crop": 256}
    assert [len(set(values(trials, name))) > 1 for name in ("lambda_l", "crop", "lambda_h")] == [True, True, both]


@pytest.mark.parametrize(
    ("table", "name", "expected"),
    [
        ("table2", "low_stride", [4, 8, 2, 1]),
        ("table3", "lambda_h", [1e2, 1e-4, 1e-2, 1, 1e4]),
        ("table5", "branches", ["both", "low", "high", "both", "both"]),
    ],
)
def test_the_papers_tables_have_a_trial_a_row(open_study, table, name, expected):
    study = open_study(space=table, **read_settings(named_config("paper")))
    assert values(play(study), name) == expected
    assert (study.trials_left, study.stops_early) == (0, False)


def test_optuna_closes_in_where_random_search_does_not(open_study):
    def distance(trial):
        return abs(math.log(trial.settings["sigma"] / 20))

    def late_distance(search):
        study = open_study("sigma: {min: 0.1, max: 100, log: true}", out=search, search=search, trials=30)
        return sum(map(distance, play(study, distance)[15:]))

    assert late_distance("optuna") < 0.75 * late_distance("random")


def test_a_resumed_and_extended_study_tries_what_an_unbroken_one_does(open_study):
    def score(trial):
        return trial.settings["lambda_l"]

    unbroken = play(open_study(out="unbroken", trials=8), score)
    first = open_study(trials=6)
    play(first, score, limit=3)
    first.next_trial(None)  # Begun, and then killed.
    assert play(open_study(trials=8), score) == unbroken[3:]


@pytest.mark.parametrize(
    ("change", "named"),
    [({"batch": 2}, "batch was 8, now 2"), ({"fingerprint": "new"}, "data was"), ({"text": "sigma: [2, 3]"}, "space")],
)
def test_a_rerun_with_other_settings_is_refused(open_study, change, named):
    open_study()
    with pytest.raises(JobError, match=named):
        open_study(**change)


@pytest.mark.parametrize(
    ("error", "status"),
    [(CrowdError("diverged"), "failed"), (SettingsError("clash"), "failed"), (JobError("no download"), "crashed")],
    ids=str,
)
def test_only_a_failure_that_would_recur_is_final(monkeypatch, error, status):
    monkeypatch.setattr("rayjobs.tune.trainable.train", Mock(side_effect=error))
    monkeypatch.setattr("rayjobs.io.storage.known_to_work", Mock())
    report = _Training({"data": ("data",), "out": "out", "minutes": None}, deadline=None).reports.get()
    assert (report["status"], report["error"]) == (status, str(error))


def test_seeds_are_ranked_by_their_mean(open_study, tmp_path):
    study = open_study("sigma: [5, 8]\nseed: [3, 4]")
    scores = {(5, 3): 1.0, (5, 4): 9.0, (8, 3): 3.0, (8, 4): 5.0}
    play(study, lambda trial: scores[trial.settings["sigma"], trial.seed])
    write_tables(study)
    rows = csv.DictReader((tmp_path / "study/settings.csv").read_text().splitlines())
    assert [(row["sigma"], row["val_mae_mean"], row["val_mae_std"]) for row in rows] == [
        ("8", "4", "1.4142"),
        ("5", "5", "5.6569"),
    ]


def test_a_tie_goes_to_the_defaults(open_study):
    assert ranked(play(open_study(trials=3)))[0].trials[0].number == 0


def test_timed_trials_share_the_budget_and_keep_their_length_on_a_rerun(open_study):
    study = open_study(trials=4, minutes=8)
    study.share_time(420, parallel=2)
    assert [trial.minutes for trial in play(study, limit=2)] == [3.5, 3.5]
    rerun = open_study(trials=9, minutes=60)
    rerun.share_time(3500, parallel=2)
    assert rerun.next_trial(deadline=time.time() + 60) is None
    assert rerun.next_trial(deadline=time.time() + 600).minutes == 3.5


@pytest.mark.parametrize(("init", "laggard"), [("fast", "STOP"), (None, "CONTINUE")], ids=["warm", "still-settling"])
def test_early_stopping_remembers_earlier_runs_and_spares_the_defaults(open_study, init, laggard):
    study = open_study(trials=4, init=init)
    _, earlier = study.next_trial(None), study.next_trial(None)
    earlier.validations, earlier.status = [validation(0, 0.5), validation(1, 2.0)], "complete"
    study.next_trial(None), study.next_trial(None)
    scheduler = EarlyStopping(study)

    def verdict(number, mae):
        trial = SimpleNamespace(trial_id=str(number), config={"number": number})
        scheduler.on_trial_add(None, trial)
        report = {f"validation/{name}": value for name, value in vars(validation(1, mae)).items()}
        return scheduler.on_trial_result(None, trial, report)

    assert [verdict(2, 3.0), verdict(3, 1.0), verdict(0, 9.0)] == [laggard, "CONTINUE", "CONTINUE"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("lamda_h: [1]", "did you mean lambda_h", id="misspelt"),
        pytest.param("sigma: [5, -1]", "sigma must be finite and above 0", id="bad-value"),
        pytest.param("sigma: []", "sigma has no values", id="empty-list"),
        pytest.param("sigma: {low: 1, high: 2}", "a range is written", id="bad-range"),
        pytest.param("sigma: {min: 3, max: 2}", "min must be below max", id="reversed"),
        pytest.param("lambda_l: {min: 0, max: 2, log: true}", "above 0 on a log scale", id="log-of-zero"),
        pytest.param("low_stride: {min: 1, max: 8}", "takes a list", id="range-of-choices"),
        pytest.param("validation: [0.1, 0.2]", "validation cannot be swept", id="other-validation-images"),
        pytest.param("sigma: [1]\none_of: [{sigma: 2}]", "both alone and in one_of", id="twice"),
        pytest.param("", "names no setting", id="empty-file"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(open_study, text, cause):
    with pytest.raises(SettingsError, match=f"space.yaml.*{cause}"):
        open_study(text)


@pytest.mark.parametrize(
    ("settings", "nodes", "parallel", "reservation"),
    [
        pytest.param({}, [{"CPU": 2}], 2, {"CPU": 1, "GPU": 0}, id="two-cores"),
        pytest.param({"workers": 2}, [{"CPU": 2}], 1, {"memory": 2**20}, id="two-cores-two-workers"),
        pytest.param({}, [{"CPU": 16}] * 2, 4, {"CPU": 8, "GPU": 0}, id="spare-cores-become-threads"),
        pytest.param({"trials_per_gpu": 3}, [{"CPU": 12, "GPU": 2}], 6, {"CPU": 2, "GPU": 0.3333}, id="shared-gpus"),
        pytest.param({"device": "cpu"}, [{"CPU": 2, "GPU": 1}], 2, {"CPU": 1, "GPU": 0}, id="gpu-declined"),
        pytest.param({"parallel": 4}, [{"CPU": 0}, {"CPU": 16, "GPU": 1}], 4, {"CPU": 4, "GPU": 1}, id="will-grow"),
        pytest.param({"parallel": 2}, [{"CPU": 2, "GPU": 1}], 2, {"CPU": 2, "GPU": 1}, id="must-queue"),
    ],
)
def test_placement_fits_the_cluster(settings, nodes, parallel, reservation):
    placement = place(TuneJob(data=("data",), out="out", **settings), 12, True, nodes)
    assert (placement.parallel, placement.reservation) == (parallel, reservation)


def test_workers_that_could_never_start_are_refused():
    with pytest.raises(SettingsError, match="no room for 3 workers"):
        place(TuneJob(data=("data",), out="out", workers=3), 12, True, [{"CPU": 2}])
