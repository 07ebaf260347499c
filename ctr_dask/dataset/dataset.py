"""Some of a log's encoded rows, and the ways to compute on them: by scan, sample or block."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ctr_dask.dataset.filters import Downsampling, Filter, Folds, Parts, picked
from ctr_dask.dataset.source import EncodedLog, Loader, Plan, RowSource, sample_rows
from ctr_dask.dataset.split import FOLDING, ORDERING, Splitter, scatter
from ctr_dask.features.rows import Rows

Chunks = Iterator[tuple[Rows, np.ndarray]]
Transform = Callable[[Rows], Rows]


@dataclass(frozen=True)
class Dataset:
    """The rows of `source` that all `filters` keep. Nothing above it knows where they lie.

    Attributes
    ----------
    transform
        Changes the kept rows as they are read.
    glance
        Scans look at only this share of what they otherwise would.
    """

    source: RowSource
    splitter: Splitter
    filters: tuple[Filter, ...] = ()
    transform: Transform | None = None
    glance: float = 1.0

    @property
    def encoded(self) -> EncodedLog:
        """The source, for work that needs a cluster."""
        assert isinstance(self.source, EncodedLog)
        return self.source

    @property
    def share(self) -> float:
        """Roughly the share of the log that is kept, or less if that cannot be foreseen."""
        return math.prod(each.share for each in self.filters)

    @property
    def expected_rows(self) -> float:
        return self.source.n_rows * self.share

    @property
    def nonclicks(self) -> float:
        """The share of the non-clicks that down-sampling keeps."""
        return math.prod(each.share for each in self.filters if isinstance(each, Downsampling))

    def where(self, rule: Filter) -> Self:
        return replace(self, filters=(*self.filters, rule))

    def without(self, kind: type) -> Self:
        return replace(self, filters=tuple(f for f in self.filters if not isinstance(f, kind)))

    def parts(self, *parts: int) -> Self:
        """These parts of the split, in place of the dataset's own."""
        return self.without(Parts).where(Parts(self.splitter, parts))

    def downsampled(self, nonclicks: float) -> Self:
        """With this share of the non-clicks, in place of the dataset's own."""
        whole = self.without(Downsampling)
        return whole.where(Downsampling(self.splitter, nonclicks)) if nonclicks < 1 else whole

    def fold(self, number: int, count: int, stream: int = FOLDING) -> tuple[Self, Self]:
        """The rows outside and inside one hashed fold. Folds of folds are hashed afresh."""
        stream += sum(isinstance(each, Folds) for each in self.filters) << 40
        others = tuple(other for other in range(count) if other != number)
        rule = partial(Folds, self.splitter, stream, count)
        return self.where(rule(others)), self.where(rule((number,)))

    def scan(
        self, stage: str, func: Callable[..., Any], *args: Any, share: float = 1, cost: int = 1
    ) -> Any:
        """Merge the summaries `func(chunks, *args)` of all rows, computed where the rows are.

        Parameters
        ----------
        func
            Each chunk is some `Rows` and the index of the kept ones. The result has a `merge`
            method, or is a dict or list of such summaries.
        share
            Look at only this share of the log, evenly spread.
        cost
            Make tasks this many times smaller, where `func` holds that much for each row.
        """
        task = partial(_on_chunks, self._reader, func, args)
        return self.source.scan(stage, task, self.filters, share * self.glance, cost)

    def on_sample(self, stage: str, func: Callable[..., Any], *args: Any, rows: int = 0) -> Any:
        """`func(sample, *args)`, for the kept ones among `rows` rows from all over the log.

        The sample is shuffled `Rows`, and stays on the cluster.
        """
        wanted = rows or sample_rows(self.source.encoding)
        task = partial(_on_sample, self._reader, func, args)
        return self.source.on_sample(stage, task, self.filters, wanted)

    def blocks(self, plan: Plan, epoch: int, func: Callable[..., Any], shared: Any) -> Loader:
        """What submits `func(rows, index, shared)` for a block, given its number and a worker.

        `plan` has each block's ranges of the log. `index` shuffles the kept rows, by their
        positions, the seed and `epoch` alone.
        """
        task = partial(_on_block, self._reader, epoch, func)
        return self.encoded.blocks(plan, task, self.filters, shared)

    @property
    def _reader(self) -> "_Reader":
        return _Reader(self.filters, self.transform, self.splitter.seed)


@dataclass(frozen=True)
class _Reader:
    """The part of a dataset that travels with its tasks."""

    filters: tuple[Filter, ...]
    transform: Transform | None
    seed: int

    def read(self, rows: Rows, epoch: int | None = None) -> tuple[Rows, np.ndarray]:
        index = picked(self.filters, rows)
        if epoch is not None:
            index = index[np.argsort(scatter(rows.positions[index], self.seed, ORDERING + epoch))]
        if self.transform is None:
            return rows, index
        return self.transform(rows.take(index)), np.arange(len(index))


def _on_chunks(reader: _Reader, func: Any, args: Any, chunks: Iterator[Rows]) -> Any:
    return func(map(reader.read, chunks), *args)


def _on_sample(reader: _Reader, func: Any, args: Any, rows: Rows) -> Any:
    rows, index = reader.read(rows, 0)
    return func(rows.take(index), *args)


def _on_block(reader: _Reader, epoch: int, func: Any, rows: Rows, shared: Any) -> Any:
    return func(*reader.read(rows, epoch), shared)
