"""Where a log's rows come from, before anything is known about what they mean."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.cells import is_list
from ctr_dask.logs.files import File, find_files, public
from ctr_dask.logs.frames import Reading, to_arrow
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.logs.tables import MemoryPiece, ParquetPiece, parquet_pieces, table_pieces
from ctr_dask.logs.text.layout import TOP_BYTES, sniff
from ctr_dask.logs.text.pieces import TextPiece, folder_cells, text_pieces
from ctr_dask.settings.input import InputSettings

SAMPLE_ROWS = 5000
SAMPLE_CELLS = 2_000_000


@dataclass(frozen=True)
class Source:
    """A log's pieces and the names of its columns.

    `folders` are further columns that come from `key=value` folders. Of `names`, `lists` hold
    several values a cell, `binary` hold bytes, and `opaque` hold what no role can use.
    """

    name: str
    pieces: list[Piece]
    names: tuple[str, ...]
    folders: tuple[str, ...] = ()
    outer_folders: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    header: bytes = b""
    suffix: str = ".parquet"

    def as_text(self, names: Sequence[str]) -> Reading:
        """A way to read columns that takes any cell."""
        columns = tuple(Column(name, "category", many=name in self.lists) for name in names)
        return Reading(Schema(columns), tuple(names), skip=True)

    def sample(self, rows: int | None) -> pa.Table:
        """The first rows as text: the same ones however the log is stored or cut up."""
        names = [name for name in self.names + self.folders if name not in self.opaque]
        wanted = min(rows or SAMPLE_ROWS, SAMPLE_ROWS, SAMPLE_CELLS // max(len(names), 1))
        batches = list(first_batches(self.pieces, self.as_text(names), wanted))
        if not any(len(batch.table) for batch in batches):
            for batch in batches:
                for row in batch.skipped:
                    raise row.error()
            raise InputError(f"{self.name} has no rows. Give a log with at least one.")
        table = pa.concat_tables(batch.table for batch in batches).combine_chunks()
        blank = pa.repeat("", len(table))
        return pa.table(
            {
                name: blank if name in self.opaque else table[name]
                for name in self.names + self.folders
            }
        )

    def leaving_out(self, unused: Callable[[str], bool]) -> "Source":
        """This source without a look at unused columns of bytes, which need not be text."""
        return replace(self, opaque=(*self.opaque, *filter(unused, self.binary)))


def first_batches(pieces: list[Piece], reading: Reading, rows: int) -> Iterator[Batch]:
    """The first `rows` rows, bad ones included, reading little more than those."""
    for piece in pieces:
        if isinstance(piece, TextPiece):
            if piece.start:
                continue
            piece = replace(piece, streamed=True, stop=piece.file.size, blocksize=4 * TOP_BYTES)
        elif isinstance(piece, ParquetPiece):
            piece = replace(piece, batch_rows=rows)
        for batch in replace(piece, limit=min(rows, piece.limit or rows)).batches(reading):
            rows -= len(batch.table) + len(batch.skipped)
            yield batch
        if rows <= 0:
            return


def open_source(
    data: Any, settings: InputSettings, names: Sequence[str], known: Sequence[str]
) -> Source:
    """Find and cut up `data`. `names` and `known` are as for `sniff`."""
    if isinstance(data, dd.DataFrame):
        where = "The Dask DataFrame"
        pieces: list[Piece] = [
            MemoryPiece(size=0, estimated_rows=0, rows=part, where=f"{where}'s partition {number}")
            for number, part in enumerate(data.to_delayed())
        ]
        # Only real rows show what an object column holds, and how large partitions are.
        assert isinstance(pieces[0], MemoryPiece)
        first = pieces[0].table()
        pieces = [replace(p, size=first.nbytes, estimated_rows=len(first)) for p in pieces]
        return _typed(where, pieces, first.schema)
    if isinstance(data, pd.DataFrame | pa.Table):
        table, where = to_arrow(data), "The table"
        return _typed(where, table_pieces(table, where, settings.blocksize), table.schema)

    given = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in given):
        raise InputError(
            f"Cannot read a log from {type(data).__name__}. Give a path, folder, pattern or URL, "
            "a list of those, a pandas or Dask DataFrame, or an Arrow table."
        )
    locations = [os.fspath(item) for item in given]
    files = find_files(locations, settings.storage_options)
    where = public(locations[0]) + (f" and {len(given) - 1} more" if len(given) > 1 else "")
    with files[0].open() as stream:
        parquet = stream.read(4) == b"PAR1"
    if parquet:
        source = _typed(where, *parquet_pieces(files, settings.blocksize))
    else:
        source = _text(where, files, settings, names, known)
    keys = [key for key, _ in files[0].folders if key not in source.names]
    own = tuple(key for key in keys if key in files[0].own_folders)
    return replace(source, folders=own, outer_folders=tuple(k for k in keys if k not in own))


def _typed(where: str, pieces: list[Piece], schema: pa.Schema) -> Source:
    def opaque(kind: pa.DataType) -> bool:
        return bool(pa.types.is_nested(kind.value_type if is_list(kind) else kind))

    return Source(
        where,
        pieces,
        tuple(schema.names),
        lists=tuple(field.name for field in schema if is_list(field.type)),
        binary=tuple(field.name for field in schema if "binary" in str(field.type)),
        opaque=tuple(field.name for field in schema if opaque(field.type)),
    )


def _text(
    where: str,
    files: list[File],
    settings: InputSettings,
    names: Sequence[str],
    known: Sequence[str],
) -> Source:
    for first in files:
        if layout := sniff(first, settings, names, known):
            break
    else:
        raise InputError(f"{where} is empty. Give a log with at least one row.")
    header = layout.top
    if prefix := folder_cells(first, layout, {}):
        start = re.search(rb"(\xef\xbb\xbf)?([^\r\n]*)[\r\n]*\Z", header)
        assert start is not None
        header = header[: start.start(2)] + prefix + header[start.start(2) :]
    if layout.encoding != "utf-8":
        header = header.decode().encode(layout.encoding)
    stem, packed = os.path.splitext(first.name) if first.codec else (first.name, "")
    kind = os.path.splitext(stem)[1]
    if not re.fullmatch(r"\.[A-Za-z]+", kind):
        kind = ".tsv" if layout.dialect.separator == "\t" else ".csv"
    pieces = text_pieces(files, first, layout, settings.blocksize)
    return Source(where, pieces, layout.names, header=header, suffix=kind + packed)
