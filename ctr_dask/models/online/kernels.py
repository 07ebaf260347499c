"""Compiled loops of the linear learners. Imports only NumPy and Numba.

A learner's `table` is float32, with a row per column of the input and a last row for the
intercept. Each row holds a weight (for FTRL, z) beside its sum of squared gradients, so that a
stored value costs one cache line. A column repeated within a row is updated once per repeat.

Every kernel is a `vector_kernel`: a plain one would inherit the options of whichever caller was
compiled first, and its rounding with them.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray, uint64

from ctr_dask.common.jit import prefetch, vector_kernel
from ctr_dask.errors import InputError

ZERO = float32(0)
ONE = float32(1)
ROWS_AHEAD = 2
MAX_STRETCH = 1.2


class CsrRows(NamedTuple):
    """Checked CSR arrays. Unsigned, which spares every look-up a test for negative indices."""

    indptr: ndarray
    indices: ndarray
    data: ndarray


def checked_rows(indptr: ndarray, indices: ndarray, data: ndarray, n_columns: int) -> CsrRows:
    """Make sure that CSR arrays are finite and keep a kernel in bounds, without changing them."""
    stored = min(len(indices), len(data))
    if not len(indptr) or indptr[0] < 0 or indptr[-1] > stored or (np.diff(indptr) < 0).any():
        raise InputError(
            f"X: the row offsets do not rise within the {stored} stored values. Rebuild the matrix."
        )
    unsigned = indices.view(f"u{indices.itemsize}")
    if unsigned.max(initial=0) >= n_columns:
        raise InputError(
            f"X: column indices run from {indices.min()} to {indices.max()}, but there are "
            f"{n_columns} columns. Rebuild the matrix with the right shape."
        )
    data = np.ascontiguousarray(data, float32)
    if not _all_finite(data):
        raise InputError("X holds NaN, infinity or a value too large for float32. Replace those.")
    return CsrRows(indptr.astype(uint64), np.ascontiguousarray(unsigned, np.uint32), data)


@vector_kernel
def _all_finite(data: ndarray) -> bool:
    total = ZERO
    for i in range(len(data)):
        total += data[i] * ZERO
    return total == ZERO


@vector_kernel
def logistic(margin: float32, clicked: bool) -> tuple[float32, float32]:
    """The log loss at `margin`, and its slope."""
    wrong = -margin if clicked else margin
    tail = np.exp(-abs(wrong))
    miss = (ONE if wrong > 0 else tail) / (ONE + tail)
    return np.log(ONE + tail) + (ZERO if wrong < 0 else wrong), -miss if clicked else miss


@vector_kernel
def span(indptr: ndarray, row: int) -> tuple[uint64, uint64]:
    """Where the stored values of `row` start and stop. Past the last row, the span is empty."""
    last = len(indptr) - 1
    return indptr[min(row, last)], indptr[min(row + 1, last)]


@vector_kernel
def fetch_ahead(rows: CsrRows, row: int, table: ndarray) -> None:
    """Start loading the entries of `table`, a vector or a matrix, that a later row needs."""
    stride = table.strides[0] // table.itemsize
    start, stop = span(rows.indptr, row + ROWS_AHEAD)
    for at in range(start, stop):
        prefetch(table, stride * rows.indices[at])


@vector_kernel
def dot_row(rows: CsrRows, row: int, weights: ndarray) -> float32:
    """The sum of a row's values, each times its column's weight."""
    fetch_ahead(rows, row, weights)
    total = ZERO
    for at in range(rows.indptr[row], rows.indptr[row + 1]):
        total += weights[rows.indices[at]] * rows.data[at]
    return total


@vector_kernel
def linear_margins(rows: CsrRows, weights: ndarray, intercept: float) -> ndarray:
    """The margin of every row under a linear model."""
    margins = np.empty(len(rows.indptr) - 1)
    for row in range(len(margins)):
        margins[row] = intercept + dot_row(rows, row, weights)
    return margins


@vector_kernel
def adagrad_margin(rows: CsrRows, row: int, table: ndarray) -> float32:
    """The margin of one row under an AdaGrad table."""
    return table[-1, 0] + dot_row(rows, row, table[:, 0])


@vector_kernel
def _adagrad_step(table: ndarray, column: int, gradient: float32, rate: float32) -> float32:
    # Duchi, Hazan and Singer (2011), diagonal form, with the accumulator starting from 1.
    squares = table[column, 1] + gradient * gradient
    table[column, 0] -= rate * gradient / np.sqrt(ONE + squares)
    table[column, 1] = squares
    return squares


@vector_kernel
def adagrad_update(
    rows: CsrRows, row: int, table: ndarray, slope: float32, rate: float32, alpha: float32
) -> float32:
    """Step the weights of one row. Returns 0, or NaN if an accumulator overflowed."""
    written = _adagrad_step(table, len(table) - 1, slope, rate)
    for at in range(rows.indptr[row], rows.indptr[row + 1]):
        column = rows.indices[at]
        gradient = slope * rows.data[at] + alpha * table[column, 0]
        written += _adagrad_step(table, column, gradient, rate)
    return written * ZERO


@vector_kernel
def adagrad_pass(
    rows: CsrRows, clicked: ndarray, weight: ndarray, table: ndarray, rate: float32, alpha: float32
) -> float:
    """Train on every row in order. Returns the weighted sum of the losses before each step."""
    total = 0.0
    for row in range(len(clicked)):
        if weight[row] > 0:
            loss, slope = logistic(adagrad_margin(rows, row, table), clicked[row])
            total += weight[row] * loss
            total += adagrad_update(rows, row, table, weight[row] * slope, rate, alpha)
    return total


class Proximal(NamedTuple):
    """FTRL's settings, all float32."""

    rate: float32
    beta: float32
    l1: float32
    l2: float32


