"""Reading blocks of lines, whatever their syntax."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.names import listing
from ctr_dask.logs.nested import flattened
from ctr_dask.logs.pieces import TEXT_KEPT, BadRow, Batch, Piece, without
from ctr_dask.logs.schema import Role, Schema
from ctr_dask.logs.text.parser import NOT_UTF8, is_utf8, too_long
from ctr_dask.logs.text.pieces import TextPiece
from ctr_dask.logs.text.records import MAX_LINE, Records, lines_of
from ctr_dask.logs.windows import windows_of

MANY = "[]"  # Ends the key of a column that has several values in a cell.
CHUNK_BYTES = 1 << 21  # What is made of so much text stays in the processor's cache.


class LateKeysError(InputError):
    """The log has columns that the rows looked at so far did not show."""


class Parsed(NamedTuple):
    """A row for each line, what is wrong with the bad ones, and keys that may be new."""

    table: pa.Table
    faults: dict[int, Fault]
    keys: Collection[str] = ()


class Survey(NamedTuple):
    """What the first lines show: how to parse, their `keys` in order, and which lines are bad."""

    syntax: "Syntax"
    keys: list[str]
    faults: dict[int, Fault]


class Syntax(Hashable, Protocol):
    """How one format's lines become columns. Its `repr` is part of a log's fingerprint."""

    @property
    def comment(self) -> str:
        """What starts a line that is no row, if anything does."""

    def survey(self, lines: pa.Array, schema: Schema | None) -> Survey:
        """Look at a log's first lines, perhaps for a model with this `schema`."""

    def role(self, name: str) -> Role | None:
        """The role that the format itself gives a column."""

    def parse(
        self, chunks: Iterable[pa.Array], wanted: Collection[str], watch: bool
    ) -> Iterator[Parsed]:
        """Each chunk of lines, with at least the `wanted` columns that it has values for.

        With `watch`, no new key goes unreported.
        """


