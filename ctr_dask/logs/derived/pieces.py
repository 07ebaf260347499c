"""Pieces whose rows are worked out from those of another piece."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import pyarrow as pa

from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import Batch, Piece

OWN, COPIED = "\0own ", "\0copied "  # No log's column has a name that starts so.


class Derivation(Protocol):
    """How rows as they are stored become impressions. Its `repr` is part of a fingerprint."""

    def reading(self, wanted: Reading) -> Reading:
        """How to read the stored rows, for `rows` to give the `wanted` columns."""

    def rows(self, table: pa.Table, tally: list[object]) -> Iterator[pa.Table]:
        """The impressions, in one or more tables. What is to be reported is added to `tally`."""

    def copies(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        """The columns to add or replace when such rows are written out as a log."""

    def finish(self, piece: str, tally: list[object]) -> None:
        """Keep the `tally` of all rows of a piece."""


@dataclass(frozen=True, kw_only=True)
class DerivedPiece(Piece):
    """The impressions of `inner`. To copy rows, its columns are read as in `copying`."""

    inner: Piece
    derivation: Derivation
    copying: Reading
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def origin(self) -> File | None:
        return self.inner.origin

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        stored, tally, left = self.derivation.reading(reading), list[object](), self.limit
        names = [column.name for column in reading.schema.columns]
        copied = [column.name for column in self.copying.schema.columns]
        pairs = zip(self.copying.schema.columns, self.copying.sources, strict=True)
        for column, source in pairs if raw else ():
            stored = stored.adding(replace(column, name=COPIED + column.name), source)
        for batch in self.inner.batches(stored):
            skipped = batch.skipped
            for table in self.derivation.rows(batch.table, tally):
                table, copies = table[:left], None
                if raw:
                    texts = {name: table[COPIED + name] for name in copied}
                    copies = pa.table(texts | self.derivation.copies(table))
                yield Batch(table.select(names), skipped, copies, batch.offset)
                skipped = []
                if (left := left and left - len(table)) == 0:
                    return
        self.derivation.finish(self.key, tally)

    def count(self, most: int, reading: Reading) -> int:
        return sum(
            len(batch.table) + len(batch.skipped) for batch in self.batches(reading.only(()))
        )

    def identity(self) -> tuple[object, ...] | None:
        own = self.inner.identity()
        return own and (*own, self.inner.limit, repr(self.derivation))

    def top(self, rows: int) -> Self | None:
        top = self.inner.top(rows)
        return replace(self, inner=top, key="top") if top else None

    def stored(self) -> Piece:
        return self.inner

    def over(self, stored: Piece) -> Piece:
        return replace(self, inner=stored)

    def windows(self) -> list[Piece]:
        return [replace(self, inner=window) for window in self.inner.windows()]
