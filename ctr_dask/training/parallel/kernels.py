"""Compiled loops of parallel training."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ctr_dask.common.jit import kernel, prefetch
from ctr_dask.features.matrix_kernels import column_ahead

u32, u64 = np.uint32, np.uint64


@register_jitable(inline="always")
def _ones(word: Any) -> Any:
    """The number of set bits. The compiler knows this idiom, and makes it one instruction."""
    word = word - ((word >> u64(1)) & u64(0x5555555555555555))
    word = (word & u64(0x3333333333333333)) + ((word >> u64(2)) & u64(0x3333333333333333))
    word = (word + (word >> u64(4))) & u64(0x0F0F0F0F0F0F0F0F)
    return (word * u64(0x0101010101010101)) >> u64(56)


@kernel
def renumber(indices: np.ndarray, n_columns: int) -> np.ndarray:
    """The distinct columns in rising order. Each index becomes its place among them."""
    # A bit for each column stays in the cache, where a table of places would not.
    seen = np.zeros((n_columns + 63) // 64, u64)
    for k in range(len(indices)):
        column = u64(u32(indices[k]))
        seen[column >> u64(6)] |= u64(1) << (column & u64(63))
    before, total = np.empty(len(seen), u32), u64(0)
    for word in range(len(seen)):
        before[word] = total
        total += _ones(seen[word])
    for k in range(len(indices)):
        column = u64(u32(indices[k]))
        lower = seen[column >> u64(6)] & ((u64(1) << (column & u64(63))) - u64(1))
        indices[k] = before[column >> u64(6)] + _ones(lower)
    columns = np.empty(total, np.int32)
    for word in range(len(seen)):
        bits, at = seen[word], np.int64(before[word])
        while bits:
            columns[at] = 64 * word + np.int64(_ones(~bits & (bits - u64(1))))
            bits, at = bits & (bits - u64(1)), at + 1
    return columns


@kernel
def add_keyed(
    keys: np.ndarray, values: np.ndarray, other_keys: np.ndarray, other_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of two matrices that each hold only the rows named by their rising keys."""
    n, m = len(keys), len(other_keys)
    joined = np.empty(n + m, keys.dtype)
    places, other_places = np.empty(n, u32), np.empty(m, u32)
    i = j = size = 0
    while i < n and j < m:  # Without branches, which here would be guessed wrong half the time.
        key, other = keys[i], other_keys[j]
        joined[size], places[i], other_places[j] = min(key, other), size, size
        i, j, size = i + (key <= other), j + (other <= key), size + 1
    for k in range(i, n):
        joined[size], places[k], size = keys[k], size, size + 1
    for k in range(j, m):
        joined[size], other_places[k], size = other_keys[k], size, size + 1
    sums = np.zeros((size, values.shape[1]), values.dtype)
    for rows, at in ((values, places), (other_values, other_places)):
        for k in range(len(at)):
            for column in range(rows.shape[1]):
                sums[at[k], column] += rows[k, column]
    return joined[:size], sums


@kernel
def put_rows(table: np.ndarray, at: np.ndarray, rows: np.ndarray) -> None:
    """`table[at] = rows`, which NumPy does several times slower for short rows."""
    for k in range(len(at)):
        for column in range(rows.shape[1]):
            table[u32(at[k]), column] = rows[k, column]


@kernel
def square_sums(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weight: np.ndarray, n_columns: int
) -> np.ndarray:
    """The weighted sum of each column's squares."""
    sums = np.zeros(n_columns)
    for row in range(len(weight)):
        for k in range(u64(indptr[row]), u64(indptr[row + 1])):
            sums[u32(indices[k])] += weight[row] * data[k] * data[k]
    return sums


@kernel
def add_gradient(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    margins: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the log loss's gradient to the integer `sums`: columns, intercept, then the loss itself.

    Each term is cut to a whole number, so `weight` must carry the scale of the fixed point.
    """
    for row in range(len(margins)):
        wrong = -margins[row] if labels[row] else margins[row]
        tail = math.exp(-abs(wrong))
        miss = weight[row] * (1.0 if wrong > 0 else tail) / (1.0 + tail)
        slope = -miss if labels[row] else miss
        sums[-2] += np.int64(slope)
        sums[-1] += np.int64(weight[row] * (math.log1p(tail) + max(wrong, 0.0)))
        for k in range(u64(indptr[row]), u64(indptr[row + 1])):
            prefetch(sums, column_ahead(indices, k))
            sums[u32(indices[k])] += np.int64(slope * data[k])
