"""Two click models on the same rows: is the new one fit to replace the old?"""

from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.sums import (
    Mean,
    Result,
    as_clicks,
    as_probabilities,
    as_weights,
    click_losses,
)

# Differences in log loss below this come from rounding, however steady they are.
ROUNDING = 1e-9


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

    def result(self) -> Result:
        """Differences are NEW minus OLD. NEW ships unless it is really worse, or miscalibrated."""
        old, new = self.old.result(), self.new.result()
        change, interval = self.difference.result(), self.difference.interval()
        better = interval is not None and interval[1] < -ROUNDING
        worse = interval is not None and interval[0] > ROUNDING
        miscalibrated = new["calibrated"] is False
        ship = interval is not None and not worse and not miscalibrated
        if change is None or interval is None:
            finding = "there are too few rows to compare the models"
        else:
            finding = "NEW is " + (
                f"{'better' if better else 'worse'} than OLD by {abs(change):.3g} in log loss"
                if better or worse
                else "no different from OLD in log loss beyond chance"
            )
            if miscalibrated:
                finding += f", {'and' if worse else 'but'} its probabilities are miscalibrated"
        return {
            "rows": self.new.rows,
            "old": old,
            "new": new,
            "log_loss_difference": change,
            "log_loss_difference_interval": interval,
            "roc_auc_difference": (
                None if new["roc_auc"] is None else new["roc_auc"] - old["roc_auc"]
            ),
            "real": better or worse,
            "worse": worse,
            "miscalibrated": miscalibrated,
            "ship": ship,
            "verdict": f"{'Ship' if ship else 'Do not ship'}: {finding}.",
        }
