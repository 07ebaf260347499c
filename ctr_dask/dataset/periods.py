"""Cutting a log into periods, by a column of times or by its files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from ctr_dask.dataset.excerpt import Excerpt
from ctr_dask.dataset.filters import Filter
from ctr_dask.dataset.source import EncodedLog
from ctr_dask.errors import InputError
from ctr_dask.features.rows import Rows

MOST_PERIODS = 100_000


class Period(NamedTuple):
    """The `rows` of period `number`, which all lie from position `start` up to `stop`."""

    number: int
    rows: int
    clicks: int
    start: int
    stop: int


@dataclass(frozen=True)
class Clock:
    """Numbers periods of `length` from `origin`; or given `stops`, the files that end there."""

    length: float = 1.0
    origin: float = 0.0
    stops: tuple[int, ...] = ()

    def numbers(self, rows: Rows) -> np.ndarray:
        """Each row's period, or NaN if it has no time."""
        if self.stops:
            return np.searchsorted(self.stops, rows.positions, "right").astype(np.float64)
        return np.floor((rows["moment"] - self.origin) / self.length)

    def periods(self, log: EncodedLog, share: float = 1.0) -> list[Period]:
        """Those that have rows, in order, going by this `share` of the log."""
        counts = log.scan("split", partial(_PeriodTable.of_chunks, self), (), share, 1)
        return [Period(*map(int, each)) for each in counts.columns.T]

    def rows(
        self, log: EncodedLog, periods: Sequence[Period]
    ) -> tuple[Excerpt, tuple[Filter, ...]]:
        """The stretch of the log that holds consecutive `periods`, and what picks them from it."""
        start, stop = min(each.start for each in periods), max(each.stop for each in periods)
        excerpt = Excerpt(log, [[start, stop]], log.log)
        share = sum(each.rows for each in periods) / excerpt.n_rows
        during = During(self, periods[0].number, periods[-1].number, share)
        return excerpt, (during,) if share < 1 else ()


@dataclass(frozen=True)
class During:
    """Keeps the rows of the periods from `first` to `last`."""

    clock: Clock
    first: float
    last: float
    share: float

    def keeps(self, rows: Rows) -> np.ndarray:
        numbers = self.clock.numbers(rows)
        return (numbers >= self.first) & (numbers <= self.last)


@dataclass(frozen=True)
class _PeriodTable:
    """A column for each period, with the fields of a `Period`."""

    columns: np.ndarray

    @classmethod
    def of_chunks(cls, clock: Clock, chunks: Iterator[Rows]) -> Self:
        return reduce(cls.merge, (cls.of(clock.numbers(rows), rows) for rows in chunks))

    @classmethod
    def of(cls, numbers: np.ndarray, rows: Rows) -> Self:
        at, clicked = rows.positions, rows["label"] != 0
        if len(rows) and (numbers == numbers[0]).all():
            whole = numbers[0], len(rows), np.count_nonzero(clicked), at.min(), at.max() + 1
            return cls(np.array(whole)[:, np.newaxis])
        each = np.stack([numbers, np.ones(len(rows)), clicked, at, at + 1])
        return cls(each[:, ~np.isnan(numbers)])._grouped()

    def merge(self, other: Self) -> Self:
        return type(self)(np.hstack([self.columns, other.columns]))._grouped()

    def _grouped(self) -> Self:
        numbers, rows, clicks, starts, stops = self.columns[:, np.argsort(self.columns[0])]
        firsts = np.flatnonzero(np.diff(numbers, prepend=-math.inf))
        if len(firsts) > MOST_PERIODS:
            raise InputError(f"The log has over {MOST_PERIODS:,} periods. Choose a longer --every.")
        sums = np.add.reduceat(rows, firsts), np.add.reduceat(clicks, firsts)
        ends = np.minimum.reduceat(starts, firsts), np.maximum.reduceat(stops, firsts)
        return replace(self, columns=np.stack([numbers[firsts], *sums, *ends]))
