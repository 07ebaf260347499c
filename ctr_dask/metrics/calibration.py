"""Platt scaling from a histogram: the slope and shift that make margins honest log-odds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ctr_dask.metrics.sums import (
    Floats,
    as_clicks,
    as_numbers,
    as_weights,
    dot,
    ratio,
    variance_inflation,
)

# Bins are even in m / (|m| + KNEE): 0.002 wide around 0, yet they reach any margin.
BINS = 8192
KNEE = 8.0

# The precision of a normal prior around slope 1 and shift 0: worth about ten clicks.
PRIOR = 10.0
UNCHANGED = (1.0, 0.0)
LEAST_SLOPE = 1e-3


class Posterior(NamedTuple):
    """The likeliest (slope, shift), their variances, and how likely the rows were beforehand."""

    line: Floats
    variances: Floats
    log_evidence: float


@dataclass(frozen=True, eq=False)
class MarginHistogram:
    """Non-clicks and clicks in fixed bins of the margin, so partitioning changes nothing.

    Examples
    --------
    A model that says even odds where one row in five is a click:

    >>> histogram = MarginHistogram.of([1, 0, 0, 0, 0] * 10_000, [0.0] * 50_000)
    >>> slope, shift = histogram.fit()
    >>> round(float(1 / (1 + np.exp(-shift))), 2)
    0.2
    """

    counts: Floats  # by bin and class
    squared_weights: Floats  # by class

    @classmethod
    def of(cls, labels: ArrayLike, margins: ArrayLike, weights: ArrayLike | None = None) -> Self:
        clicked = as_clicks(labels)
        m = as_numbers(margins, len(clicked), "margins")
        w = as_weights(weights, len(clicked))
        place = np.abs(m)
        place += KNEE
        np.divide(m, place, out=place)
        place += 1
        place *= BINS / 2
        cells = np.minimum(place, BINS - 1, out=place).astype(np.intp)
        cells *= 2
        cells += clicked
        counts = np.bincount(cells, w, minlength=2 * BINS).astype(np.float64).reshape(BINS, 2)
        squares = counts.sum(axis=0) if w is None else np.bincount(clicked, w * w, 2)
        return cls(counts, squares.astype(np.float64))

    def merge(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts, self.squared_weights + other.squared_weights)

    def fit(self) -> tuple[float, float]:
        """The slope (always positive) and shift that calibrate sigmoid(slope * margin + shift).

        Few rows move them little from (1, 0), and rows of one class not at all.
        """
        if not self.counts.sum(axis=0).all():
            return UNCHANGED
        line = self.posterior(UNCHANGED, (1 / PRIOR, 1 / PRIOR)).line
        if line[0] < LEAST_SLOPE:
            line = self.posterior((LEAST_SLOPE, 0.0), (0.0, 1 / PRIOR)).line
        slope, shift = line.astype(np.float32).tolist()
        return slope, shift

    def posterior(self, mean: tuple[float, float], variances: tuple[float, float]) -> Posterior:
        """Laplace's approximation, given a normal prior. A variance of 0 fixes its entry."""
        margins, counts = self._occupied()
        if (totals := counts.sum(axis=0)).any():
            # Evidence is counted in rows, so the unit of the weights does not matter.
            counts /= variance_inflation(totals[1] / totals.sum(), totals, self.squared_weights)
        return _newton(margins, counts, np.array(mean), np.array(variances))

    def log_loss(self, slope: float = 1.0, shift: float = 0.0) -> float | None:
        """The log loss after calibration, with each margin at the centre of its bin."""
        margins, counts = self._occupied()
        return ratio(_total_loss(slope * margins + shift, counts), counts.sum())

    def result(self) -> dict[str, float | None]:
        slope, shift = self.fit()
        return {"slope": slope, "shift": shift, "log_loss": self.log_loss(slope, shift)}

    def _occupied(self) -> tuple[Floats, Floats]:
        bins = np.flatnonzero(self.counts.any(axis=1))
        centres = (bins + 0.5) * (2 / BINS) - 1
        return KNEE * centres / (1 - np.abs(centres)), self.counts[bins]


def _total_loss(log_odds: Floats, counts: Floats) -> float:
    of_others, of_clicks = np.logaddexp(0, log_odds), np.logaddexp(0, -log_odds)
    return dot(counts[:, 0], of_others) + dot(counts[:, 1], of_clicks)


def _newton(margins: Floats, counts: Floats, mean: Floats, variances: Floats) -> Posterior:
    """Minimise loss plus prior over the line, which is (slope, shift)."""
    free, line = np.flatnonzero(variances), mean
    prior = 1 / variances[free]

    def cost(line: Floats) -> float:
        penalty = dot(prior, (line - mean)[free] ** 2) / 2
        return _total_loss(line[0] * margins + line[1], counts) + penalty

    inputs, rows = np.stack([margins, np.ones_like(margins)])[free], counts.sum(axis=1)
    for _ in range(200):
        p = np.exp(-np.logaddexp(0, -(line[0] * margins + line[1])))
        gradient = inputs @ (rows * p - counts[:, 1]) + prior * (line - mean)[free]
        curvature = (inputs * (rows * p * (1 - p))) @ inputs.T + np.diag(prior)
        step = np.zeros(2)
        step[free] = np.linalg.solve(curvature, gradient)
        # The slack lets the last steps through, whose gain is below the cost's rounding.
        ceiling = cost(line) * (1 + 1e-12)
        while cost(line - step) > ceiling:
            step /= 2
        line = line - step
        if np.abs(step).max() < 1e-11:
            break
    left = np.zeros(2)
    left[free] = np.diag(np.linalg.inv(curvature))
    return Posterior(line, left, -cost(line) - np.linalg.slogdet(curvature / prior)[1] / 2)
