"""Nested values as flat columns."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.logs.cells import is_list


def flattened(table: pa.Table) -> pa.Table:
    """`table` with a dotted column for each field of a struct, and one level of lists at most.

    Examples
    --------
    >>> row = {"geo": {"city": "Oslo"}, "slots": [{"w": 300}, {"w": 728}]}
    >>> flattened(pa.Table.from_pylist([row])).to_pylist()
    [{'geo.city': 'Oslo', 'slots.w': [300, 728]}]
    """
    if not any(map(_is_deep, table.schema.types)):
        return table
    pairs = zip(table.column_names, table.columns, strict=True)
    leaves = [leaf for name, column in pairs for leaf in _leaves(name, column)]
    names, columns = [name for name, _ in leaves], [column for _, column in leaves]
    return pa.table(columns, names, metadata=table.schema.metadata)


def leaf_owners(schema: pa.Schema) -> dict[str, str]:
    """For each column of a `flattened` table of this schema, the column that it comes from."""
    return {
        leaf: field.name
        for field in schema
        for leaf, _ in _leaves(field.name, pa.nulls(0, field.type))
    }


def is_within(name: str, parent: str) -> bool:
    """Whether the column `name` comes from the nested value `parent`."""
    return name.casefold().startswith(f"{parent.casefold()}.")


@lru_cache(256)
def _is_deep(kind: pa.DataType) -> bool:
    inner = kind.value_type if is_list(kind) else None
    return bool(pa.types.is_struct(kind) or (inner and (is_list(inner) or _is_deep(inner))))


def _leaves(name: str, column: Any) -> Iterator[tuple[str, Any]]:
    if not _is_deep(column.type):
        yield name, column
    elif pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child)
        if not column.type.num_fields:
            yield name, pa.nulls(len(column))
    else:
        lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        for leaf, items in _leaves(name, lists.flatten()):
            ends = _ends(lists)
            if is_list(items.type):
                ends, items = _ends(items)[ends], items.flatten()
            yield leaf, pa.ListArray.from_arrays(ends, items)


def _ends(lists: pa.Array) -> np.ndarray:
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.append(0, np.cumsum(sizes)).astype(np.int32)


def without_views(schema: pa.Schema) -> pa.Schema:
    """Arrow can neither filter nor take rows of its view types."""

    def plain(field: pa.Field) -> pa.Field:
        kind = field.type
        if pa.types.is_list(kind):
            return field.with_type(pa.list_(plain(kind.value_field)))
        if pa.types.is_large_list(kind):
            return field.with_type(pa.large_list(plain(kind.value_field)))
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct(map(plain, kind)))
        if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
            return field.with_type(pa.dictionary(kind.index_type, pa.string()))
        if pa.types.is_string_view(kind):
            return field.with_type(pa.string())
        return field.with_type(pa.binary()) if pa.types.is_binary_view(kind) else field

    return pa.schema(map(plain, schema), schema.metadata)
