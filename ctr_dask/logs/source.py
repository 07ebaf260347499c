"""Where a log's rows come from, before anything is known about what they mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.logs.cells import is_list
from ctr_dask.logs.classes import LABEL_NAMES
from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.names import check_distinct
from ctr_dask.logs.nested import flattened
from ctr_dask.logs.pieces import Batch, Piece
from ctr_dask.logs.schema import Column, Role, Schema
from ctr_dask.logs.writing import Files, ParquetFiles
from ctr_dask.settings.input import ColumnSettings, InputSettings

SAMPLE_ROWS = 5000
SAMPLE_CELLS = 2_000_000
STRINGS = ("string", "large_string", "string_view")
PARQUET = ParquetFiles(())


@dataclass(frozen=True)
class Hints:
    """What is known of a log before it is opened.

    Attributes
    ----------
    named
        The columns that it must have, since the settings give them roles.
    schema
        The columns of the model that it is read for.
    choosing
        Whether its own columns are to be a model's, so that none may go unnoticed.
    """

    settings: InputSettings
    columns: ColumnSettings
    named: Sequence[str] = ()
    schema: Schema | None = None
    choosing: bool = False

    @property
    def known(self) -> list[str]:
        """Names that would show a line to be a header."""
        own = [column.name for column in self.schema.columns] if self.schema else []
        return [*LABEL_NAMES, *self.columns.names, *self.named, *own]


@dataclass(frozen=True)
class Source:
    """A log's pieces and the names of its columns.

    `folders` are further columns that come from `key=value` folders. Of `names`, `lists` hold
    several values a cell, `binary` hold bytes, and `opaque` hold what no role can use.
    `declared` have a type that their maker chose for categories, or for text, and `roles` are
    those that the format itself gives; `one_hot` is a list that pools many categories.

    `copies`, given paths that end in `suffix`, writes raw rows in the log's own format. `way` is
    whatever else decides the rows that a piece gives, for its fingerprint.
    """

    name: str
    pieces: list[Piece]
    names: tuple[str, ...]
    folders: tuple[str, ...] = ()
    outer_folders: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    roles: Mapping[str, Role] = field(default_factory=dict)
    one_hot: str | None = None
    columnar: bool = False
    files: tuple[File, ...] = ()
    copies: Files = PARQUET
    suffix: str = ".parquet"
    way: str = repr("")

    def as_text(self, names: Sequence[str]) -> Reading:
        """A way to read columns that takes any cell."""
        columns = tuple(Column(name, "ignored", many=name in self.lists) for name in names)
        return Reading(Schema(columns), tuple(names), skip=True)

    def sample(self, rows: int | None) -> pa.Table:
        """The first rows as text: the same ones however the log is stored or cut up."""
        names = [name for name in self.names + self.folders if name not in self.opaque]
        wanted = min(rows or SAMPLE_ROWS, SAMPLE_ROWS, SAMPLE_CELLS // max(len(names), 1))
        batches = list(first_batches(self.pieces, self.as_text(names), wanted))
        if not any(len(batch.table) for batch in batches):
            for batch in batches:
                for row in batch.skipped:
                    raise Fault(row.cause).error(f"{row.file}, line {row.line}")
            raise InputError(f"{self.name} has no rows. Give a log with at least one.")
        table = pa.concat_tables(batch.table for batch in batches).combine_chunks()
        blank = pa.repeat("", len(table))
        return pa.table(
            {
                name: blank if name in self.opaque else table[name]
                for name in self.names + self.folders
            }
        )

    def leaving_out(self, unused: Callable[[str], bool], by_name: bool) -> "Source":
        """This source without a look at unused columns of bytes, which need not be text.

        If columns are known `by_name`, nor at any other that would have to be fetched for it.
        """
        spared = self.names if by_name and self.columnar else self.binary
        return replace(self, opaque=(*self.opaque, *filter(unused, spared)))


def first_batches(pieces: list[Piece], reading: Reading, rows: int) -> Iterator[Batch]:
    """The first `rows` rows, bad ones included, reading little more than those."""
    for piece in pieces:
        if (top := piece.top(rows)) is None:
            continue
        for batch in replace(top, limit=min(rows, top.limit or rows)).batches(reading):
            rows -= len(batch.table) + len(batch.skipped)
            yield batch
        if rows <= 0:
            return


def typed_source(where: str, pieces: list[Piece], schema: pa.Schema, frame: bool = False) -> Source:
    """The source of pieces whose columns have types of their own, perhaps those of a `frame`."""
    schema = flattened(pa.Table.from_batches([], schema)).schema
    check_distinct(schema.names, where)
    written = (schema.pandas_metadata or {}).get("columns", ())
    categories = [each["field_name"] for each in written if each["pandas_type"] == "categorical"]
    categories += [each.name for each in schema if pa.types.is_dictionary(each.type)]
    texts = [each.name for each in schema if str(each.type) in STRINGS]
    # Spark leaves numbers as text unless it is told otherwise, and so does `dtype=str`.
    meant = (frame or written) and len(texts) < len(schema)

    def opaque(kind: pa.DataType) -> bool:
        kind = kind.value_type if is_list(kind) or pa.types.is_dictionary(kind) else kind
        return bool(pa.types.is_nested(getattr(kind, "storage_type", kind)))

    return Source(
        where,
        pieces,
        tuple(schema.names),
        declared=(*categories, *(texts if meant else ())),
        lists=tuple(each.name for each in schema if is_list(each.type)),
        binary=tuple(each.name for each in schema if "binary" in str(each.type)),
        opaque=tuple(each.name for each in schema if opaque(each.type)),
    )
