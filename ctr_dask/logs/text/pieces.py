"""Reading text in blocks. A clean block costs one Arrow parse; others are looked at by record."""

import codecs
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import IO, Any, Self

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ctr_dask.errors import InputError
from ctr_dask.logs.files import File, forget
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import TEXT_KEPT, BadRow, Batch, Piece, without
from ctr_dask.logs.text.layout import TOP_BYTES, Layout, open_text, read_top
from ctr_dask.logs.text.records import LINE_END, MAX_LINE, TOO_LONG, Records, count_lines, lines_of

ARROW_BLOCK = 2**20  # Larger blocks fall out of the processor's cache.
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

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        parser = self._parser(reading)
        if raw and parser.layout.names != self.layout.names:
            raise InputError(
                f"{self.file.name} has other columns than the first file, or another order, so "
                "their rows cannot share a file. Split the files one at a time."
            )
        left, done = self.limit, 0
        for block, lines_above, wanted in self._blocks(parser.layout):
            if not wanted:
                left = left and max(left - len(parser.records(block)), 0)
            else:
                batch = parser.strict(block, raw) if left is None else None
                batch = batch or parser.careful(block, lines_above, left, done, raw)
                del block
                done += len(batch.table) + len(batch.skipped)
                left = left and left - len(batch.table) - len(batch.skipped)
                yield batch
            if left == 0:
                return

    def count(self, most: int, reading: Reading) -> int:
        parser, rows = self._parser(reading), 0
        for block, _, _ in self._blocks(parser.layout):
            if (rows := rows + len(parser.records(block))) >= most:
                break
        return rows

    def identity(self) -> tuple[object, ...]:
        return self.file.version, self.file.size, self.start, self.stop, self.blocksize

    def windows(self) -> list[Self]:
        if not self.streamed:
            return [self]
        step = max(self.blocksize, LOOK_AHEAD)
        return [replace(self, start=at, stop=at + step) for at in range(0, self.file.size, step)]

    def _parser(self, reading: Reading) -> "Parser":
        layout = self.layout if self.own_layout else self.layout.of(self.file)
        return Parser(self.file, layout, reading)

    def _blocks(self, layout: Layout) -> Iterator[tuple[bytes, Callable[[], int], bool]]:
        """Whole records, a way to count the lines above them, and whether they are ours."""
        if self.streamed:
            yield from self._stream(layout)
            return
        with self.file.open() as stream:
            start, stop = (self._boundary(stream, at, layout) for at in (self.start, self.stop))
            stream.seek(start)
            block = stream.read(max(stop - start, 0))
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
        yield block, partial(self._lines_above, start), True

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
            raise _too_long(self.file, self._lines_above(offset) + 1)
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

    def _stream(self, layout: Layout) -> Iterator[tuple[bytes, Callable[[], int], bool]]:
        with (
            open_text(self.file, layout.encoding) as (stream, stored),
            ThreadPoolExecutor(1) as pool,
        ):

            def unpack(rest: bytes, lines: int) -> tuple[bytes, bytes | None, int, int]:
                """A block, the text after it (None at the end), the lines so far, the offset."""
                if len(rest) > 2 * MAX_LINE:
                    raise _too_long(self.file, lines + 1)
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
                last = rest is None or offset >= self.stop
                coming = None if last else pool.submit(unpack, rest, lines)
                if block:
                    yield block, partial(int, above), at >= self.start
                above, at = lines, offset


# Line counts already made in this process, or skipping rows would read a file once per piece.
_LINES_ABOVE: dict[tuple[str, int], dict[int, int]] = {}


def _too_long(file: File, line: int) -> InputError:
    return InputError(f"{file.name}: line {line} {TOO_LONG}. Check the file's line ends.")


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


