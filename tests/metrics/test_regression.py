import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

from ctr_dask.metrics.regression import SAMPLE_POINTS, RegressionSummary

ORACLES = {
    "r2": metrics.r2_score,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
}


@pytest.mark.parametrize("level", [0, 1e9])
def test_agrees_with_scikit_learn(summarise, weights, as_json, level):
    rng = np.random.default_rng(0)
    predicted = level + np.sort(rng.normal(size=3000)) / 10
    actual, w = predicted + rng.normal(size=3000) / 20, weights(3000)
    mean = level + 0.0625
    summary = summarise(RegressionSummary, actual, predicted, w, training_mean=mean)
    baseline = as_json(summary.baselines())["mean"]
    for result, said in ((as_json(summary.result()), predicted), (baseline, np.full(3000, mean))):
        for name, oracle in ORACLES.items():
            wanted = oracle(actual - level, said - level, sample_weight=w)
            assert result[name] == approx(wanted, rel=1e-10)
    assert baseline["model_gain_interval"][0] > 0


def test_baseline_without_a_training_mean():
    summary = RegressionSummary.of([1, 3], [1, 2])
    assert summary.baselines()["mean"]["r2"] == 0
    assert summary.baselines(1.0)["mean"]["rmse"] == approx(2**0.5)
    assert summary.baselines(1.0)["mean"]["mae"] is None


def test_sample_is_bounded_and_even(summarise):
    actual = np.arange(50_000.0)
    points = summarise(RegressionSummary, actual, -actual).curves()["points"]
    assert len(points["actual"]) == SAMPLE_POINTS
    assert points["predicted"] == [-value for value in points["actual"]]
    assert np.histogram(points["actual"], 5, (0, 50_000))[0].min() > SAMPLE_POINTS / 7


@pytest.mark.parametrize("actual", [[], [0.1], [0.1] * 9])
def test_r2_is_undefined_without_variation(summarise, as_json, actual):
    summary = summarise(RegressionSummary, np.array(actual), np.zeros(len(actual)))
    assert as_json(summary.result())["r2"] is None
    assert as_json(summary.baselines())["mean"]["r2"] is None
