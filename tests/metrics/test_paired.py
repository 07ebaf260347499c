import numpy as np
from pytest import approx
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score

from ctr_dask.metrics.paired import PairedSummary


def blurred(p, amount, seed=5):
    odds = p / (1 - p) * np.exp(amount * np.random.default_rng(seed).normal(size=len(p)))
    return odds / (1 + odds)


def test_agrees_with_a_paired_t_test(summarise, clicks, as_json):
    y, new = clicks(30_000)
    old = blurred(new, 0.15)
    result = as_json(summarise(PairedSummary, y, old, new).result())
    oracle = ttest_rel(*(-np.log(np.where(y, p, 1 - p)) for p in (new, old)))
    assert result["log_loss_difference_interval"] == approx(oracle.confidence_interval(), rel=1e-4)
    assert result["roc_auc_difference"] == approx(roc_auc_score(y, new) - roc_auc_score(y, old))
    assert result["real"] and result["ship"]
    assert result["verdict"].startswith("Ship: NEW is better")
    # The separate intervals overlap: only pairing finds this difference.
    assert result["old"]["log_loss_interval"][0] < result["new"]["log_loss_interval"][1]


def test_a_worse_model_does_not_ship(clicks, weights):
    y, p = clicks(30_000)
    result = PairedSummary.of(y, p, blurred(p, 0.2), weights(len(y))).result()
    assert result["worse"] and not result["ship"]


def test_a_better_but_miscalibrated_model_does_not_ship(clicks):
    y, p = clicks(30_000)
    result = PairedSummary.of(y, np.full(len(y), y.mean()), 0.8 * p).result()
    assert result["miscalibrated"] and not result["worse"] and not result["ship"]
    assert "but its probabilities are miscalibrated" in result["verdict"]


def test_the_same_model_ships(clicks):
    y, p = clicks(5000)
    result = PairedSummary.of(y, p, p * (1 + 1e-13)).result()
    assert result["ship"] and not result["real"]


def test_no_rows_is_no_reason_to_ship(as_json):
    assert as_json(PairedSummary.of([], [], []).result())["ship"] is False


def test_rows_that_cannot_tell_are_no_reason_to_ship(clicks):
    one_click = PairedSummary.of([1] + [0] * 99, [0.5] * 100, [0.01] * 100).result()
    assert not one_click["ship"] and not one_click["real"] and "too few" in one_click["verdict"]
    y, p = clicks(100)
    unsure = PairedSummary.of(y, blurred(p, 0.7, 1), blurred(p, 0.7, 2)).result()
    assert not unsure["ship"] and "rule out" in unsure["verdict"]
