"""The mergeable parts of a profile: moments, distinct counts and a sample of rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ctr_dask.common.summaries import Moments

SKETCH_SIZE = 2**13  # Counts up to this are exact; larger ones have a standard error of 1.1%.
HASHES = 2**32
THINNING = 0.7


@dataclass(frozen=True)
class Spread:
    """The moments and the range of some numbers."""

    moments: Moments
    least: float
    most: float

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        ends = values.min(initial=math.inf), values.max(initial=-math.inf)
        return cls(Moments.of(values, weights), *ends)

    def merge(self, other: Self) -> Self:
        ends = min(self.least, other.least), max(self.most, other.most)
        return type(self)(self.moments.merge(other.moments), *ends)


@dataclass(frozen=True)
class DistinctSketch:
    """The smallest of some 32-bit hashes: k minimum values (Bar-Yossef et al., 2002).

    Examples
    --------
    >>> DistinctSketch.of(np.array([0, 7, 7, 9], np.uint32)).estimate()
    (3, False)
    """

    smallest: np.ndarray

    @classmethod
    def of(cls, ordered: np.ndarray) -> Self:
        """The sketch of sorted hashes."""
        is_new = np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]
        return cls(ordered[np.flatnonzero(is_new)[: SKETCH_SIZE + 1]])

    def merge(self, other: Self) -> Self:
        return self.of(np.sort(np.concatenate([self.smallest, other.smallest])))

    def estimate(self) -> tuple[int, bool]:
        """The number of distinct values, and whether it is approximate."""
        if len(self.smallest) <= SKETCH_SIZE:
            return len(self.smallest), False
        # Among hundreds of millions of values, many have the same hash.
        taken = min(SKETCH_SIZE / int(self.smallest[-1]), 0.99)
        return round(-HASHES * math.log1p(-taken)), True


@dataclass(frozen=True)
class TableSample:
    """The rows whose random `draws` are below `rate`, which falls to keep them to `most`."""

    rows: pa.Table
    draws: np.ndarray
    rate: float
    most: int

    @classmethod
    def of(cls, table: pa.Table, rate: float, most: int, seed: list[int], odds: Any = 1) -> Self:
        """`odds`, of at most 1, multiply each row's chance."""
        draws = np.random.default_rng(seed).random(len(table)) / odds
        return cls(table, draws, 1.0, most)._below(rate)

    def merge(self, other: Self) -> Self:
        rate = min(self.rate, other.rate)
        mine, theirs = self._below(rate), other._below(rate)
        rows, draws = pa.concat_tables([mine.rows, theirs.rows]), (mine.draws, theirs.draws)
        return type(self)(rows, np.concatenate(draws), rate, self.most)._below(rate)

    def _below(self, rate: float) -> Self:
        while np.count_nonzero(kept := self.draws < rate) > self.most:
            rate *= THINNING
        rows = self.rows if kept.all() else self.rows.filter(kept).combine_chunks()
        return type(self)(rows, self.draws[kept], rate, self.most)
