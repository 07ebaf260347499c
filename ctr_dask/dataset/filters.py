"""Rules that pick rows. Each looks at a row alone, so any worker can apply it to any rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ctr_dask.dataset.split import THINNING, TRAIN, Splitter, among_first
from ctr_dask.features.rows import Rows


class Filter(Protocol):
    @property
    def share(self) -> float:
        """Roughly the share of the rows that is kept, or less if that cannot be foreseen."""

    def keeps(self, rows: Rows) -> np.ndarray:
        """A flag for each row."""


@dataclass(frozen=True)
class Parts:
    """Keeps some of the training, validation and test rows."""

    splitter: Splitter
    parts: tuple[int, ...]

    @property
    def share(self) -> float:
        settings = self.splitter.settings
        share = sum(settings.ratios[part] for part in self.parts) / sum(settings.ratios)
        return share if settings.test_after is None else 0.0

    def keeps(self, rows: Rows) -> np.ndarray:
        parts = self.splitter.parts(rows.positions, rows.get("key"), rows.get("moment"))
        return np.logical_or.reduce([parts == part for part in self.parts])


@dataclass(frozen=True)
class Folds:
    """Keeps some of `count` hashed folds. Rows with one key share a fold."""

    splitter: Splitter
    stream: int
    count: int
    kept: tuple[int, ...]

    @property
    def share(self) -> float:
        return len(self.kept) / self.count

    def keeps(self, rows: Rows) -> np.ndarray:
        hashes = self.splitter.hashes(rows.positions, rows.get("key"), self.stream)
        return np.isin(hashes % np.uint64(self.count), self.kept)


@dataclass(frozen=True)
class Downsampling:
    """Keeps all clicks, and a `share` of the non-clicks."""

    splitter: Splitter
    share: float

    def keeps(self, rows: Rows) -> np.ndarray:
        lucky = among_first(self.splitter.hashes(rows.positions, None, THINNING), self.share)
        return lucky | (rows["label"] == 1)


@dataclass(frozen=True)
class AnyOf:
    """Keeps the rows of several datasets that do not overlap, given their filters."""

    each: tuple[Sequence[Filter], ...]

    @property
    def share(self) -> float:
        return sum(math.prod(rule.share for rule in filters) for filters in self.each)

    def keeps(self, rows: Rows) -> np.ndarray:
        return np.logical_or.reduce([_all_keep(filters, rows) for filters in self.each])


def holds_training_rows(filters: Sequence[Filter]) -> bool:
    """Whether `filters` may keep a row of the split's training part."""
    parts = (TRAIN in each.parts for each in filters if isinstance(each, Parts))
    either = (any(map(holds_training_rows, f.each)) for f in filters if isinstance(f, AnyOf))
    return all(parts) and all(either)


def picked(filters: Sequence[Filter], rows: Rows) -> np.ndarray:
    """Where among `rows` those are that all `filters` keep."""
    return np.flatnonzero(_all_keep(filters, rows))


def _all_keep(filters: Sequence[Filter], rows: Rows) -> np.ndarray:
    keep = np.ones(len(rows), np.bool_)
    for each in filters:
        keep &= each.keeps(rows)
    return keep
