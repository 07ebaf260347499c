"""Parsing blocks of text. A clean one costs one Arrow parse; others are looked at by record."""

import codecs
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ctr_dask.errors import InputError
from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import TEXT_KEPT, BadRow, Batch, without
from ctr_dask.logs.text.layout import Layout
from ctr_dask.logs.text.records import LINE_END, MAX_LINE, TOO_LONG, Records, lines_of

ARROW_BLOCK = 2**20  # Larger blocks fall out of the processor's cache.
NOT_UTF8 = "the text is not UTF-8 (name its encoding, as in --set input.encoding=cp1252)"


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
        table = self.clean(block)
        if table is None:
            return None
        typed, faults = self.reading.convert(self.file.with_folders(table), self.file.name)
        if faults or not raw:
            return None if faults else Batch(typed, [])
        lines = lines_of(block)
        return Batch(typed, [], self._raw(lines, block)) if len(lines) == len(typed) else None

    def clean(self, block: bytes) -> pa.Table | None:
        """The cells of a block whose rows are all well formed; None for any other."""
        if self.dialect.spaces or self._cut_off(block):
            return None
        quoted = self.dialect.quotes and b'"' in block
        if not (block.isascii() or is_utf8(block)):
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
        return table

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
            raise too_long(self.file, above() + records.lines[lengths.argmax()] + 1)
        widths = self.dialect.widths(records.text)
        causes = self._malformed(records, widths, block)
        if 0 < len(records) == len(everything) and (cause := self._cut_off(block)):
            causes[len(records) - 1] = cause
        clicks = self.reading.clicks(self._labels(records, list(causes)))
        faults = {row: Fault(causes[row], click=c) for row, c in zip(causes, clicks, strict=True)}

        sound = np.delete(np.arange(len(records)), list(faults))
        mended = self._mend(without(records.text, faults), widths[sound])
        table = self._parse_typed(mended, self.dialect.quotes)
        # Bad cells are described from their text, so they need the second attempt too.
        for attempt in (table, None):
            table = self._parse(mended, self.dialect.quotes, False) if attempt is None else attempt
            typed, bad = self.reading.convert(self.file.with_folders(table), self.file.name)
            if not bad or attempt is None:
                break
        faults |= {int(sound[row]): fault for row, fault in bad.items()}

        skipped = []
        for row in sorted(faults):
            text = records.text[row].as_py()[:TEXT_KEPT].decode(errors="replace").rstrip("\r\n")
            line = above() + int(records.lines[row]) + 1
            fault = faults[row]
            if not self.reading.skip:
                raise fault.error(f"{self.file.name}, line {line}")
            place = done + int(row)
            skipped.append(BadRow(self.file.name, line, fault.cause, text, place, fault.click))
        kept = self._raw(without(records.text, faults), block) if raw else None
        return Batch(without(typed, bad), skipped, kept)

    def _labels(self, records: Records, rows: list[int]) -> pa.ChunkedArray:
        """What stands in the label's place in malformed rows. A last column is the last cell."""
        names, found = self.layout.names, [""] * len(rows)
        label = next((name for name, role in self.roles.items() if role == "label"), None)
        if label and self.reading.skip:
            at = -1 if label == names[-1] else names.index(label)
            cells = (self.dialect.cells(records.text[row].as_py()) for row in rows)
            found = [each[at] if at < len(each) else "" for each in cells]
        return pa.chunked_array([found], pa.string())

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
        if not (block.isascii() or is_utf8(block)):
            suspects = pc.indices_nonzero(pc.match_substring_regex(records.text, r"[^\x00-\x7f]"))
            for place in suspects.to_pylist():
                if not is_utf8(records.text[place].as_py()):
                    faults[place] = NOT_UTF8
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


def is_utf8(text: bytes) -> bool:
    try:
        pa.array([text], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def too_long(file: File, line: int) -> InputError:
    return InputError(f"{file.name}: line {line} {TOO_LONG}. Check the file's line ends.")
