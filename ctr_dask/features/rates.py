"""Target encoding: each token as its click rate and its frequency among some training rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ctr_dask.common.jit import kernel, prefetch
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rows import Rows

# A token's rate is drawn towards the overall one by as many rows as hold this many clicks.
PRIOR_CLICKS = 5.0
# Weights are whole multiples of this, so their sums are exact and the same in any order.
WEIGHT_STEP = 2.0**-16
BAG_COLUMNS = 4
MOST_CROSSES = 64  # More, as from "all" pairs, would swamp the table.


@dataclass(frozen=True)
class TokenCounts:
    """A mergeable summary of training rows.

    Attributes
    ----------
    rows
        The rows that have any weight.
    label_weights
        The summed weights of non-clicks and of clicks.
    slots : float64 of shape (2**bits, 2)
        The same two sums for the rows that hold each hashed token.
    """

    rows: int
    label_weights: np.ndarray
    slots: np.ndarray

    @classmethod
    def of(
        cls,
        chunks: Iterable[tuple[Rows, np.ndarray]],
        bits: int,
        unit: float,
        crossing: Featurizer | None,
    ) -> "TokenCounts":
        """Count the rows at the index of each chunk. A row of weight `unit` counts once."""
        n_rows, totals, slots = 0, np.zeros(2), np.zeros((1 << bits, 2))
        for rows, index in chunks:
            labels, weights = rows["label"][index], weights_of(rows, index, unit)
            n_rows += int(np.count_nonzero(weights))
            totals += np.bincount(labels, weights, minlength=2)
            _count(*_tokens(rows, index, crossing), labels, weights, slots)
        return cls(n_rows, totals, slots)

    def merge(self, other: "TokenCounts") -> "TokenCounts":
        labels = self.label_weights + other.label_weights
        return TokenCounts(self.rows + other.rows, labels, self.slots + other.slots)

    @property
    def click_rate(self) -> float:
        """Never 0 or 1, even for a few rows of one class."""
        return float((self.label_weights[1] + 0.5) / (self.label_weights.sum() + 1))

    def rates(self) -> np.ndarray:
        """For each slot, its click rate less the overall one, and its share of the rows.

        Both are 0 for a token never seen, and neither grows with the number of rows.
        """
        overall, seen = self.click_rate, self.slots[:, 0] + self.slots[:, 1]
        prior_rows = PRIOR_CLICKS / min(overall, 1 - overall)
        rates = np.empty(self.slots.shape, np.float32)
        rates[:, 0] = (self.slots[:, 1] - overall * seen) / (seen + prior_rows)
        rates[:, 1] = seen / max(self.label_weights.sum(), 1)
        return rates


def weights_of(rows: Rows, index: np.ndarray, unit: float) -> np.ndarray:
    """The weights of the rows at `index`, in multiples of `unit`."""
    weights = rows.get("weight")
    if weights is None:
        return np.ones(len(index))
    return np.ceil(weights[index] / unit / WEIGHT_STEP) * WEIGHT_STEP


def fill_rates(
    rows: Rows, index: np.ndarray, rates: np.ndarray, table: np.ndarray, crossing: Featurizer | None
) -> None:
    """Start each row of `table` with two columns a token field and cross, then any `BAG_COLUMNS`.

    Those are the mean, lowest and highest rate in the multi-valued cells, and their token count.
    """
    _fill(*_tokens(rows, index, crossing), rates, table)


def rated_crosses(featurizer: Featurizer) -> Featurizer | None:
    """The featurizer with just the crosses that get rates as tokens do, or None without any."""
    crosses = tuple(cross for cross in featurizer.crosses if cross[-1] < featurizer.n_fields)
    few = 0 < len(crosses) <= MOST_CROSSES
    return replace(featurizer, crosses=crosses, n_lists=0) if few else None


def _tokens(
    rows: Rows, index: np.ndarray, crossing: Featurizer | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    picked = rows.take(index)
    tokens = picked["tokens"]
    if crossing:
        matrix = crossing.matrix(rows, index)
        places = crossing.n_fields + np.arange(len(crossing.crosses))
        crossed = matrix.indices[matrix.indptr[:-1, np.newaxis] + places]
        tokens = np.hstack([tokens, crossed.view(np.uint32)])
    return np.ascontiguousarray(tokens), picked.bag, picked.bag_bounds()


@kernel
def _count(
    tokens: np.ndarray,
    bag: np.ndarray,
    bag_bounds: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
) -> None:
    mask = len(slots) - 1
    for i in range(len(tokens)):
        later = min(i + 2, len(tokens) - 1)
        for j in range(tokens.shape[1]):
            prefetch(slots, 2 * (tokens[later, j] & mask))
            slots[tokens[i, j] & mask, labels[i]] += weights[i]
        if len(bag_bounds):
            for token in bag[bag_bounds[i] : bag_bounds[i + 1]]:
                slots[token & mask, labels[i]] += weights[i]


@kernel
def _fill(
    tokens: np.ndarray,
    bag: np.ndarray,
    bag_bounds: np.ndarray,
    rates: np.ndarray,
    table: np.ndarray,
) -> None:
    mask, n_tokens = len(rates) - 1, tokens.shape[1]
    for i in range(len(tokens)):
        later = min(i + 2, len(tokens) - 1)
        for j in range(n_tokens):
            prefetch(rates, 2 * (tokens[later, j] & mask))
            table[i, 2 * j] = rates[tokens[i, j] & mask, 0]
            table[i, 2 * j + 1] = rates[tokens[i, j] & mask, 1]
        if len(bag_bounds):
            size = bag_bounds[i + 1] - bag_bounds[i]
            total, lowest, highest = 0.0, 0.0, 0.0
            for k in range(size):
                rate = rates[bag[bag_bounds[i] + k] & mask, 0]
                total += rate
                lowest = min(lowest, rate) if k else rate
                highest = max(highest, rate) if k else rate
            at = 2 * n_tokens
            table[i, at], table[i, at + 1] = total / max(size, 1), lowest
            table[i, at + 2], table[i, at + 3] = highest, size
