"""Stochastic descent on the squared error, for wide input.

This is FTRL-Proximal (McMahan et al., 2013, algorithm 1) with three changes:

- A column's step shrinks with its Σx², not with its squared gradients, and the target is centred
  on the running mean of what the weights leave unexplained. The updates are then linear in y, so
  its scale and offset do not matter.
- The residual is the one left after the step (an implicit update), so a step cannot overshoot.
- The L1 threshold is alpha times the rows seen, which is `Lasso`'s objective, and reaches the
  columns that a row lacks at no cost.

The state has a line (z, Σx²) for each column, and the intercept's last.
"""

import numpy as np
from numba.extending import register_jitable

from ctr_dask.common.jit import kernel, prefetch, vector_kernel

# Squares credited to every column at the start, which damps the first steps of rare ones.
PRIOR = 30.0


@register_jitable
def _shrink(z: float, threshold: float) -> float:
    return z - min(max(z, -threshold), threshold)


@vector_kernel
def descend(
    state: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rate: float,
    alpha: float,
    seen: float,
    mean: float,
    threshold: float,
) -> tuple[float, float, float, bool]:
    """Learn the rows. Return the last three arguments, updated, and whether all stayed finite."""
    real, at = state.dtype.type, np.uint64
    n_rows, intercept = len(y), len(state) - 1

    def visit(column: int, x: float, mass: float, threshold: float) -> tuple[float, float]:
        z, squares = state[at(column), 0], state[at(column), 1]
        grown = squares + mass * x * x
        before, after = np.sqrt(squares + real(PRIOR)), np.sqrt(grown + real(PRIOR))
        weight = _shrink(z, threshold) / before
        state[at(column), 0], state[at(column), 1] = z + (after - before) * weight, grown
        return weight * x, x * x / after

    for row in range(n_rows):
        for p in range(indptr[min(row + 2, n_rows)], indptr[min(row + 3, n_rows)]):
            prefetch(state, 2 * indices[at(p)])
        if weights[row] == 0:
            continue
        mass = real(weights[row])
        margin, leverage = visit(intercept, real(1), mass, real(0))
        for p in range(indptr[row], indptr[row + 1]):
            term, reach = visit(indices[at(p)], real(values[at(p)]), mass, real(threshold))
            margin += term
            leverage += reach
        seen += weights[row]
        threshold += rate * alpha * weights[row]
        mean += (y[row] - margin - mean) * (weights[row] / seen)
        push = real(rate * mass * (y[row] - mean - margin) / (1 + rate * mass * leverage))
        state[intercept, 0] += push
        total = state[intercept, 0]
        for p in range(indptr[row], indptr[row + 1]):
            state[at(indices[at(p)]), 0] += push * real(values[at(p)])
            total += state[at(indices[at(p)]), 0]
        if not np.isfinite(total):
            return seen, mean, threshold, False
    return seen, mean, threshold, True


@register_jitable
def _weight(state: np.ndarray, column: int, threshold: float) -> float:
    return _shrink(np.float64(state[column, 0]), threshold) / np.sqrt(state[column, 1] + PRIOR)


@kernel
def read_weights(state: np.ndarray, threshold: float) -> np.ndarray:
    """The weight that each line of `state` stands for."""
    weights = np.empty(len(state))
    for column in range(len(state)):
        weights[column] = _weight(state, column, threshold)
    return weights


@kernel
def sparse_margins(
    state: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, threshold: float
) -> np.ndarray:
    """Each row's product with the weights, reading only the columns that it holds."""
    # Working out the weights first, for a common product to take, is 2.5 to 8 times slower.
    n_rows = len(indptr) - 1
    margins = np.zeros(n_rows)
    for row in range(n_rows):
        for p in range(indptr[row + 1], indptr[min(row + 2, n_rows)]):
            prefetch(state, 2 * indices[p])
        for p in range(indptr[row], indptr[row + 1]):
            margins[row] += _weight(state, indices[p], threshold) * values[p]
    return margins
