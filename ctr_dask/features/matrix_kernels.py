"""Kernels that turn encoded rows into sparse matrices, and use them.

`row_width` and `fill_rows` alone know what a row holds. Batches and single rows both call them,
with the `Featurizer.arrays`.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ctr_dask.common.jit import kernel, prefetch

u32, u64, f32 = np.uint32, np.uint64, np.float32

BUCKETS = 64  # Per number: 0 for missing, then 63 of equal width around the origin.
LARGEST_SCORE = 10.0  # Standard scores are clipped, so that one wild cell cannot swamp a row.
ROWS_AHEAD, VALUES_AHEAD = 8, 128
# The values of a list have a norm of 1. Those of a one-hot list are 1, up to this norm.
ONE_HOT_NORM = 8.0

# Rows of the `scaling` table, then the places in `layout` and its length.
MEAN, PRECISION, ORIGIN, DENSITY = range(4)
N_TOKENS, N_NUMBERS, N_LISTS, N_SLOTS, FIRST_SHARED, ONE_HOT, LAYOUT = range(7)
ABSENT = -1  # The third field of a cross of two.


@register_jitable(inline="always")
def _cross(first: Any, second: Any) -> Any:
    mixed = u32(u32(first * u32(0x9E3779B1)) + second)
    mixed = u32((mixed ^ (mixed >> u32(16))) * u32(0x85EBCA6B))
    return u32(mixed ^ (mixed >> u32(13)))


@register_jitable
def row_width(layout: np.ndarray, crosses: np.ndarray, sizes: np.ndarray) -> int:
    """The values in a row whose multi-valued cells hold `sizes` tokens."""
    n_fields = layout[N_TOKENS] + layout[N_NUMBERS]
    width = n_fields + layout[N_LISTS] + len(crosses) + layout[N_NUMBERS]
    for size in sizes:
        width += size
    for j in range(len(crosses) if layout[N_LISTS] else 0):
        count = 1
        for field in crosses[j]:
            count *= int(sizes[field - n_fields]) if field >= n_fields else 1
        width += count - 1
    return width


@kernel
def row_widths(layout: np.ndarray, crosses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.array([row_width(layout, crosses, row) for row in sizes], np.int64)


@kernel
def fill_rows(
    words: np.ndarray,
    index: np.ndarray,
    bag: np.ndarray,
    bag_bounds: np.ndarray,
    sizes: np.ndarray,
    layout: np.ndarray,
    crosses: np.ndarray,
    scaling: np.ndarray,
    rare: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Write the rows at `index`: tokens, buckets, lists, crosses, pooled tokens, numbers."""
    _fill_fields(words, index, layout, scaling, indptr, indices, data)
    if not (len(crosses) or len(bag_bounds) or len(rare)):
        return
    n_tokens, n_numbers, shared = layout[N_TOKENS], layout[N_NUMBERS], layout[FIRST_SHARED]
    n_fields, mask = n_tokens + n_numbers, u32(layout[N_SLOTS] - 1)
    listed = shared + n_fields + len(crosses)  # The column of all lists' rare tokens.
    codes, n_pairs = np.empty(n_fields, u32), 0
    # Most crosses are of two single values, and those at the start get a tighter loop.
    while n_pairs < len(crosses) and crosses[n_pairs, 1] < n_fields and crosses[n_pairs, 2] < 0:
        n_pairs += 1

    def put(hashes: np.ndarray, at: int, otherwise: int, norm: float) -> int:
        for k in range(len(hashes)):
            column = n_numbers + (hashes[k] & mask)
            indices[at + k] = otherwise if len(rare) and rare[column] else column
            data[at + k] = min(norm / math.sqrt(len(hashes)), 1.0)
        return at + len(hashes)

    for i in range(len(index)):
        row, start = u64(index[i]), u64(indptr[i])
        for j in range(u64(n_fields)):
            codes[j] = words[row, j] if j < n_tokens else u32(indices[start + j])
        first = taken = bag_bounds[row] if len(bag_bounds) else 0
        at = indptr[i] + n_fields
        for m in range(layout[N_LISTS]):
            norm = ONE_HOT_NORM if m == layout[ONE_HOT] else 1.0
            end = put(bag[taken : taken + sizes[i, m]], at, listed, norm)
            indices[end], data[end] = listed + 1 + m, end == at
            at, taken = end + 1, taken + sizes[i, m]
        for j in range(u64(n_pairs)):
            code = _cross(codes[u32(crosses[j, 0])], codes[u32(crosses[j, 1])])
            indices[u64(at) + j] = n_numbers + (code & mask)
        for field in range(n_tokens + n_pairs if len(rare) else 0):
            skipped = 0 if field < n_tokens else n_numbers
            place = indptr[i] + field if field < n_tokens else at + field - n_tokens
            indices[place] = shared + field + skipped if rare[indices[place]] else indices[place]
        at += n_pairs
        for m in range(n_pairs, len(crosses)):
            crossed = _crossed(crosses[m], codes, bag[first:], sizes[i])
            at = put(crossed, at, shared + n_fields + m, 1.0)
        if len(bag_bounds):
            put(bag[taken : bag_bounds[index[i] + 1]], at, listed, 1.0)


@kernel
def _fill_fields(
    words: np.ndarray,
    index: np.ndarray,
    layout: np.ndarray,
    scaling: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> None:
    """Start each row with its tokens and buckets, and end it with its numbers."""
    n_numbers, stride = layout[N_NUMBERS], words.shape[1]
    cells = words.reshape(-1)
    floats = cells.view(f32)
    mask, first_bucket = u32(layout[N_SLOTS] - 1), n_numbers + layout[N_SLOTS]
    mean, precision = scaling[MEAN], scaling[PRECISION]
    origin, density = scaling[ORIGIN], scaling[DENSITY]
    # Unsigned offsets spare every access Numba's test for a negative index.
    tokens, numbers = u64(layout[N_TOKENS]), u64(n_numbers)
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


@register_jitable
def _crossed(
    fields: np.ndarray, codes: np.ndarray, bag: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The code of each way to take one value from each of `fields`."""
    crossed = codes[:0]
    for place in range(2 if fields[2] == ABSENT else 3):
        field = fields[place]
        values = codes[field : field + 1]
        if field >= len(codes):
            values = bag[sizes[: field - len(codes)].sum() :][: sizes[field - len(codes)]]
        crossed = np.array([_cross(a, b) for a in crossed for b in values]) if place else values
    return crossed


@register_jitable(inline="always")
def column_ahead(indices: np.ndarray, k: Any) -> Any:
    """The column that a loop at value `k` should start to fetch from memory."""
    return u64(u32(indices[min(k + u64(VALUES_AHEAD), u64(len(indices) - 1))]))


@kernel
def scale_columns(indices: np.ndarray, data: np.ndarray, factors: np.ndarray) -> None:
    for k in range(u64(len(indices))):
        prefetch(factors, column_ahead(indices, k))
        data[k] *= factors[u32(indices[k])]


@kernel
def count_columns(indices: np.ndarray, counts: np.ndarray) -> None:
    for k in range(u64(len(indices))):
        prefetch(counts, column_ahead(indices, k))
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
                prefetch(flat, column_ahead(indices, k) * outputs)
                total += flat[u64(u32(indices[k])) * outputs + output] * data[k]
            product[i, output] = total
    return product
