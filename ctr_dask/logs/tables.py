"""Pieces of logs that have types of their own: Parquet files and tables in memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading, check_distinct, to_arrow
from ctr_dask.logs.pieces import TEXT_KEPT, BadRow, Batch, Piece, without

CELL_BYTES = 8  # A guess at a decoded cell: dictionary pages say little about it.


def typed_batch(
    table: pa.Table, reading: Reading, where: str, before: int, done: int, raw: bool
) -> Batch:
    """Convert `table`, which follows `done` rows of a piece that has `before` above it."""
    typed, faults = reading.convert(table, where)
    texts = {row: str(table[row:][:1].to_pylist()[0])[:TEXT_KEPT] for row in sorted(faults)}
    skipped = [
        BadRow(where, before + done + row + 1, faults[row], text, done + row)
        for row, text in texts.items()
    ]
    if skipped and not reading.skip:
        raise skipped[0].error("row")
    return Batch(without(typed, faults), skipped, without(table, faults) if raw else None)


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(Piece):
    """Some row groups of a file, or all. `before` rows lie above them; `start` are passed over."""

    file: File
    batch_rows: int
    groups: tuple[int, ...] | None = None
    before: int = 0
    start: int = 0

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        with self.file.open() as stream:
            parquet = pq.ParquetFile(stream)
            names = parquet.schema_arrow.names
            found = reading.locate([*names, *dict(self.file.folders)], self.file.name)
            wanted = None if raw else [name for name in names if name in found] or names[:1]
            done = 0
            for rows in parquet.iter_batches(
                self.batch_rows, self.groups, wanted, use_threads=False
            ):
                first = max(self.start - done, 0)
                last = len(rows) if self.limit is None else self.limit - done
                if first < len(rows):
                    table = self.file.with_folders(pa.Table.from_batches([rows[first:last]]))
                    place = self.file.name, self.before, done + first
                    batch = typed_batch(table, reading, *place, raw)
                    if batch.raw is not None:
                        kept = dict.fromkeys([*names, *self.file.own_folders])
                        batch = batch._replace(raw=batch.raw.select(list(kept)))
                    yield batch
                done += len(rows)
                if self.limit is not None and done >= self.limit:
                    return

    def count(self, most: int, reading: Reading) -> int:
        return self.estimated_rows if self.groups else footer(self.file).num_rows

    def identity(self) -> tuple[object, ...]:
        return self.file.version, self.file.size, self.groups, self.batch_rows

    def windows(self) -> list[Self]:
        if not self.streamed:
            return [self]
        rows, step = self.limit or self.estimated_rows, self.batch_rows
        return [replace(self, start=at, limit=min(at + step, rows)) for at in range(0, rows, step)]


def footer(file: File) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)


def parquet_pieces(files: list[File], blocksize: int) -> tuple[list[Piece], pa.Schema]:
    """The files' pieces, and the first file's columns."""
    first = footer(files[0])
    schema = first.schema.to_arrow_schema()
    check_distinct(schema.names, files[0].name)
    batch_rows = max(blocksize // (CELL_BYTES * max(first.num_columns, 1)), 1)

    def cut(file: File) -> list[Piece]:
        if file.size > blocksize // 32:
            return _cut_by_groups(file, blocksize)
        # Small enough to be one piece whatever it holds, so its footer can wait for the worker.
        rows = file.size * first.num_rows // files[0].size or file.size // 100
        return [ParquetPiece(size=file.size, estimated_rows=rows, file=file, batch_rows=batch_rows)]

    with ThreadPoolExecutor(8) as pool:
        return list(chain.from_iterable(pool.map(cut, files))), schema


def _cut_by_groups(file: File, blocksize: int) -> list[Piece]:
    metadata = footer(file)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    stored = sum(group.total_byte_size for group in groups) // max(metadata.num_rows, 1)
    batch_rows = max(blocksize // max(CELL_BYTES * metadata.num_columns, stored, 1), 1)
    pieces: list[Piece] = []
    run: list[int] = []
    before = rows = 0
    for number, group in enumerate(groups):
        run.append(number)
        rows += group.num_rows
        if rows and (number + 1 == len(groups) or rows + groups[number + 1].num_rows > batch_rows):
            piece = ParquetPiece(
                size=file.size * rows // metadata.num_rows,
                estimated_rows=rows,
                streamed=rows > batch_rows,
                file=file,
                batch_rows=batch_rows,
                groups=tuple(run),
                before=before,
            )
            pieces.append(piece)
            run, before, rows = [], before + rows, 0
    return pieces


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
    rows = (piece.rows for piece in pieces if isinstance(piece, MemoryPiece))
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


def table_pieces(table: pa.Table, where: str, blocksize: int) -> list[Piece]:
    step = max(blocksize * len(table) // max(table.nbytes, 1), 1)
    parts = {at: table.slice(at, step) for at in range(0, len(table), step)}
    return [
        MemoryPiece(
            size=part.nbytes, estimated_rows=len(part), rows=Slice(part), where=where, before=at
        )
        for at, part in parts.items()
    ]
