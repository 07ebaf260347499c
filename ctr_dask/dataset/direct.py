"""Local plain text, parsed when its rows are asked for. Only held-out rows are stored."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import cycle, pairwise, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Future

from ctr_dask.checks.copies import ContentSample
from ctr_dask.checks.sketch import Sketch
from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import ahead
from ctr_dask.dataset import store
from ctr_dask.dataset.blocks import cut, inside, spread_sample
from ctr_dask.dataset.filters import Parts, holds_training_rows
from ctr_dask.dataset.folder import StoreFolder
from ctr_dask.dataset.held_out import read_held_out, read_sketch, write_held_out
from ctr_dask.dataset.source import EncodedLog, Filters, Loader, OnChunks, Plan, sample_rows
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.by_line import RowIndex, texts_of
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.log import Log, partitions_of, to_table
from ctr_dask.logs.pieces import Piece
from ctr_dask.logs.text.lines import LineCounts, LineIndex, counting_tasks
from ctr_dask.scoring.values import FrequentValues

CHUNK_BYTES = 12 << 20  # Of encoded rows, which a scan parses at a time.
CHUNKS_A_TASK = 4
FILES_A_TASK = 8


class DirectLog(EncodedLog):
    """Counts the log's lines at once. After that, any worker can read any rows.

    The first blocks that cover the log leave their held-out rows on the workers that read them.
    """

    sketched = False

    def __init__(self, session: Session, log: Log, encoding: Encoding) -> None:
        super().__init__(session, log, encoding)
        self.folder = StoreFolder.of(session, cache=None)
        self._reader = _BlockReader(log.reading, encoding)
        self._chunk_rows = max(CHUNK_BYTES // encoding.dtype.itemsize, 1)
        self._held_out: Parts | None = None
        self._plan: Plan | None = None
        self._homes: dict[int, str] = {}
        self._samples: dict[int, list[Future]] = {}
        self._index = self.recovering(self._count)
        self.n_rows = self._index.n_rows
        if not self.n_rows:
            raise InputError(f"{log.name} has no rows that can be used.")

    def hold_out(self, rule: Parts) -> None:
        self._held_out = rule
        needed = rule.share * self.n_rows * self.encoding.dtype.itemsize
        share = int(needed) // len(self.session.workers())
        self.recovering(partial(self.folder.on_each_worker, self, store.check_room, share))

    def blocks(self, plan: Plan, task: Callable[..., Any], filters: Filters, shared: Any) -> Loader:
        if self._plan is None and sum(np.diff(ranges).sum() for ranges in plan) == self.n_rows:
            self._plan = plan
        storing = self._plan is not None and np.array_equal(plan, self._plan)
        partitions = self._partitions(plan, storing)

        def load(number: int, on: str) -> Future:
            rows = self._compute(partitions, number, on, storing)
            return self.tasks.submit("load", task, rows, shared, on=on, rank=1)

        return load

    def readers(self, trainer: str) -> list[str]:
        """A worker for each thread, but for the one that trains."""
        threads = self.session.workers()
        threads[trainer] -= len(threads) > 1
        turns = zip_longest(*([worker] * count for worker, count in threads.items()))
        return [worker for turn in turns for worker in turn if worker]

    def rows_by_worker(self, ranges: np.ndarray) -> dict[str, int]:
        return {}

    def on_sample(self, stage: str, task: Callable[..., Any], filters: Filters, rows: int) -> Any:
        def attempt() -> Any:
            parts, shared = self._sample(rows), self.tasks.share(task)
            return self.tasks.fetch(self.tasks.submit(stage, _on_sample, shared, *parts))

        return self.recovering(attempt)

    def values(self) -> dict[str, list[str]]:
        def attempt() -> Sketch:
            parts = self._sample(sample_rows(self.encoding))
            return self.tasks.fetch(self.tasks.submit("statistics", _merged_sketch, *parts))

        sampled = self.recovering(attempt).tokens()
        return sampled | self.sketch.tokens() if self._plan is not None else sampled

    def as_read(self) -> Log:
        plan = self._plan if self._plan is not None else self._whole_plan()
        return replace(self.log, pieces=self._index.covering(plan))

    @cached_property
    def sketch(self) -> Sketch:
        def attempt() -> Sketch:
            parts = (
                self.tasks.submit("statistics", _stored_sketch, self.folder, names, on=worker)
                for worker, names, _ in self._files(len(self._stored()))
            )
            return self.tasks.fetch(self.tasks.merge_tree("statistics", parts))

        return self.recovering(attempt)

    def _portions(
        self, stage: str, task: Future, filters: Filters, ranges: np.ndarray, cost: int
    ) -> Iterator[tuple[Future, int]]:
        share = np.diff(ranges).sum() / self.n_rows
        if self._plan is not None and not holds_training_rows(filters):
            within = None if share == 1 else self.tasks.share(ranges)
            args = self.folder, self.encoding.dtype, within, task
            for worker, names, rows in self._files(-(-FILES_A_TASK // cost)):
                future = self.tasks.submit(stage, _scan_stored, names, *args, on=worker)
                yield future, int(rows * share)
            return
        pieces, most = self._pieces(ranges), -(-CHUNKS_A_TASK // cost)
        threads = sum(self.session.workers().values())
        tasks = min(len(pieces), threads * -(-len(pieces) // (most * threads)))  # Evenly busy.
        for first, stop in pairwise(np.linspace(0, len(pieces), tasks + 1, dtype=int)):
            future = self.tasks.submit(stage, self._reader.scan, pieces[first:stop], task)
            yield future, sum(piece.estimated_rows for piece in pieces[first:stop])

    def _count(self) -> RowIndex:
        tasks = counting_tasks(texts_of(self.log.pieces))
        with self.session.stage("count", rows=self.log.estimated_rows) as stage:
            counts = []
            for future in ahead(
                (self.tasks.submit("count", LineCounts.of, *each) for each in tasks), 256
            ):
                counts.append(self.tasks.fetch(future))
                stage.advance(counts[-1].feeds.sum())
            return RowIndex.of(LineIndex(counts), self.log.pieces[0], self.log.reading, self._each)

    def _each(self, func: Callable[..., Any], pieces: Iterable[Piece], *args: Any) -> Iterator[Any]:
        started = (self.tasks.submit("count", func, piece, *args) for piece in pieces)
        return map(self.tasks.fetch, ahead(started, sum(self.session.workers().values())))

    def _pieces(self, ranges: np.ndarray) -> list[Piece]:
        return [self._index.piece(part) for part in cut(ranges, self._chunk_rows)]

    def _sample(self, rows: int) -> list[Future]:
        """The parts of an even sample. The usual one is kept and sketched, for many steps."""
        if rows in self._samples:
            return self._samples[rows]
        pieces = self._pieces(spread_sample(self.n_rows, rows))
        usual = rows == sample_rows(self.encoding)
        read = partial(self._reader.sample, sketch_of=rows if usual else None)
        parts = [self.tasks.submit("read", read, each) for each in pieces]
        if usual:
            self._samples[rows] = parts
        return parts

    def _partitions(self, plan: Plan, storing: bool) -> list[Delayed]:
        """A DataFrame with a partition for each block, encoded and split."""
        frame = replace(self.log, pieces=[self._index.piece(ranges) for ranges in plan]).frame()
        split = partial(
            _encode_and_split,
            self.encoding,
            self.n_rows,
            self._held_out,
            self.folder if storing else None,
        )
        return partitions_of(
            frame.map_partitions(split, meta=(None, object), enforce_metadata=False, token="encode")
        )

    def _compute(self, partitions: list[Delayed], number: int, on: str, storing: bool) -> Future:
        if storing:
            self._homes[number] = on
        return self.tasks.compute(partitions[number], on=on)

    def _whole_plan(self) -> Plan:
        return cut(np.array([[0, self.n_rows]]), CHUNKS_A_TASK * self._chunk_rows)

    def _stored(self) -> Plan:
        """The plan, once the held-out rows of all its blocks are stored."""
        if self._plan is None:
            self._plan = self._whole_plan()
        plan = self._plan
        if missing := [number for number in range(len(plan)) if number not in self._homes]:
            partitions = self._partitions(plan, True)
            workers = self.readers(min(self.session.workers()))
            started = (
                self._compute(partitions, n, w, True) for n, w in zip(missing, cycle(workers))
            )
            sizes = [np.diff(plan[number]).sum() for number in missing]
            with self.session.stage("encode", rows=sum(sizes)) as stage:
                for future, rows in zip(ahead(started, len(workers)), sizes, strict=True):
                    self.tasks.finish(future)
                    stage.advance(rows)
        return plan

    def _files(self, most: int) -> Iterator[tuple[str, list[str], int]]:
        """Up to `most` files of one worker at a time, and the rows of their blocks."""
        plan, by_worker = self._stored(), defaultdict(list)
        for number in range(len(plan)):
            by_worker[self._homes[number]].append(plan[number])
        for first in range(0, max(map(len, by_worker.values())), most):
            for worker, all_blocks in by_worker.items():
                if blocks := all_blocks[first : first + most]:
                    rows = int(sum(np.diff(ranges).sum() for ranges in blocks))
                    yield worker, list(map(_name_of, blocks)), rows

    def _built(self) -> int:
        return len(self._homes)

    def _rebuild(self) -> None:
        self._samples.clear()
        if self._plan is not None:
            found = self.folder.on_each_worker(self, os.listdir)
            homes = {name: worker for worker, names in found.items() for name in names}
            names = enumerate(map(_name_of, self._plan))
            self._homes = {number: homes[name] for number, name in names if name in homes}


@dataclass(frozen=True)
class _BlockReader:
    reading: Reading
    encoding: Encoding

    def scan(self, pieces: Iterable[Piece], task: OnChunks) -> Any:
        return task(self._read(piece)[1] for piece in pieces)

    def sample(self, piece: Piece, sketch_of: int | None) -> tuple[Rows, Sketch | None]:
        """The rows and, given the size of the whole sample, their sketch."""
        table, rows = self._read(piece)
        return rows, None if sketch_of is None else Sketch.of(table, rows, self.encoding, sketch_of)

    def _read(self, piece: Piece) -> tuple[pa.Table, Rows]:
        table = pa.concat_tables(batch.table for batch in piece.batches(self.reading))
        positions = piece.positions()
        assert positions is not None
        return table, replace(self.encoding.encode(table), positions=positions)


def _encode_and_split(
    encoding: Encoding,
    log_rows: int,
    held_out: Parts | None,
    folder: StoreFolder | None,
    partition: pd.DataFrame,
) -> Rows:
    """A partition's encoded rows. Those that are held out also go to the `folder`, if any."""
    table, positions = to_table(partition), partition.index.to_numpy()
    rows = replace(encoding.encode(table), positions=positions)
    if folder:
        index = np.flatnonzero(held_out.keeps(rows)) if held_out else np.arange(0)
        # Other columns' values are named from the sample.
        groups = {name: FrequentValues.of(table[name]) for name in [encoding.group] if name}
        sketch = Sketch(ContentSample.of(rows, log_rows), groups)
        write_held_out(folder.folder() / _name(positions[0]), rows.take(index), sketch)
    return rows


def _name(first_row: int) -> str:
    return f"held-out-{first_row}"


def _name_of(ranges: np.ndarray) -> str:
    return _name(ranges[ranges[:, 0] < ranges[:, 1]][0, 0])


def _on_sample(task: Callable[[Rows], Any], *parts: tuple[Rows, Sketch | None]) -> Any:
    return task(Rows.join([rows for rows, _ in parts]))


def _merged_sketch(*parts: tuple[Rows, Sketch]) -> Sketch:
    return reduce(Sketch.merge, (sketch for _, sketch in parts))


def _stored_sketch(folder: StoreFolder, names: Sequence[str]) -> Sketch:
    return reduce(Sketch.merge, (read_sketch(folder.folder() / name) for name in names))


def _scan_stored(
    names: Sequence[str],
    folder: StoreFolder,
    dtype: np.dtype,
    ranges: np.ndarray | None,
    task: OnChunks,
) -> Any:
    def read(name: str) -> Rows:
        rows = read_held_out(folder.folder() / name, dtype)
        return rows if ranges is None else rows.take(inside(ranges, rows.positions))

    return task(map(read, names))
