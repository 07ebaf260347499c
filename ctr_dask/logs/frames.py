"""Giving rows in memory the types of a schema. Every format ends up here."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs import cells, labels
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.faults import COUNT, Fault, label_remedy
from ctr_dask.logs.names import check_distinct, find_name, listing
from ctr_dask.logs.nested import flattened, without_views
from ctr_dask.logs.schema import Column, Role, Schema

FEATURES: tuple[Role, ...] = ("number", "category", "time")
MOST_TRIALS = 1e12


@dataclass(frozen=True)
class Reading:
    """Which columns to deliver, and how to read their cells.

    `schema` holds just those columns; `sources` has their names in the data, and `folders` those
    of them that come from `key=value` folders. `counts` name a column of clicks and one of
    trials, which are then read as whole numbers.
    """

    schema: Schema
    sources: tuple[str, ...]
    decimal: str = "."
    thousands: str | None = None
    skip: bool = False
    folders: tuple[str, ...] = field(default=(), repr=False)
    counts: tuple[str, ...] = field(default=(), repr=False)

    def locate(self, names: Sequence[str], where: str) -> list[str | None]:
        """Each column's name among `names`. Only a weight may be absent."""
        exact = set(names)  # A search for each of thousands of columns would take seconds.
        found = [each if each in exact else find_name(each, names) for each in self.sources]
        pairs = zip(self.schema.columns, found, strict=True)
        if absent := [c.name for c, name in pairs if name is None and c.role != "weight"]:
            raise InputError(
                f"{where}: no column {listing(absent)}. Its columns are {listing(names, 50)}. "
                "Add what is missing, or name the columns with --set columns.names=[...]."
            )
        return found

    def convert(self, table: pa.Table, where: str) -> tuple[pa.Table, dict[int, Fault]]:
        """The typed table, and what is wrong with its bad rows, by position.

        Unless bad rows are to be skipped, only each column's first is described.
        """
        typed, faults = {}, dict[int, Fault]()
        found = self.locate(table.column_names, where)
        for column, name in zip(self.schema.columns, found, strict=True):
            ones = name is None
            source = pa.chunked_array([pa.repeat(1.0, len(table))]) if ones else table[name]
            if column.role in ("category", "id") and not column.verbatim:
                source = self._as_ids(source, name or "", where)
            try:
                typed[column.name], bad = self._convert(source, column)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(
                    f"{where}: column {name!r} of type {source.type} cannot be read as a "
                    f"{column.role} ({error}). Leave it out with --set columns.ignore={name}."
                ) from None
            if bad is not None and pc.any(bad).as_py():
                rows = pc.indices_nonzero(bad)[: None if self.skip else 1]
                values = cells.to_text(source.take(rows)).to_pylist()
                for row, value in zip(rows.to_pylist(), values, strict=True):
                    faults.setdefault(row, self._fault(column, value, source))
        if self.counts:
            clicks, trials = (typed[name].to_numpy() for name in self.counts)
            for row in np.flatnonzero(clicks > trials)[: None if self.skip else 1].tolist():
                cause = f"{clicks[row]:,.0f} clicks are more than the {trials[row]:,.0f} trials"
                faults.setdefault(row, Fault(cause))
        if faults and self.skip and (label := self.schema.label):
            written = table[found[list(typed).index(label)]].take(list(faults))
            for row, click in zip(faults, self.clicks(written), strict=True):
                faults[row] = faults[row]._replace(click=click)
        return pa.table(typed), faults

    def clicks(self, written: Cells) -> list[bool | None]:
        """Which labels of bad rows tell of a click, as a count does; None where they do not say."""
        if not (len(written) and self.schema.task == "binary" and self.schema.label):
            return [None] * len(written)
        known = labels.to_classes(written, self.schema.classes, True).cast(pa.bool_())
        counts = pc.match_substring_regex(cells.to_text(written), COUNT)
        return pc.if_else(pc.and_(known.is_null(), counts), True, known).to_pylist()

    def only(self, names: Iterable[str]) -> Reading:
        """The same way of reading, for just the named columns."""
        wanted, columns = set(names), self.schema.columns
        places = [place for place, column in enumerate(columns) if column.name in wanted]
        schema = replace(self.schema, columns=tuple(columns[place] for place in places))
        return replace(self, schema=schema, sources=tuple(self.sources[p] for p in places))

    def adding(self, column: Column, source: str) -> Reading:
        """The same way of reading, with one more column."""
        schema = replace(self.schema, columns=(*self.schema.columns, column))
        return replace(self, schema=schema, sources=(*self.sources, source))

    def empty(self) -> pa.Table:
        """A table with the delivered columns and no rows."""
        blank = pa.table({name: pa.array([], pa.string()) for name in self.sources})
        return self.convert(blank, "")[0]

    def _as_ids(self, source: Cells, name: str, where: str) -> Cells:
        if (value := cells.rounded_id(source)) is not None:
            raise InputError(
                f"{where}: column {name!r} holds {value:.17g} as a float, which has lost an id's "
                "last digits. Store the ids as integers or text; or if these are quantities, "
                f"--set columns.numbers={name}."
            )
        if name not in self.folders or source.type != pa.string():
            return source
        # Folders are padded so that they sort, and pandas and Spark read `hour=07` as 7.
        values = source.dictionary_encode().combine_chunks()
        plain = pc.replace_substring_regex(values.dictionary, r"^0+(\d+)$", r"\1")
        return pa.chunked_array([plain.take(values.indices)])

    def _convert(self, source: Cells, column: Column) -> tuple[Cells, Cells | None]:
        """The typed cells, and which of them are bad, if any can be."""
        role, schema = column.role, self.schema
        written = cells.to_text if column.verbatim else cells.to_tokens
        source = source if column.verbatim else cells.in_seconds(source)
        if role in ("number", "time") and source.type == pa.string():
            source = cells.unless_empty(cells.to_text(source))
        if column.name in self.counts:
            typed = cells.to_numbers(source, self.decimal, self.thousands)
            whole = pc.equal(typed, pc.floor(pc.min_element_wise(pc.abs(typed), MOST_TRIALS)))
            return typed, pc.invert(whole.fill_null(False))
        if role == "label" and schema.task != "regression":
            typed = labels.to_classes(source, schema.classes, schema.task == "binary")
        elif role in ("label", "number", "weight"):
            typed = cells.to_numbers(source, self.decimal, self.thousands)
        elif role == "time":
            typed = cells.to_times(source, column.time_format)
        elif column.many:
            return cells.to_lists(source, column.value_separator, written), None
        else:
            text = written(source)
            return pc.ascii_lower(text) if column.flag else text, None

        if role == "weight":
            return typed, pc.less(typed, 0).fill_null(True)
        if role == "label":
            return typed, typed.is_null() if typed.null_count else None
        bad = None
        if typed.null_count != source.null_count:
            bad = pc.and_not(typed.is_null(), cells.is_missing(source))
        for sentinel in column.missing:
            typed = pc.if_else(pc.equal(typed, sentinel), None, typed)
        return typed, bad

    def _fault(self, column: Column, value: str, source: Cells) -> Fault:
        fault = Fault("")
        if column.name in self.counts:
            expected = "a count" + " (--set input.thousands=MARK reads 1,234)" * ("," in value)
        elif column.role == "label" and self.schema.task != "regression":
            expected = f"a label, one of {listing(self.schema.classes)}"
            if self.schema.task == "binary" and not self.skip:
                fault = Fault("", label_remedy(value, cells.to_text(source)))
        elif column.role == "weight":
            expected = "a weight of 0 or more"
        elif column.role == "time":
            expected = f"a time written as {column.time_format} (--set columns.time_format=...)"
        elif cells.looks_numeric(value):
            expected = (
                f"a number with {self.decimal!r} as its decimal mark "
                "(--set input.decimal=... and input.thousands=... say how numbers are written)"
            )
        elif column.role == "number":
            expected = (
                f"a finite number (if it holds codes, --set columns.categories={column.name})"
            )
            fault = Fault("", numbers=column.name)
        else:
            expected = "a number (if it holds classes, use --model multinomial)"
        arrived = f"holds {value[:60]!r}" if value else "is empty"
        return fault._replace(cause=f"column {column.name!r} {arrived}; expected {expected}")


