"""Parquet as a format of logs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.names import check_distinct
from ctr_dask.logs.nested import leaf_owners
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.source import Hints, Source, typed_source
from ctr_dask.logs.tables import typed_batch
from ctr_dask.logs.windows import windows_of
from ctr_dask.logs.writing import ParquetFiles

CELL_BYTES = 8  # A guess at a decoded cell: dictionary pages say little about it.
BUFFER_BYTES = 2**25  # for all columns together
# The older LZ4 and LZO can only be read.
WRITABLE_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"} | {
    name: name.lower() for name in ("GZIP", "BROTLI", "ZSTD", "LZ4")
}
# The default unit, nanoseconds, wraps dates outside 1677 to 2262 around.
INT96_UNIT = "us"


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(Piece):
    """Some row groups of a file, or all. `before` rows lie above them."""

    file: File
    batch_rows: int
    groups: tuple[int, ...] | None = None
    before: int = 0
    buffer: int = 2**16  # bytes of each column to fetch at a time, if streamed

    @property
    def origin(self) -> File | None:
        return self.file

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        with self.file.open() as stream:
            parquet = pq.ParquetFile(
                stream,
                metadata=footer(self.file) if self.groups and not self.file.local else None,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=INT96_UNIT,
                # Otherwise Arrow holds whole row groups, however few rows are asked for.
                pre_buffer=not self.streamed,
                buffer_size=self.buffer if self.streamed else 0,
            )
            names = parquet.schema_arrow.names
            owners = leaf_owners(parquet.schema_arrow)
            found = reading.locate([*owners, *dict(self.file.folders)], self.file.name)
            needed = {owners.get(name or "") for name in found}
            wanted = None if raw else [name for name in names if name in needed] or names[:1]
            done = 0
            for rows in parquet.iter_batches(
                self.batch_rows, self.groups, wanted, use_threads=False
            ):
                last = len(rows) if self.limit is None else self.limit - done
                table = self.file.with_folders(pa.Table.from_batches([rows[:last]]))
                batch = typed_batch(table, reading, self.file.name, self.before, done, raw)
                if batch.raw is not None:
                    kept = dict.fromkeys([*names, *self.file.own_folders])
                    batch = batch._replace(raw=batch.raw.select(list(kept)))
                yield batch._replace(offset=done)
                done += len(rows)
                if self.limit is not None and done >= self.limit:
                    return

    def count(self, most: int, reading: Reading) -> int:
        return self.estimated_rows if self.groups else footer(self.file).num_rows

    def identity(self) -> tuple[object, ...]:
        return self.file.version, self.file.size, self.groups, self.batch_rows

    def top(self, rows: int) -> Self:
        return replace(self, streamed=True, batch_rows=rows, buffer=min(self.buffer, 2**16))

    def windows(self) -> list[Piece]:
        return windows_of(self, self.file, self.limit or self.estimated_rows, self.batch_rows)


def footer(file: File) -> pq.FileMetaData:
    return _read_footer(file) if file.local else _fetched_footer(file)


def _read_footer(file: File) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)


_fetched_footer = lru_cache(8)(_read_footer)  # or each piece would fetch it again


def open_parquet(where: str, files: list[File], hints: Hints) -> Source:
    blocksize = hints.settings.blocksize
    first = footer(files[0])
    schema = first.schema.to_arrow_schema()
    check_distinct(schema.names, files[0].name)
    batch_rows = max(blocksize // (CELL_BYTES * max(first.num_columns, 1)), 1)

    def cut(file: File) -> list[Piece]:
        if file.size > blocksize // 32:
            return _cut_by_groups(file, blocksize)
        # Small enough to be one piece whatever it holds, so its footer can wait for the worker.
        rows = file.size * first.num_rows // files[0].size or file.size // 100
        return [ParquetPiece(size=file.size, estimated_rows=rows, file=file, batch_rows=batch_rows)]

    with ThreadPoolExecutor(8) as pool:
        pieces = list(chain.from_iterable(pool.map(cut, files)))
    stored = first.row_group(0).column(0).compression if first.num_row_groups else ""
    copies = ParquetFiles((), WRITABLE_CODECS.get(stored, "snappy"))
    return replace(typed_source(where, pieces, schema), copies=copies, columnar=True)


def _cut_by_groups(file: File, blocksize: int) -> list[Piece]:
    metadata = footer(file)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    stored = sum(group.total_byte_size for group in groups) // max(metadata.num_rows, 1)
    batch_rows = max(blocksize // max(CELL_BYTES * metadata.num_columns, stored, 1), 1)
    pieces: list[Piece] = []
    run: list[int] = []
    before = rows = 0
    for number, group in enumerate(groups):
        run.append(number)
        rows += group.num_rows
        if rows and (number + 1 == len(groups) or rows + groups[number + 1].num_rows > batch_rows):
            piece = ParquetPiece(
                size=file.size * rows // metadata.num_rows,
                estimated_rows=rows,
                streamed=rows > batch_rows,
                file=file,
                batch_rows=batch_rows,
                groups=tuple(run),
                before=before,
                buffer=min(max(BUFFER_BYTES // metadata.num_columns, 2**12), 2**20),
            )
            pieces.append(piece)
            run, before, rows = [], before + rows, 0
    return pieces
