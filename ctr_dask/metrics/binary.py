"""Every metric of a click model, from one pass over its predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr_dask.errors import InputError
from ctr_dask.metrics.confusion import class_metrics
from ctr_dask.metrics.ranking import Ranking, thinned
from ctr_dask.metrics.results import Metrics, Section, as_metrics
from ctr_dask.metrics.sums import (
    FEWEST_OF_A_CLASS,
    Z_95,
    Floats,
    Mean,
    Result,
    as_clicks,
    as_probabilities,
    as_weights,
    click_losses,
    constant_loss,
    count,
    dot,
    entropy,
    ratio,
    variance_inflation,
)

# How far predictions may stray and still count as calibrated: these shares of the rarer class's
# rate, overall and on average by decile, on top of this many standard errors.
BIAS_TOLERANCE = 0.02
DECILE_TOLERANCE = 0.05
STANDARD_ERRORS = 3

CURVE_POINTS = 100


@dataclass(frozen=True, eq=False)
class BinarySummary:
    """What is kept of some labels and predicted probabilities. Arrays by class end with clicks.

    Examples
    --------
    >>> clicks = BinarySummary.of([1, 1, 1], [0.9, 0.8, 0.6])
    >>> others = BinarySummary.of([0, 0, 0], [0.7, 0.4, 0.2])
    >>> result = clicks.merge(others).result()
    >>> round(result["roc_auc"], 4), result["confusion"]
    (0.8889, {'tn': 2, 'fp': 1, 'fn': 0, 'tp': 3})
    """

    rows: int
    thresholds: tuple[float, ...]
    matrices: Floats  # by threshold, class and predicted class
    class_squares: Floats  # by class, the sums of w² and of w² times the loss
    loss: Mean
    ranking: Ranking

    @classmethod
    def of(
        cls,
        labels: ArrayLike,
        probabilities: ArrayLike,
        weights: ArrayLike | None = None,
        thresholds: Sequence[float] = (0.5, 0.2),
    ) -> Self:
        """Summarise one partition. A click is predicted where the probability >= a threshold."""
        if not len(thresholds):
            raise InputError("The list of thresholds is empty. Give at least one, such as 0.5.")
        clicked = as_clicks(labels)
        p = as_probabilities(probabilities, len(clicked))
        w = as_weights(weights, len(clicked))
        by_class = (~clicked, clicked)
        matrices = [
            [[_weigh(actual & said, w) for said in (~bid, bid)] for actual in by_class]
            for bid in (p >= threshold for threshold in thresholds)
        ]
        losses, squares = click_losses(clicked, p), None if w is None else w * w
        loss = Mean.of(losses, w)
        of_clicks = dot(losses if squares is None else losses * squares, clicked)
        products = [loss.squares[1] - of_clicks, of_clicks]
        return cls(
            rows=len(clicked),
            thresholds=tuple(map(float, thresholds)),
            matrices=np.array(matrices),
            class_squares=np.array([[_weigh(c, squares) for c in by_class], products]),
            loss=loss,
            ranking=Ranking.of(clicked, p, w),
        )

    def merge(self, other: Self) -> Self:
        if self.thresholds != other.thresholds:
            raise ValueError(f"Cannot merge thresholds {self.thresholds} and {other.thresholds}.")
        return replace(
            self,
            rows=self.rows + other.rows,
            matrices=self.matrices + other.matrices,
            class_squares=self.class_squares + other.class_squares,
            loss=self.loss.merge(other.loss),
            ranking=self.ranking.merge(other.ranking),
        )

    @property
    def totals(self) -> Floats:
        """The weight of the non-clicks and of the clicks."""
        return self.matrices[0].sum(axis=1)

    @property
    def effective_rows(self) -> Floats:
        """By class, how many rows of equal weight would be as informative."""
        return self.totals**2 / np.where(self.totals > 0, self.class_squares[0], 1)

    @property
    def rate_error(self) -> float:
        """The standard error of the click rate."""
        total, rate = self.totals.sum(), self.totals[1] / self.totals.sum()
        inflation = variance_inflation(rate, self.totals, self.class_squares[0])
        return math.sqrt(rate * (1 - rate) * inflation / total)

    def confusion(self, threshold: float) -> dict[str, float]:
        """tn, fp, fn and tp: exact at one of `thresholds`, otherwise read from the ranking."""
        if threshold in self.thresholds:
            return _cells(self.matrices[self.thresholds.index(threshold)])
        cut = np.searchsorted(self.ranking.scores, threshold)
        classes = self.ranking.others, self.ranking.clicks
        return _cells(np.array([[part[:cut].sum(), part[cut:].sum()] for part in classes]))

    def result(self) -> Metrics:
        """All metrics, as plain values. Those that these rows leave undefined are None."""
        totals, ranking, loss = self.totals, self.ranking, self.loss.result()
        click_rate = ratio(totals[1], totals.sum())
        predicted = dot(ranking.scores, ranking.others + ranking.clicks)
        at = [_at_threshold(*pair) for pair in zip(self.thresholds, self.matrices, strict=True)]
        effective_rows = self.effective_rows
        conclusive = bool(effective_rows.min() > FEWEST_OF_A_CLASS - 0.01)
        scores = {
            "rows": self.rows,
            "effective_rows": self.loss.effective_rows,
            "effective_clicks": float(effective_rows[1]),
            "conclusive": conclusive,
            "log_loss": loss,
            "log_loss_interval": self.loss.interval(lowest=0.0),
            "relative_log_loss": None if loss is None else ratio(loss, entropy(totals)),
            "roc_auc": ranking.roc_auc(),
            "roc_auc_interval": ranking.roc_auc_interval(effective_rows),
            "pr_auc": ranking.average_precision(),
            "click_rate": click_rate,
            "mean_prediction": ratio(predicted, totals.sum()),
            "calibration_ratio": ratio(predicted, totals[1]),
            **self._calibration(conclusive),
            **at[0],
            "thresholds": at,
            "lift": self._lift(click_rate),
        }
        return as_metrics(scores)

    def curves(self) -> Result:
        """Points to plot: `roc`, `precision_recall` and `calibration`, each as lists by axis."""
        if not self.ranking.has_both_classes():
            return {}
        others, clicks = self.ranking.from_top()
        false_alarms, recall = others / others[-1], clicks / clicks[-1]
        kept = thinned(false_alarms + recall, CURVE_POINTS)
        bids = kept[1:]
        # Few enough slices that each holds some 50 rows of the rarer class.
        parts = int(np.clip(self.totals.min() / self.totals.sum() * self.rows / 50, 5, 20))
        _, observed, predicted = self.ranking.slices(parts)
        return {
            "roc": {"fpr": false_alarms[kept].tolist(), "tpr": recall[kept].tolist()},
            "precision_recall": {
                "recall": recall[bids].tolist(),
                "precision": (clicks[bids] / (clicks + others)[bids]).tolist(),
            },
            "calibration": {
                "predicted": predicted[::-1].tolist(),
                "observed": observed[::-1].tolist(),
            },
        }

    def baselines(self, training_click_rate: float) -> dict[str, Metrics]:
        """The results of two constant predictions on the same rows: 0, and the training rate.

        Any model beats a rate of 0 or 1, so these rows' own rate stands in for such a one.
        """
        if training_click_rate in (0, 1):
            training_click_rate = ratio(self.totals[1], self.totals.sum()) or 0.0
        return {
            "no_click": self._constant(0.0),
            "click_rate": self._constant(training_click_rate),
        }

    def _constant(self, probability: float) -> Metrics:
        both = self.of([0, 1], [probability] * 2, self.totals, self.thresholds)
        losses = click_losses(np.array([False, True]), np.full(2, probability, np.float64))
        loss, excess = constant_loss(losses, self.totals, self.class_squares, self.loss)
        constant = replace(both, rows=self.rows, class_squares=self.class_squares, loss=loss)
        return {**constant.result(), "model_gain_interval": excess.interval()}

    def _calibration(self, conclusive: bool) -> Result:
        if not self.loss.weight:
            return dict.fromkeys(("calibration_error", "calibration_margin", "calibrated"))
        size, observed, predicted = self.ranking.slices(10)
        # The larger variance, since either alone is near 0 where clicks are few.
        rates = np.array([observed, predicted])
        inflation = variance_inflation(rates, self.totals, self.class_squares[0])
        noise = np.sqrt((rates * (1 - rates) * inflation).max(axis=0) / size)
        overall_noise = math.hypot(*noise) / len(noise)
        rarer = self.totals.min() / self.totals.sum()
        bias, error = abs((predicted - observed).mean()), abs(predicted - observed).mean()
        # Chance alone gives |gap| the mean and deviation of a half-normal distribution.
        by_chance = math.sqrt(2 / math.pi) * noise.mean()
        by_chance += STANDARD_ERRORS * math.sqrt(1 - 2 / math.pi) * overall_noise
        unbiased = bias <= BIAS_TOLERANCE * rarer + STANDARD_ERRORS * overall_noise
        calibrated = bool(unbiased and error <= DECILE_TOLERANCE * rarer + by_chance)
        return {
            "calibration_error": float(error),
            "calibration_margin": ratio(bias + Z_95 * overall_noise, rarer) if conclusive else None,
            # A few rows can show a gross fault, but not that there is none.
            "calibrated": None if calibrated and not conclusive else calibrated,
        }

    def _lift(self, click_rate: float | None) -> list[Section]:
        if click_rate is None:
            return []
        _, observed, predicted = self.ranking.slices(10)
        return [
            {
                "decile": i + 1,
                "click_rate": float(observed[i]),
                "mean_prediction": float(predicted[i]),
                "lift": ratio(observed[i], click_rate),
                "clicks_captured": ratio(observed[: i + 1].sum(), observed.sum()),
            }
            for i in range(len(observed))
        ]


def _weigh(chosen: NDArray[np.bool_], weights: Floats | None) -> float:
    return float(np.count_nonzero(chosen)) if weights is None else dot(weights, chosen)


def _cells(matrix: Floats) -> dict[str, float]:
    return dict(zip(("tn", "fp", "fn", "tp"), map(count, matrix.ravel()), strict=True))


def _at_threshold(threshold: float, matrix: Floats) -> Result:
    metrics = class_metrics(matrix, ("0", "1"))
    of_clicks = {name: metrics["per_class"][1][name] for name in ("precision", "recall", "f1")}
    return {"threshold": threshold, **of_clicks, **metrics, "confusion": _cells(matrix)}
