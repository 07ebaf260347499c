"""Some stretches of an encoded log, as a log of their own: a period, or some of its files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from distributed import Future

from ctr_dask.checks.content import content_hashes
from ctr_dask.checks.sketch import Sketch
from ctr_dask.dataset.blocks import inside
from ctr_dask.dataset.source import EncodedLog, Filters, Loader, OnChunks, Plan, digest
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.features.rows import Rows
from ctr_dask.logs.log import Log


class Excerpt(EncodedLog):
    """The rising (start, stop) `ranges` of `whole`. Work on it reads no other rows.

    Its rows are numbered from 0, so it trains the model that a file of just these rows would.
    """

    def __init__(
        self, whole: EncodedLog, ranges: Any, log: Log, checksums: Sequence[int] = ()
    ) -> None:
        super().__init__(whole.session, log, whole.encoding)
        self.whole, self.ranges, self.checksums = whole, np.array(ranges, np.int64), checksums
        self.tasks = whole.tasks
        self.identity = whole.identity and digest(f"{whole.identity}{self.ranges.tolist()}")
        sizes = np.diff(self.ranges).ravel()
        self.n_rows, self.n_skipped = int(sizes.sum()), whole.n_skipped
        self._firsts = np.cumsum(sizes) - sizes
        self._renumber = partial(_renumbered, self.ranges[:, 0], self.ranges[:, 0] - self._firsts)

    @classmethod
    def of_files(cls, whole: StoredLog) -> list["Excerpt"]:
        """Each file that has rows; or all rows as one, if it is not known where files end."""
        files = whole.files()
        if len(files) < 2:
            return [cls(whole, [[0, whole.n_rows]], whole.log, [whole.sketch.contents.checksum])]
        stops = np.array([stop for _, stop in files.values()])
        totals = whole.scan("statistics", partial(_Checksums.of, stops), (), 1, 1).totals.tolist()
        logs = (replace(whole.log, name=file.name, files=frozenset([file])) for file in files)
        parts = zip(files.values(), logs, totals, strict=True)
        return [cls(whole, [rows], log, [total]) for rows, log, total in parts]

    @classmethod
    def joining(cls, parts: Sequence["Excerpt"]) -> "Excerpt":
        """The rows of several excerpts of one log, which are in its order."""
        whole, files = parts[0].whole, frozenset().union(*(part.log.files for part in parts))
        log = whole.log if files == whole.log.files else replace(parts[0].log, files=files)
        edges, counts = np.unique([part.ranges for part in parts], return_counts=True)
        checksums = [checksum for part in parts for checksum in part.checksums]
        return cls(whole, edges[counts == 1].reshape(-1, 2), log, checksums)

    @cached_property
    def sketch(self) -> Sketch:
        contents = self.whole.sketch.contents
        rows = self._renumber(contents.rows.take(inside(self.ranges, contents.rows.positions)))
        own = replace(contents, rows=rows, checksum=sum(self.checksums) % 2**64)
        return replace(self.whole.sketch, contents=own)

    def entire(self) -> EncodedLog:
        return self.whole

    def scan(self, stage: str, task: OnChunks, filters: Filters, share: float, cost: int) -> Any:
        return super().scan(stage, partial(_on_chunks, self._renumber, task), filters, share, cost)

    def blocks(self, plan: Plan, task: Callable[..., Any], filters: Filters, shared: Any) -> Loader:
        # The filters count rows as the excerpt does, so `whole` must not apply them.
        blocks = [self._in_whole(ranges) for ranges in plan]
        return self.whole.blocks(blocks, partial(_on_block, self._renumber, task), (), shared)

    def rows_by_worker(self, ranges: np.ndarray) -> dict[str, int]:
        return self.whole.rows_by_worker(self._in_whole(ranges))

    def values(self) -> dict[str, list[str]]:
        return self.whole.values()

    def skipped(self) -> Iterator[list[Any]]:
        return self.whole.skipped()

    def _portions(
        self, stage: str, task: Future, filters: Filters, ranges: np.ndarray, cost: int
    ) -> Iterable[tuple[Future, int]]:
        return self.whole._portions(stage, task, (), self._in_whole(ranges), cost)

    def _rebuild(self) -> None:
        self.whole._rebuild()

    def _built(self) -> int:
        return self.whole._built()

    def _in_whole(self, ranges: np.ndarray) -> np.ndarray:
        parts = np.concatenate(
            [
                (ranges + start - first).clip(start, stop)
                for first, (start, stop) in zip(self._firsts, self.ranges, strict=True)
            ]
        )
        return parts[parts[:, 0] < parts[:, 1]]


@dataclass(frozen=True)
class _Checksums:
    totals: np.ndarray

    @classmethod
    def of(cls, stops: np.ndarray, chunks: Iterator[Rows]) -> Self:
        totals = np.zeros(len(stops), np.uint64)
        for rows in chunks:
            files = np.searchsorted(stops, rows.positions, "right")
            for file in np.flatnonzero(np.bincount(files)):
                own = rows.take(np.flatnonzero(files == file))
                totals[file : file + 1] += np.uint64(content_hashes(own, rate=0)[2])
        return cls(totals)

    def merge(self, other: Self) -> Self:
        return type(self)(self.totals + other.totals)


def _renumbered(starts: np.ndarray, shifts: np.ndarray, rows: Rows) -> Rows:
    stretch = np.searchsorted(starts, rows.positions, "right") - 1 if len(starts) > 1 else 0
    return replace(rows, positions=rows.positions - shifts[stretch])


def _on_chunks(renumber: Callable[[Rows], Rows], task: OnChunks, chunks: Iterator[Rows]) -> Any:
    return task(map(renumber, chunks))


def _on_block(renumber: Callable[[Rows], Rows], task: Any, rows: Rows, shared: Any) -> Any:
    return task(renumber(rows), shared)
