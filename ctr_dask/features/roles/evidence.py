"""Whether a column of integers predicts as a code, as a quantity or as both.

Small logistic models of the one column are fitted by Newton steps on some folds and scored on the
other. They depend on a row only through its value, so all work is on a table of counts.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from ctr_dask.features.statistics import BUCKETS_PER_DEVIATION, GOLDEN

FOLDS, STEPS = 4, 4
PRECISIONS = (1.0, 8.0, 64.0)  # Of the prior on a value's weight. The best is taken.
STANDARD_ERRORS, LEAST_GAIN = 3.0, 5e-4
CLASSES = 3  # Of several, the commonest are each told from the rest.
STRIDE = 1 << 31  # Above any rank.
FEWEST_HITS = 25  # With fewer clicks, a standard error means little.
ROWS_SCREENED, SLOT_BITS = 1 << 15, 17


class Gain(NamedTuple):
    """The share by which held-out log loss falls, and its standard error."""

    share: float
    error: float

    @property
    def clear(self) -> bool:
        return self.share > max(STANDARD_ERRORS * self.error, LEAST_GAIN)


@dataclass(frozen=True)
class Labels:
    """For rows in random order: which are `hits` of each target, and `weights` around 1."""

    hits: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, classes: np.ndarray, weights: np.ndarray | None) -> Self:
        sizes = np.bincount(classes, minlength=2)
        targets = [1] if len(sizes) == 2 else np.argsort(-sizes, kind="stable")[:CLASSES]
        weights = np.ones(len(classes)) if weights is None else weights / (weights.mean() or 1)
        return cls(classes == np.reshape(targets, (-1, 1)), weights)

    @property
    def enough(self) -> bool:
        return bool(min(self.hits[0].sum(), (~self.hits[0]).sum()) >= FEWEST_HITS)


class _Counts:
    """The rows' weights by outcome, by target and fold, and by value."""

    def __init__(self, values: np.ndarray, labels: Labels) -> None:
        n_targets, self.size = len(labels.hits), int(values.max()) + 1
        folds = np.arange(len(values)) % FOLDS + FOLDS * np.arange(n_targets)[:, np.newaxis]
        cells = ((labels.hits * n_targets * FOLDS + folds) * self.size + values).ravel()
        shape, weights = (2, n_targets, FOLDS, self.size), np.tile(labels.weights, n_targets)
        held, squares = (np.bincount(cells, w, np.prod(shape)) for w in (weights, weights**2))
        held = held.reshape(shape)
        self.held, self.squares, others = (
            table.reshape(2, -1, self.size)
            for table in (held, squares, held.sum(2)[:, :, None] - held)
        )
        self.rows, self.hits = others.sum(0), others[1]
        odds = (others[1].sum(1) + 0.5) / (others[0].sum(1) + 0.5)
        self.prior = np.log(odds)[:, np.newaxis] + np.zeros(self.size)

    def fit(
        self, margins: np.ndarray, groups: np.ndarray, precision: float, x: object = 1
    ) -> np.ndarray:
        """`margins` plus `x` times a weight for each of the values' `groups`."""
        slots = groups + (groups.max() + 1) * np.arange(len(margins))[:, np.newaxis]
        weights, scale = np.zeros(slots.max() + 1), np.asarray(x, float)
        for _ in range(STEPS):
            p = 1 / (1 + np.exp(-margins - scale * weights[slots]))
            slope = np.bincount(slots.ravel(), ((self.hits - self.rows * p) * scale).ravel())
            curve = np.bincount(slots.ravel(), (self.rows * p * (1 - p) * scale**2).ravel())
            weights += np.clip((slope - precision * weights) / (curve + precision), -1.5, 1.5)
        return margins + scale * weights[slots]

    def best(self, margins: np.ndarray, groups: np.ndarray) -> np.ndarray:
        fits = (self.fit(margins, groups, precision) for precision in PRECISIONS)
        return min(fits, key=lambda fitted: float((self.held * _losses(fitted)).sum()))

    def gain(self, before: np.ndarray, after: np.ndarray) -> Gain:
        change, total = _losses(before) - _losses(after), (self.held * _losses(before)).sum() or 1.0
        error = np.sqrt((self.squares * change**2).sum())
        return Gain(float((self.held * change).sum() / total), float(error / total))


