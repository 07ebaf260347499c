"""Metrics of a model that gives each of several classes a probability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ctr_dask.errors import InputError
from ctr_dask.metrics.confusion import class_metrics
from ctr_dask.metrics.results import Metrics, as_metrics
from ctr_dask.metrics.sums import (
    FEWEST_OF_A_CLASS,
    Floats,
    Mean,
    as_probabilities,
    as_weights,
    constant_loss,
    count,
    entropy,
    ratio,
    surprise,
)


@dataclass(frozen=True, eq=False)
class MulticlassSummary:
    """What is kept of class indices and their probabilities. The likeliest class is predicted.

    Examples
    --------
    >>> summary = MulticlassSummary.of([0, 2], [[0.5, 0.3, 0.2], [0.1, 0.6, 0.3]])
    >>> summary.result(["ignored", "clicked", "bought"])["confusion"]
    [[1, 0, 0], [0, 0, 0], [0, 1, 0]]
    """

    rows: int
    matrix: Floats  # by class and predicted class
    class_squares: Floats  # by class, the sums of w² and of w² times the loss
    loss: Mean

    @classmethod
    def of(
        cls, labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None
    ) -> Self:
        """Summarise one partition. `probabilities` has a column a class, even with no rows."""
        given = np.asarray(labels)
        p, w = as_probabilities(probabilities, len(given)), as_weights(weights, len(given))
        actual, k = given.astype(np.intp), p.shape[1]
        if (strange := (actual < 0) | (actual >= k) | (actual != given)).any():
            raise InputError(
                f"Labels must be class indices from 0 to {k - 1}, but one is {given[strange][0]}."
            )
        cells = np.bincount(actual * k + p.argmax(axis=1), w, minlength=k * k)
        losses = surprise(p.ravel()[np.arange(len(p)) * k + actual])
        amounts = (None, losses) if w is None else (w * w, w * w * losses)
        squares = np.array([np.bincount(actual, a, minlength=k) for a in amounts], np.float64)
        return cls(len(p), cells.reshape(k, k).astype(np.float64), squares, Mean.of(losses, w))

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.matrix + other.matrix,
            self.class_squares + other.class_squares,
            self.loss.merge(other.loss),
        )

    def result(self, classes: Sequence[str] | None = None) -> Metrics:
        """All metrics. `confusion[i][j]` counts rows of class i predicted as j."""
        names = [str(name) for name in (range(len(self.matrix)) if classes is None else classes)]
        loss, totals = self.loss.result(), self.matrix.sum(axis=1)
        by_class = totals**2 / np.where(totals > 0, self.class_squares[0], 1)
        scores = {
            "rows": self.rows,
            "effective_rows": self.loss.effective_rows,
            "conclusive": bool(by_class.sum() - by_class.max() >= FEWEST_OF_A_CLASS),
            "log_loss": loss,
            "log_loss_interval": self.loss.interval(lowest=0.0),
            "relative_log_loss": None if loss is None else ratio(loss, entropy(totals)),
            **class_metrics(self.matrix, names),
            "classes": names,
            "confusion": [[count(cell) for cell in row] for row in self.matrix],
        }
        return as_metrics(scores)

    def baselines(
        self, training_shares: ArrayLike, classes: Sequence[str] | None = None
    ) -> dict[str, Metrics]:
        """The result of predicting the training rows' class shares for each of the same rows."""
        shares, totals = np.asarray(training_shares, np.float64), self.matrix.sum(axis=1)
        if totals[shares == 0].any():  # Any model beats a share of 0, so these rows' own stand in.
            shares = totals / totals.sum()
        matrix = np.zeros_like(self.matrix)
        matrix[:, shares.argmax()] = totals
        loss, excess = constant_loss(surprise(shares), totals, self.class_squares, self.loss)
        result = replace(self, matrix=matrix, loss=loss).result(classes)
        return {"class_shares": {**result, "model_gain_interval": excess.interval()}}
