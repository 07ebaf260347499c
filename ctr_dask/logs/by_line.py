"""Reading any rows of a log whose rows are lines of local text, whatever is made of those."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.derived.join import Join
from ctr_dask.logs.derived.pieces import DerivedPiece
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.keyed.pieces import KeyedPiece
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.text.lines import IrregularLinesError, LineIndex, LinesPiece

KEYED_BYTES = 16 << 20  # Converting has a cost for each column of each table.
TAIL_LINES = 1 << 16
MOST_BETWEEN = 1 << 18  # Rows left out among those that are kept. One block might get them all.


def texts_of(pieces: Sequence[Piece]) -> list[Piece]:
    """For each piece, the text that has a line for each of its rows, or else the piece itself."""
    stored = (piece.stored() if _join_of(piece) else piece for piece in pieces)
    return [piece.text if isinstance(piece, KeyedPiece) else piece for piece in stored]


@dataclass(frozen=True)
class RowIndex:
    """Finds rows by their positions, and reads them as the piece `like` reads its own.

    Lines from `end` on are no rows, and nor are those `between`: a join leaves them out.
    """

    lines: LineIndex
    like: Piece
    end: int
    between: np.ndarray

    @classmethod
    def of(
        cls,
        lines: LineIndex,
        like: Piece,
        reading: Reading,
        each: Callable[..., Iterable[np.ndarray]],
    ) -> "RowIndex":
        """`each(func, pieces, reading)` gives `func(piece, reading)` for one piece after another.

        Rows that are left out are looked for at the log's end. Any others show when they are read.
        """
        whole = cls(lines, like, lines.n_rows, np.empty(0, np.int64))
        if (join := _join_of(like)) is None or join.window is None:
            return whole
        end, between, stops = 0, [whole.between], range(lines.n_rows, 0, -TAIL_LINES)
        pieces = (whole._of_lines(max(stop - TAIL_LINES, 0), stop) for stop in stops)
        for stop, recent in zip(stops, each(_too_recent, pieces, reading), strict=False):
            first = stop - len(recent)
            if not (end or recent.all()):
                end = first + int(np.flatnonzero(~recent)[-1]) + 1
            if not recent.any():
                break
            between.append(first + np.flatnonzero(recent[: max(end - first, 0)]))
            if sum(map(len, between)) > MOST_BETWEEN:
                raise IrregularLinesError
        if not end:
            raise IrregularLinesError  # The store counts the rows, and says why none is left.
        return cls(lines, like, end, np.concatenate(between[::-1]))

    @property
    def n_rows(self) -> int:
        return self.end - len(self.between)

    def piece(self, ranges: np.ndarray) -> Piece:
        """What reads the rows in these rising (start, stop) ranges."""
        above = self.between - np.arange(len(self.between))
        # A range takes along the lines that are left out just before each of its rows.
        lines = self.lines.piece(ranges + np.searchsorted(above, ranges))
        reader = self._reader(lines)
        if reader is lines:
            return lines
        rows, placed = int(np.diff(ranges).sum()), replace(lines, ranges=ranges)
        return _Placed(size=lines.size, estimated_rows=rows, reader=reader, lines=placed)

    def covering(self, plan: Iterable[np.ndarray]) -> list[Piece]:
        """Pieces with every line: those that read the blocks of `plan`, then the `end`."""
        last, blocks = self.lines.n_rows, map(self.piece, plan)
        rest = (
            self._of_lines(at, min(at + TAIL_LINES, last))
            for at in range(self.end, last, TAIL_LINES)
        )
        return [*(each.reader if isinstance(each, _Placed) else each for each in blocks), *rest]

    def _of_lines(self, start: int, stop: int) -> Piece:
        return self._reader(self.lines.piece(np.array([[start, stop]])))

    def _reader(self, lines: LinesPiece) -> Piece:
        reader: Piece = lines
        size, rows = lines.size, lines.estimated_rows
        if isinstance(stored := self.like.stored(), KeyedPiece):
            reader = _KeyedLines(size=size, estimated_rows=rows, lines=lines, like=stored)
        if isinstance(self.like, DerivedPiece):
            key = self.like.key + hashlib.sha256(lines.ranges.tobytes()).hexdigest()[:16]
            reader = replace(self.like, size=size, estimated_rows=rows, inner=reader, key=key)
        return reader


@dataclass(frozen=True, kw_only=True)
class _Placed(Piece):
    """The rows of `reader`, which must be as many as `lines` has positions for."""

    reader: Piece
    lines: LinesPiece

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        batches = list(self.reader.batches(reading))
        if sum(len(batch.table) for batch in batches) != self.estimated_rows:
            raise IrregularLinesError
        return iter(batches)

    def count(self, most: int, reading: Reading) -> int:
        return self.estimated_rows

    def positions(self) -> np.ndarray:
        return self.lines.positions()


@dataclass(frozen=True, kw_only=True)
class _KeyedLines(Piece):
    lines: LinesPiece
    like: KeyedPiece

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        for file, text in self.lines.texts(KEYED_BYTES):
            try:
                yield replace(self.like, text=replace(self.like.text, file=file)).read(
                    text, reading
                )
            except InputError:  # Only reading in order can name the line, or find all late keys.
                raise IrregularLinesError from None

    def count(self, most: int, reading: Reading) -> int:
        return self.estimated_rows


def _join_of(piece: Piece) -> Join | None:
    derivation = piece.derivation if isinstance(piece, DerivedPiece) else None
    return derivation if isinstance(derivation, Join) else None


def _too_recent(piece: DerivedPiece, reading: Reading) -> np.ndarray:
    join = _join_of(piece)
    assert join and join.time
    times = reading.only(()).adding(*join.time)
    table = pa.concat_tables(batch.table for batch in piece.inner.batches(times))
    if len(table) != piece.estimated_rows:
        raise IrregularLinesError
    return join.too_recent(table)
