import json

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, run, tune
from ctr_dask.selection import halving
from ctr_dask.selection.halving import hopeless
from ctr_dask.training import epochs

QUICK = {"progress": "none", "features": {"bits": 16}, "cluster": {"dashboard": False}}
ONCE = {**QUICK, "train": {"epochs": 1}}


def table(found):
    return found.metrics["search"]["candidates"]


def test_the_command_ranks_and_best_toml_repeats_the_winner(cli, log, tmp_path):
    quick = "--progress", "none", "--set", "features.bits=16"
    status, printed, _ = cli("tune", log, "--out", tmp_path / "a", *quick)
    assert status == 0
    assert "adagrad" in printed
    again = "--config", tmp_path / "a" / "best.toml", "--progress", "none"
    assert cli("run", log, "--out", tmp_path / "b", *again)[0] == 0
    tuned, repeated = (json.loads((tmp_path / n / "metrics.json").read_text()) for n in "ab")
    rows = tuned["search"]["candidates"]
    assert [row["rank"] for row in rows] == list(range(1, 13))
    assert [row["log_loss"] for row in rows] == sorted(row["log_loss"] for row in rows)
    assert (tuned["model"], tuned["params"]) == (rows[0]["model"], rows[0]["params"])
    assert tuned["test"] == repeated["test"]
    assert tuned["settings"]["tune"]["models"] == ["sgd", "adagrad", "ftrl"]


def test_each_candidate_scores_as_it_does_alone_in_any_memory(log, monkeypatch):
    prepare, calls = epochs.compute_statistics, []
    monkeypatch.setattr(epochs, "compute_statistics", lambda p: calls.append(p) or prepare(p))
    space = {"sgd": {"eta0": [0.1, 0.4]}, "adagrad": {"rate": [0.05]}}
    rows = table(tune(log, space=space, **ONCE))
    assert len(calls) == 1
    assert rows == table(tune(log, space=space, tune={"memory": 1}, **ONCE))
    for row in rows:
        alone = run(log, model={"name": row["model"], **row["params"]}, **ONCE).metrics
        assert row["log_loss"] == pytest.approx(alone["validation"]["log_loss"], abs=1e-4)


def test_halving_drops_the_hopeless_and_keeps_the_winner(log, monkeypatch):
    monkeypatch.setattr(halving, "FEWEST_ROWS", 1000)
    space = {"adagrad": {"rate": [1e-5, 1e-4, 0.04, 0.08]}, "ftrl": {"rate": [1e-5]}}
    halved = tune(log, space=space, **ONCE)
    full = tune(log, space=space, tune={"halving": False}, **ONCE)
    assert halved.metrics["test"] == full.metrics["test"]
    assert not any(row["dropped"] for row in table(full))
    dropped = [row for row in table(halved) if row["dropped"]]
    assert {1e-5, 1e-4} <= {row["params"]["rate"] for row in dropped}
    assert dropped == table(halved)[-len(dropped) :]
    assert {row["model"] for row in dropped} == {"adagrad"}
    assert all(row["rows_seen"] < table(full)[0]["rows_seen"] for row in dropped)


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ([0.52, 0.55], [0.50, 0.53], [1]),
        ([0.52, 0.57], [0.50, 0.53], []),
        ([0.52, 0.5201], [0.50, 0.5001], []),
        ([0.9, 0.8, 0.7, 0.6, 0.5], [0.9, 0.8, 0.7, 0.6, 0.5], [1, 0]),
        ([np.inf, np.inf], [np.inf, np.inf], []),
    ],
    ids=["stuck", "closing", "tied", "half at most", "no validation rows"],
)
def test_who_is_hopeless(before, now, expected):
    assert hopeless(before, now, laps_left=2) == expected


def test_a_chosen_score_ranks_calibrated_models(log):
    found = tune(log, space={"adagrad": {"rate": [0.001, 0.06, 0.3]}}, score="recall", **ONCE)
    recalls = [row["recall"] for row in table(found)]
    assert recalls == sorted(set(recalls), reverse=True)
    assert recalls[0] == found.metrics["validation"]["recall"]


def test_a_candidate_that_diverges_does_not_end_the_search(log):
    found = tune(log, space={"adagrad": {"rate": [1e4, 0.06, 0.03]}}, **ONCE)
    assert [row["dropped"] for row in table(found)] == [False, False, True]
    assert "diverged" in found.metrics["notes"][-1]
    with pytest.raises(InputError, match="Every candidate diverged"):
        tune(log, space={"adagrad": {"rate": [1e4]}}, **ONCE)


def test_trees_and_linear_models_share_a_table(log, tmp_path):
    space = {"tree": {"max_depth": [1, 4]}, "adagrad": {"rate": [1e-6]}}
    found = tune(log, tmp_path, space=space, **ONCE)
    assert [(row["rank"], row["model"]) for row in table(found)][::2] == [
        (1, "tree"),
        (3, "adagrad"),
    ]
    again = run(log, config=tmp_path / "best.toml", progress="none")
    assert again.metrics["test"] == found.metrics["test"]


@pytest.mark.parametrize("folds", [None, 2])
def test_amounts_are_ranked_by_rmse(folds):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000)})
    frame["price"] = 3 * frame.x + rng.normal(size=2000)
    space = {"linear": {}, "lasso": {"alpha": [2.0, 1.0]}}
    found = tune(frame, label="price", space=space, folds=folds, **QUICK)
    assert found.metrics["search"]["score"] == "rmse"
    assert [row["params"].get("alpha") for row in table(found)] == [None, 1.0, 2.0]
    assert table(found)[0]["rmse"] == pytest.approx(1, abs=0.1)


def test_a_winner_that_is_not_sgd_can_have_a_numbers_baseline(log):
    train = {"epochs": 1, "numbers_baseline": True}
    found = tune(log, space={"ftrl": {}}, train=train, **QUICK).metrics
    assert found["baselines"]["numbers_only"]["log_loss"] > found["test"]["log_loss"]


def test_searches_that_cannot_rank_are_refused(log):
    with pytest.raises(InputError, match="has no rmse"):
        tune("never read.tsv", score="rmse")
    with pytest.raises(InputError, match="needs validation rows"):
        tune(log, split={"ratios": [8, 0, 2]}, **ONCE)
