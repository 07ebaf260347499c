"""Finding where the records of a text end. Arrow parses their cells."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MAX_LINE = 4 * 2**20
MAX_COLUMNS = 10_000
STRETCH = 2**18
LINE_END = re.compile(rb"\r\n?|\n")
TOO_LONG = f"is longer than the limit of {MAX_LINE // 2**20} MiB"


@dataclass(frozen=True)
class Records:
    """Whole records with their line ends, and how many lines of the text lie above each."""

    text: pa.LargeBinaryArray
    lines: NDArray[np.int64]
    unclosed: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, which: slice | NDArray[np.bool_]) -> "Records":
        text = self.text[which] if isinstance(which, slice) else self.text.filter(which)
        return Records(text, self.lines[which], self.unclosed[which])


@dataclass(frozen=True)
class Dialect:
    """How cells are set apart. With `spaces`, those after a separator are not part of a cell."""

    separator: str
    quotes: bool = True
    spaces: bool = False

    @property
    def mark(self) -> str:
        """The separator, for a regular expression."""
        return rf"\x{ord(self.separator):02x}"

    @property
    def _lead(self) -> str:
        return " *" if self.spaces else ""

    def _cell(self, after_quote: str = "") -> str:
        """A pattern for one cell. A quote counts only at the start of a cell, as in Arrow."""
        rest = rf"[^{self.mark}\r\n]*"
        if not self.quotes:
            return rest
        plain = rf'[^"{self._lead[:1]}{self.mark}\r\n]{rest}'
        return rf'{self._lead}(?:"[^"]*(?:""[^"]*)*"{after_quote}|{plain}|)'

    @property
    def _loose_cell(self) -> str:
        return self._cell(rf'(?:[^"{self.mark}\r\n][^{self.mark}\r\n]*)?')

    def record(self, width: int | None = None) -> re.Pattern[bytes]:
        """A pattern for a well-formed record, which may span lines."""
        cell, times = self._cell(), "*" if width is None else f"{{{width - 1}}}"
        return re.compile(rf"{cell}(?:{self.mark}{cell}){times}(?:\r\n?|\n|\Z)".encode())

    def is_closed(self, lines: pa.Array) -> NDArray[np.bool_]:
        """Which lines end outside quotes."""
        cell = self._loose_cell
        return _matches(lines, rf"^{cell}(?:{self.mark}{cell})*\r?\n?$")

    def split(self, block: bytes) -> Records:
        """The records of `block` that are not blank. An unclosed quote spoils only its line."""
        offsets = _line_offsets(block)
        starts = np.ones(len(offsets), bool)
        unclosed = np.zeros(len(offsets), bool)
        if self.quotes and b'"' in block:
            record = self.record()
            for line in np.flatnonzero(~self.is_closed(_binary(block, offsets))):
                if not starts[line]:
                    continue
                if match := record.match(block, offsets[line], offsets[line] + MAX_LINE + 1):
                    starts[line + 1 : np.searchsorted(offsets, match.end())] = False
                else:
                    unclosed[line] = True
        lines = np.flatnonzero(starts)[:-1]
        records = Records(_binary(block, offsets[starts]), lines, unclosed[lines])
        blank = _matches(records.text, r"^ *\r?\n?$" if self.separator == "\t" else r"^\s*$")
        return records[~blank] if blank.any() else records

    def whole(self, block: bytes) -> int:
        """The length of the whole records at the start of `block`, which more text follows."""
        # A last CR may be half of a CRLF.
        end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        if not self.quotes or b'"' not in block:
            return end
        lines = block[:end]
        records = self.split(lines)
        cell = self._cell()
        running = re.compile(rf'(?:{cell}{self.mark})*{self._lead}"[^"]*(?:""[^"]*)*\Z'.encode())
        if not records.unclosed.any():
            return end
        starts = _line_offsets(lines)
        for line in records.lines[records.unclosed]:
            if end - starts[line] <= MAX_LINE and running.match(lines, starts[line]):
                return int(starts[line])
        return end

    def widths(self, text: pa.Array) -> NDArray[np.int64]:
        """The number of cells in each record."""
        if self.quotes and pc.any(pc.match_substring_regex(text, '"')).as_py():
            quoted = rf'(^|{self.mark}){self._lead}"[^"]*(?:""[^"]*)*"'
            text = pc.replace_substring_regex(text, quoted, r"\1")
        return pc.count_substring(text, self.separator).to_numpy().astype(np.int64) + 1

    def unspaced(self, text: pa.Array) -> pa.Array:
        """Records without the spaces that follow separators."""
        quoted = r'("[^"]*(?:""[^"]*)*")?' if self.quotes else "()"
        return pc.replace_substring_regex(text, rf"({self.mark}|^) *{quoted}", r"\1\2")

    def cells(self, record: bytes) -> list[str]:
        """The trimmed cells of one record, for looking at the top of a file."""
        text = record.decode(errors="replace")
        found = re.findall(rf"{self.mark}({self._loose_cell})", self.separator + text)
        cells = [cell.strip() for cell in found]
        return [
            cell[1:-1].replace('""', '"').strip() if self.quotes and cell[:1] == '"' else cell
            for cell in cells
        ]


def count_lines(block: bytes) -> int:
    """The number of line ends in `block`."""
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
    return feeds + block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else feeds


def lines_of(block: bytes) -> pa.LargeBinaryArray:
    """The lines of `block` with their ends, without a copy."""
    return _binary(block, _line_offsets(block))


def _line_offsets(block: bytes) -> NDArray[np.int64]:
    data, returns, found = np.frombuffer(block, np.uint8), b"\r" in block, [np.zeros(1, np.int64)]
    # In stretches, since fresh memory for a whole block's comparison costs more than comparing.
    for at in range(0, len(data) - 1, STRETCH):
        here = data[at : at + STRETCH + 1]
        ends = here[:-1] == 10
        if returns:
            ends |= (here[:-1] == 13) & (here[1:] != 10)
        found.append(np.flatnonzero(ends) + (at + 1))
    return np.concatenate([*found, np.array([len(data)] * bool(len(data)), np.int64)])


def _binary(block: bytes, offsets: NDArray[np.int64]) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(block)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
