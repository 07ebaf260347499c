"""The mergeable parts of a profile: moments, distinct counts and a sample of rows."""

import math
import struct
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from datasketches import compact_theta_sketch, theta_union, update_theta_sketch

SKETCH_BITS = 13  # Counts up to 2^13 are exact; larger ones have a standard error of 1.1%.
HASHES = 2**32
THINNING = 0.7

# Apache DataSketches' serial form of an ordered, compact theta sketch, version 3.
_PREAMBLE = struct.Struct("<BBBxxBHIxxxxQ")
_WORDS, _VERSION, _FAMILY, _FLAGS, _NO_LIMIT = 3, 3, 3, 0b11010, 2**63 - 1
_SEED_HASH = update_theta_sketch().get_seed_hash()


@dataclass(frozen=True)
class Spread:
    """Count, mean, summed squared deviations and range of some numbers."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    least: float = math.inf
    most: float = -math.inf

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls()
        least, most = float(values.min()), float(values.max())
        with np.errstate(over="ignore", invalid="ignore"):
            mean = float(values.mean()) if least < most else least
            gaps = values - mean
            return cls(len(values), mean, float(np.einsum("i,i->", gaps, gaps)), least, most)

    def merge(self, other: Self) -> Self:
        if not (self.count and other.count):
            return self if self.count else other
        # Chan, Golub and LeVeque (1979): sums of squares around zero would cancel.
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * self.count * other.count / count
        ends = min(self.least, other.least), max(self.most, other.most)
        return type(self)(count, self.mean + gap * other.count / count, squares, *ends)

    @property
    def deviation(self) -> float:
        """The sample standard deviation, as pandas gives it."""
        return math.sqrt(self.squares / (self.count - 1)) if self.count > 1 else math.nan


@dataclass(frozen=True)
class Distinct:
    """A theta sketch of 32-bit hashes, serialised."""

    sketch: bytes

    @classmethod
    def of(cls, ordered: np.ndarray) -> Self:
        """The sketch of sorted hashes.

        A sketch is its smallest hashes. The library's `update` takes them one by one, at several
        times the cost of reading the log, so they are handed over in its serial form.

        Examples
        --------
        >>> Distinct.of(np.array([0, 7, 7, 9], np.uint32)).estimate()
        (3, False)
        """
        if not len(ordered):
            return cls(update_theta_sketch().compact().serialize())
        size, is_new = 1 << SKETCH_BITS, np.append(True, ordered[1:] != ordered[:-1])
        smallest = ordered[np.flatnonzero(is_new)[: size + 1]].astype(np.uint64)
        # The library's hashes have 63 bits, are never 0, and must vary in their low bits too.
        entries = ((smallest << 31) + (smallest >> 2) + 1).astype("<u8")
        theta, kept = int(entries[size]) if len(entries) > size else _NO_LIMIT, entries[:size]
        preamble = _PREAMBLE.pack(_WORDS, _VERSION, _FAMILY, _FLAGS, _SEED_HASH, len(kept), theta)
        return cls(preamble + kept.tobytes())

    def merge(self, other: Self) -> Self:
        union = theta_union(SKETCH_BITS)
        for part in (self, other):
            union.update(compact_theta_sketch.deserialize(part.sketch))
        return type(self)(union.get_result().serialize())

    def estimate(self) -> tuple[int, bool]:
        """The number of distinct values, and whether it is approximate."""
        sketch = compact_theta_sketch.deserialize(self.sketch)
        if not sketch.is_estimation_mode():
            return sketch.num_retained, False
        # Among hundreds of millions of values, many have the same hash.
        taken = min(sketch.get_estimate() / HASHES, 0.99)
        return round(-HASHES * math.log1p(-taken)), True


@dataclass(frozen=True)
class Sample:
    """The rows whose random `draws` are below `rate`, which falls to keep them to `most`."""

    rows: pa.Table
    draws: np.ndarray
    rate: float
    most: int

    @classmethod
    def of(cls, table: pa.Table, rate: float, most: int, seed: list[int]) -> Self:
        return cls(table, np.random.default_rng(seed).random(len(table)), 1.0, most)._below(rate)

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
