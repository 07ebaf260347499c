"""Opening a log, and reading it with Dask."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed, delayed
from dask.sizeof import sizeof
from pydantic import ValidationError

from ctr_dask.errors import InputError
from ctr_dask.logs import cells, labels, roles
from ctr_dask.logs.frames import FEATURES, Reading, check_distinct, delivered, find_name
from ctr_dask.logs.pieces import BadRow, Batch, Piece, write_bad_rows
from ctr_dask.logs.schema import Column, Schema, Task
from ctr_dask.logs.settings import ColumnSettings, InputSettings
from ctr_dask.logs.source import Source, first_batches, open_source
from ctr_dask.logs.tables import MemoryPiece

__all__ = ["BadRow", "Batch", "Log", "open_log", "read_log", "write_bad_rows"]

DEFAULT_INPUT, DEFAULT_COLUMNS = InputSettings(), ColumnSettings()


@dataclass(frozen=True)
class Log:
    """A log that is ready to be read.

    Attributes
    ----------
    name : str
        What to call it in messages.
    schema : Schema
        The roles of its columns.
    pieces : list of Piece
        Its parts in order, each with a `size`, `estimated_rows` and a `fingerprint`.
    header : bytes
        What a file of its raw rows must start with.
    suffix : str
        How the name of such a file ends.
    """

    name: str
    schema: Schema
    pieces: list[Piece] = field(repr=False)
    reading: Reading = field(repr=False)
    header: bytes
    suffix: str

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns that every batch has."""
        return self.reading.schema.columns

    def head(self, n: int = 5) -> pa.Table:
        """The first `n` rows, less any that are skipped."""
        if self.pieces[-1].limit is not None:
            n = min(n, sum(piece.estimated_rows for piece in self.pieces))
        batches = first_batches(self.pieces, self.reading, n) if n > 0 else ()
        return _concat((batch.table for batch in batches), self.reading)

    def frame(self) -> dd.DataFrame:
        """The rows as a lazy DataFrame of Arrow-backed columns."""
        return self._frame(
            [window for piece in self.pieces for window in piece.windows()], _Read.run
        )

    def tasks(
        self, func: Callable[..., Any], *args: Any, name: str, only: Sequence[int] | None = None
    ) -> list[Delayed]:
        """For each piece, or those numbered in `only`, `func(number, batches, *args)`."""
        return self._tasks(func, args, name, only, raw=False)

    def raw_tasks(
        self, func: Callable[..., Any], *args: Any, name: str, only: Sequence[int] | None = None
    ) -> list[Delayed]:
        """Like `tasks`, but each batch also has its rows as they came, in `raw`."""
        return self._tasks(func, args, name, only, raw=True)

    def _tasks(
        self,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        name: str,
        only: Sequence[int] | None,
        raw: bool,
    ) -> list[Delayed]:
        numbers = range(len(self.pieces)) if only is None else only
        cut = [n for n in numbers if not (raw or self.pieces[n].streamed)]
        partitions = dict(zip(cut, self._partitions([self.pieces[n] for n in cut]), strict=True))
        token, from_partition = uuid.uuid4().hex, delayed(partial(_from_partition, func), name=name)
        tasks = []
        for number in numbers:
            key, piece = (f"{name}-{token}", number), self.pieces[number]
            rows: Delayed | None
            if number in partitions:
                call, rows = from_partition, partitions[number]
            else:
                rows, piece = _detach(piece)
                call = delayed(partial(_from_piece, func, piece, self.reading, raw), name=name)
            tasks.append(call(number, rows, *args, dask_key_name=key))
        return tasks

    def _partitions(self, pieces: list[Piece]) -> list[Delayed]:
        """The DataFrame's partitions, each with a graph of its own.

        Those of `to_delayed` share one graph, which Dask culls anew for each: quadratic work.
        """
        if not pieces or _detach(pieces[0])[0] is not None:
            return self._from_dask(pieces)
        frame = self._frame(pieces, _Read.run_sized).expr.lower_completely()
        graph = frame.__dask_graph__()
        return [Delayed(key, {key: graph[key]}) for key in frame.__dask_keys__()]

    def _from_dask(self, pieces: list[Piece]) -> list[Delayed]:
        label = f"read-{uuid.uuid4().hex}"
        return [
            delayed(partial(_read, piece, self.reading), name="read")(
                rows, dask_key_name=(label, number)
            )
            for number, (rows, piece) in enumerate(map(_detach, pieces))
        ]

    def _frame(self, pieces: list[Piece], read: Callable[..., pd.DataFrame]) -> dd.DataFrame:
        meta = _to_pandas(self.reading.empty())
        with dask.config.set({"dataframe.convert-string": False}):
            if _detach(pieces[0])[0] is not None:
                return dd.from_delayed(self._from_dask(pieces), meta)
            reads = [_Read(piece, self.reading) for piece in pieces]
            return dd.from_map(read, reads, meta=meta, label="read", enforce_metadata=False)


