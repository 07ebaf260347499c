"""Working out from its top how a text file is laid out."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs.cells import MISSING, looks_numeric
from ctr_dask.logs.files import File
from ctr_dask.logs.names import check_distinct
from ctr_dask.logs.text.records import (
    LINE_END,
    MAX_COLUMNS,
    MAX_LINE,
    TOO_LONG,
    Dialect,
    Records,
    count_lines,
)
from ctr_dask.settings.input import InputSettings

SEPARATORS = "\t;|,"
TOP_BYTES = 2**18
TOP_ROWS = 60
MOST_TITLES = 20


@dataclass(frozen=True)
class Layout:
    """How a log's files are written.

    `top` is everything above the first row. `written` has the header's cells, if there is one.
    `short_widths` and `cell_lengths` say how whole rows end, to tell when the last is cut off.
    """

    dialect: Dialect
    names: tuple[str, ...]
    written: tuple[str, ...]
    top: bytes
    encoding: str
    skip_lines: int | None
    multiline: bool
    padded: bool
    short_widths: tuple[int, ...] | None = field(repr=False)
    cell_lengths: tuple[int, ...] = field(repr=False)

    def of(self, file: File) -> "Layout":
        """The layout of another part, whose header may be absent or in another order."""
        text = read_top(file, self.encoding, 2 * len(self.top) + 4096)
        if self.written and text.startswith(self.top):
            return self
        start = _start(text, self.skip_lines)
        if self.written:
            records = self.dialect.split(text[start:])[: MOST_TITLES + 1]
            ours = dict(zip(map(str.casefold, self.written), self.names, strict=True))
            for place, record in enumerate(records.text.to_pylist()):
                cells = [cell.casefold() for cell in self.dialect.cells(record)]
                if 2 * len(ours.keys() & set(cells) - {""}) > min(len(ours), len(cells)):
                    names = [ours.get(cell, cell) for cell in cells]
                    if cells == [cell.casefold() for cell in self.written]:
                        names = list(self.names)
                    check_distinct(names, file.name)
                    top = text[: _end_of(text, start, records, place)]
                    return replace(self, names=tuple(names), top=top)
        return replace(self, top=text[:start])


@contextmanager
def open_text(file: File, encoding: str, ahead: int) -> Iterator[tuple[pa.NativeFile, IO[bytes]]]:
    """A stream of the file's text in UTF-8, and the stored file beneath it."""
    with file.open(ahead) as stored:
        stream = pa.input_stream(stored, compression=file.codec)
        try:
            yield pa.transcoding_input_stream(stream, encoding, "utf-8"), stored
        except UnicodeError as error:
            raise InputError(
                f"{file.name}: the text is not {encoding} ({error}). "
                "Name its encoding with --set input.encoding=NAME."
            ) from None


def read_top(file: File, encoding: str, size: int) -> bytes:
    """At least `size` bytes of whole lines, or the whole file."""
    with open_text(file, encoding, 2**16) as (stream, _):
        text = b""
        while more := stream.read(max(size, len(text))):
            text += more
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            if end >= size:
                return text[:end]
            if len(text) - end > MAX_LINE:
                line = count_lines(text) + 1
                raise InputError(f"{file.name}: line {line} {TOO_LONG}. Is this a log?")
        return text


def sniff(
    file: File, settings: InputSettings, names: Sequence[str], known: Sequence[str]
) -> Layout | None:
    """The layout of `file`, or None if it is blank.

    `names` replace the file's own; `known` are names that would show a line to be a header.
    """
    text = read_top(file, settings.encoding, TOP_BYTES)
    if b"\0" in text[:4096]:
        raise InputError(
            f"{file.name} is not UTF-8 text or Parquet. If it is text, name its encoding, as in "
            "--set input.encoding=utf-16. A compressed file's name must end in .gz, .bz2 or .zst."
        )
    start = _start(text, settings.skip_lines)
    if not text[start:].strip():
        return None
    dialect = _dialect(text[start:], settings, known, file.name)
    records = dialect.split(text[start:])
    widths = dialect.widths(records.text)
    if widths[: MOST_TITLES + 1].max() > MAX_COLUMNS:
        raise InputError(
            f"{file.name} has {widths.max():,} columns; the limit is {MAX_COLUMNS:,}. "
            "Check the separator (--set input.separator=';') and the line ends."
        )
    rows = [dialect.cells(record) for record in records.text[:TOP_ROWS].to_pylist()]
    at = _find_header(rows, settings, {name.casefold() for name in known}, file.name)
    written: list[str] = []
    if at is not None:
        written, start = rows[at], _end_of(text, start, records, at)
        records, widths, rows = records[at + 1 :], widths[at + 1 :], rows[at + 1 :]

    counts = Counter(widths.tolist())
    common = [width for width, count in counts.items() if 50 * count >= len(widths)]
    width = len(written) or len(names) or max(common or counts)
    short = widths < width
    # An editor strips every row or none, so one row that ends in an empty cell rules it out.
    intact = pc.match_substring_regex(records.text, dialect.mark + r"[\r\n]+$")
    stripped = short.sum() >= max(3, len(widths) / 20) and not pc.any(intact).as_py()
    padded = settings.short_rows == "pad" if settings.short_rows else bool(stripped)
    if not (padded or written or names):
        width = counts.most_common(1)[0][0]
    if names and len(names) != width:
        raise InputError(
            f"{file.name} has {width} columns, but columns.names has {len(names)}. Name them all."
        )
    own = [cell or f"column_{n}" for n, cell in enumerate(written or [""] * width, 1)]
    check_distinct(names or own, file.name)
    spans = pc.any(pc.match_substring_regex(records.text, r"[\r\n][^\r\n]")).as_py()
    seen = tuple(sorted(set(widths[:-1][short[:-1]].tolist())))
    return Layout(
        dialect=dialect,
        names=tuple(names or own),
        written=tuple(written),
        top=text[:start],
        encoding=settings.encoding,
        skip_lines=settings.skip_lines,
        multiline=bool(spans) if settings.multiline is None else settings.multiline,
        padded=padded,
        short_widths=None if settings.short_rows == "pad" else seen if padded else (),
        cell_lengths=tuple(_fixed_length(rows[:-1], place) for place in range(width)),
    )


