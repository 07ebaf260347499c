"""The checks as a user meets them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, evaluate_predictor, out_of_core_training, run

QUIET = {"progress": "none"}


@pytest.fixture(scope="module")
def model(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    run(shop(), folder, **QUIET)
    return folder


def test_a_partial_leak_stops_the_run(shop):
    frame = shop(4000)
    frame["weight"] = 1 + frame.click * (frame.index % 3 == 0)
    with pytest.raises(InputError, match=r"Where 'weight'.*columns.weight=weight"):
        run(frame, **QUIET)


def test_a_file_beside_its_own_gz(shop, cli, tmp_path):
    text, logs = shop(4000).to_csv(index=False), tmp_path / "logs"
    logs.mkdir()
    (logs / "a.csv").write_text(text)
    (logs / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    command = "run", logs, "--out", tmp_path / "out", "--cache", tmp_path / "cache"
    for _ in "encoded", "cached":
        status, _, err = cli(*command, "--blocksize", "20kB")
        assert status == 2 and "are copies of training rows" in err
    assert cli(*command, "--set", "split.keys=ad")[0] == 0


def test_a_validation_log_that_overlaps(shop):
    frame = shop(6000)
    with pytest.raises(InputError, match="validation log overlaps"):
        out_of_core_training(frame[:5000], frame[4500:], **QUIET)


def test_a_broken_feed_changes_nothing(shop, model, cli, tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "out.csv"
    shop(3000, 1).assign(price=lambda rows: rows.price * 1e6).to_csv(log, index=False)
    out.write_text("earlier")
    before = {path: path.read_bytes() for path in (out, *model.iterdir())}
    predict = "predict", model, log, "--out", out
    for command in (
        predict,
        ("train", log, "--from", model, "--out", model),
        ("compare", model, model, log),
    ):
        status, _, err = cli(*command)
        assert status == 2 and "'price' seems to have changed its unit" in err
    assert {path: path.read_bytes() for path in (out, *model.iterdir())} == before
    (found,) = json.loads(cli("evaluate", model, log, "--json")[1])["drift"]
    assert (found["column"], found["kind"], found["broken"]) == ("price", "scale", True)
    assert cli(*predict, "--set", "input.shifted=allow")[0] == 0
    assert len(pd.read_csv(out)) == 3000


def test_lost_clicks_stop_continued_training(shop, model):
    frame = shop(3000, 1)
    with pytest.raises(InputError, match="'click' has a click rate of"):
        out_of_core_training(
            frame.assign(click=frame.click * (frame.index % 2)), start=model, **QUIET
        )
    allowed = {"input": {"shifted": "allow"}}
    continued = out_of_core_training(frame.assign(click=0), start=model, **allowed, **QUIET)
    baseline = evaluate_predictor(continued, frame, **QUIET).baselines["click_rate"]
    assert 0.7 < baseline["mean_prediction"] / frame.click.mean() < 1  # Of all its rows so far.


def test_a_model_that_learns_on_from_one_site_still_knows_the_others(shop, model):
    frame = shop(8000, 2)
    continued = out_of_core_training(frame[frame.site == "s3"], start=model, **QUIET)
    assert evaluate_predictor(continued, frame, **QUIET).drift == []


def test_a_few_heavy_rows_give_no_score(shop, cli, tmp_path):
    frame = shop()
    frame["sample_weight"] = np.where(frame.index % 300 == 7, 10_000, 1)
    frame.to_csv(tmp_path / "log.csv", index=False)
    status, out, _ = cli("run", tmp_path / "log.csv", "--out", tmp_path / "out")
    test = json.loads((tmp_path / "out/metrics.json").read_text())["test"]
    assert status == 0 and "effective number of rows" in " ".join(out.split())
    assert test["effective_rows"] < 20 and test["log_loss"] is None and not test["conclusive"]


def test_a_value_that_starts_late_is_listed(shop):
    frame, rng = shop(60_000), np.random.default_rng(0)
    sale = (frame.index > 45_000) & (rng.random(len(frame)) < 0.6)
    frame["ad"] = np.where(
        sale, "sale", np.char.add("a", rng.integers(12_000, size=len(frame)).astype(str))
    )
    frame["click"] |= sale & (rng.random(len(frame)) < 0.4)
    options = {"evaluate": {"by": "ad"}, "blocksize": "200kB", **QUIET}
    made = run(frame, **options)
    assert made.metrics["by"]["groups"][0]["value"] == "sale"
    assert "sale" in [each["value"] for each in made.metrics["learned"]["values"]]
    first = evaluate_predictor(made.predictor, frame, **options).by["groups"][0]
    assert (first["value"], first["rows"]) == ("sale", sale.sum())
