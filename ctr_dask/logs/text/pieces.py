"""Cutting text files into blocks of whole records."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import IO, Any, Self

import psutil

from ctr_dask.errors import InputError
from ctr_dask.logs.files import File, forget
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.text.layout import TOP_BYTES, Layout, open_text, read_top
from ctr_dask.logs.text.parser import ARROW_BLOCK, Parser, too_long
from ctr_dask.logs.text.records import LINE_END, MAX_LINE, count_lines
from ctr_dask.logs.windows import windows_of

LOOK_AHEAD = 2**16
COMPRESSION = 3  # roughly, for logs


@dataclass(frozen=True, kw_only=True)
class TextPiece(Piece):
    """The records that start between two offsets of a file as stored.

    A `passing` log is too large to be worth the system's cache, which the store needs more.
    """

    file: File
    layout: Layout
    own_layout: bool
    start: int
    stop: int
    blocksize: int
    passing: bool = False

    @property
    def origin(self) -> File | None:
        return self.file

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        parser = self._parser(reading)
        if raw and parser.layout.names != self.layout.names:
            raise InputError(
                f"{self.file.name} has other columns than the first file, or another order, so "
                "their rows cannot share a file. Split the files one at a time."
            )
        left, done = self.limit, 0
        # Closed here and not by the collector, as closing finds out whether the file changed.
        with closing(self.blocks(parser.layout)) as blocks:
            for block, lines_above, offset in blocks:
                batch = parser.strict(block, raw) if left is None else None
                batch = batch or parser.careful(block, lines_above, left, done, raw)
                del block
                done += len(batch.table) + len(batch.skipped)
                left = left and left - len(batch.table) - len(batch.skipped)
                yield batch._replace(offset=offset)
                if left == 0:
                    return

    def count(self, most: int, reading: Reading) -> int:
        parser, rows = self._parser(reading), 0
        with closing(self.blocks(parser.layout)) as blocks:
            for block, _, _ in blocks:
                if (rows := rows + len(parser.records(block))) >= most:
                    break
        return rows

    def identity(self) -> tuple[object, ...]:
        return self.file.version, self.file.size, self.start, self.stop, self.blocksize

    def top(self, rows: int) -> Self | None:
        if self.start:
            return None
        return replace(self, streamed=True, stop=self.file.size, blocksize=4 * TOP_BYTES)

    def windows(self) -> list[Piece]:
        return windows_of(self, self.file, self.file.size, self.window_bytes)

    @property
    def window_bytes(self) -> int:
        return max(self.blocksize, LOOK_AHEAD)

    def file_layout(self) -> Layout:
        return self.layout if self.own_layout else self.layout.of(self.file)

    def _parser(self, reading: Reading) -> Parser:
        return Parser(self.file, self.file_layout(), reading)

    def blocks(self, layout: Layout) -> Generator[tuple[bytes, Callable[[], int], int]]:
        """Whole records, a way to count the lines above them, and their offset in the file."""
        if self.streamed:
            yield from self._stream(layout)
            return
        with self.file.open() as stream:
            start, stop = (self._boundary(stream, at, layout) for at in (self.start, self.stop))
            stream.seek(start)
            block = stream.read(max(stop - start, 0))
            if stop == self.file.size and block[-1:] not in b"\r\n":
                block += stream.readline(MAX_LINE)  # The log's writer may since have ended the row.
            if self.passing:
                forget(stream, start, stop)
            opened = _open_record(block, layout) if stop < self.file.size else None
            if opened is not None:
                rest = block[opened:] + stream.read(MAX_LINE)
                # If the quote never closes, this is just a bad row.
                if layout.dialect.record().match(rest):
                    raise InputError(
                        f"{self.file.name}, line {self._lines_above(start + opened) + 1}: a quoted "
                        "cell holds line ends. If it should, --set input.multiline=true; if "
                        "quotes are ordinary text here, --set input.quotes=false."
                    )
        yield block, partial(self._lines_above, start), start

    def _boundary(self, stream: IO[bytes], offset: int, layout: Layout) -> int:
        """A record's start at or after `offset`. Neighbouring pieces find the same one."""
        if offset <= len(layout.top):
            return len(layout.top)
        if offset >= self.file.size:
            return self.file.size
        for reach in (LOOK_AHEAD, MAX_LINE + 2):
            stream.seek(offset - 1)
            ahead = stream.read(reach)
            end = LINE_END.search(ahead)
            if end and end.end() < len(ahead):
                break
        else:
            if len(ahead) < reach:
                return self.file.size
            raise too_long(self.file, self._lines_above(offset) + 1)
        offset += end.end() - 1
        if not layout.dialect.quotes:
            return offset
        # This line may continue a quoted cell, so pass on to one that starts a full record.
        stream.seek(offset)
        ahead = stream.read(LOOK_AHEAD)
        last = offset + len(ahead) >= self.file.size
        if not last:
            ahead = ahead[: ahead.rfind(b"\n") + 1]
        record = layout.dialect.record(len(layout.names))
        starts = chain([0], (end.end() for end in LINE_END.finditer(ahead)))
        return offset + next((at for at in starts if record.match(ahead, at)), len(ahead) * last)

    def _lines_above(self, offset: int) -> int:
        known = _LINES_ABOVE.setdefault((self.file.version, self.file.size), {0: 0})
        at = max(place for place in list(known) if place <= offset)
        lines, last = known[at], b""
        with self.file.open() as stream:
            stream.seek(at)
            while at < offset and (chunk := stream.read(min(offset - at, 4 * ARROW_BLOCK))):
                lines += count_lines(chunk) - (last == b"\r" and chunk[:1] == b"\n")
                at, last = at + len(chunk), chunk[-1:]
        if last != b"\r":
            known[offset] = lines
        return lines

    def _stream(self, layout: Layout) -> Iterator[tuple[bytes, Callable[[], int], int]]:
        with (
            open_text(self.file, layout.encoding, self.blocksize // 4) as (stream, stored),
            ThreadPoolExecutor(1) as pool,
        ):

            def unpack(rest: bytes, lines: int) -> tuple[bytes, bytes | None, int, int]:
                """A block, the text after it (None at the end), the lines so far, the offset."""
                if len(rest) > 2 * MAX_LINE:
                    raise too_long(self.file, lines + 1)
                more = stream.read(max(self.blocksize, len(rest)))
                text = rest + more
                end = layout.dialect.whole(text) if more else len(text)
                block, offset = text[:end], min(stored.tell(), self.file.size - 1)
                return block, text[end:] if more else None, lines + count_lines(block), offset

            stream.read(len(layout.top))
            above, at = count_lines(layout.top), 0
            coming: Future[Any] | None = pool.submit(unpack, b"", above)
            while coming:
                block, rest, lines, offset = coming.result()
                # Unpacking takes as long as parsing, so the next block's goes on meanwhile.
                coming = None if rest is None else pool.submit(unpack, rest, lines)
                if block:
                    yield block, partial(int, above), at
                above, at = lines, offset


# Line counts already made in this process, or skipping rows would read a file once per piece.
_LINES_ABOVE: dict[tuple[str, int], dict[int, int]] = {}


def _open_record(block: bytes, layout: Layout) -> int | None:
    """Where the record starts that the last quote of `block` leaves open, if it does."""
    dialect = layout.dialect
    if not dialect.quotes or (quote := block.rfind(b'"')) < 0:
        return None
    if dialect.record(len(layout.names)).match(block, block.rfind(b"\n", 0, quote) + 1):
        return None
    whole = dialect.whole(block + b" ")
    return whole if whole < len(block) else None


def text_pieces(files: list[File], first: File, layout: Layout, blocksize: int) -> list[Piece]:
    """Cut `files` up. `layout` is that of `first`."""
    top = read_top(first, layout.encoding, TOP_BYTES // 4)
    row_bytes = len(top) / max(count_lines(top), 1)
    pieces: list[Piece] = []
    passing = sum(file.size for file in files) > psutil.virtual_memory().total // 4
    for file in files:
        streamed = bool(file.codec) or layout.multiline or layout.encoding != "utf-8"
        step = file.size if streamed else blocksize
        for start in range(0, file.size, step):
            size = min(step, file.size - start)
            piece = TextPiece(
                size=size,
                estimated_rows=round(size * (COMPRESSION if file.codec else 1) / row_bytes),
                streamed=streamed,
                file=file,
                layout=layout,
                own_layout=file is first,
                start=start,
                stop=start + size,
                blocksize=blocksize,
                passing=passing,
            )
            pieces.append(piece)
    return pieces