def delivered(schema: Schema, need_label: bool, extra: Sequence[str]) -> Schema:
    """The columns to convert. An `extra` column that the schema lacks is read as text."""
    names = [column.name for column in schema.columns]
    more = dict.fromkeys(find_name(name, names) or name for name in extra)
    roles = (*FEATURES, "label", "weight") if need_label else FEATURES
    columns = [column for column in schema.columns if column.role in roles or column.name in more]
    columns += [Column(name, "id") for name in more if name not in names]
    return Schema(tuple(columns), schema.task, schema.classes)


def is_table(data: Any) -> bool:
    """Whether `data` is a pandas or Polars frame, or anything else that offers an Arrow stream."""
    return hasattr(type(data), "__arrow_c_stream__")


def to_arrow(data: Any) -> pa.Table:
    """Such a table, or a list of dicts, with its types as they are. A named index is a column."""
    pandas = sys.modules.get("pandas")
    if isinstance(data, pa.Table):
        table = data
    elif isinstance(data, list | tuple):
        if not all(isinstance(row, dict) for row in data):
            raise InputError("Each row must map column names to values.")
        names = dict.fromkeys(name for row in data for name in row)
        table = pa.table({str(name): _array([row.get(name) for row in data]) for name in names})
    elif not (pandas and isinstance(data, pandas.DataFrame)):
        table = _streamed(data)
    else:
        frame: Any = data
        if all(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index()
        arrays = [_array(series) for _, series in frame.items()]
        table = pa.Table.from_arrays(arrays, [str(name) for name in frame.columns])
    check_distinct(table.column_names, "The data")
    return table


def _streamed(data: Any) -> pa.Table:
    with suppress(TypeError, pa.ArrowInvalid):  # A single column offers a stream too.
        table = pa.RecordBatchReader.from_stream(data).read_all()
        return table.cast(without_views(table.schema))
    raise InputError(
        f"Expected a table, not {type(data).__name__}. Give a pandas or Polars DataFrame, or "
        "anything else that offers an Arrow stream. Call `collect` on a lazy frame first."
    )


def _array(values: Any) -> pa.Array | Cells:
    categories = getattr(getattr(values, "dtype", None), "categories", None)
    if categories is not None and categories.inferred_type == "interval":  # from `pd.cut`
        values = values.cat.rename_categories(str)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Mixed types, or integers beyond 64 bits: each value is written as it would be alone.
        return pa.array([_cell_text(value) for value in values], pa.string())


def _cell_text(value: Any) -> str:
    if isinstance(value, str) or type(value) is int:
        return str(value)
    try:
        return cells.to_tokens(pa.chunked_array([pa.array([value], from_pandas=True)]))[0].as_py()
    except (pa.ArrowException, OverflowError):
        return str(value)


def conform(
    data: Any,
    schema: Schema,
    *,
    need_label: bool = False,
    extra: Sequence[str] = (),
) -> pa.Table:
    """Give rows the names and types of `schema`, matching columns by name in any case.

    Examples
    --------
    >>> schema = Schema((Column("price", "number"), Column("site", "category")))
    >>> conform([{"Site": 1005, "price": "1e3"}, {"price": None}], schema).to_pydict()
    {'price': [1000.0, None], 'site': ['1005', '']}
    """
    table = flattened(to_arrow(data))
    schema = delivered(schema, need_label, extra)
    label = schema.label and find_name(schema.label, table.column_names)
    if label and schema.task == "binary":
        classes = labels.respell(schema.classes, labels.commonest(table[label]))
        schema = Schema(schema.columns, schema.task, classes)
    reading = Reading(schema, tuple(column.name for column in schema.columns))
    if isinstance(data, list | tuple) and not data:
        return reading.empty()
    typed, faults = reading.convert(table, "The data")
    if faults:
        raise InputError(f"Row {min(faults) + 1}: {faults[min(faults)].cause}.")
    return typed
