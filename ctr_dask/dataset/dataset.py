"""Some of a stored log's rows, and the two ways to compute on them: by scan or by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from distributed import Future

from ctr_dask.cluster.tasks import ahead
from ctr_dask.dataset.blocks import spread_sample
from ctr_dask.dataset.split import ORDERING, Selection, scatter
from ctr_dask.dataset.store import Span
from ctr_dask.dataset.stored import Shelf, StoredLog
from ctr_dask.features.rows import Rows

Chunks = Iterator[tuple[Rows, np.ndarray]]

SMALLEST_TASK, LARGEST_TASK = 1 << 16, 1 << 21
LARGEST_TRAVELLING = 1 << 19
SAMPLE_ROWS, SAMPLE_BYTES = 1 << 17, 24 << 20


@dataclass(frozen=True)
class Subset:
    """The rows of `stored` that `selection` picks."""

    stored: StoredLog
    selection: Selection

    @property
    def expected_rows(self) -> float:
        """Roughly how many rows are picked, or fewer if that cannot be foreseen."""
        return self.stored.n_rows * self.selection.share * self.selection.nonclicks

    def where(self, **changes: Any) -> "Subset":
        """The same log under a changed selection."""
        return Subset(self.stored, replace(self.selection, **changes))

    def scan(
        self, stage: str, func: Callable[..., Any], *args: Any, share: float = 1, cost: int = 1
    ) -> Any:
        """Merge the summaries `func(chunks, *args)` of all rows, computed where the rows are.

        Parameters
        ----------
        func
            Each chunk is some `Rows` and the index of the picked ones. The result has a `merge`
            method, or is a dict or list of such summaries.
        share
            Look at only this share of the log, evenly spread.
        cost
            Make tasks this many times smaller, where `func` holds that much for each row.
        """
        stored, tasks = self.stored, self.stored.tasks
        ranges = spread_sample(stored.n_rows, share * stored.n_rows)
        n_rows = int(np.diff(ranges).sum())
        size = int(np.clip(n_rows // 8, SMALLEST_TASK, LARGEST_TASK // min(cost, 32)))

        def start(portion: list[Shelf], call: Future) -> Future:
            own, *others = sorted(portion, key=len, reverse=True)
            sent = [tasks.submit("load", Shelf.read, shelf, on=shelf.worker) for shelf in others]
            return tasks.submit(stage, _scan, own, sent, self.selection, call, on=own.worker)

        def leaves(progress: Any) -> Iterator[Future]:
            shared = tasks.share(_Call(func, args))
            started = (
                (start(portion, shared), sum(map(len, portion)))
                for portion in self._portions(ranges, size)
            )
            for future, rows in ahead(started, 2 * sum(stored.session.workers().values())):
                tasks.finish(future)
                progress.advance(rows)
                yield future

        def attempt() -> Any:
            with stored.session.stage(stage, rows=n_rows) as progress:
                return tasks.fetch(tasks.merge_tree(stage, leaves(progress)))

        return stored.recovering(attempt)

    def _portions(self, ranges: np.ndarray, size: int) -> Iterator[list[Shelf]]:
        """The rows of each task of a scan."""
        shelves = self.stored.shelves(ranges)
        if not self.stored.encoding.raw:
            # Taking the workers in turn keeps all of them busy.
            for turn in zip_longest(*(shelf.cut(size) for shelf in shelves)):
                yield from ([shelf] for shelf in turn if shelf)
            return
        # A regression keeps its sums to the last bit, so they must not be grouped by worker.
        whole = replace(shelves[0], spans=[Span("", 0, *each) for each in ranges.tolist()])
        for part in whole.cut(min(size, LARGEST_TRAVELLING)):
            yield self.stored.shelves(np.array([(span.start, span.stop) for span in part.spans]))

    def block(
        self, stage: str, ranges: np.ndarray, turn: int, on: str, func: Any, *args: Any
    ) -> Future:
        """Submit `func(rows, index, *args)` on the worker `on`, for the picked rows in `ranges`.

        `index` shuffles them, by their positions, the seed and `turn` alone.
        """
        tasks = self.stored.tasks
        parts = [
            shelf
            if shelf.worker == on
            else tasks.submit("load", _pick, shelf, self.selection, on=shelf.worker)
            for shelf in self.stored.shelves(ranges)
        ]
        return tasks.submit(stage, _on_block, parts, self.selection, turn, func, *args, on=on)

    def on_sample(self, stage: str, func: Callable[..., Any], *args: Any, rows: int = 0) -> Any:
        """`func(sample, *args)`, for the picked ones among `rows` rows from all over the log.

        The sample is shuffled `Rows`, and stays on the cluster.
        """
        stored, tasks = self.stored, self.stored.tasks
        wanted = rows or min(SAMPLE_ROWS, SAMPLE_BYTES // stored.encoding.dtype.itemsize)
        ranges = spread_sample(stored.n_rows, wanted)

        def attempt() -> Any:
            worker = max(stored.shelves(ranges), key=len).worker
            call = tasks.share(_Call(func, args), on=worker)
            return tasks.fetch(self.block(stage, ranges, 0, worker, _on_sample, call))

        return stored.recovering(attempt)


@dataclass(frozen=True)
class _Call:
    func: Callable[..., Any]
    args: tuple[Any, ...]


def _scan(own: Shelf, sent: list[Rows], selection: Selection, call: _Call) -> Any:
    chunks = own.chunks()
    if sent:
        joined = Rows.join([own.read(), *sent])
        order, size = np.argsort(joined.positions, kind="stable"), own.chunk_rows
        chunks = (joined.take(order[at : at + size]) for at in range(0, len(order), size))
    return call.func(((rows, selection.index(rows)) for rows in chunks), *call.args)


def _pick(shelf: Shelf, selection: Selection) -> Rows:
    rows = shelf.read()
    return rows.take(selection.index(rows))


def _on_block(
    parts: list[Shelf | Rows], selection: Selection, turn: int, func: Any, *args: Any
) -> Any:
    rows = Rows.join([part.read() if isinstance(part, Shelf) else part for part in parts])
    index = selection.index(rows)
    order = scatter(rows.positions[index], selection.splitter.seed, ORDERING + turn)
    return func(rows, index[np.argsort(order)], *args)


def _on_sample(rows: Rows, index: np.ndarray, call: _Call) -> Any:
    return call.func(rows.take(index), *call.args)
