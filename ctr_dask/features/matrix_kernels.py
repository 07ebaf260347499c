"""Kernels that turn encoded rows into sparse matrices, and use them."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ctr_dask.common.jit import kernel, prefetch

u32, u64, f32 = np.uint32, np.uint64, np.float32

BUCKETS = 64  # Per number: 0 for missing, then 63 of equal width around the origin.
LARGEST_SCORE = 10.0  # Standard scores are clipped, so that one wild cell cannot swamp a row.
ROWS_AHEAD = 8

# Rows of the `scaling` table.
MEAN, PRECISION, ORIGIN, DENSITY = range(4)


@register_jitable(inline="always")
def _cross(first: Any, second: Any) -> Any:
    mixed = u32(u32(first * u32(0x9E3779B1)) + second)
    mixed = u32((mixed ^ (mixed >> u32(16))) * u32(0x85EBCA6B))
    return u32(mixed ^ (mixed >> u32(13)))


@kernel
def fill_default(
    words: np.ndarray,
    index: np.ndarray,
    bag: np.ndarray,
    bag_bounds: np.ndarray,
    n_tokens: int,
    scaling: np.ndarray,
    pairs: np.ndarray,
    n_slots: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Write the rows at `index`: tokens, buckets, crosses, many-valued tokens, numbers."""
    n_numbers, stride = scaling.shape[1], words.shape[1]
    cells = words.reshape(-1)
    floats = cells.view(f32)
    mask, first_bucket = u32(n_slots - 1), n_numbers + n_slots
    mean, precision = scaling[MEAN], scaling[PRECISION]
    origin, density = scaling[ORIGIN], scaling[DENSITY]
    codes = np.empty(n_tokens + n_numbers, u32)
    # Unsigned offsets spare every access Numba's test for a negative index.
    tokens, numbers = u64(n_tokens), u64(n_numbers)
    for i in range(len(index)):
        if i + ROWS_AHEAD < len(index):
            for word in range(0, stride + 15, 16):
                prefetch(cells, index[i + ROWS_AHEAD] * stride + word)
        row, at, end = u64(index[i] * stride), u64(indptr[i]), u64(indptr[i + 1])
        for k in range(at, end - numbers):
            data[k] = 1.0
        for j in range(tokens):
            indices[at + j] = n_numbers + (cells[row + j] & mask)
        for j in range(numbers):
            value = floats[row + tokens + j]
            known = value == value
            place = min(max((value - origin[j]) * density[j], f32(-31)), f32(31))
            bucket = np.int32(np.floor(place if known else f32(-32))) + BUCKETS // 2
            indices[at + tokens + j] = first_bucket + BUCKETS * np.int64(j) + bucket
            score = (value - mean[j]) * precision[j]
            score = min(max(score, f32(-LARGEST_SCORE)), f32(LARGEST_SCORE))
            indices[end - numbers + j] = j
            data[end - numbers + j] = score if known else f32(0)
        if len(pairs):
            for j in range(tokens + numbers):
                codes[j] = cells[row + j] if j < tokens else u32(indices[at + j])
            for j in range(u64(len(pairs))):
                crossed = _cross(codes[pairs[j, 0]], codes[pairs[j, 1]])
                indices[at + tokens + numbers + j] = n_numbers + (crossed & mask)
        if len(bag_bounds):
            first, size = bag_bounds[index[i]], bag_bounds[index[i] + 1] - bag_bounds[index[i]]
            for k in range(size):
                indices[indptr[i + 1] - n_numbers - size + k] = n_numbers + (bag[first + k] & mask)
                data[indptr[i + 1] - n_numbers - size + k] = 1.0 / math.sqrt(size)


@kernel
def fold_rare(
    indptr: np.ndarray, indices: np.ndarray, rare: np.ndarray, first_shared: int, n_shared: int
) -> None:
    """Send each value in a `rare` column to the column that its field's rare values share."""
    for i in range(len(indptr) - 1):
        for k in range(indptr[i], indptr[i + 1]):
            shared = first_shared + min(k - indptr[i], n_shared - 1)
            indices[k] = shared if rare[u32(indices[k])] else indices[k]


@kernel
def scale_columns(indices: np.ndarray, data: np.ndarray, factors: np.ndarray) -> None:
    for k in range(len(indices)):
        data[k] *= factors[u32(indices[k])]


@kernel
def count_columns(indices: np.ndarray, counts: np.ndarray) -> None:
    for k in range(len(indices)):
        counts[u32(indices[k])] += 1


@kernel
def multiply(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The matrix times `weights`, which has a row for each column, summed in float64."""
    outputs, flat = u64(weights.shape[1]), weights.reshape(-1)
    product = np.empty((len(indptr) - 1, weights.shape[1]))
    for i in range(len(product)):
        for output in range(outputs):
            total = 0.0
            for k in range(u64(indptr[i]), u64(indptr[i + 1])):
                total += flat[u64(u32(indices[k])) * outputs + output] * data[k]
            product[i, output] = total
    return product
