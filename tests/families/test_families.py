"""Adding a family by the manual's steps, the user's own estimators, and SGD's penalty."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDClassifier

from ctr_dask import InputError, cross_validate, load_predictor, out_of_core_training, run, tune
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import picked
from ctr_dask.dataset.split import Splitter
from ctr_dask.families import registry
from ctr_dask.features.rows import Rows
from ctr_dask.settings.training import SplitSettings
from tests.cluster.test_resume import stopped

QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 12}
UNCROSSED = QUIET | {"features.crosses": []}


def either_but_not_both(n=4000, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 2, (2, n))
    click = rng.random(n) < np.where(a ^ b, 0.8, 0.1)
    return pd.DataFrame(
        {"click": click * 1, "a": np.array(["x", "y"])[a], "b": np.array(["u", "v"])[b]}
    )


def test_a_model_is_added_by_the_documented_steps(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "code.md").read_text(encoding="utf-8")
    names = {"__name__": "example"}
    exec(re.search(r"## Adding a model.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, names["Lookup"]()])
    log, out, rows = tmp_path / "log.csv", tmp_path / "out", either_but_not_both(50, seed=1)
    either_but_not_both().to_csv(log, index=False)
    options = {"model": "lookup", "train.checkpoint_seconds": 0, **UNCROSSED}

    calm = run(log, **options)
    assert calm.metrics["test"]["roc_auc"] > 0.8
    with stopped(saves=2):
        run(log, out, **options)
    run(log, out, resume=True, **options)
    model, expected = load_predictor(out), calm.predictor.predict(rows)
    np.testing.assert_array_equal(model.predict(rows), expected)
    assert model.predict_one(rows.iloc[0].to_dict()) == pytest.approx(expected[0])
    later = out_of_core_training(either_but_not_both(seed=2), start=out, **QUIET)
    assert later.scorer.estimator.counts_.sum() > model.scorer.estimator.counts_.sum() + 3000
    searched = tune(log, **options).metrics["search"]["candidates"]
    assert sorted(row["params"]["smoothing"] for row in searched) == [1, 4, 16]


class Folded(SGDClassifier):
    """It has a `coef_`, but scores the distance of a linear score from a middle."""

    def decision_function(self, X):
        sums = X @ np.arange(X.shape[1])
        return -np.abs(sums - (sums.min() + sums.max()) / 2) / X.shape[1]


def test_an_estimator_that_is_not_linear_is_not_scored_by_its_coef(tmp_path):
    frame = either_but_not_both()
    result = run(frame, model=Folded(), **UNCROSSED, **{"train.calibrate": False})
    assert abs(result.metrics["test"]["roc_auc"] - 0.5) > 0.25
    with pytest.raises(InputError, match="cannot hold a Folded"):
        result.predictor.save(tmp_path)


def test_an_estimator_that_is_linear_is_saved(tmp_path):
    frame = either_but_not_both()
    result = run(frame, tmp_path, model=SGDClassifier("log_loss", alpha=0.01), **UNCROSSED)
    assert list(load_predictor(tmp_path).predict(frame)) == list(result.predictor.predict(frame))


def test_a_tiny_alpha_shrinks_the_weights_in_proportion(log):
    def weights(alpha):
        model = {"alpha": alpha, "eta0": 0.3}
        scorer = run(log, model=model, **UNCROSSED, **{"train.epochs": 1}).predictor.scorer
        return scorer.weights.astype(float)

    least, small, double = map(weights, (1e-12, 2e-8, 4e-8))
    assert np.linalg.norm(least) > np.linalg.norm(small) > np.linalg.norm(double)
    assert np.linalg.norm(double - least) == pytest.approx(2 * np.linalg.norm(small - least), 0.05)


def test_folds_of_folds_stay_inside_and_divide_evenly():
    rows = Rows(np.zeros(7000, [("label", "i4")]), np.arange(7000))
    outer, scored = Dataset(None, Splitter(SplitSettings(), 0)).fold(0, 7)
    parts = [picked(each.filters, rows) for each in (*outer.fold(0, 7), scored)]
    assert sorted(np.concatenate(parts)) == list(range(7000))
    assert list(map(len, parts)) == pytest.approx([5143, 857, 1000], rel=0.1)


def test_a_scored_fold_does_not_choose_a_regressions_rate():
    rng, n = np.random.default_rng(0), 3000
    user = rng.integers(0, 200, n)
    frame = pd.DataFrame({"user": [f"u{u}" for u in user], "x": rng.normal(size=n)})
    frame["spend"] = rng.normal(size=200)[user] + rng.normal(size=n)
    options = {"model": "linear", "label": "spend", "folds": 2, "split.ratios": (1, 0, 0), **QUIET}
    splitter = Splitter(SplitSettings(), 0)
    scored = splitter.hashes(np.arange(n), None, 1) % 2 == 0

    def squared_error(shift):
        moved = frame.assign(spend=frame.spend + shift * scored)
        return cross_validate(moved, **options)["rmse"]["folds"][0] ** 2

    # With the same predictions throughout, the error is an exact parabola in the shift.
    low, middle, high = map(squared_error, (-50, 0, 50))
    assert low + high - 2 * middle == pytest.approx(2 * 50**2, rel=1e-9)