@dataclass(frozen=True, kw_only=True)
class KeyedPiece(Piece):
    """The lines of `text`. With `watch`, a key that is not among the `keys` stops the reading."""

    text: TextPiece
    syntax: Syntax
    keys: frozenset[str]
    watch: bool = False

    @classmethod
    def of(cls, text: TextPiece, syntax: Syntax, keys: Iterable[str], watch: bool = False) -> Self:
        size, rows, streamed = text.size, text.estimated_rows, text.streamed
        own = {"text": text, "syntax": syntax, "keys": frozenset(keys), "watch": watch}
        return cls(size=size, estimated_rows=rows, streamed=streamed, **own)  # type: ignore[arg-type]

    @property
    def origin(self) -> File | None:
        return self.text.origin

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        done = 0
        for records, lines_above, offset in self.records():
            yield self._batch(records, cache(lines_above), done, reading, raw)._replace(
                offset=offset
            )
            done += len(records)

    def count(self, most: int, reading: Reading) -> int:
        rows = 0
        for records, _, _ in self.records():
            if (rows := rows + len(records)) >= most:
                break
        return rows

    def identity(self) -> tuple[object, ...]:
        return self.text.identity()

    def top(self, rows: int) -> Self | None:
        top = self.text.top(rows)
        return replace(self, text=top, streamed=True) if top else None

    def windows(self) -> list[Piece]:
        return windows_of(self, self.text.file, self.text.file.size, self.text.window_bytes)

    def new_keys(self) -> set[str]:
        """The keys of these lines that are not among `keys`."""
        found = set[str]()
        for records, _, _ in self.records():
            for parsed in self.syntax.parse(chunks_of(sound_text(records)[0]), (), True):
                found.update(parsed.keys)
        return self._unknown(found)

    def records(self) -> Iterator[tuple[Records, Callable[[], int], int]]:
        """Each block's lines that are not blank, a way to count those above, and its offset."""
        left = self.limit
        with closing(self.text.blocks(self.text.file_layout())) as blocks:
            for block, lines_above, offset in blocks:
                records = self._records(block, lines_above)[:left]
                if len(records):
                    yield records, lines_above, offset
                if (left := left and left - len(records)) == 0:
                    return

    def read(self, block: bytes, reading: Reading) -> Batch:
        """The rows of any of the file's lines. Errors count lines from the block's start."""
        records = self._records(block, int)
        return (
            self._batch(records, int, 0, reading, False) if records else Batch(reading.empty(), [])
        )

    def _records(self, block: bytes, lines_above: Callable[[], int]) -> Records:
        lines = lines_of(block)
        lengths = pc.binary_length(lines).to_numpy()
        if lengths.max(initial=0) > MAX_LINE:
            raise too_long(self.text.file, lines_above() + int(lengths.argmax()) + 1)
        blank = pc.ascii_is_space(lines.view(pa.large_string())).to_numpy(False)
        if mark := self.syntax.comment:
            blank |= pc.starts_with(lines, mark).to_numpy(False)
        records = Records(lines, np.arange(len(lines)), np.zeros(len(lines), bool))
        return records[~blank] if blank.any() else records

    def _unknown(self, keys: Iterable[str]) -> set[str]:
        return {key for key in keys if key not in self.keys and key + MANY not in self.keys}

    def _batch(
        self, records: Records, above: Callable[[], int], done: int, reading: Reading, raw: bool
    ) -> Batch:
        file, tables, first = self.text.file, list[pa.Table](), 0
        text, faults = sound_text(records)
        pairs = zip(reading.schema.columns, reading.sources, strict=True)
        # Rows of a log that has no weights all count alike.
        wanted = {name for column, name in pairs if column.role != "weight" or name in self.keys}
        for parsed in self.syntax.parse(chunks_of(text), wanted, self.watch):
            if self.watch and (late := sorted(self._unknown(parsed.keys))):
                raise LateKeysError(
                    f"{file.name}, from line {above() + records.lines[first] + 1} on, has keys "
                    f"that the first rows lack: {listing(late)}. Name them in input.keys."
                )
            faults = {first + row: fault for row, fault in parsed.faults.items()} | faults
            tables.append(parsed.table)
            first += len(parsed.table)
        typed, first = [], 0
        for _, group in groupby(tables, lambda table: table.schema):
            table = file.with_folders(flattened(pa.concat_tables(group)))
            blank = pa.nulls(len(table), pa.string())
            have = set(table.column_names)
            names = wanted | have.intersection(reading.sources)
            columns = {name: table[name] if name in have else blank for name in names}
            converted, bad = reading.convert(pa.table(columns), file.name)
            faults = {first + row: fault for row, fault in bad.items()} | faults
            typed.append(converted)
            first += len(table)

        skipped = []
        for row in sorted(faults):
            line, fault = above() + int(records.lines[row]) + 1, faults[row]
            if not reading.skip:
                raise fault.error(f"{file.name}, line {line}")
            shown = records.text[row].as_py()[:TEXT_KEPT].decode(errors="replace").rstrip("\r\n")
            skipped.append(BadRow(file.name, line, fault.cause, shown, done + row, fault.click))
        kept = _ended(without(records.text, faults)) if raw else None
        return Batch(without(pa.concat_tables(typed), faults), skipped, kept)


def sound_text(records: Records) -> tuple[pa.Array, dict[int, Fault]]:
    """The lines as text. Those that are not UTF-8 are bad, and have their bytes replaced."""
    try:
        return records.text.cast(pa.large_string()), {}
    except pa.ArrowInvalid:
        lines = records.text.to_pylist()
        text = pa.array([line.decode(errors="replace") for line in lines], pa.large_string())
        return text, {row: Fault(NOT_UTF8) for row, line in enumerate(lines) if not is_utf8(line)}


def chunks_of(lines: pa.Array) -> Iterator[pa.Array]:
    ends = np.cumsum(pc.binary_length(lines).to_numpy())
    starts = np.flatnonzero(np.diff(ends // CHUNK_BYTES, prepend=-1))
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=False):
        yield lines[start:stop]


def _ended(lines: pa.Array) -> pa.Array:
    """Lines fit to be written to another file."""
    if len(lines) and not (last := lines[-1].as_py()).endswith((b"\n", b"\r")):
        lines = pa.concat_arrays([lines[:-1], pa.array([last + b"\n"], lines.type)])
    return lines.cast(pa.binary())
