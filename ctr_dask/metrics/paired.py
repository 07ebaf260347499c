"""Two click models on the same rows: is the new one fit to replace the old?"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr_dask.metrics.binary import BIAS_TOLERANCE, BinarySummary
from ctr_dask.metrics.ranking import Ranking
from ctr_dask.metrics.results import Comparison, Interval, Metrics, bearable
from ctr_dask.metrics.sums import (
    Z_95,
    Floats,
    Mean,
    as_clicks,
    as_probabilities,
    as_weights,
    click_losses,
)

# Differences in log loss below this come from rounding, however steady they are.
ROUNDING = 1e-9
# The rows must rule out that NEW is worse by this share of OLD's log loss.
LARGEST_RISK = 0.05
# Where OLD is off too, NEW's calibration error may exceed OLD's by this share of it.
SHARED_ERROR = 0.25
SAMPLE_ROWS = 1 << 15  # Of each class: they fix the width of an interval to about 1%.


@dataclass(frozen=True, eq=False)
class PairSample:
    """The rows that drew the lowest numbers, as columns: draw, OLD's score, NEW's, and weight."""

    columns: Floats

    @classmethod
    def of(cls, chosen: NDArray[np.bool_], old: Floats, new: Floats, w: Floats | None) -> Self:
        index = np.flatnonzero(chosen if w is None else chosen & (w > 0))
        draws = np.random.default_rng([len(index), *new[:8].view(np.uint64)]).random(len(index))
        lowest = _lowest(draws)
        index = index[lowest]
        weights = np.ones(len(index)) if w is None else w[index]
        return cls(np.stack([draws[lowest], old[index], new[index], weights]))

    def merge(self, other: Self) -> Self:
        both = np.hstack([self.columns, other.columns])
        return type(self)(both[:, _lowest(both[0])])

    def spread(self, old: Ranking, new: Ranking, clicks: bool) -> float:
        """The variance of how far NEW moves these rows among the `clicks`, or the non-clicks."""
        _, by_old, by_new, weights = self.columns
        moves = new.share_below(by_new, clicks) - old.share_below(by_old, clicks)
        centred = moves - np.average(moves, weights=weights)
        return float(np.average(centred**2, weights=weights**2))


@dataclass(frozen=True, eq=False)
class PairedSummary:
    """Both models' summaries, and the difference of their losses row by row.

    Pairing cancels the noise that the models share, so it finds far smaller differences than
    their separate intervals would.
    """

    old: BinarySummary
    new: BinarySummary
    difference: Mean
    others: PairSample
    clicks: PairSample

    @classmethod
    def of(
        cls, labels: ArrayLike, old_p: ArrayLike, new_p: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        clicked = as_clicks(labels)
        old, new = (as_probabilities(p, len(clicked)) for p in (old_p, new_p))
        w = as_weights(weights, len(clicked))
        return cls(
            BinarySummary.of(clicked, old, w),
            BinarySummary.of(clicked, new, w),
            Mean.of(click_losses(clicked, new) - click_losses(clicked, old), w),
            PairSample.of(~clicked, old, new, w),
            PairSample.of(clicked, old, new, w),
        )

    def merge(self, other: Self) -> Self:
        return type(self)(*(part.merge(getattr(other, name)) for name, part in vars(self).items()))

    def result(self) -> Comparison:
        """NEW ships if it is better or hardly any worse, and not really worse calibrated."""
        old, new = bearable(self.old.result()), bearable(self.new.result())
        change = None if new["log_loss"] is None else self.difference.result()
        interval = self.difference.interval() if new["conclusive"] else None
        low, high = interval or (0.0, 0.0)
        better, worse = high < -ROUNDING, low > ROUNDING
        miscalibrated = self._is_worse_calibrated(old, new)
        # Doubt is no reason to keep a model that is behind on both counts.
        ahead = (change or 0) < 0 and _calibration_gap(old, new) <= 0
        risky = high > LARGEST_RISK * (old["log_loss"] or 0.0) + ROUNDING
        doubtful = risky and not (worse or ahead)
        same = self.new.rows > 0 and self.difference.squares[2] <= ROUNDING**2 * self.new.rows
        ship = same or (interval is not None and not (worse or doubtful or miscalibrated))
        if same:
            finding = "NEW and OLD give the same predictions"
        elif change is None or interval is None:
            finding = (
                f"these rows amount to {new['effective_rows']:,.0f}, with "
                f"{new['effective_clicks']:,.0f} clicks, which is too few to compare the models"
            )
        elif doubtful:
            finding = f"there are too few rows to rule out that NEW is worse by {high:.3g}"
        else:
            finding = "NEW is " + (
                f"{'better' if better else 'worse'} than OLD by {abs(change):.3g} in log loss"
                if better or worse
                else f"no different from OLD in log loss, to within {max(high, -low):.2g}"
            )
            if miscalibrated:
                finding += f", {'and' if worse else 'but'} its probabilities are miscalibrated"
                finding += ", and more so than OLD's"
            elif new["calibrated"] is False:
                finding += ". It is not calibrated on these rows, but OLD does not really do better"
        old_auc, new_auc = old["roc_auc"], new["roc_auc"]
        gain = None if old_auc is None or new_auc is None else new_auc - old_auc
        return {
            "rows": self.new.rows,
            "old": old,
            "new": new,
            "log_loss_difference": change,
            "log_loss_difference_interval": interval,
            "roc_auc_difference": gain,
            "roc_auc_difference_interval": self._around(gain) if new["conclusive"] else None,
            "real": better or worse,
            "worse": worse,
            "miscalibrated": miscalibrated,
            "ship": ship,
            "verdict": f"{'Ship' if ship else 'Do not ship'}: {finding}.",
        }

    def _around(self, gain: float | None) -> Interval:
        """The 95% interval of a difference in AUC, after DeLong et al. (1988)."""
        if gain is None:
            return None
        rankings = self.old.ranking, self.new.ranking
        spreads = self.others.spread(*rankings, True), self.clicks.spread(*rankings, False)
        half = Z_95 * math.sqrt((spreads / (self.new.effective_rows - 1)).sum())
        return [gain - half, gain + half]

    def _is_worse_calibrated(self, old: Metrics, new: Metrics) -> bool:
        """Whether NEW is not calibrated, and further off than OLD by more than chance explains.

        A day whose rate nobody could foresee puts both off, and must not count against NEW.
        """
        if new["calibrated"] is not False or _calibration_gap(old, new) <= 0:
            return False
        rate, noise = new["click_rate"] or 0.0, Z_95 * self.new.rate_error
        tolerance = BIAS_TOLERANCE * min(rate, 1 - rate)
        tolerance += SHARED_ERROR * (old["calibration_error"] or 0.0)
        levels = old["mean_prediction"] or 0.0, new["mean_prediction"] or 0.0
        # NEW's level is the worse one wherever in its interval the true rate lies.
        excess = min(abs(levels[1] - r) - abs(levels[0] - r) for r in (rate - noise, rate + noise))
        return excess > tolerance or _calibration_gap(old, new) > tolerance + noise


def _calibration_gap(old: Metrics, new: Metrics) -> float:
    return (new["calibration_error"] or 0.0) - (old["calibration_error"] or 0.0)


def _lowest(draws: Floats) -> NDArray[np.intp]:
    if len(draws) <= SAMPLE_ROWS:
        return np.arange(len(draws))
    return np.argpartition(draws, SAMPLE_ROWS)[:SAMPLE_ROWS]
