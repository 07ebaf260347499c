"""Merging summaries of rows, and the summary that most others hold: means and variances."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctr_dask.common.jit import kernel


def merge_all(*summaries: Any) -> Any:
    """Merge summaries, or equally shaped dicts or lists of them, from left to right."""
    first = summaries[0]
    if isinstance(first, dict):
        return {name: merge_all(*(each[name] for each in summaries)) for name in first}
    if isinstance(first, list):
        return [merge_all(*together) for together in zip(*summaries, strict=True)]
    for summary in summaries[1:]:
        first = first.merge(summary)
    return first


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted mean of the known values of a column, or of each, and the squares around it.

    The mean is `origin + offset`, where the origin is one of the values. So values near 1e9 keep
    their small differences, and the mean of a constant is that very constant.

    Examples
    --------
    >>> both = Moments.of(np.array([1.0, np.nan])).merge(Moments.of(np.array([5.0])))
    >>> [float(each) for each in (both.weight, both.mean, both.variance)]
    [2.0, 3.0, 4.0]
    """

    weight: Any = 0.0
    origin: Any = 0.0
    offset: Any = 0.0
    squares: Any = 0.0

    @staticmethod
    def of(
        values: np.ndarray, weights: np.ndarray | None = None, index: np.ndarray | None = None
    ) -> "Moments":
        """Of a column or a table; with `index`, of just those rows, which `weights` then follow."""
        if values.ndim == 1:
            return Moments(*_moments(values[:, np.newaxis], weights, index)[:, 0])
        return Moments(*_moments(values, weights, index))

    def merge(self, other: Self) -> Self:
        # Chan, Golub and LeVeque (1979): sums of squares around zero would cancel.
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1)
        origin = np.where(self.weight > 0, self.origin, other.origin)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = (other.origin - origin) + (other.offset - self.offset)
            squares = self.squares + other.squares + self._product(gap, gap * (self.weight * share))
            return type(self)(weight, origin, self.offset + share * gap, squares)

    @staticmethod
    def _product(left: Any, right: Any) -> Any:
        return left * right

    @property
    def mean(self) -> Any:
        return self.origin + self.offset

    @property
    def variance(self) -> Any:
        """That of the population; 0 if no value is known."""
        return self.squares / np.where(self.weight > 0, self.weight, 1)


@kernel
def _moments(values: np.ndarray, weights: Any, index: Any) -> np.ndarray:
    width = values.shape[1]
    mass, origin = np.zeros(width), np.zeros(width)
    offset, squares = np.zeros(width), np.zeros(width)
    n_rows = len(values) if index is None else len(index)
    for i in range(n_rows):
        row, weight = np.uint64(i if index is None else index[i]), 1.0
        if weights is not None:
            weight = weights[i]
        for j in range(width):
            value = np.float64(values[row, j])
            counts = (value == value) & (weight > 0)
            origin[j] = value if counts & (mass[j] == 0) else origin[j]
            offset[j] += weight * (value - origin[j]) if counts else 0.0
            mass[j] += weight if counts else 0.0
    for j in range(width):
        offset[j] /= mass[j] if mass[j] else 1.0
    for i in range(n_rows):
        row, weight = np.uint64(i if index is None else index[i]), 1.0
        if weights is not None:
            weight = weights[i]
        for j in range(width):
            gap = (np.float64(values[row, j]) - origin[j]) - offset[j]
            squares[j] += weight * gap * gap if (gap == gap) & (weight > 0) else 0.0
    return np.stack((mass, origin, offset, squares))
