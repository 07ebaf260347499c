"""What answers for a dataset's rows."""

import gc
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Protocol, TypeVar

import numpy as np
from distributed import Future, KilledWorker
from distributed.comm import CommClosedError

from ctr_dask.checks.sketch import Sketch
from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks, WorkLostError, ahead
from ctr_dask.dataset.blocks import spread_sample
from ctr_dask.dataset.filters import Filter, Parts
from ctr_dask.dataset.store import PieceMissingError
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.log import Log

Result = TypeVar("Result")
Filters = Sequence[Filter]
Plan = np.ndarray | list[np.ndarray]  # For each block, its (start, stop) ranges of the log.
Loader = Callable[[int, str], Future]
OnChunks = Callable[[Iterator[Rows]], Any]

LOSSES = (PieceMissingError, WorkLostError, CancelledError, KilledWorker, CommClosedError)
MOST_LOSSES = 8
SAMPLE_ROWS, SAMPLE_BYTES = 1 << 17, 24 << 20


class RowSource(Protocol):
    """Runs tasks on encoded rows. It may leave out rows that the `filters` would not keep."""

    log: Log
    encoding: Encoding
    n_rows: int

    def scan(self, stage: str, task: OnChunks, filters: Filters, share: float, cost: int) -> Any:
        """Merge the summaries that `task` gives of an even `share` of the rows."""

    def on_sample(self, stage: str, task: Callable[..., Any], filters: Filters, rows: int) -> Any:
        """What `task` gives for about so many rows from all over the log."""


class EncodedLog(ABC):
    """A `RowSource` on a cluster, which knows each row's position and outlives lost workers."""

    n_rows: int
    n_skipped = 0
    checksums: Sequence[int] = ()  # Of each of its files, as in a `ContentSample`, if known.
    sketched = True  # Whether all rows have been seen, so that the `sketch` costs nothing.

    def __init__(self, session: Session, log: Log, encoding: Encoding) -> None:
        self.session, self.log, self.encoding = session, log, encoding
        self.tasks, self.identity = Tasks(session.client), _identity(log)

    @property
    @abstractmethod
    def sketch(self) -> Sketch:
        """The summary of all rows that the checks need."""

    def entire(self) -> "EncodedLog":
        """The log that this is a part of, or else itself."""
        return self

    def hold_out(self, rule: Parts) -> None:  # noqa: B027
        """Say which rows will be scored, once the count of rows has settled the split."""

    @abstractmethod
    def blocks(self, plan: Plan, task: Callable[..., Any], filters: Filters, shared: Any) -> Loader:
        """What submits `task(rows, shared)` for the ranges `plan[number]`, on a given worker."""

    @abstractmethod
    def rows_by_worker(self, ranges: np.ndarray) -> dict[str, int]:
        """How many of these rows lie on each worker."""

    @abstractmethod
    def values(self) -> dict[str, list[str]]:
        """By column: the distinct tokens if it is listed, or else some frequent ones."""

    def as_read(self) -> Log:
        """The log, in the pieces that its rows are read in."""
        return self.log

    def skipped(self) -> Iterator[list[Any]]:
        """The malformed rows that were left out, in the log's order."""
        return iter(())

    @abstractmethod
    def _portions(
        self, stage: str, task: Future, filters: Filters, ranges: np.ndarray, cost: int
    ) -> Iterable[tuple[Future, int]]:
        """Submit `task` for one portion of the rows after another, and say how many each has."""

    @abstractmethod
    def _rebuild(self) -> None:
        """Make up for lost workers."""

    def _built(self) -> int:
        """A count that rises as long as rebuilding gets on."""
        return 0

    def scan(self, stage: str, task: OnChunks, filters: Filters, share: float, cost: int) -> Any:
        ranges, tasks = spread_sample(self.n_rows, share * self.n_rows), self.tasks
        kept = math.prod(each.share for each in filters) or 1.0

        def leaves(progress: Any) -> Iterator[Future]:
            started = self._portions(stage, tasks.share(task), filters, ranges, cost)
            for future, rows in ahead(started, 2 * sum(self.session.workers().values())):
                tasks.finish(future)
                progress.advance(round(kept * rows))
                yield future

        def attempt() -> Any:
            with self.session.stage(stage, rows=int(kept * np.diff(ranges).sum())) as progress:
                progress.estimated = kept < 1
                return tasks.fetch(tasks.merge_tree(stage, leaves(progress)))

        return self.recovering(attempt)

    def on_sample(self, stage: str, task: Callable[..., Any], filters: Filters, rows: int) -> Any:
        ranges = spread_sample(self.n_rows, rows)

        def attempt() -> Any:
            worker = self.workers_by_rows(ranges)[0]
            load = self.blocks(ranges[np.newaxis], _call, filters, self.tasks.share(task, worker))
            return self.tasks.fetch(load(0, worker))

        return self.recovering(attempt)

    def readers(self, trainer: str) -> list[str]:
        """The workers that take turns at making blocks for the one that trains."""
        return [trainer]

    def workers_by_rows(self, ranges: np.ndarray) -> list[str]:
        """All workers. The one with most of these rows comes first, since those need not travel."""
        held = self.rows_by_worker(ranges)
        return sorted(self.session.workers(), key=lambda worker: -held.get(worker, 0))

    def recovering(self, work: Callable[[], Result], rebuild: bool = False) -> Result:
        """Do `work`, and start it afresh each time that it loses a worker or a piece."""
        losses = 0
        while losses < MOST_LOSSES:
            known = self._built()
            try:
                if rebuild:
                    self.tasks.relied_on.clear()
                    self._rebuild()
                return work()
            except LOSSES as error:
                if self.session.client.status != "running":
                    raise CancelledError from error  # The session puts it into words.
                rebuild, cause = True, type(error).__name__
            # A long read may lose many workers, as long as it gets on.
            losses = 0 if self._built() > known else losses + 1
            gc.collect()  # The error's frames hold futures, whose tasks Dask would go on with.
            self.session.say("A worker or its files went away. Rebuilding what was lost.")
        raise InputError(
            f"The same work was lost {MOST_LOSSES} times ({cause}). If workers run out of "
            "memory, give them more, or lower --blocksize."
        )


def _call(rows: Rows, task: Callable[[Rows], Any]) -> Any:
    return task(rows)


def sample_rows(encoding: Encoding) -> int:
    """The size of the usual sample."""
    return min(SAMPLE_ROWS, SAMPLE_BYTES // encoding.dtype.itemsize)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _identity(log: Log) -> str | None:
    """What tells these files, read in this way, from any others; None for rows in memory."""
    marks = [piece.fingerprint or "" for piece in log.pieces]
    return digest("".join(marks)) if all(marks) else None