def _losses(margins: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.stack([margins, -margins]))


@dataclass(frozen=True)
class Integers:
    """A column's `values` as ranks, and for each rank what a model sees of it as a number."""

    values: np.ndarray
    scores: np.ndarray
    buckets: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        """`numbers` are counted from the column's zero, and NaN where missing."""
        distinct, values = np.unique(numbers, return_inverse=True)
        logs = np.sign(distinct) * np.log1p(np.abs(distinct))
        scores = (logs - np.nanmean(logs[values])) / (np.nanstd(logs[values]) or 1.0)
        buckets = np.floor(np.clip(scores * BUCKETS_PER_DEVIATION, -31, 31)) + 32
        return cls(values, np.nan_to_num(scores.clip(-10, 10)), np.nan_to_num(buckets).astype(int))

    @property
    def blurred(self) -> bool:
        """Whether some values share a bucket. If not, the quantity holds the code."""
        return len(np.unique(self.buckets)) < len(self.buckets)

    def usual_hits(self, labels: Labels) -> float:
        """The rows of the rarer outcome that the median row's value is expected to have."""
        rate = labels.hits[0].mean()
        return float(np.median(np.bincount(self.values)[self.values]) * min(rate, 1 - rate))

    def gains(self, labels: Labels) -> tuple[Gain, Gain]:
        """What the code adds to the quantity, and what the quantity adds to the code."""
        counts, each = _Counts(self.values, labels), np.arange(len(self.scores))
        line = counts.fit(counts.prior, np.zeros_like(each), PRECISIONS[0], self.scores)
        quantity, code = counts.best(line, self.buckets), counts.best(counts.prior, each)
        both = counts.best(quantity, each)
        return counts.gain(quantity, both), counts.gain(code, both)

    def gain_in_a_cross(self, others: Iterable[np.ndarray], labels: Labels) -> Gain:
        """What the code adds to the buckets when crossed with the likeliest of `others`' ranks."""
        screened = ((self._excess(o, labels), o) for o in others)
        excess, other = max(screened, key=itemgetter(0), default=(0.0, self.values))
        if excess < STANDARD_ERRORS:
            return Gain(0.0, 0.0)
        pairs, cells = np.unique(_pairs(other, self.values), return_inverse=True)
        counts, (theirs, own) = _Counts(cells, labels), np.divmod(pairs, STRIDE)
        alone = counts.best(counts.fit(counts.prior, theirs, PRECISIONS[0]), own)
        _, groups = np.unique(_pairs(theirs, self.buckets[own]), return_inverse=True)
        coarse = counts.best(alone, groups)
        return counts.gain(coarse, counts.best(alone, np.arange(len(pairs))))

    def _excess(self, other: np.ndarray, labels: Labels) -> float:
        """How far rows of one pair of values agree, beyond those of one value and one bucket.

        In standard deviations of pure chance.
        """
        other, values = other[:ROWS_SCREENED], self.values[:ROWS_SCREENED]
        coarse, fine = (
            (_pairs(other, own).view(np.uint64) * GOLDEN >> np.uint64(64 - SLOT_BITS)).view(
                np.int64
            )
            for own in (self.buckets[values], values)
        )
        hits = labels.hits[0, :ROWS_SCREENED]
        errors = hits - np.bincount(coarse, hits)[coarse] / np.bincount(coarse)[coarse]
        # Each row against the others of its pair. Large pairs do not drown the small.
        squares, sizes = errors**2, np.bincount(fine)[fine]
        agreed = errors * (np.bincount(fine, errors)[fine] - errors) / sizes
        variance = 2 * squares * (np.bincount(fine, squares)[fine] - squares) / sizes**2
        return float(agreed.sum() / np.sqrt(max(variance.sum(), 1e-12)))


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) * STRIDE + second
