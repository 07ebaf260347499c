"""Files that many tasks write between them. Every step can be repeated without harm."""

import bz2
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctr_dask.common.atomic import replacing_all
from ctr_dask.errors import InputError
from ctr_dask.logs.cells import NUMBER

ROW_GROUP_BYTES = 16 << 20

# One task's share of a file: in memory, or spooled to the folder of drafts.
Segment: TypeAlias = pa.Buffer | Path


@dataclass(frozen=True)
class TextFiles:
    """Drafts of text files. Compressed ones are a row of whole streams, as the formats allow."""

    paths: tuple[Path, ...]
    header: bytes
    codec: str | None = None

    def start(self) -> list[int]:
        """Write the headers, and give where each file ends."""
        return [path.write_bytes(self._compressed(self.header)) for path in self.paths]

    def segments(self, batches: Iterable[Sequence[pa.Array]], spool: bool) -> list[list[Segment]]:
        """Each file's segments, from batches that each have an array of records for each file."""
        if not spool:
            packed = [[self._packed(records) for records in batch] for batch in batches]
            return [[batch[n] for batch in packed] for n in range(len(self.paths))]
        paths = [_spool(path) for path in self.paths]
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in paths]
            # Compressing is slower than reading, so it goes on while the next batch is read.
            pool, writing = stack.enter_context(ThreadPoolExecutor(len(paths))), iter(())
            for batch in batches:
                list(writing)
                writing = pool.map(lambda file, rows: file.write(self._packed(rows)), files, batch)
            list(writing)
        return [[path] for path in paths]

    def append(self, segments: Sequence[Sequence[Segment]], ends: Sequence[int]) -> list[int]:
        """Write each file's segments from where it `ends`, and give the new ends."""
        new_ends = []
        for path, parts, end in zip(self.paths, segments, ends, strict=True):
            with path.open("r+b") as file:
                file.seek(end)
                for part in parts:
                    if isinstance(part, Path):
                        with part.open("rb") as spooled:
                            shutil.copyfileobj(spooled, file, 1 << 20)
                    else:
                        file.write(part)
                new_ends.append(file.tell())
        return new_ends

    def _packed(self, records: pa.Array) -> pa.Buffer:
        if not len(records):
            return pa.py_buffer(b"")
        _, offsets, data = records.buffers()
        large = records.type in (pa.large_binary(), pa.large_string())
        bounds = np.frombuffer(offsets, np.int64 if large else np.int32)[records.offset :]
        return self._compressed(data[int(bounds[0]) : int(bounds[len(records)])])

    def _compressed(self, text: Any) -> Any:
        if self.codec == "bz2":  # Arrow has it only as a stream.
            return pa.py_buffer(bz2.compress(text))
        return pa.Codec(self.codec, compression_level=1).compress(text) if self.codec else text


@dataclass(frozen=True)
class ParquetFiles:
    """Drafts of Parquet files. A file has one writer, so tasks spool their rows for it."""

    paths: tuple[Path, ...]
    codec: str = "snappy"

    def segments(self, batches: Iterable[Sequence[pa.Table]], spool: bool) -> list[list[Segment]]:
        """Each file's segments, from batches that each have a table for each file."""
        paths, writers = [_spool(path) for path in self.paths], list[Any]()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with ExitStack() as stack:
            for batch in batches:
                for path in () if writers else paths:
                    sink = stack.enter_context(pa.OSFile(str(path), "wb"))
                    writer = pa.ipc.new_stream(sink, batch[0].schema, options=options)
                    writers.append(stack.enter_context(writer))
                for writer, table in zip(writers, batch, strict=True):
                    writer.write_table(table)
        return [[path] if writers else [] for path in paths]

    def assemble(self, number: int, segments: Sequence[Path]) -> None:
        """Write file `number` from all its segments."""
        path = self.paths[number]
        try:
            schemas = [schema for path in segments for schema in _schema(path)]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            with (
                replacing_all([path], within=path.parent) as (draft,),
                pq.ParquetWriter(draft, schema, compression=self.codec) as writer,
            ):
                for group in _row_groups(segments, schema):
                    writer.write_table(group)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"The log's parts cannot share a Parquet file ({error}). "
                "Give each column one type, or take the parts one at a time."
            ) from None


Files = TextFiles | ParquetFiles


def _spool(path: Path) -> Path:
    """A new name, since an abandoned attempt at the same task may still be writing."""
    return path.with_name(uuid.uuid4().hex)


def _schema(path: Path) -> Iterator[pa.Schema]:
    with pa.OSFile(str(path)) as file:
        yield pa.ipc.open_stream(file).schema


def _row_groups(segments: Sequence[Path], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for path in segments:
        with pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                have = set(batch.schema.names)
                columns = [batch[n] if n in have else pa.nulls(len(batch)) for n in schema.names]
                waiting.append(pa.table(columns, schema=schema))
                if (size := size + batch.nbytes) >= ROW_GROUP_BYTES:
                    yield pa.concat_tables(waiting)
                    waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def csv_records(columns: Sequence[Any]) -> pa.Array:
    """A line of CSV for each row. Arrow's own writer would quote every id.

    Examples
    --------
    >>> csv_records([pa.array(["-7", "=1+1", "a,b"]), pa.array([0.25, None, 1.0])]).to_pylist()
    ['-7,0.25\\n', "'=1+1,\\n", '"a,b",1\\n']
    """
    # A line with nothing on it would be taken for no row at all.
    blank = '""' if len(columns) == 1 else ""
    cells = [_inert(c) if c.type == pa.string() else c.cast(pa.string()) for c in columns]
    cells = [each.fill_null(blank) for each in cells]
    cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "")
    lines = pc.binary_join_element_wise(*cells, ",")
    return lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines


def _inert(text: Any) -> Any:
    """Text as CSV cells that a spreadsheet will not run. Signed numbers stay as they are."""
    if not pc.any(pc.match_substring_regex(text, r'^[\s=+@-]|[",;\t\r\n]')).as_py():
        return text
    starts = pc.match_substring_regex(text, r"^\s*[=+@-]|^[\t\r]")
    formula = pc.and_not(starts, pc.match_substring_regex(text, NUMBER))
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)
