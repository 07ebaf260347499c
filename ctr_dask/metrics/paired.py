"""Two click models on the same rows: is the new one fit to replace the old?"""

from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.results import Comparison, bearable
from ctr_dask.metrics.sums import (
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


@dataclass(frozen=True, eq=False)
class PairedSummary:
    """Both models' summaries, and the difference of their losses row by row.

    Pairing cancels the noise that the models share, so it finds far smaller differences than
    their separate intervals would.
    """

    old: BinarySummary
    new: BinarySummary
    difference: Mean

    @classmethod
    def of(
        cls, labels: ArrayLike, old_p: ArrayLike, new_p: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        clicked = as_clicks(labels)
        old, new = (as_probabilities(p, len(clicked)) for p in (old_p, new_p))
        w = as_weights(weights, len(clicked))
        change = Mean.of(click_losses(clicked, new) - click_losses(clicked, old), w)
        return cls(BinarySummary.of(clicked, old, w), BinarySummary.of(clicked, new, w), change)

    def merge(self, other: Self) -> Self:
        difference = self.difference.merge(other.difference)
        return type(self)(self.old.merge(other.old), self.new.merge(other.new), difference)

    def result(self) -> Comparison:
        """NEW ships if the rows show that it is calibrated, and better or hardly any worse."""
        old, new = bearable(self.old.result()), bearable(self.new.result())
        change = None if new["log_loss"] is None else self.difference.result()
        interval = self.difference.interval() if new["conclusive"] else None
        low, high = interval or (0.0, 0.0)
        better, worse, miscalibrated = high < -ROUNDING, low > ROUNDING, new["calibrated"] is False
        doubtful = not worse and high > LARGEST_RISK * (old["log_loss"] or 0.0) + ROUNDING
        ship = interval is not None and not (worse or doubtful or miscalibrated)
        if change is None or interval is None:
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
        old_auc, new_auc = old["roc_auc"], new["roc_auc"]
        return {
            "rows": self.new.rows,
            "old": old,
            "new": new,
            "log_loss_difference": change,
            "log_loss_difference_interval": interval,
            "roc_auc_difference": None if old_auc is None or new_auc is None else new_auc - old_auc,
            "real": better or worse,
            "worse": worse,
            "miscalibrated": miscalibrated,
            "ship": ship,
            "verdict": f"{'Ship' if ship else 'Do not ship'}: {finding}.",
        }