class Parser:
    """Turns blocks of one file into batches."""

    def __init__(self, file: File, layout: Layout, reading: Reading) -> None:
        self.file, self.layout, self.reading = file, layout, reading
        self.dialect = layout.dialect
        found = reading.locate([*layout.names, *dict(file.folders)], file.name)
        self.roles = {
            name: column.role
            for name, column in zip(found, reading.schema.columns, strict=True)
            if name in layout.names
        } or {layout.names[0]: "ignored"}

    def strict(self, block: bytes, raw: bool) -> Batch | None:
        """The rows of a block that needs no mending; None for any other."""
        if self.dialect.spaces or self._cut_off(block):
            return None
        quoted = self.dialect.quotes and b'"' in block
        if not (block.isascii() or _is_utf8(block)):
            return None
        table = self._parse_typed(block, quoted)
        if table is None:
            return None
        if quoted:
            # Arrow lets an unclosed quote swallow the lines after it without complaint.
            feeds = np.count_nonzero(np.frombuffer(block, np.uint8) == 10)
            last = block[block.rfind(b"\n", 0, -1) + 1 :]
            if len(table) != feeds + (block[-1] != 10) or self.dialect.split(last).unclosed.any():
                return None
        typed, faults = self.reading.convert(self.file.with_folders(table), self.file.name)
        if faults or not raw:
            return None if faults else Batch(typed, [])
        lines = lines_of(block)
        return Batch(typed, [], self._raw(lines, block)) if len(lines) == len(typed) else None

    def records(self, block: bytes) -> Records:
        """The records of a block, less a spreadsheet's empty rows where a label is expected."""
        records = self.dialect.split(block)
        if self.reading.schema.label:
            blank = pc.match_substring_regex(records.text, rf"^[\s{self.dialect.mark}]*$")
            if pc.any(blank).as_py():
                records = records[~blank.to_numpy(zero_copy_only=False)]
        return records

    def careful(
        self, block: bytes, lines_above: Callable[[], int], limit: int | None, done: int, raw: bool
    ) -> Batch:
        """The first `limit` rows of any block, with the line and cause of each bad one.

        `done` rows of the piece come before the block.
        """
        above = cache(lines_above)
        everything = self.records(block)
        records = everything[:limit]
        lengths = pc.binary_length(records.text).to_numpy()
        if lengths.max(initial=0) > MAX_LINE:
            raise _too_long(self.file, above() + records.lines[lengths.argmax()] + 1)
        widths = self.dialect.widths(records.text)
        faults = self._malformed(records, widths, block)
        if 0 < len(records) == len(everything) and (cause := self._cut_off(block)):
            faults[len(records) - 1] = cause

        sound = np.delete(np.arange(len(records)), list(faults))
        mended = self._mend(without(records.text, faults), widths[sound])
        table = self._parse_typed(mended, self.dialect.quotes)
        # Bad cells are described from their text, so they need the second attempt too.
        for attempt in (table, None):
            table = self._parse(mended, self.dialect.quotes, False) if attempt is None else attempt
            typed, bad = self.reading.convert(self.file.with_folders(table), self.file.name)
            if not bad or attempt is None:
                break
        faults |= {int(sound[row]): cause for row, cause in bad.items()}

        skipped = []
        for row in sorted(faults):
            text = records.text[row].as_py()[:TEXT_KEPT].decode(errors="replace").rstrip("\r\n")
            line = above() + int(records.lines[row]) + 1
            skipped.append(BadRow(self.file.name, line, faults[row], text, done + int(row)))
            if not self.reading.skip:
                raise skipped[0].error()
        kept = self._raw(without(records.text, faults), block) if raw else None
        return Batch(without(typed, bad), skipped, kept)

    def _malformed(self, records: Records, widths: np.ndarray, block: bytes) -> dict[int, str]:
        width, faults = len(self.layout.names), {}
        for row in np.flatnonzero(widths > width if self.layout.padded else widths != width):
            faults[int(row)] = f"expected {width} cells, found {widths[row]}"
            if records.lines[row] == 0 == len(self.layout.top) and widths[row] == 1:
                faults[int(row)] += " (--set input.skip_lines=N passes over a title)"
            elif widths[row] < width:
                faults[int(row)] += " (if empty ones were stripped, --set input.short_rows=pad)"
        for row in np.flatnonzero(records.unclosed):
            faults[int(row)] = (
                "a quote is not closed (if quotes are ordinary text, --set input.quotes=false)"
            )
        if not (block.isascii() or _is_utf8(block)):
            suspects = pc.indices_nonzero(pc.match_substring_regex(records.text, r"[^\x00-\x7f]"))
            for place in suspects.to_pylist():
                if not _is_utf8(records.text[place].as_py()):
                    faults[place] = (
                        "the text is not UTF-8 (name its encoding, as in "
                        "--set input.encoding=cp1252)"
                    )
        return faults

    def _cut_off(self, block: bytes) -> str | None:
        """Why the last row, if it has no line end, looks unfinished."""
        if block[-1:] in b"\r\n":
            return None
        tail = block[max(block.rfind(b"\n"), block.rfind(b"\r")) + 1 :]
        layout, cells = self.layout, self.dialect.cells(tail)
        if b'"' in tail or not any(cells) or len(cells) > len(layout.names):
            return None
        if layout.short_widths is None:
            return None
        if layout.padded and not cells[-1]:
            found = "with a separator, unlike its other rows"
        elif len(cells) < len(layout.names) and len(cells) not in layout.short_widths:
            found = f"after {len(cells)} of {len(layout.names)} cells"
        elif 0 < len(cells[-1]) < dict(enumerate(layout.cell_lengths)).get(len(cells) - 1, 0):
            found = f"within the token {cells[-1]!r}"
        else:
            return None
        return f"the file ends {found}, so it seems cut off (if it is whole, add a line end)"

    def _mend(self, text: pa.Array, widths: np.ndarray) -> pa.Buffer:
        """The records as one clean text."""
        if self.dialect.spaces:
            text = self.dialect.unspaced(text)
        missing = len(self.layout.names) - widths
        if missing.any():
            binary = partial(pa.scalar, type=text.type)
            bare = pc.ascii_rtrim(text.view(pa.large_string()), "\r\n").view(text.type)
            padding = pc.binary_repeat(binary(self.dialect.separator.encode()), missing)
            text = pc.binary_join_element_wise(bare, padding, binary(b"\n"), binary(b""))
        if not len(text):
            return pa.py_buffer(b"\n")
        offsets = np.frombuffer(text.buffers()[1], np.int64)[text.offset :]
        return text.buffers()[2][int(offsets[0]) : int(offsets[len(text)])]

    def _raw(self, text: pa.Array, block: bytes) -> pa.Array:
        """Records fit to be written to another file, each with a line end."""
        if len(text) and not (last := text[-1].as_py()).endswith((b"\n", b"\r")):
            end = match.group() if (match := LINE_END.search(block)) else b"\n"
            text = pa.concat_arrays([text[:-1], pa.array([last + end], text.type)])
        if prefix := folder_cells(self.file, self.layout, dict(self.file.folders)):
            binary = partial(pa.scalar, type=text.type)
            text = pc.binary_join_element_wise(binary(prefix), text, binary(b""))
        if self.layout.encoding != "utf-8":
            encode = codecs.getincrementalencoder(self.layout.encoding)().encode
            encode("")  # A byte-order mark belongs to the header.
            text = pa.array([encode(record.decode()) for record in text.to_pylist()], text.type)
        return text.cast(pa.binary())

    def _parse_typed(self, text: bytes | pa.Buffer, quoted: bool) -> pa.Table | None:
        try:
            return self._parse(text, quoted, numbers=not self.reading.thousands)
        except pa.ArrowInvalid:
            return None

    def _parse(self, text: bytes | pa.Buffer, quoted: bool, numbers: bool) -> pa.Table:
        types = {
            name: pa.float64() if numbers and role == "number" else pa.string()
            for name, role in self.roles.items()
        }
        return csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                use_threads=False,
                block_size=ARROW_BLOCK if numbers else MAX_LINE + ARROW_BLOCK,
                column_names=self.layout.names,
            ),
            csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char='"' if quoted else False,
                # Only mended text can be trusted to close its quotes.
                newlines_in_values=quoted and isinstance(text, pa.Buffer),
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=[""],
                include_columns=list(types),
                decimal_point=self.reading.decimal,
            ),
        )


def folder_cells(file: File, layout: Layout, values: dict[str, str]) -> bytes:
    """Cells to put before a copied record or header, so that it keeps its folders' columns."""
    keys = [key for key in file.own_folders if layout.written and key not in layout.names]
    cells = [values.get(key, key) for key in keys]
    if layout.dialect.quotes:
        cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    separator = layout.dialect.separator + " " * layout.dialect.spaces
    return "".join(cell + separator for cell in cells).encode()


def _is_utf8(text: bytes) -> bool:
    try:
        pa.array([text], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
