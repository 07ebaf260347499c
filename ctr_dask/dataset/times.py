"""Where to cut a log in time, so that its parts come closest to their shares."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from ctr_dask.features.rows import Rows

MOST_TIMES = 1 << 16


class CutOffs(NamedTuple):
    """After these come validation and test rows. Without the first, a hashed share validates."""

    validation: float | None
    test: float


@dataclass(frozen=True)
class TimeCounts:
    """The rows at each distinct time, the earliest first.

    Beyond `MOST_TIMES`, times that differ only in their last bits, the `dropped` ones, count as
    the latest of them. The order of merging makes no difference to that.
    """

    times: np.ndarray
    rows: np.ndarray
    dropped: int = 0

    @classmethod
    def of(cls, moments: np.ndarray) -> Self:
        known = moments[~np.isnan(moments)]
        return cls._grouped(known, np.ones(len(known), np.int64), 0)

    @classmethod
    def of_chunks(cls, chunks: Iterable[tuple[Rows, np.ndarray]]) -> Self:
        return reduce(cls.merge, (cls.of(rows["moment"][index]) for rows, index in chunks))

    def merge(self, other: Self) -> Self:
        both = np.append(self.times, other.times), np.append(self.rows, other.rows)
        return self._grouped(*both, max(self.dropped, other.dropped))

    @classmethod
    def _grouped(cls, times: np.ndarray, rows: np.ndarray, dropped: int) -> Self:
        if not len(times):
            return cls(times, rows)
        order = np.argsort(times, kind="stable")
        times, so_far = times[order] + 0.0, np.cumsum(rows[order])
        differences = times.view(np.uint64)[1:] ^ times.view(np.uint64)[:-1]
        while np.count_nonzero(differences >> np.uint64(dropped)) >= MOST_TIMES:
            dropped += 1
        last = np.append(np.flatnonzero(differences >> np.uint64(dropped)), len(times) - 1)
        return cls(times[last], np.diff(so_far[last], prepend=0), dropped)

    def result(self, ratios: Sequence[float]) -> CutOffs | None:
        """Rows of one time stay together. None if all have the same.

        Examples
        --------
        >>> TimeCounts.of(np.arange(1.0, 11)).result((70, 10, 20))
        CutOffs(validation=7.0, test=8.0)
        """
        if len(self.times) < 2:
            return None
        train, validation, test = np.divide(ratios, sum(ratios))
        so_far = np.cumsum(self.rows) / self.rows.sum()

        def nearest(share: float, first: int, stop: int) -> int:
            return first + int(np.abs(so_far[first:stop] - share).argmin())

        # Each part gets a time of its own, while there are enough.
        last = len(self.times) - 1
        end = nearest(1 - test, int(bool(validation) and last > 1), last) if test else last
        start = float(self.times[nearest(train, 0, end)]) if validation and end else None
        return CutOffs(start, float(self.times[end]) if test else math.inf)