def _start(text: bytes, skip_lines: int | None) -> int:
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    for _ in range(skip_lines or 0):
        start = match.end() if (match := LINE_END.search(text, start)) else len(text)
    return start


def _end_of(text: bytes, start: int, records: Records, place: int) -> int:
    """Where in `text` a record ends, `records` being those from `start` on."""
    for _ in range(records.lines[place]):
        start = next(LINE_END.finditer(text, start)).end()
    return start + len(records.text[place].as_py())


def _dialect(text: bytes, settings: InputSettings, known: Sequence[str], where: str) -> Dialect:
    """The separator that cuts the most lines evenly, and among those the most numbers free."""
    scores = {}
    for separator in settings.separator or SEPARATORS:
        if separator.encode() not in text:
            continue
        dialect = Dialect(separator, settings.quotes, spaces=separator != " ")
        records = dialect.split(text).text[: 4 * TOP_ROWS]
        widths = dialect.widths(records)
        usual, count = Counter(widths.tolist()).most_common(1)[0]
        if usual > 1 or len(widths) < 2 * MOST_TITLES:
            # Only a file that puts a space after every separator loses those spaces.
            rows = [record for record, n in zip(records.to_pylist(), widths, strict=True) if n > 1]
            bare = re.sub(rb'"[^"]*"', b"x", b"".join(rows[len(rows) // 2 :]))
            tight = re.search(rf"{dialect.mark}[^ \r\n{dialect.mark}]".encode(), bare)
            spaces = dialect.spaces and not tight and f"{separator} ".encode() in bare
            cut = int(np.count_nonzero(widths > 1))
            even = separator == "\t" or 10 * count >= 8 * cut
            if cut:
                numbers = sum(map(looks_numeric, dialect.cells(rows[-1])))
                most = 10 * cut >= 8 * len(widths) and even
                score = (most, cut * (usual > 1), numbers, usual, cut)
                scores[replace(dialect, spaces=spaces)] = score
    if scores:
        return max(scores, key=scores.__getitem__)
    first = LINE_END.split(text.lstrip(), maxsplit=1)[0].decode(errors="replace")
    alone = settings.separator and settings.header is False  # One column.
    if alone or first.strip('" ').casefold() in map(str.casefold, known):
        return Dialect(settings.separator or ",", settings.quotes)
    wanted = repr(settings.separator) if settings.separator else "tab, comma, semicolon or bar"
    raise InputError(
        f"{where}: no {wanted} sets cells apart in lines such as {first[:60]!r}. "
        "Name the separator, as in --set input.separator=' '."
    )


def _find_header(
    rows: list[list[str]], settings: InputSettings, known: set[str], where: str
) -> int | None:
    """Which row names the columns. Those above it are titles."""
    if settings.header is False:
        return None
    usual = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    at = 0
    if settings.skip_lines is None:
        for at, row in enumerate(rows[: MOST_TITLES + 1]):  # noqa: B007
            filled = sum(map(bool, row))
            named = not known.isdisjoint(map(str.casefold, row))
            if named or (len(row) >= usual and filled > max(1, usual // 3)):
                break
        else:
            at = 0
    if any(sum(map(looks_numeric, row)) > 2 for row in rows[:at]):
        at = 0  # Rows of data, however sparse, are no titles.
    first = rows[at]
    named = not known.isdisjoint(map(str.casefold, first))
    # Parts that were joined end to end repeat their header.
    rest = [row for row in rows[at + 1 :] if not (named and row == first)]
    counting = [cell for cell in first if cell] == [str(n) for n in range(sum(map(bool, first)))]
    if settings.header or (counting and len(first) > 3):
        return at

    words = numbers = repeats = 0
    for place, cell in enumerate(first):
        below = [row[place] for row in rest if len(row) > place]
        below = [value for value in below if value.casefold() not in MISSING]
        if cell.casefold() in MISSING:
            continue
        repeats += cell in below
        if looks_numeric(cell):
            numbers += 1
        elif 2 * sum(map(looks_numeric, below)) >= len(below) > 0 and cell not in below:
            words += 1
    if not (numbers or repeats) or (named and (words or 2 * (numbers + repeats) < len(first))):
        if named or words or not re.search(r"\d", "".join(first)) or len(rest) > 5:
            return at
    elif words > numbers + repeats:
        return at
    elif words < numbers + repeats:
        return None
    raise InputError(
        f"{where}: cannot tell whether the first line names the columns. "
        "Say so with --set input.header=true or --set input.header=false."
    )


def _fixed_length(rows: list[list[str]], place: int) -> int:
    """The length of all of a column's cells, if they are many and all alike; otherwise 0."""
    values = [row[place] for row in rows if len(row) > place and row[place]]
    lengths = set(map(len, values))
    hashed = all(re.fullmatch("[0-9a-f]{8,}", value) for value in values)
    return lengths.pop() if hashed and len(lengths) == 1 and len(values) >= 5 else 0
