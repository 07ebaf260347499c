"""Metrics of a regression."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr_dask.common.summaries import Moments
from ctr_dask.metrics.results import Metrics
from ctr_dask.metrics.sums import (
    FEWEST_OF_A_CLASS,
    Floats,
    Mean,
    Result,
    as_numbers,
    as_weights,
)

SAMPLE_POINTS = 600


@dataclass(frozen=True, eq=False)
class RegressionSummary:
    """What is kept of actual and predicted values.

    Examples
    --------
    >>> result = RegressionSummary.of([1, 2, 3, 6], [1, 2, 4, 5]).result()
    >>> round(result["r2"], 3), result["mae"]
    (0.857, 0.5)
    """

    rows: int
    actual: Moments
    error: Mean
    squared_error: Mean
    absolute_error: Mean
    training_mean: float | None
    baseline_absolute_error: Mean
    gain: Mean  # the baseline's squared error minus the model's
    # The rows with the lowest hashes: an even sample, whatever the order of merging.
    hashes: NDArray[np.uint64]
    sample: Floats

    @classmethod
    def of(
        cls,
        actual: ArrayLike,
        predicted: ArrayLike,
        weights: ArrayLike | None = None,
        training_mean: float | None = None,
    ) -> Self:
        """Summarise one partition. With `training_mean`, the baseline gets its MAE and interval."""
        rows = np.size(actual)
        y, p = as_numbers(actual, rows, "labels"), as_numbers(predicted, rows, "predictions")
        w = as_weights(weights, rows)
        error, hashes = p - y, _hash_rows(y, p)
        misses = None if training_mean is None else np.abs(y - training_mean)
        counted = np.flatnonzero(w) if w is not None else np.arange(rows)
        kept = counted[_lowest(hashes[counted])]
        return cls(
            rows=rows,
            actual=Moments.of(y, w),
            error=Mean.of(error, w),
            squared_error=Mean.of(error * error, w),
            absolute_error=Mean.of(np.abs(error), w),
            training_mean=training_mean,
            baseline_absolute_error=Mean() if misses is None else Mean.of(misses, w),
            gain=Mean() if misses is None else Mean.of(misses * misses - error * error, w),
            hashes=hashes[kept],
            sample=np.stack([y[kept], p[kept]], axis=1),
        )

    def merge(self, other: Self) -> Self:
        hashes = np.concatenate([self.hashes, other.hashes])
        kept = _lowest(hashes)
        return replace(
            self,
            rows=self.rows + other.rows,
            actual=self.actual.merge(other.actual),
            error=self.error.merge(other.error),
            squared_error=self.squared_error.merge(other.squared_error),
            absolute_error=self.absolute_error.merge(other.absolute_error),
            training_mean=other.training_mean if self.training_mean is None else self.training_mean,
            baseline_absolute_error=self.baseline_absolute_error.merge(
                other.baseline_absolute_error
            ),
            gain=self.gain.merge(other.gain),
            hashes=hashes[kept],
            sample=np.concatenate([self.sample, other.sample])[kept],
        )

    def result(self) -> Metrics:
        """R², RMSE and MAE. R² is None if the actual values do not vary."""
        return self._scores(self.squared_error.total, self.absolute_error, self.error.result() or 0)

    def baselines(self, training_mean: float | None = None) -> dict[str, Metrics]:
        """The result of predicting the training mean, or failing that these rows' own mean."""
        level = self.training_mean if training_mean is None else training_mean
        bias = 0.0 if level is None else float(level - self.actual.origin - self.actual.offset)
        squares = self.actual.squares + self.actual.weight * bias * bias
        summed = level == self.training_mean
        scores = self._scores(squares, self.baseline_absolute_error if summed else Mean(), bias)
        return {"mean": {**scores, "model_gain_interval": self.gain.interval() if summed else None}}

    def curves(self) -> Result:
        """A sample of rows to plot, as `points`: lists of `actual` and `predicted`."""
        actual, predicted = self.sample.T.tolist()
        return {"points": {"actual": actual, "predicted": predicted}}

    def _scores(self, squares: float, absolute_error: Mean, bias: float) -> Metrics:
        weight, mean = float(self.actual.weight), float(self.actual.mean)
        return {
            "rows": self.rows,
            "effective_rows": self.error.effective_rows,
            "conclusive": self.error.effective_rows >= 2 * FEWEST_OF_A_CLASS,
            "r2": float(1 - squares / self.actual.squares) if self.actual.squares else None,
            "rmse": math.sqrt(squares / weight) if weight else None,
            "mae": absolute_error.result(),
            "mean_actual": mean if weight else None,
            "mean_prediction": mean + bias if weight else None,
        }


def _hash_rows(actual: Floats, predicted: Floats) -> NDArray[np.uint64]:
    # The position counts too, or copies of one row would all be drawn together.
    hashes = np.arange(len(actual), dtype=np.uint64)
    for column in (actual, predicted):
        hashes ^= column.view(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> 32
    return hashes * np.uint64(0xBF58476D1CE4E5B9)


def _lowest(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    if len(hashes) <= SAMPLE_POINTS:
        return np.argsort(hashes)
    kept = np.argpartition(hashes, SAMPLE_POINTS)[:SAMPLE_POINTS]
    return kept[np.argsort(hashes[kept])]
