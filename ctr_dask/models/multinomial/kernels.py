"""The compiled loops of the online multinomial model.

The state has the shape (columns + 1, slots, classes), intercepts last, so that all a row needs of
a column lies in one or two cache lines. Slot 0 is the weight and the rule's accumulators follow.
With averaging, the last slot is the lag Σ (i - 1)·Δw_i over the n averaged steps: the mean weight
is then w - lag / n, and a step that leaves a weight alone leaves its lag alone too.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ctr_dask.common.jit import kernel, prefetch, vector_kernel
from ctr_dask.models.multinomial.schedules import Rule

_ADAGRAD, _RMSPROP, _ADADELTA = int(Rule.ADAGRAD), int(Rule.RMSPROP), int(Rule.ADADELTA)


@cache
def make_pass(rule: int, n_classes: int, penalised: bool, averaged: bool) -> Callable[..., float]:
    """Compile a pass over rows. The arguments are constants to it, so its inner loops unroll."""
    width = n_classes * (1 + Rule(rule).accumulators + averaged)
    first_sum, second_sum, lag = n_classes, 2 * n_classes, width - n_classes
    at = np.uint64  # Unsigned positions spare Numba's test for negative ones.

    def train(
        state: np.ndarray,
        indptr: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        dense: bool,
        labels: np.ndarray,
        weights: np.ndarray,
        order: np.ndarray,
        rates: np.ndarray,
        settings: np.ndarray,
        n_averaged: int,
    ) -> float:
        """Learn the rows in `order`. Return the weighted sum of their losses, NaN on overflow."""
        real = state.dtype.type
        zero, one = real(0), real(1)
        window, epsilon, lasso, ridge = settings[0], settings[1], settings[2], settings[3]
        intercepts = len(state) - width
        slopes, loss = np.empty(n_classes, state.dtype), 0.0

        def update(base: int, x: float, rate: float, l1: float, l2: float, age: float) -> float:
            total = zero
            for k in range(n_classes):
                i = base + k
                old = state[at(i)]
                gradient = slopes[k] * x
                if penalised:
                    gradient += l2 * old
                step = rate
                if rule == _ADAGRAD:
                    squares = state[at(i + first_sum)] + gradient * gradient
                    state[at(i + first_sum)] = squares
                    step = rate / np.sqrt(squares + epsilon)
                elif rule == _RMSPROP or rule == _ADADELTA:  # noqa: SIM109 (folds at compile time)
                    squares = window * state[at(i + first_sum)] + (one - window) * gradient**2
                    state[at(i + first_sum)] = squares
                    if rule == _ADADELTA:
                        moves = state[at(i + second_sum)]
                        step = np.sqrt((moves + epsilon) / (squares + epsilon))
                        moves = window * moves + (one - window) * (step * gradient) ** 2
                        state[at(i + second_sum)] = moves
                    else:
                        step = rate / np.sqrt(squares + epsilon)
                new = old - step * gradient
                if penalised:
                    new -= min(max(new, -step * l1), step * l1)
                state[at(i)] = new
                if averaged:
                    state[at(i + lag)] += age * (new - old)
                total += new
            return total

        for t in range(len(order)):
            row, coming = order[t], order[min(t + 2, len(order) - 1)]
            start, count = indptr[row], indptr[row + 1] - indptr[row]
            first = 0 if dense else start
            if not dense:
                for p in range(indptr[coming], indptr[coming + 1]):
                    prefetch(state, indices[at(p)] * width)
                    prefetch(state, indices[at(p)] * width + width - 1)

            for k in range(n_classes):
                slopes[k] = state[intercepts + k]
            for p in range(count):
                base, x = indices[at(first + p)] * width, real(values[at(start + p)])
                for k in range(n_classes):
                    slopes[k] += state[at(base + k)] * x
            top, total = slopes[0], zero
            for k in range(n_classes):
                top = max(top, slopes[k])
            miss = top - slopes[labels[row]]
            for k in range(n_classes):
                slopes[k] = np.exp(slopes[k] - top)
                total += slopes[k]
            loss += weights[row] * (miss + np.log(total))
            for k in range(n_classes):
                slopes[k] = (slopes[k] / total - real(k == labels[row])) * real(weights[row])

            rate, age = real(rates[t]), real(max(n_averaged + t, 0))
            total = update(intercepts, one, rate, zero, zero, age)
            for p in range(count):
                base, x = indices[at(first + p)] * width, real(values[at(start + p)])
                total += update(base, x, rate, lasso, ridge, age)
            if not np.isfinite(total):
                return np.nan
        return loss

    return vector_kernel(train)


@kernel
def sparse_margins(
    state: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, n_averaged: int
) -> np.ndarray:
    """Each row's margin for each class, reading only the columns that it holds."""
    # Working out the weights first, for a common product to take, is 2.5 to 8 times slower.
    n_rows, n_classes, width = len(indptr) - 1, state.shape[2], state[0].size
    margins = np.zeros((n_rows, n_classes))
    for row in range(n_rows):
        for p in range(indptr[row + 1], indptr[min(row + 2, n_rows)]):
            prefetch(state, indices[p] * width)
        for k in range(n_classes):
            margin = 0.0
            for p in range(indptr[row], indptr[row + 1]):
                weight = np.float64(state[indices[p], 0, k])
                if n_averaged > 0:
                    weight -= state[indices[p], -1, k] / n_averaged
                margin += weight * values[p]
            margins[row, k] = margin
    return margins