@vector_kernel
def _ftrl_weight(z: float32, squares: float32, settings: Proximal) -> float32:
    # McMahan et al. (2013), "Ad click prediction: a view from the trenches", algorithm 1.
    rate, beta, l1, l2 = settings
    shrunk = np.copysign(abs(z) - l1, -z)
    return rate * shrunk / (beta + np.sqrt(squares) + rate * l2) if abs(z) > l1 else ZERO


@vector_kernel
def ftrl_weights(table: ndarray, settings: Proximal) -> ndarray:
    """The weights that the rows of an FTRL table stand for."""
    weights = np.empty(len(table), float32)
    for column in range(len(table)):
        weights[column] = _ftrl_weight(table[column, 0], table[column, 1], settings)
    return weights


@vector_kernel
def ftrl_margins(rows: CsrRows, table: ndarray, settings: Proximal, intercept: float) -> ndarray:
    """The margin of every row, working out only the weights that the rows touch."""
    margins = np.full(len(rows.indptr) - 1, intercept)
    for row in range(len(margins)):
        fetch_ahead(rows, row, table)
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            column = rows.indices[at]
            weight = _ftrl_weight(table[column, 0], table[column, 1], settings)
            margins[row] += weight * rows.data[at]
    return margins


@vector_kernel
def _ftrl_shift(gradient: float32, weight: float32, squares: float32, rate: float32) -> float32:
    sigma = (np.sqrt(squares + gradient * gradient) - np.sqrt(squares)) / rate
    return gradient - sigma * weight


