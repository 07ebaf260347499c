"""A piece is the part of a log that one task reads; it gives batches of typed rows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctr_dask.common.atomic import replacing
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.writing import csv_records

TEXT_KEPT = 2000  # characters of a bad row


class BadRow(NamedTuple):
    """A row that cannot be read. In Parquet and DataFrames, `line` is the row's number from 1.

    `place` counts the rows above it in its piece, which blank and quoted lines keep `line` from
    telling. `click` is its label, if that much can be made out.
    """

    file: str
    line: int
    cause: str
    text: str
    place: int = 0
    click: bool | None = None


class Batch(NamedTuple):
    """Typed rows, the rows left out among them, and on request the kept rows as they came.

    `offset` says how far into a streamed piece they start, in a unit of the piece's choosing.
    """

    table: pa.Table
    skipped: list[BadRow]
    raw: pa.Array | pa.Table | None = None
    offset: int = 0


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

    @property
    def origin(self) -> File | None:
        """The one file that these rows come from, if there is one."""
        return None

    def identity(self) -> tuple[object, ...] | None:
        """What says which rows these are, in any process; None for rows in memory."""
        return None

    def top(self, rows: int) -> Self | None:
        """A piece that starts like this one and gives its first `rows` cheaply.

        None if the `top` of an earlier piece goes on through these rows.
        """
        return self

    def positions(self) -> np.ndarray | None:
        """Each row's place in the log, if that is known before reading."""
        return None

    def stored(self) -> "Piece":
        """The piece that holds the rows, if this one only works on another's."""
        return self

    def over(self, stored: "Piece") -> "Piece":
        """This piece with another in the place of `stored()`."""
        return stored

    def windows(self) -> "list[Piece]":
        """Pieces of bounded size with the same rows."""
        return [self]


def without(rows: pa.Table | pa.Array, positions: Iterable[int]) -> pa.Table | pa.Array:
    """`rows` less those at `positions`."""
    kept = np.ones(len(rows), bool)
    kept[list(positions)] = False
    return rows if kept.all() else rows.filter(kept)


def write_bad_rows(path: str | os.PathLike[str], rows: Iterable[BadRow]) -> None:
    """Write a CSV file with each row's file, line, cause and text."""
    names = ["file", "line", "cause", "text"]
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        stream.write(",".join(names) + "\n")
        rest = iter(rows)
        while some := list(islice(rest, 10_000)):
            cells = [[_printable(getattr(row, name)) for row in some] for name in names]
            stream.writelines(csv_records([pa.array(each) for each in cells]).to_pylist())


def _printable(cell: object) -> str:
    """A file's name need not be UTF-8."""
    return str(cell).encode(errors="replace").decode()
