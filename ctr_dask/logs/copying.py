"""Reading a log for a job whose output follows it row for row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ctr_dask.logs.frames import Reading
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import BadRow, Batch
from ctr_dask.logs.records import _binary, _line_offsets
from ctr_dask.logs.text import Parser, TextPiece


class _PlacedRow(BadRow):
    """Blank lines and quoted line ends keep a row's line from telling its place in a batch."""

    place: int


class _CopyingParser(Parser):
    def careful(
        self, block: bytes, lines_above: Callable[[], int], limit: int | None, raw: bool
    ) -> Batch:
        if raw and limit is None and (clean := self.strict(block)):
            lines = _binary(block, _line_offsets(block))
            if len(lines) == len(clean.table):
                return clean._replace(raw=self._raw(lines, block))
        batch = super().careful(block, lines_above, limit, raw)
        if raw or not batch.skipped:
            return batch
        skipped = [_PlacedRow(*row) for row in batch.skipped]
        numbers = self.records(block).lines + lines_above() + 1
        for row in skipped:
            row.place = int(np.searchsorted(numbers, row.line))
        return batch._replace(skipped=[*skipped])


class _CopyingPiece(TextPiece):
    def _parser(self, reading: Reading) -> Parser:
        return _CopyingParser(self.file, super()._parser(reading).layout, reading)


def for_copying(log: Log) -> Log:
    """`log`, but clean raw rows cost only one parse, and `kept_rows` works on its batches."""
    pieces = [_CopyingPiece(**vars(p)) if isinstance(p, TextPiece) else p for p in log.pieces]
    return replace(log, pieces=pieces)


def kept_rows(skipped: Sequence[BadRow], total: int, above: int) -> np.ndarray:
    """Which of a batch's `total` rows were not skipped. `above` rows precede it in its table."""
    kept = np.ones(total, bool)
    kept[[getattr(row, "place", row.line - 1 - above) for row in skipped]] = False
    return kept


def narrowed(reading: Reading, names: Iterable[str]) -> Reading:
    """The same way of reading, for only the named columns."""
    wanted, columns = set(names), reading.schema.columns
    places = [place for place, column in enumerate(columns) if column.name in wanted]
    schema = replace(reading.schema, columns=tuple(columns[place] for place in places))
    return replace(reading, schema=schema, sources=tuple(reading.sources[p] for p in places))
