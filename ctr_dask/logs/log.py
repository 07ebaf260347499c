"""An opened log, and reading it with Dask."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed, delayed
from dask.optimization import cull
from dask.sizeof import sizeof

from ctr_dask.logs.bundles import bundle
from ctr_dask.logs.derived.clicks import ClickLog
from ctr_dask.logs.derived.counts import Counts
from ctr_dask.logs.derived.pieces import Derivation, DerivedPiece
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import BadRow, Batch, Piece
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.logs.source import first_batches
from ctr_dask.logs.tables import MemoryPiece
from ctr_dask.logs.writing import Files

MOST_FILES_APART = 2000


@dataclass(frozen=True)
class Log:
    """A log that is ready to be read.

    Attributes
    ----------
    name : str
        What to call it in messages.
    schema : Schema
        The roles of its columns.
    pieces : list of Piece
        Its parts in order, each with a `size`, `estimated_rows` and a `fingerprint`.
    copies : Files
        Given paths, it writes raw rows in the log's own format.
    suffix : str
        How the name of such a file ends.
    files : set of File
        Empty for rows in memory.
    guessed, declared : tuple of str
        The columns whose roles rest on the first rows, and those whose types are for categories.
    unknown : tuple of str
        The columns that a given schema does not have, and that no setting ignores.
    counts, clicks
        How its rows were made from rows of counts, or the log of clicks that labels them.
    """

    name: str
    schema: Schema
    pieces: list[Piece] = field(repr=False)
    reading: Reading = field(repr=False)
    copies: Files
    suffix: str
    files: frozenset[File] = field(repr=False)
    blocksize: int
    guessed: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    counts: Counts | None = None
    clicks: ClickLog | None = field(default=None, repr=False)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns that every batch has."""
        return self.reading.schema.columns

    @property
    def estimated_rows(self) -> int:
        return sum(piece.estimated_rows for piece in self.pieces)

    def bundled(self) -> "Log":
        """The same log with tiny pieces joined, which then have no fingerprints."""
        # A quarter, because Parquet grows about so much as it is read.
        return (
            replace(self, pieces=bundle(self.pieces, self.blocksize // 4)) if self.files else self
        )

    def by_file(self) -> "Log":
        """The same log, which is not `bundled` across its files unless they are very many."""
        return replace(self, blocksize=0) if len(self.files) <= MOST_FILES_APART else self

    def stored(self) -> tuple["Log", Derivation | None]:
        """The rows as they are stored, and what makes this log's of them, if they differ."""
        if not isinstance(first := self.pieces[0], DerivedPiece):
            return self, None
        pieces, reading = [p.stored() for p in self.pieces], first.derivation.reading(self.reading)
        return replace(self, pieces=pieces, reading=reading), first.derivation

    def head(self, n: int = 5) -> pa.Table:
        """The first `n` rows, less any that are skipped."""
        if self.pieces[-1].stored().limit is not None:
            n = min(n, self.estimated_rows)
        batches = first_batches(self.pieces, self.reading, n) if n > 0 else ()
        return _concat((batch.table for batch in batches), self.reading)

    def frame(self) -> dd.DataFrame:
        """The rows as a lazy DataFrame of Arrow-backed columns."""
        return self._frame([w for piece in self.pieces for w in piece.windows()], _Read.run)

    def tasks(
        self, func: Callable[..., Any], *args: Any, name: str, only: Sequence[int] | None = None
    ) -> list[Delayed]:
        """For each piece, or those numbered in `only`, `func(number, batches, *args)`."""
        return self._tasks(func, args, name, only, raw=False)

    def raw_tasks(
        self, func: Callable[..., Any], *args: Any, name: str, only: Sequence[int] | None = None
    ) -> list[Delayed]:
        """Like `tasks`, but each batch also has its rows as they came, in `raw`."""
        return self._tasks(func, args, name, only, raw=True)

    def _tasks(
        self,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        name: str,
        only: Sequence[int] | None,
        raw: bool,
    ) -> list[Delayed]:
        numbers = range(len(self.pieces)) if only is None else only
        cut = [n for n in numbers if not (raw or self.pieces[n].streamed)]
        partitions = dict(zip(cut, self._partitions([self.pieces[n] for n in cut]), strict=True))
        token, from_partition = uuid.uuid4().hex, delayed(partial(_from_partition, func), name=name)
        tasks = []
        for number in numbers:
            key, piece = (f"{name}-{token}", number), self.pieces[number]
            rows: Delayed | None
            if number in partitions:
                call, rows = from_partition, partitions[number]
            else:
                rows, piece = _detach(piece)
                call = delayed(partial(_from_piece, func, piece, self.reading, raw), name=name)
            tasks.append(call(number, rows, *args, dask_key_name=key))
        return tasks

    def _partitions(self, pieces: list[Piece]) -> list[Delayed]:
        if not pieces or _detach(pieces[0])[0] is not None:
            return self._from_dask(pieces)
        return partitions_of(self._frame(pieces, _Read.run_sized))

    def _from_dask(self, pieces: list[Piece]) -> list[Delayed]:
        label = f"read-{uuid.uuid4().hex}"
        return [
            delayed(partial(_read, piece, self.reading), name="read")(
                rows, dask_key_name=(label, number)
            )
            for number, (rows, piece) in enumerate(map(_detach, pieces))
        ]

    def _frame(self, pieces: list[Piece], read: Callable[..., pd.DataFrame]) -> dd.DataFrame:
        meta = _to_pandas(self.reading.empty())
        with dask.config.set({"dataframe.convert-string": False}):
            if _detach(pieces[0])[0] is not None:
                return dd.from_delayed(self._from_dask(pieces), meta)
            reads = [_Read(piece, self.reading) for piece in pieces]
            return dd.from_map(read, reads, meta=meta, label="read", enforce_metadata=False)


def partitions_of(frame: dd.DataFrame) -> list[Delayed]:
    """Each partition with a graph of its own, in which steps such as `map_partitions` are fused.

    Those of `to_delayed` share one graph, which Dask culls anew for each: quadratic work.
    """
    shared = frame.to_delayed()
    graph = dict(shared[0].__dask_graph__())
    return [Delayed(each.key, cull(graph, [each.key])[0]) for each in shared]


class _Read:
    """A partition to read. Its token is random, which spares Dask from hashing the piece."""

    def __init__(self, piece: Piece, reading: Reading) -> None:
        self.piece, self.reading, self.token = piece, reading, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def run(self) -> pd.DataFrame:
        return _read(self.piece, self.reading, None)

    def run_sized(self) -> pd.DataFrame:
        frame = _read(self.piece, self.reading, None, _Sized)
        frame.piece_bytes = self.piece.size
        return frame


class _Sized(pd.DataFrame):
    """A partition that states its size, which Dask would add up chunk by chunk under the GIL."""

    piece_bytes = 0


sizeof.register(_Sized, lambda frame: frame.piece_bytes)


class _Skipped(list[BadRow]):
    """Rides in a partition's `attrs`, which pandas would copy row by row at every step."""

    def __deepcopy__(self, memo: Any) -> "_Skipped":
        return self


def _detach(piece: Piece) -> tuple[Delayed | None, Piece]:
    """Take out the Dask partition behind a piece, if any, for Dask to compute as an argument."""
    if isinstance(stored := piece.stored(), MemoryPiece) and isinstance(stored.rows, Delayed):
        return stored.rows, piece.over(replace(stored, rows=None))
    return None, piece


def _attach(piece: Piece, rows: pd.DataFrame | None) -> Piece:
    if rows is not None and isinstance(stored := piece.stored(), MemoryPiece):
        return piece.over(replace(stored, rows=rows))
    return piece


def _read(
    piece: Piece, reading: Reading, rows: pd.DataFrame | None, kind: Any = pd.DataFrame
) -> pd.DataFrame:
    batches = list(_attach(piece, rows).batches(reading))
    frame = _to_pandas(_concat((batch.table for batch in batches), reading), kind)
    if (positions := piece.positions()) is not None:
        frame.index = pd.Index(positions, copy=False)
    if skipped := _Skipped(row for batch in batches for row in batch.skipped):
        frame.attrs["skipped"] = skipped
    return frame


def to_table(partition: pd.DataFrame) -> pa.Table:
    """A partition's own Arrow columns, without a copy."""
    return pa.table({name: series.array.__arrow_array__() for name, series in partition.items()})


def _from_partition(func: Callable[..., Any], number: int, frame: pd.DataFrame, *args: Any) -> Any:
    return func(number, iter([Batch(to_table(frame), list(frame.attrs.get("skipped", ())))]), *args)


def _from_piece(
    func: Callable[..., Any],
    piece: Piece,
    reading: Reading,
    raw: bool,
    number: int,
    rows: pd.DataFrame | None,
    *args: Any,
) -> Any:
    return func(number, _at_least_one(_attach(piece, rows), reading, raw), *args)


def _at_least_one(piece: Piece, reading: Reading, raw: bool) -> Iterator[Batch]:
    empty = True
    for batch in piece.batches(reading, raw):
        empty = False
        yield batch
    if empty and not raw:
        yield Batch(reading.empty(), [])


def _concat(tables: Iterable[pa.Table], reading: Reading) -> pa.Table:
    return pa.concat_tables(list(tables) or [reading.empty()])


def _to_pandas(table: pa.Table, kind: Any = pd.DataFrame) -> pd.DataFrame:
    arrays = map(pd.arrays.ArrowExtensionArray, table.columns)
    return kind(dict(zip(table.column_names, arrays, strict=True)), copy=False)
