"""The pilot's steps and crosses, against converged logistic regression and planted effects."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

from ctr_dask import InputError, load_predictor, out_of_core_training, run
from ctr_dask.selection.pilot.rehearsal import Outcome
from ctr_dask.selection.pilot.steps import Step, climb

QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 16}


def planted(n, seed=0, level=-1.5, alone=0.0, paired=0.0, columns="abcde"):
    """Twelve values a column. Each column has an effect `alone`, and b and d one `paired`."""
    world, rng = np.random.default_rng(7), np.random.default_rng(seed)
    values = {name: rng.integers(0, 12, n) for name in columns}
    odds = level + sum(world.normal(0, alone, 12)[each] for each in values.values())
    if paired:
        odds += world.normal(0, paired, (12, 12))[values["b"], values["d"]]
    frame = "v" + pd.DataFrame(values).astype(str)
    return frame.assign(click=(rng.random(n) < 1 / (1 + np.exp(-odds))).astype(int))


def converged(train, later):
    encoder = OneHotEncoder().fit(train.drop(columns="click"))
    X, unseen = (encoder.transform(rows.drop(columns="click")) for rows in (train, later))
    return log_loss(later.click, LogisticRegression().fit(X, train.click).predict_proba(unseen))


def chosen(model):
    return {choice["setting"]: choice["value"] for choice in model.results["pilot"]}


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crossed")
    planted(15_000, alone=0.3, paired=1).to_csv(folder / "log.csv", index=False)
    return folder, run(folder / "log.csv", folder / "out", **QUIET).predictor


def test_the_planted_pair_is_found_and_learned(crossed):
    train, later = planted(15_000, alone=0.3, paired=1), planted(20_000, 1, alone=0.3, paired=1)
    assert chosen(crossed[1])["features.crosses"] == ["b:d"]
    right = converged(*(rows.assign(both=rows.b + rows.d) for rows in (train[:10_500], later)))
    assert log_loss(later.click, crossed[1].predict(later)) < 1.01 * right


def test_the_choices_are_reported_and_repeat_without_the_pilot(crossed):
    folder, model = crossed
    written = tomllib.loads((folder / "out/settings.toml").read_text())
    assert written["features"]["crosses"] == ["b:d"]
    assert written["pilot"]["rates"] == {"sgd": model.params}
    assert json.loads((folder / "out/metrics.json").read_text())["pilot"] == model.results["pilot"]
    assert "b:d" in (folder / "out/report.html").read_text(encoding="utf-8")

    again = run(folder / "log.csv", config=folder / "out/settings.toml", progress="none").predictor
    assert not again.results["pilot"]
    np.testing.assert_array_equal(again.scorer.weights, model.scorer.weights)


def test_the_choices_do_not_depend_on_partitions(crossed):
    folder, model = crossed
    cut_up = run(folder / "log.csv", blocksize="40kB", **QUIET).predictor
    assert cut_up.results["pilot"] == model.results["pilot"]
    np.testing.assert_array_equal(cut_up.scorer.weights, model.scorer.weights)


def test_single_rows_and_continued_training_carry_the_choices(crossed):
    folder, model = crossed
    later = planted(3000, 2, alone=0.3, paired=1)
    row = later.iloc[0].to_dict()
    assert load_predictor(folder / "out").predict_one(row) == pytest.approx(model.predict(later)[0])
    continued = out_of_core_training(later, start=folder / "out", progress="none")
    assert continued.scorer.featurizer.crosses == model.scorer.featurizer.crosses
    assert continued.params == model.params


def test_a_setting_is_never_overruled(crossed):
    given = {"model.eta0": 0.01, "features.crosses": ["a:c"], "train.epochs": 1}
    model = run(crossed[0] / "log.csv", **given, **QUIET).predictor
    assert (model.params, model.scorer.featurizer.crosses) == ({"eta0": 0.01}, ((0, 2),))
    assert not [name for name in chosen(model) if not name.startswith("columns.")]


def test_a_log_of_one_column_has_nothing_to_cross():
    choices = run(planted(2000, columns="a"), **QUIET).metrics["pilot"]
    assert "no two" in next(c["reason"] for c in choices if c["setting"] == "features.crosses")


def test_a_misspelt_step_is_refused():
    with pytest.raises(InputError, match=r"The rates are: sgd\.eta0"):
        run(planted(100), pilot={"rates": {"sgd": {"eta": 1}}})


def test_a_log_far_larger_than_the_sample_gives_back_a_doubling(monkeypatch):
    monkeypatch.setattr("ctr_dask.selection.pilot.settling.MOST_ROWS", 4000)
    log = planted(20_000, level=-4, alone=2, columns="abcdefghijklmnop")
    halved = run(log, **QUIET).predictor.params["eta0"]
    monkeypatch.setattr("ctr_dask.selection.pilot.choosing.SMALL_SHARE", 0)
    assert run(log, **QUIET).predictor.params["eta0"] == 2 * halved


@pytest.mark.parametrize("seed", range(2))
def test_noise_gets_no_crosses(seed):
    model = run(planted(6000, seed, columns="abcdefghijklmnop"), **QUIET).predictor
    assert chosen(model)["features.crosses"] == []


@pytest.mark.parametrize("model", ["sgd", "ftrl", "ffm"])
def test_rare_clicks_in_few_columns_are_learned_in_full(model):
    shape = {"level": -6, "alone": 1.5, "columns": "ab"}
    train, validation, later = (planted(30_000, seed, **shape) for seed in range(3))
    found = out_of_core_training(train, validation, model=model, **QUIET)
    assert log_loss(later.click, found.predict(later)) < 1.01 * converged(train, later)


def test_merged_rows_with_weights_learn_what_the_rows_do():
    shape = {"level": -3, "alone": 0.7, "columns": "abc"}
    train, validation, later = (planted(40_000, seed, **shape) for seed in range(3))
    merged, checked = (
        rows.value_counts().rename("sample_weight").reset_index() for rows in (train, validation)
    )
    found = out_of_core_training(merged, checked, **QUIET)
    assert log_loss(later.click, found.predict(later)) < 1.005 * converged(train, later)


@pytest.mark.parametrize(("best", "noise", "expected"), [(8, 0, 8), (0.25, 0, 0.25), (8, 50, 1)])
def test_a_step_moves_to_the_best_only_on_clear_evidence(best, noise, expected):
    def rehearse(rate):
        scatter = np.tile([noise, -noise], 50) * np.log(rate)
        return Outcome(1 + np.log(rate / best) ** 2 + scatter)

    assert climb(rehearse, Step(1.0, rehearse(1.0))).rate == expected