class _Read:
    """A partition to read. Its token is random, which spares Dask from hashing the piece."""

    def __init__(self, piece: Piece, reading: Reading) -> None:
        self.piece, self.reading, self.token = piece, reading, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def run(self) -> pd.DataFrame:
        return _read(self.piece, self.reading, None)

    def run_sized(self) -> pd.DataFrame:
        frame = self.run()
        sized = _Sized(frame)
        sized.attrs = frame.attrs | {"bytes": self.piece.size}
        return sized


class _Sized(pd.DataFrame):
    """A partition that states its size, which Dask would add up chunk by chunk under the GIL."""


sizeof.register(_Sized, lambda frame: frame.attrs["bytes"])


class _Skipped(list[BadRow]):
    """Rides in a partition's `attrs`, which pandas would copy row by row at every step."""

    def __deepcopy__(self, memo: Any) -> "_Skipped":
        return self


def _detach(piece: Piece) -> tuple[Delayed | None, Piece]:
    """Take out the Dask partition behind a piece, if any, for Dask to compute as an argument."""
    if isinstance(piece, MemoryPiece) and isinstance(piece.rows, Delayed):
        return piece.rows, replace(piece, rows=None)
    return None, piece


def _attach(piece: Piece, rows: pd.DataFrame | None) -> Piece:
    return (
        replace(piece, rows=rows) if rows is not None and isinstance(piece, MemoryPiece) else piece
    )


def _read(piece: Piece, reading: Reading, rows: pd.DataFrame | None) -> pd.DataFrame:
    batches = list(_attach(piece, rows).batches(reading))
    frame = _to_pandas(_concat((batch.table for batch in batches), reading))
    if skipped := _Skipped(row for batch in batches for row in batch.skipped):
        frame.attrs["skipped"] = skipped
    return frame


def _from_partition(func: Callable[..., Any], number: int, frame: pd.DataFrame, *args: Any) -> Any:
    table = pa.table({name: series.array.__arrow_array__() for name, series in frame.items()})
    return func(number, iter([Batch(table, list(frame.attrs.get("skipped", ())))]), *args)


def _from_piece(
    func: Callable[..., Any],
    piece: Piece,
    reading: Reading,
    raw: bool,
    number: int,
    rows: pd.DataFrame | None,
    *args: Any,
) -> Any:
    return func(number, _at_least_one(_attach(piece, rows), reading, raw), *args)


def _at_least_one(piece: Piece, reading: Reading, raw: bool) -> Iterator[Batch]:
    empty = True
    for batch in piece.batches(reading, raw):
        empty = False
        yield batch
    if empty and not raw:
        yield Batch(reading.empty(), [])


def _concat(tables: Iterable[pa.Table], reading: Reading) -> pa.Table:
    return pa.concat_tables(list(tables) or [reading.empty()])


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    arrays = map(pd.arrays.ArrowExtensionArray, table.columns)
    return pd.DataFrame(dict(zip(table.column_names, arrays, strict=True)), copy=False)


