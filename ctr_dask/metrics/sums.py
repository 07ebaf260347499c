"""The arithmetic that every summary shares."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctr_dask.errors import InputError

Floats = NDArray[np.float64]
Result = dict[str, Any]

Z_95 = 1.959963984540054
FEWEST_OF_A_CLASS = 10  # Effective rows, below which the normal intervals mean little.
EPSILON = float(np.finfo(np.float64).eps)


def ratio(top: float, bottom: float) -> float | None:
    """`top / bottom`, or None if there is nothing to divide by."""
    return float(top / bottom) if bottom else None


def count(total: float) -> int | float:
    """A sum of row weights, as an integer if it is whole."""
    return int(total) if float(total).is_integer() else float(total)


def dot(left: NDArray[Any], right: NDArray[Any]) -> float:
    """The sum of products. BLAS would start threads of its own inside a worker."""
    return float(np.einsum("i,i", left, right))


def as_clicks(labels: ArrayLike) -> NDArray[np.bool_]:
    """Labels of 0 and 1 as booleans."""
    given = np.asarray(labels)
    clicked = given == 1
    if np.count_nonzero(clicked) != np.count_nonzero(given):
        found = given[~clicked & (given != 0)][0]
        raise InputError(f"Labels must be 0 or 1, but one is {found}. Give 1 for a click.")
    return clicked


def as_probabilities(probabilities: ArrayLike, rows: int) -> Floats:
    """Probabilities for `rows` rows, in double precision."""
    values = _one_per_row(probabilities, rows, "probabilities")
    if values.size and not (values.min() >= 0 and values.max() <= 1):
        found = values[~((values >= 0) & (values <= 1))][0]
        raise InputError(
            f"Probabilities must lie between 0 and 1, but one is {found}. "
            "If training diverged, lower the learning rate."
        )
    return values


def as_numbers(numbers: ArrayLike, rows: int, name: str) -> Floats:
    """One finite number for each of `rows` rows, in double precision."""
    values = _one_per_row(numbers, rows, name)
    if not np.isfinite(values).all():
        found = values[~np.isfinite(values)][0]
        raise InputError(
            f"The {name} must be finite, but one is {found}. "
            "If training diverged, lower the learning rate."
        )
    return values


def as_weights(weights: ArrayLike | None, rows: int) -> Floats | None:
    """Row weights in double precision, or None if all rows count alike."""
    if weights is None:
        return None
    values = _one_per_row(weights, rows, "weights")
    if rows and not (values.min() >= 0 and values.max() < math.inf):
        found = values[~((values >= 0) & (values < math.inf))][0]
        raise InputError(f"Weights must be finite and at least 0, but one is {found}.")
    return values


def _one_per_row(numbers: ArrayLike, rows: int, name: str) -> Floats:
    values = np.ascontiguousarray(numbers, dtype=np.float64)
    if len(values) != rows:
        raise InputError(f"There are {rows} labels but {len(values)} {name}. Give one a row.")
    return values


def surprise(likelihoods: Floats) -> Floats:
    """Each row's log loss from the probability given to its label, clipped as scikit-learn does."""
    losses = np.clip(likelihoods, EPSILON, 1 - EPSILON)
    return np.negative(np.log(losses, out=losses), out=losses)


def click_losses(clicked: NDArray[np.bool_], probabilities: Floats) -> Floats:
    """Each row's log loss."""
    likelihoods = ~clicked - probabilities
    return surprise(np.abs(likelihoods, out=likelihoods))


def entropy(totals: Floats) -> float:
    """The log loss of the best constant prediction for classes of these sizes."""
    shares = totals[totals > 0] / totals.sum()
    return -dot(shares, np.log(shares))


def variance_inflation(rate: Any, totals: Floats, squared_weights: Floats) -> Any:
    """How many times a click rate's variance exceeds rate * (1 - rate) / total weight.

    Each class has its own typical weight: where non-clicks were downsampled and weighted up, the
    clicks are all still there, and they decide the precision.
    """
    overall = squared_weights.sum() / totals.sum()
    of_others, of_clicks = np.divide(
        squared_weights, totals, out=np.full(2, overall), where=totals > 0
    )
    return of_clicks * (1 - rate) + of_others * rate


@dataclass(frozen=True)
class Mean:
    """A weighted mean, with the sums that its standard error needs."""

    weight: float = 0.0
    total: float = 0.0
    # The sums of w², w²x and w²x².
    squares: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> Self:
        if weights is None:
            rows, total = float(len(values)), float(values.sum())
            return cls(rows, total, (rows, total, dot(values, values)))
        weighted = weights * values
        squares = dot(weights, weights), dot(weights, weighted), dot(weighted, weighted)
        return cls(float(weights.sum()), float(weighted.sum()), squares)

    def merge(self, other: Self) -> Self:
        a, b, c = (mine + its for mine, its in zip(self.squares, other.squares, strict=True))
        return type(self)(self.weight + other.weight, self.total + other.total, (a, b, c))

    def result(self) -> float | None:
        return ratio(self.total, self.weight)

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would be as informative (Kish, 1965)."""
        return ratio(self.weight**2, self.squares[0]) or 0.0

    def interval(self, lowest: float = -math.inf) -> list[float] | None:
        """The 95% interval, taking each row as one independent draw whatever its weight."""
        mean = self.result()
        w2, w2x, w2x2 = self.squares
        if mean is None or self.weight**2 <= w2:
            return None
        spread = max(w2x2 - 2 * mean * w2x + mean * mean * w2, 0.0)
        half = Z_95 * math.sqrt(spread / (self.weight**2 - w2))
        return [max(mean - half, lowest), mean + half]


def constant_loss(
    class_losses: Floats, weights: Floats, class_squares: Floats, model: Mean
) -> tuple[Mean, Mean]:
    """The loss of a constant prediction, and its excess over the `model`'s, paired by row.

    No second pass is needed, since the loss depends on the class alone. `class_squares` holds
    each class's sums of w² and of w² times the model's loss.
    """
    squares, products = class_squares
    w2, w2x, w2x2 = float(squares.sum()), dot(squares, class_losses), dot(squares, class_losses**2)
    loss = Mean(float(weights.sum()), dot(weights, class_losses), (w2, w2x, w2x2))
    excess_squares = w2x2 - 2 * dot(products, class_losses) + model.squares[2]
    excess = w2, w2x - model.squares[1], excess_squares
    return loss, Mean(loss.weight, loss.total - model.total, excess)
