import numpy as np
import pytest
from pytest import approx

from ctr_dask.errors import InputError
from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.spend import best_threshold, return_on_spend, spend_result


def test_roi_is_precision_times_value_over_cost():
    outcome = return_on_spend({"tn": 8163, "fp": 166, "fn": 1517, "tp": 154}, 3, 0.5)
    assert outcome["roi"] == approx(0.48125 * 3 / 0.5)
    assert (outcome["return"], outcome["spend"], outcome["profit"]) == (462, 160, 302)


@pytest.mark.parametrize("budget", [None, 0, 50, 1e6])
@pytest.mark.parametrize("cost", [0, 0.6, 5])
def test_best_threshold_equals_trying_them_all(clicks, weights, cost, budget):
    y, p = clicks(400)
    p, w = p.round(2), weights(400)
    threshold = best_threshold(BinarySummary.of(y, p, w), 2, cost, budget)
    w = np.ones(400) if w is None else w

    def profit(at):
        bid = w * (p >= at)
        within = budget is None or 1000 * cost * bid.sum() / w.sum() <= budget
        return bid @ (2 * y - cost) if within else -np.inf

    assert profit(threshold) == approx(max(map(profit, [*p, 2])))


def test_no_bid_has_no_roi_even_at_probability_one(as_json):
    summary = BinarySummary.of([0, 1, 0], [1.0, 1.0, 0.0])
    result = as_json(spend_result(summary, best_threshold(summary, 1, 5), 1, 5))
    assert result["chosen"] == result["nothing"]
    assert (result["nothing"]["profit"], result["nothing"]["roi"]) == (0, None)
    assert result["everything"]["profit"] == 1 - 15


def test_result_on_other_rows(clicks, as_json):
    threshold = best_threshold(BinarySummary.of(*clicks(100_000)), 2, 0.6)
    assert threshold == approx(0.3, abs=0.03)
    y, p = clicks(5000, seed=1)
    result = as_json(spend_result(BinarySummary.of(y, p, None, [threshold]), threshold, 2, 0.6, 9))
    assert result["chosen"]["profit"] == approx((p >= threshold) @ (2 * y - 0.6))
    assert result["chosen"]["over_budget"]
    curve = result["curve"]
    assert curve["profit"] == approx([(p >= at) @ (2 * y - 0.6) for at in curve["threshold"]])
    assert (curve["bid_share"][0], curve["bid_share"][-1]) == (0, 1)


def test_no_rows(as_json):
    empty = BinarySummary.of([], [])
    assert as_json(spend_result(empty, best_threshold(empty, 1, 1), 1, 1))["chosen"]["bids"] == 0


def test_negative_cost():
    with pytest.raises(InputError, match="cost is -1"):
        best_threshold(BinarySummary.of([1], [0.5]), 1, -1)
