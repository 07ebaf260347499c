"""Logs in memory, and converting rows that have types of their own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from ctr_dask.logs.frames import Reading, to_arrow
from ctr_dask.logs.nested import flattened, without_views
from ctr_dask.logs.pieces import TEXT_KEPT, BadRow, Batch, Piece, without
from ctr_dask.logs.source import Source, typed_source


def typed_batch(
    table: pa.Table, reading: Reading, where: str, before: int, done: int, raw: bool
) -> Batch:
    """Convert `table`, which follows `done` rows of a piece that has `before` above it."""
    table = table.cast(schema) if (schema := without_views(table.schema)) != table.schema else table
    typed, faults = reading.convert(flattened(table), where)
    rows = sorted(faults)
    if rows and not reading.skip:
        raise faults[rows[0]].error(f"{where}, row {before + done + rows[0] + 1}")
    skipped = []
    for row in rows:
        text, fault = str(table[row:][:1].to_pylist()[0])[:TEXT_KEPT], faults[row]
        line = before + done + row + 1
        skipped.append(BadRow(where, line, fault.cause, text, done + row, fault.click))
    return Batch(without(typed, faults), skipped, without(table, faults) if raw else None)


class Slice:
    """Rows of a table. Pickled as they stand, they would take the whole table's buffers along."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __reduce__(self) -> tuple[Any, ...]:
        if id(self) in _LENT:
            return _borrow, (id(self),)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _receive, (sink.getvalue(),)


_LENT: dict[int, Slice] = {}


def _borrow(key: int) -> Slice:
    return _LENT[key]


def _receive(stream: pa.Buffer) -> Slice:
    return Slice(pa.ipc.open_stream(stream).read_all())


@contextmanager
def lent(pieces: Iterable[Piece]) -> Iterator[None]:
    """While tasks run in this very process, they get rows in memory by reference, not copied."""
    stored = (piece.stored() for piece in pieces)
    rows = (piece.rows for piece in stored if isinstance(piece, MemoryPiece))
    slices = {id(each): each for each in rows if isinstance(each, Slice)}
    _LENT.update(slices)
    try:
        yield
    finally:
        for key in slices:
            del _LENT[key]


@dataclass(frozen=True, kw_only=True)
class MemoryPiece(Piece):
    """Rows of a table, or a Dask DataFrame's partition: a Delayed until a task fills it in."""

    rows: Any = field(repr=False, compare=False)
    where: str
    before: int = 0

    def table(self) -> pa.Table:
        if isinstance(self.rows, Slice):
            return self.rows.table
        return to_arrow(self.rows.compute() if hasattr(type(self.rows), "dask") else self.rows)

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        yield typed_batch(self.table()[: self.limit], reading, self.where, self.before, 0, raw)

    def count(self, most: int, reading: Reading) -> int:
        return len(self.table())


def open_dask_frame(frame: dd.DataFrame) -> Source:
    where = "The Dask DataFrame"
    parts = [
        MemoryPiece(size=0, estimated_rows=0, rows=part, where=f"{where}'s partition {number}")
        for number, part in enumerate(frame.to_delayed())
    ]
    # Only real rows show what an object column holds, and how large partitions are.
    first = parts[0].table()
    pieces: list[Piece] = [replace(p, size=first.nbytes, estimated_rows=len(first)) for p in parts]
    return typed_source(where, pieces, first.schema, frame=True)


def open_table(data: Any, blocksize: int) -> Source:
    table, where = to_arrow(data), "The table"
    step = max(blocksize * len(table) // max(table.nbytes, 1), 1)
    parts = {at: table.slice(at, step) for at in range(0, len(table), step)}
    pieces: list[Piece] = [
        MemoryPiece(
            size=part.nbytes, estimated_rows=len(part), rows=Slice(part), where=where, before=at
        )
        for at, part in parts.items()
    ]
    return typed_source(where, pieces, table.schema, frame=True)