@vector_kernel
def ftrl_pass(
    rows: CsrRows,
    clicked: ndarray,
    weight: ndarray,
    table: ndarray,
    settings: Proximal,
    alpha: float32,
) -> float:
    """Train on every row in order. Returns the weighted sum of the losses before each step."""
    indptr, indices, data = rows
    unpenalised = Proximal(settings.rate, settings.beta, ZERO, ZERO)
    # Roots and divisions dominate. Over a row's entries copied side by side, they vectorise.
    widest = np.int64(np.diff(indptr).max())
    z, squares, coef = (
        np.empty(widest, float32),
        np.empty(widest, float32),
        np.empty(widest, float32),
    )
    total = 0.0
    for row in range(len(clicked)):
        if weight[row] == 0:
            continue
        fetch_ahead(rows, row, table)
        columns, values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] :]
        for i in range(len(columns)):
            z[i], squares[i] = table[columns[i], 0], table[columns[i], 1]
        margin = intercept = _ftrl_weight(table[-1, 0], table[-1, 1], unpenalised)
        for i in range(len(columns)):
            coef[i] = _ftrl_weight(z[i], squares[i], settings)
            margin += coef[i] * values[i]
        loss, slope = logistic(margin, clicked[row])
        slope *= weight[row]

        table[-1, 0] += _ftrl_shift(slope, intercept, table[-1, 1], settings.rate)
        table[-1, 1] += slope * slope
        written = table[-1, 0] + table[-1, 1]
        for i in range(len(columns)):
            gradient = slope * values[i] + alpha * coef[i]
            z[i] = _ftrl_shift(gradient, coef[i], squares[i], settings.rate)
            written += z[i] + squares[i]
            squares[i] = gradient * gradient
        for i in range(len(columns)):
            table[columns[i], 0] += z[i]
            table[columns[i], 1] += squares[i]
        total += weight[row] * loss if np.isfinite(written) else np.nan
    return total


@vector_kernel
def weigh_changes(
    start: ndarray, start_squares: ndarray, end: ndarray, end_squares: ndarray
) -> ndarray:
    """Per row of weights, their changes, then their accumulator's gain and its square root."""
    delta = np.zeros((len(start), start.shape[1] + 2), float32)
    for row in range(len(start)):
        gain = end_squares[row] - start_squares[row]
        if gain > 0:
            for i in range(start.shape[1]):
                delta[row, i] = end[row, i] - start[row, i]
            delta[row, -2], delta[row, -1] = gain, np.sqrt(gain)
    return delta


@vector_kernel
def _copies(delta: ndarray, row: int | np.integer) -> float:
    """How many copies of equal size the gains in a sum of `weigh_changes` amount to."""
    return np.float64(delta[row, -1]) ** 2 / delta[row, -2]


@vector_kernel
def _rise(before: float, gain: float) -> float:
    return gain / (np.sqrt(1.0 + before + gain) + np.sqrt(1.0 + before))


@vector_kernel
def _stretch(before: float, gain: float, copies: float, pace: float) -> float:
    """How much further than a typical copy one learner would have gone, given all their rows.

    Squared gradients estimate the curvature, so steps of rate / sqrt(1 + accumulator) shrink
    the way left to the optimum by exp(-pace * the rise of that root), with pace = 2 * rate.
    """
    whole, typical = _rise(before, gain), _rise(before, gain / copies)
    return np.expm1(-pace * whole) / np.expm1(-pace * typical)


@vector_kernel
def _safe_pace(squares: ndarray, delta: ndarray, rate: float) -> float:
    """Raise the pace until the merge cannot overshoot.

    Features that occur together mend a common error between them, far sooner than each would
    alone. Every copy has then mended all of it, and stretching their changes by 2 or more would
    make it grow from round to round. So bound the mean stretch, weighted by each feature's
    share of that work.
    """
    gains = delta[:, -2]
    busy = np.flatnonzero(gains > 1e-5 * gains.max())
    pace = 2 * rate
    for _ in range(40):
        excess = 0.0
        for row in busy:
            copies = _copies(delta, row)
            stretch = _stretch(squares[row], gains[row], copies, pace)
            share = gains[row] * _rise(squares[row], gains[row] / copies)
            excess += share * (stretch - MAX_STRETCH)
        if excess <= 0:
            break
        pace *= 1.5
    return pace


@vector_kernel
def apply_changes(weights: ndarray, squares: ndarray, delta: ndarray, rate: float) -> None:
    """Move `weights` as far along a sum of `weigh_changes` as one learner would have gone."""
    pace = _safe_pace(squares, delta, rate)
    for row in range(len(weights)):
        gain = delta[row, -2]
        if gain > 0:
            copies = _copies(delta, row)
            scale = _stretch(squares[row], gain, copies, pace) / copies
            for i in range(weights.shape[1]):
                weights[row, i] += scale * delta[row, i]
            squares[row] += gain