def open_log(
    data: Any,
    input: InputSettings = DEFAULT_INPUT,
    columns: ColumnSettings = DEFAULT_COLUMNS,
    *,
    task: Task = "binary",
    schema: Schema | None = None,
    need_label: bool | None = True,
    extra: Sequence[str] = (),
    ids: bool = False,
) -> Log:
    """Find a log's files, layout and columns, reading little but its first rows.

    Parameters
    ----------
    data : path, folder, pattern, URL, a list of those, DataFrame or Arrow table
    schema : Schema, optional
        The roles to use. Columns are matched to it and `columns` gives only their `names`.
    need_label : bool or None
        If false, the label and the weight are neither needed nor delivered. If None, they are
        delivered if the log has them.
    extra : sequence of str
        Columns to deliver whatever their role.
    ids : bool
        Also deliver those id columns that the log has.
    """
    known = [*roles.LABEL_NAMES, *columns.names, *dict(roles.named_columns(columns))]
    known += [column.name for column in schema.columns] if schema else []
    source = open_source(data, input, columns.names, known)
    source = source.leaving_out(partial(_is_unused, columns, schema))
    sample = source.sample(input.rows)
    renamed = _rename(source, sample, columns, schema)
    sample = sample.rename_columns([renamed[name] for name in sample.column_names])
    sources = {new: old for old, new in renamed.items()}

    if schema is None:
        others = [name for name, role in roles.named_columns(columns) if role != "number"]
        maybe = [name for name in sample.column_names if not find_name(name, others)]
    else:
        maybe = [name for name in schema.named("number", "label") if name in sample.column_names]
    decimal = roles.choose_decimal(sample.select(maybe), input, source.name)
    chosen = schema is None
    if schema is None:
        to_numbers = partial(cells.to_numbers, decimal=decimal, thousands=input.thousands)
        needed = bool(need_label)
        found = roles.choose_columns(sample, columns, to_numbers, task, needed, source.name)
        opaque = {renamed[name] for name in source.opaque}
        found = tuple(Column(c.name, "ignored") if c.name in opaque else c for c in found)
        schema = Schema(found, task)

    if ids:
        present = [c.name for c in schema.columns if c.role == "id" and c.name in sources]
        unknown = sources.keys() - {column.name for column in schema.columns}
        extra = [*extra, *present, *(n for n in sources if n in unknown and roles.is_row_id(n))]
    labelled = schema.label in sources if need_label is None else need_label
    wanted = delivered(schema, labelled, extra)
    found_as = (find_name(column.name, list(sources)) or column.name for column in wanted.columns)
    origins = tuple(sources.get(name, name) for name in found_as)
    reading = Reading(wanted, origins, decimal, input.thousands, input.bad_rows == "skip")
    replace(reading, sources=tuple(c.name for c in wanted.columns)).locate(
        list(sources), source.name
    )
    pieces = _first_rows(source.pieces, input.rows, reading)

    if (label := wanted.label) and schema.task != "regression":
        values = labels.commonest(sample[label])
        if _needs_scan(values, schema, columns, chosen):
            values = _scan_labels(source, pieces, sources[label], values, schema.task)
        classes = schema.classes
        if chosen:
            classes = roles.choose_classes(values, columns, task, label, source.name)
            schema = replace(schema, classes=classes)
        elif schema.task == "binary":
            classes = labels.respell(classes, values)
        reading = replace(reading, schema=replace(wanted, classes=classes))
    return Log(source.name, schema, _marked(pieces, reading), reading, source.header, source.suffix)


def _is_unused(settings: ColumnSettings, schema: Schema | None, name: str) -> bool:
    if schema:
        return find_name(name, schema.named(*FEATURES, "label")) is None
    return find_name(name, settings.ignore) is not None


def _rename(
    source: Source, sample: pa.Table, settings: ColumnSettings, schema: Schema | None
) -> dict[str, str]:
    """The name to use for each column of the source."""
    names = list(source.names)
    if settings.names:
        if len(settings.names) != len(names):
            raise InputError(
                f"{source.name} has {len(names)} columns, but columns.names has "
                f"{len(settings.names)}. Name them all."
            )
        names = list(settings.names)
    elif roles.is_unnamed(names):
        names = roles.criteo_names(sample.select(names)) or names
    folders = [*source.folders, *source.outer_folders]

    usual = [*roles.COUNTS, *roles.TOKENS, "label"]
    if schema:
        usual = [column.name for column in schema.columns]
        features = [name for name in schema.named(*FEATURES) if name not in folders]
        matched = sum(find_name(name, names) is not None for name in features)
        # Names that count the columns shift when the label is absent, so they cannot be trusted.
        counted = roles.is_unnamed(names) and names[0] in ("column_1", "_c0", "0")
        unrelated = not matched and (roles.is_unnamed(features) or roles.is_unnamed(source.names))
        if counted or unrelated:
            names = roles.match_positions(schema, len(names), folders, source.name)
    elif not all(find_name(name, names) for name in usual[:-1]):
        usual = []
    names += folders
    spelled = {find_name(name, names): name for name in usual if name not in names}
    names = [name if name in usual else spelled.get(name, name) for name in names]
    check_distinct(names, source.name)
    return dict(zip([*source.names, *folders], names, strict=True))


