import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from ctr_dask import InputError, backtest, generate_ad_log
from ctr_dask import out_of_core_training as train

QUIET = {"progress": "none"}
SMALL = {"features": {"bits": 14}, "pilot": {"enabled": False}, "train.epochs": 1, **QUIET}


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    return generate_ad_log(tmp_path_factory.mktemp("ads"), 5000, days=4, click_rate=0.1)


@pytest.fixture(scope="module")
def days(ads):
    return [pd.read_csv(path) for path in ads.days]


@pytest.fixture(scope="module")
def found(ads, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    return backtest(ads.path, out, last=2, evaluate={"by": "device"}, **SMALL)


def test_it_gives_the_figures_of_the_nightly_commands(ads, days, found, tmp_path):
    first = train(ads.days[:2], out=tmp_path, **SMALL)
    second, retrained = train(ads.days[2], start=tmp_path, **QUIET), train(ads.days[:3], **SMALL)
    assert [each["start"] for each in found.periods] == [
        "2026-01-07T00:00:00",
        "2026-01-08T00:00:00",
    ]
    for period, model, at in zip(found.periods, (first, second), (2, 3), strict=True):
        day, p = days[at], model.predict(days[at])
        expected = len(day), log_loss(day.click, p), roc_auc_score(day.click, p), p.mean()
        keys = "rows", "log_loss", "roc_auc", "mean_prediction"
        assert [period[key] for key in keys] == pytest.approx(expected, rel=1e-5)
        new = ~day.campaign.isin(pd.concat(days[:at]).campaign)
        (entry,) = (each for each in period["new_values"] if each["column"] == "campaign")
        assert (entry["rows"], entry["mean_prediction"]) == pytest.approx(
            (new.sum(), p[new].mean())
        )
        assert {each["value"]: each["rows"] for each in period["by"]} == dict(
            day.device.value_counts()
        )
    for name, rival in ("first_model", first), ("retrained", retrained):
        excess = log_loss(day.click, rival.predict(day)) - period["log_loss"]
        assert period[name]["log_loss_difference"] == pytest.approx(excess, abs=1e-6)
    assert (
        json.loads(found.report.with_name("metrics.json").read_text())["periods"] == found.periods
    )
    assert found.report.read_text().count("<svg") >= 4 and len(found.table()) == 2


def test_nothing_that_scores_a_period_has_seen_it_in_a_log_of_any_order(days):
    rows = pd.concat(days, ignore_index=True).sample(frac=1, random_state=0)
    rows["code"] = rows.index % 7
    later = rows.time >= "2026-01-07"
    rows.loc[rows.index[:3], "time"] = None
    # In the scored periods alone, a code and a pair of columns decide the click.
    pair = (rows.device == "device_0") ^ (rows.position == "position_0")
    changed = rows.assign(click=np.where(later, pair | (rows.code == 3), rows.click))
    allowed = {"input": {"shifted": "allow"}, "features": {"bits": 14}, "last": 2, "retrain": 0}
    one, other = (backtest(each, **allowed, **QUIET).metrics for each in (rows, changed))
    assert one["pilot"] == other["pilot"] and one["periods"][0]["rows"] > 4990
    assert one["periods"][0]["mean_prediction"] == other["periods"][0]["mean_prediction"]
    assert "Rows without a time, which were left out: 3." in one["notes"]


def test_files_are_periods_where_there_are_no_times(days, cli, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for number, day in zip((8, 9, 10, 11), days, strict=True):
        floor = day.floor * (1000 if number == 10 else 1)
        day.assign(floor=floor).drop(columns="time").to_csv(logs / f"day_{number}.csv", index=False)
    options = (
        "--out",
        tmp_path / "out",
        "--set",
        "features.bits=14",
        "--set",
        "pilot.enabled=false",
    )
    status, out, _ = cli("backtest", logs, *options, "--json", "--retrain", 0)
    results = json.loads(out)
    assert [each["start"] for each in results["periods"]] == [f"day_{n}.csv" for n in (9, 10, 11)]
    assert status == 0 and "was not learned: 'day_10.csv'." in results["notes"][-1]
    (logs / "day_10.csv").write_bytes((logs / "day_9.csv").read_bytes())
    assert "day_10.csv: earlier periods hold these rows" in cli("backtest", logs, *options)[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"every": "daily"}, "such as 1d"),
        ({"every": "file"}, "cannot be cut into periods"),
        ({}, "fall in one period"),
        ({"model": "linear"}, "for click models"),
    ],
)
def test_what_cannot_be_backtested_is_refused(ads, options, words):
    with pytest.raises(InputError, match=words):
        backtest(ads.days[0], **options, **QUIET)
