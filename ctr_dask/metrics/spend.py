"""What bidding on predicted clicks earns, and the threshold that earns most.

`value` is the return on a click and `cost` the price of an impression. A `budget` is the most
that may be spent per 1,000 rows offered, so that it carries over between sets of rows.
"""

import math
from collections.abc import Mapping

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.metrics.binary import CURVE_POINTS, BinarySummary
from ctr_dask.metrics.ranking import Ranking, thinned
from ctr_dask.metrics.sums import Floats, Result, count, ratio

BID_ON_EVERYTHING = 0.0
BID_ON_NOTHING = math.nextafter(1.0, 2.0)


def return_on_spend(confusion: Mapping[str, float], value: float, cost: float) -> Result:
    """The outcome of bidding on each predicted click. ROI is None if nothing is spent.

    Examples
    --------
    >>> outcome = return_on_spend({"tn": 70, "fp": 15, "fn": 10, "tp": 5}, value=2, cost=0.25)
    >>> outcome["return"], outcome["spend"], outcome["profit"], outcome["roi"]
    (10.0, 5.0, 5.0, 2.0)
    """
    _check(value=value, cost=cost)
    bids, offered = confusion["tp"] + confusion["fp"], sum(confusion.values())
    earned, spent = float(confusion["tp"] * value), float(bids * cost)
    return {
        "bids": count(bids),
        "bid_share": ratio(bids, offered),
        "clicks": count(confusion["tp"]),
        "return": earned,
        "spend": spent,
        "spend_per_1000": ratio(1000 * spent, offered),
        "profit": earned - spent,
        "roi": ratio(earned, spent),
    }


def best_threshold(
    summary: BinarySummary, value: float, cost: float, budget: float | None = None
) -> float:
    """The most profitable threshold within the budget; `BID_ON_NOTHING` if no bid pays."""
    _check(value=value, cost=cost, budget=budget)
    thresholds, bids, clicks = _choices(summary.ranking)
    profit = clicks * value - bids * cost
    if budget is not None:
        profit[1000 * bids * cost > budget * bids[-1]] = -math.inf
    # Of equal profits the first, which spends least.
    return float(thresholds[np.argmax(profit)])


def profit_curve(summary: BinarySummary, value: float, cost: float) -> Result:
    """Lists of `threshold`, `bid_share` and `profit`, from bidding on nothing to everything."""
    thresholds, bids, clicks = _choices(summary.ranking)
    if not bids[-1]:
        return {"threshold": [], "bid_share": [], "profit": []}
    profit = clicks * value - bids * cost
    kept = np.union1d(thinned(bids / bids[-1] + clicks / (clicks[-1] or 1), CURVE_POINTS), [0])
    return {
        "threshold": thresholds[kept].tolist(),
        "bid_share": (bids[kept] / bids[-1]).tolist(),
        "profit": profit[kept].tolist(),
    }


def spend_result(
    summary: BinarySummary, threshold: float, value: float, cost: float, budget: float | None = None
) -> Result:
    """What `threshold`, chosen elsewhere, earns on these rows, beside the other ways to bid.

    Make `threshold` one of the summary's own, so that its counts are exact.
    """

    def outcome(at: float) -> Result:
        earnings = return_on_spend(summary.confusion(at), value, cost)
        over = budget is not None and (earnings["spend_per_1000"] or 0) > budget
        return {"threshold": at, **earnings, "over_budget": over}

    return {
        "value": value,
        "cost": cost,
        "budget": budget,
        "threshold": threshold,
        "chosen": outcome(threshold),
        "everything": outcome(BID_ON_EVERYTHING),
        "nothing": outcome(BID_ON_NOTHING),
        "thresholds": [outcome(at) for at in summary.thresholds],
        "curve": profit_curve(summary, value, cost),
    }


def _choices(ranking: Ranking) -> tuple[Floats, Floats, Floats]:
    """Descending thresholds that tell the groups apart, with the bids and clicks of each."""
    scores = ranking.scores[::-1]
    # Halfway between neighbours, unless rounding would let the lower one in.
    between = np.maximum((scores[:-1] + scores[1:]) / 2, np.nextafter(scores[1:], 2))
    others, clicks = ranking.from_top()
    thresholds = np.concatenate([[BID_ON_NOTHING], between, [BID_ON_EVERYTHING]])
    return thresholds[: len(clicks)], others + clicks, clicks


def _check(**amounts: float | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not 0 <= amount < math.inf:
            raise InputError(f"The {name} is {amount}. Give an amount of money, 0 or more.")
