"""Reading any rows of local plain text, through an index of where its lines end."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import IO, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctr_dask.common.jit import kernel
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.text.layout import Layout
from ctr_dask.logs.text.parser import Parser
from ctr_dask.logs.text.pieces import TextPiece
from ctr_dask.logs.text.records import MAX_LINE

PAGE = 4096  # Line feeds are counted for each so many bytes.
READ_BYTES = 1 << 19  # Text is still in the processor's cache when it is counted or parsed,
PARSE_BYTES = 4 << 20  # and each call of the parser has a cost of its own to spread.
TASK_BYTES = 1 << 28
FEED, RETURN = b"\n\r"


class IrregularLinesError(Exception):
    """Not every line is one row, so rows cannot be found by counting lines."""


@dataclass(frozen=True)
class LineCounts:
    """The line feeds in each page of some of a file, but not those after its last row."""

    file: File
    layout: Layout
    feeds: np.ndarray

    @classmethod
    def of(cls, piece: TextPiece, start: int) -> Self:
        """Count `TASK_BYTES` of the piece's file, from `start` on."""
        # Arrow aligns its buffers. Some processors copy to an unaligned one four times slower.
        file, text = piece.file, np.frombuffer(pa.allocate_buffer(READ_BYTES + 1), np.uint8)
        with file.open() as stream:
            tail = os.pread(stream.fileno(), PAGE, max(file.size - PAGE, 0))[: file.size]
            end = file.size - len(tail) + len(tail.rstrip(b"\r\n"))
            stop = min(start + TASK_BYTES, end)
            feeds = np.empty(-(-max(stop - start, 0) // PAGE), np.uint16)
            for at in range(start, stop, READ_BYTES):
                size = min(READ_BYTES, stop - at)
                os.preadv(stream.fileno(), [text[: size + 1].data], at)
                if not _count(text[: size + 1], feeds[(at - start) // PAGE :]):
                    raise IrregularLinesError
        return cls(file, piece.file_layout(), feeds)


@kernel
def _count(text: np.ndarray, feeds: np.ndarray) -> bool:
    """Count the feeds before the last byte. False if a line is blank or ends in a return alone."""
    u8, odd = np.uint8, np.uint8(0)
    for page in range((len(text) + PAGE - 2) // PAGE):
        here, following = text[page * PAGE : -1][:PAGE], text[page * PAGE + 1 :]
        count = np.uint16(0)
        for at in range(np.uint64(len(here))):
            feed, next_feed = u8(here[at] == FEED), u8(following[at] == FEED)
            blank = u8(feed & (next_feed | u8(following[at] == RETURN)))
            odd = u8(odd | blank | u8(u8(here[at] == RETURN) > next_feed))
            count = np.uint16(count + feed)
        feeds[page] = count
    return not odd


class Stretch(NamedTuple):
    """So many `rows` of a file from `line` on, counted from 0, and where they start and end.

    Each end lies after a number of feeds from the start of a page. Page -1 stands for
    the end of the file.
    """

    file: int
    line: int
    rows: int
    first_page: int
    first_feeds: int
    last_page: int
    last_feeds: int


class LineIndex:
    """Finds rows, by their positions in the log, to the page."""

    def __init__(self, counts: Iterable[LineCounts]) -> None:
        self.files: list[tuple[File, Layout]] = []
        self._above: list[np.ndarray] = []  # For each file and page, the feeds before it.
        lines, self._tops = [], []
        for file, group in groupby(counts, key=lambda each: each.file):
            parts = list(group)
            feeds, layout = np.concatenate([[0], *(part.feeds for part in parts)]), parts[0].layout
            self.files.append((file, layout))
            self._above.append(np.cumsum(feeds, out=feeds))
            self._tops.append(layout.top.count(b"\n"))
            unended = len(feeds) > 1 and file.size > len(layout.top)
            lines.append(max(int(feeds[-1]) + unended - self._tops[-1], 0))
        self._firsts = np.cumsum([0, *lines])
        self.n_rows = int(self._firsts[-1])

    def piece(self, ranges: np.ndarray) -> "LinesPiece":
        """What reads the rows in these rising (start, stop) ranges."""
        firsts, parts = self._firsts, []
        ends = np.searchsorted(firsts, ranges - [0, 1], "right") - 1
        touched = sorted({n for a, b in np.unique(ends, axis=0).tolist() for n in range(a, b + 1)})
        for number in (n for n in touched if 0 <= n < len(self.files)):
            lines = ranges.clip(firsts[number], firsts[number + 1]) - firsts[number]
            lines = lines[lines[:, 0] < lines[:, 1]] + self._tops[number]
            above = self._above[number]
            pages = np.maximum(np.searchsorted(above, lines) - 1, 0)
            places = np.stack([pages, lines - above[pages]], axis=-1).reshape(-1, 4)
            places[lines[:, 1] > above[-1], 2] = -1
            parts.append(
                np.column_stack([np.full(len(lines), number), lines[:, 0], np.diff(lines), places])
            )
        stretches = np.concatenate(parts) if parts else np.empty((0, 7), np.int64)
        files = {number: self.files[number] for number in np.unique(stretches[:, 0]).tolist()}
        rows = int(stretches[:, 2].sum())
        size = rows * sum(file.size for file, _ in self.files) // max(self.n_rows, 1)
        return LinesPiece(
            size=size, estimated_rows=rows, files=files, stretches=stretches, ranges=ranges
        )


@dataclass(frozen=True, kw_only=True)
class LinesPiece(Piece):
    """Rows from all over a log. Each row of `stretches` is a `Stretch`."""

    files: dict[int, tuple[File, Layout]]
    stretches: np.ndarray
    ranges: np.ndarray

    def positions(self) -> np.ndarray:
        sizes = np.diff(self.ranges)[:, 0]
        return np.arange(sizes.sum()) + np.repeat(self.ranges[:, 1] - np.cumsum(sizes), sizes)

    def count(self, most: int, reading: Reading) -> int:
        return self.estimated_rows

    def texts(self, size: int) -> Iterator[tuple[File, bytes]]:
        """The lines, about `size` bytes of one file at a time."""
        for file, layout, own in self._by_file():
            yield from ((file, text) for text in _texts(file, layout, own, size))

    def _by_file(self) -> Iterator[tuple[File, Layout, list[Stretch]]]:
        stretches = map(Stretch._make, self.stretches.tolist())
        for number, group in groupby(stretches, key=lambda stretch: stretch.file):
            yield *self.files[number], list(group)

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        by_file = [(Parser(file, layout, reading), own) for file, layout, own in self._by_file()]
        tables: list[Any] = []
        for parser, own in by_file:
            cleaned = map(parser.clean, _texts(parser.file, parser.layout, own, PARSE_BYTES))
            tables += (t if t is None else parser.file.with_folders(t) for t in cleaned)
        if None not in tables:
            # Converting has a cost for each table, so alike files are converted together.
            alike = (pa.concat_tables(group) for _, group in groupby(tables, lambda t: t.schema))
            typed = [reading.convert(table, "") for table in alike]
            if not any(bad for _, bad in typed) and sum(map(len, tables)) == self.estimated_rows:
                yield from (Batch(table, []) for table, _ in typed)
                return
        # Something needs mending or is wrong, and only a stretch by itself can name the line.
        for parser, own in by_file:
            with parser.file.open() as stream:
                mended = [_read_carefully(parser, stream, stretch) for stretch in own]
            yield Batch(pa.concat_tables(mended), [])


def _texts(file: File, layout: Layout, stretches: list[Stretch], size: int) -> Iterator[bytes]:
    """A few stretches at a time, as one text."""
    with file.open() as stream:
        handle, spans = stream.fileno(), [_span(file, layout, stream, each) for each in stretches]
        for start, stop in spans if hasattr(os, "posix_fadvise") else ():
            # The disk fetches them while the first are parsed, and does not guess at more.
            os.posix_fadvise(handle, start, stop - start, os.POSIX_FADV_WILLNEED)
        turns = np.cumsum(np.diff(spans)) // size
        for some in np.split(np.array(spans), np.flatnonzero(np.diff(turns)) + 1):
            text: Any = bytearray(int(np.diff(some).sum()))
            at = 0
            for start, stop in some.tolist():
                at += os.preadv(handle, [memoryview(text)[at : at + stop - start]], start)
            yield text


def _read_carefully(parser: Parser, stream: IO[bytes], stretch: Stretch) -> pa.Table:
    start, stop = _span(parser.file, parser.layout, stream, stretch)
    text = os.pread(stream.fileno(), stop - start, start)
    if b'"' in text and parser.dialect.split(text).unclosed.any():
        raise IrregularLinesError  # The quote may close outside this stretch.
    batch = parser.strict(text, False) or parser.careful(text, lambda: stretch.line, None, 0, False)
    if len(batch.table) != stretch.rows:
        raise IrregularLinesError
    return batch.table


def _span(file: File, layout: Layout, stream: IO[bytes], stretch: Stretch) -> tuple[int, int]:
    """The stretch's first byte, and the one after its last."""

    def after(page: int, feeds: int) -> int:
        text = os.pread(stream.fileno(), PAGE, page * PAGE)
        return page * PAGE + len(text) - len(text.split(b"\n", feeds)[-1])

    size = file.size
    start = max(after(stretch.first_page, stretch.first_feeds), len(layout.top))
    if stretch.last_page >= 0:
        return start, after(stretch.last_page, stretch.last_feeds)
    stream.seek(size - 1)  # The log's writer may since have ended the last row.
    return start, size - 1 + len(stream.readline(MAX_LINE))


def counting_tasks(pieces: Sequence[Piece]) -> list[tuple[TextPiece, int]]:
    """The arguments of each `LineCounts.of`; none unless these are whole local files of text."""
    texts = [piece for piece in pieces if isinstance(piece, TextPiece)]
    plain = all(p.file.local and not p.streamed and p.limit is None for p in texts)
    if len(texts) < len(pieces) or not plain or not hasattr(os, "preadv"):
        return []
    firsts = (piece for piece in texts if not piece.start)
    return [(piece, at) for piece in firsts for at in range(0, piece.file.size, TASK_BYTES)]
