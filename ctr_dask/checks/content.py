"""What a model sees of encoded rows: their cells by column, and hashes of whole rows."""

from functools import cache
from typing import Any

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows

u32, u64 = np.uint32, np.uint64


def category_cells(rows: Rows, encoding: Encoding) -> dict[str, np.ndarray]:
    """A token for each column that has any, but for times. A list gives its first."""
    times = encoding.schema.named("time")
    found = {
        n: cells.copy() for n, cells in _first(rows["tokens"], encoding).items() if n not in times
    }
    for name, (tokens, owners) in list_cells(rows, encoding).items():
        found[name] = np.append(tokens, u32(0))[np.searchsorted(owners, np.arange(len(rows)))]
    return found


def list_cells(rows: Rows, encoding: Encoding) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each column of lists, all its tokens and the row of each."""
    sizes = rows.bag_sizes().ravel()
    owners, columns = np.divmod(np.repeat(np.arange(len(sizes)), sizes), len(encoding.bags) or 1)
    return {n: (rows.bag[columns == j], owners[columns == j]) for j, n in enumerate(encoding.bags)}


def number_cells(rows: Rows, encoding: Encoding) -> dict[str, np.ndarray]:
    """Each number column in the log's own unit, NaN where missing."""
    values = rows["numbers"].astype(np.float64)
    if not encoding.raw:
        values = np.sign(values) * np.expm1(np.abs(values)) + encoding.zeros
    return dict(zip(encoding.numbers, values.T, strict=True))


def missing_cells(rows: Rows, encoding: Encoding) -> dict[str, np.ndarray]:
    """For each column, which rows have no value."""
    return {
        **_first(rows["tokens"] == encoding.empty, encoding),
        **dict(zip(encoding.numbers, np.isnan(rows["numbers"]).T, strict=True)),
        **dict(zip(encoding.bags, rows.bag_sizes().T == 0, strict=True)),
    }


def _first(fields: np.ndarray, encoding: Encoding) -> dict[str, np.ndarray]:
    """By column, the first of the token fields that come from it."""
    return {name: fields[:, encoding.sources.index(name)] for name in encoding.sources}


def content_hashes(rows: Rows, rate: float = 1.0) -> tuple[np.ndarray, np.ndarray, int]:
    """The index and the hashes of a share `rate` of the rows, chosen by their cells, not label.

    Equal rows are chosen together, and a lower rate chooses what `within` keeps. Last comes a
    checksum of all rows with their labels, which adds up modulo 2**64 in any order.
    """
    cells = rows.words(), _factors(rows.records.dtype), rows.bag, rows.bag_bounds()
    return _hash_rows(*cells, outcome_hashes(rows), _limit(rate))


def outcome_hashes(rows: Rows) -> np.ndarray:
    """A 32-bit hash of each row's label and weight."""
    bits = rows["label"].astype(np.float32).view(u32)
    if (weights := rows.get("weight")) is not None:
        bits += weights.astype(np.float32).view(u32) >> u32(7)
    bits ^= bits >> u32(15)
    bits += u32(1)
    bits *= u32(0x9E3779B1)
    return bits


def within(hashes: np.ndarray, rate: float) -> np.ndarray:
    return hashes >> u64(40) < _limit(rate)


@cache
def _factors(fields: np.dtype) -> np.ndarray:
    """An odd number for each word of a record that is a feature, and 0 for the others."""
    width = (fields["tokens"].itemsize + fields["numbers"].itemsize) // 4
    factors = np.zeros(fields.itemsize // 4, u32)
    factors[:width] = np.arange(1, 2 * width, 2, dtype=u32) * u32(0x9E3779B1)
    return factors


def _limit(rate: float) -> int:
    return int(rate * 2**24)


@kernel
def _hash_rows(
    words: np.ndarray,
    factors: np.ndarray,
    bag: np.ndarray,
    bounds: np.ndarray,
    outcomes: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, np.ndarray, Any]:
    # Every row of a log comes through here, so loops that vectorise decide which rows to hash.
    draws, listed = np.empty(len(words), u32), np.zeros(len(words), u32)
    for i in range(len(bounds) - 1):
        for k in range(bounds[i], bounds[i + 1]):
            listed[i] += bag[k]
    for i in range(len(words)):
        row, total = words[i], listed[i]
        for j in range(len(factors)):
            total ^= row[j] * factors[j]
        draws[i] = total
    for i in range(len(words)):
        mixed = u32(draws[i] * u32(0x9E3779B1))
        draws[i] = u32(u32(mixed ^ (mixed >> u32(15))) * u32(0x85EBCA6B)) >> u32(8)
    checksum = u64(0)
    for i in range(len(words)):
        checksum += u64(draws[i] + u32(1)) * u64(outcomes[i])
    index = np.flatnonzero(draws < limit)
    hashes, features = np.empty(len(index), u64), np.flatnonzero(factors)
    for n, at in enumerate(index):
        full = u64(listed[at])
        for word in features:
            full = (full ^ (full >> u64(29)) ^ u64(words[at, word])) * u64(0xBF58476D1CE4E5B9)
        hashes[n] = u64(draws[at]) << u64(40) | full >> u64(24)
    return index, hashes, checksum
