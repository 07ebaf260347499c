"""A piece is the part of a log that one task reads; it gives batches of typed rows."""

import csv
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctr_dask.common.atomic import replacing
from ctr_dask.errors import InputError
from ctr_dask.logs.frames import Reading

TEXT_KEPT = 2000  # characters of a bad row


class BadRow(NamedTuple):
    """A row that cannot be read. In Parquet and DataFrames, `line` is the row's number from 1.

    `place` counts the rows above it in its piece, which blank and quoted lines keep `line` from
    telling.
    """

    file: str
    line: int
    cause: str
    text: str
    place: int = 0

    def error(self, unit: str = "line") -> InputError:
        return InputError(
            f"{self.file}, {unit} {self.line}: {self.cause}. "
            "Mend the row, or leave such rows out with --set input.bad_rows=skip."
        )


class Batch(NamedTuple):
    """Typed rows, the rows left out among them, and on request the kept rows as they came."""

    table: pa.Table
    skipped: list[BadRow]
    raw: pa.Array | pa.Table | None = None


@dataclass(frozen=True, kw_only=True)
class Piece(ABC):
    """`limit` keeps only the first rows, bad ones included. A `streamed` piece has many batches."""

    size: int
    estimated_rows: int
    fingerprint: str | None = None
    limit: int | None = None
    streamed: bool = False

    @abstractmethod
    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        """Read the rows, in order."""

    @abstractmethod
    def count(self, most: int, reading: Reading) -> int:
        """The number of rows, bad ones included; counting may stop at `most`."""

    def identity(self) -> tuple[object, ...] | None:
        """What says which rows these are, in any process; None for rows in memory."""
        return None

    def windows(self) -> list[Self]:
        """Pieces of bounded size with the same rows."""
        return [self]


def without(rows: pa.Table | pa.Array, positions: Iterable[int]) -> pa.Table | pa.Array:
    """`rows` less those at `positions`."""
    kept = np.ones(len(rows), bool)
    kept[list(positions)] = False
    return rows if kept.all() else rows.filter(kept)


def write_bad_rows(path: str | os.PathLike[str], rows: Iterable[BadRow]) -> None:
    """Write a CSV file with each row's file, line, cause and text."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(BadRow._fields[:-1])
        writer.writerows([_inert(str(cell)) for cell in row[:-1]] for row in rows)


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