def _first_rows(pieces: list[Piece], rows: int | None, reading: Reading) -> list[Piece]:
    """The pieces that hold the first `rows` rows."""
    if rows is None:
        return pieces
    kept: list[Piece] = []
    for piece in pieces:
        count = piece.count(rows, reading)
        if count >= rows:
            size = min(piece.size, piece.size * rows // max(piece.estimated_rows, 1) + 1)
            return [*kept, replace(piece, limit=rows, estimated_rows=rows, size=size)]
        kept.append(replace(piece, estimated_rows=count))
        rows -= count
    return kept


def _needs_scan(values: list[str], schema: Schema, settings: ColumnSettings, chosen: bool) -> bool:
    """Whether the first rows leave the classes open, as in a log sorted by its label."""
    if chosen and settings.classes:
        return False
    if schema.task == "multiclass":
        return chosen
    seen = set(map(labels.spelling, values))
    # A non-click implies its click, but 1 may go with 0 or with -1.
    return len(seen) < 2 and ("1" in seen or not labels.usual_pair(seen))


def _scan_labels(
    source: Source, pieces: list[Piece], label: str, values: list[str], task: Task
) -> list[str]:
    """The label's values: all of them, or for a binary task enough to know both."""
    seen = Counter(values)
    for piece in reversed(pieces):
        for batch in piece.batches(source.as_text([label])):
            seen.update(labels.commonest(batch.table[label]))
            if len(set(map(labels.spelling, seen))) > (
                1 if task == "binary" else roles.MOST_CLASSES
            ):
                return list(seen)
    return list(seen)


def _marked(pieces: list[Piece], reading: Reading) -> list[Piece]:
    """The pieces with their fingerprints."""
    way = repr(reading) + repr(getattr(pieces[0], "layout", ""))
    base = hashlib.sha256(way.encode(errors="replace")).hexdigest()
    marked = []
    for piece in pieces:
        if (identity := piece.identity()) is not None:
            digest = hashlib.sha256(ascii((base, identity, piece.limit)).encode()).hexdigest()
            piece = replace(piece, fingerprint=digest[:32])
        marked.append(piece)
    return marked


def read_log(
    data: Any,
    *,
    label: str | None = None,
    rows: int | None = None,
    blocksize: int | str | None = None,
    input: InputSettings | dict[str, Any] | None = None,
    columns: ColumnSettings | dict[str, Any] | None = None,
) -> dd.DataFrame:
    """Read a log, with or without labels, as a lazy Dask DataFrame.

    Numbers are floats, categories and ids are text, and the label is 0 or 1. Empty cells are null.

    Parameters
    ----------
    data : path, folder, pattern, URL, a list of those, DataFrame or Arrow table
    label : str, optional
        The label's column, if it has none of the usual names.
    rows : int, optional
        Read only this many first rows.
    blocksize : int or str, optional
        Bytes in a partition, such as "32MiB".
    input, columns : optional
        The [input] and [columns] settings.
    """
    reading = _settings(InputSettings, input, rows=rows, blocksize=blocksize)
    meaning = _settings(ColumnSettings, columns, label=label)
    frame = open_log(data, reading, meaning, need_label=None, ids=True).frame()
    with dask.config.set({"dataframe.convert-string": False}):
        return frame.map_partitions(_with_nulls, meta=frame._meta, enforce_metadata=False)


def _with_nulls(frame: pd.DataFrame) -> pd.DataFrame:
    """Empty tokens as missing values, which is how pandas' own functions expect them."""
    text = [name for name, kind in frame.dtypes.items() if kind == pd.ArrowDtype(pa.string())]
    return frame.assign(**{name: frame[name].mask(frame[name] == "") for name in text})


def _settings(kind: Any, given: Any, **options: Any) -> Any:
    values = dict(given or {}) | {key: value for key, value in options.items() if value is not None}
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"Setting {first['loc'][0]}: {first['msg']}.") from None
