"""From a table of cells to encoded rows. Nothing here depends on the split or on statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_dask.features.hashing import canonical, encode_cells, hash_tokens, prefixes_of
from ctr_dask.features.parts import PARTS, DerivedFields
from ctr_dask.features.rows import Rows
from ctr_dask.logs.schema import Schema


@dataclass(frozen=True)
class Encoding:
    """What is kept of each row.

    Attributes
    ----------
    raw
        Keep numbers as they are, in float64, instead of as signed logs in float32.
    keys, moment
        The columns that a split by key or by time looks at.
    group
        The column by whose values metrics are wanted.
    listed
        The token columns whose distinct values are recorded while encoding.
    """

    schema: Schema
    raw: bool = False
    keys: tuple[str, ...] = ()
    moment: str | None = None
    group: str | None = None
    listed: tuple[str, ...] = ()

    @cached_property
    def categories(self) -> list[str]:
        columns = self.schema.columns
        return [c.name for c in columns if c.role == "category" and c.whole and not c.many]

    @property
    def derived(self) -> list[tuple[str, DerivedFields]]:
        """The columns that tokens are derived from, and how."""
        return [(c.name, parts) for parts in PARTS for c in self.schema.columns if parts.has(c)]

    @cached_property
    def tokens(self) -> list[str]:
        """The names of the token fields: the categories, then the `derived` ones."""
        return self.categories + [
            f"{c}.{name}" for c, parts in self.derived for name in parts.names
        ]

    @cached_property
    def verbatim(self) -> bool:
        return any(column.verbatim for column in self.schema.columns)

    @cached_property
    def numbers(self) -> list[str]:
        return self.schema.named("number")

    @cached_property
    def zeros(self) -> list[int]:
        return [column.zero for column in self.schema.columns if column.role == "number"]

    @cached_property
    def bags(self) -> list[str]:
        return [c.name for c in self.schema.columns if c.role == "category" and c.many]

    @cached_property
    def fields(self) -> list[str]:
        """All that can be crossed, in the order in which a `Featurizer` counts it."""
        return self.tokens + self.numbers + self.bags

    @cached_property
    def prefixes(self) -> np.ndarray:
        return prefixes_of(self.tokens, self.verbatim)

    @cached_property
    def empty(self) -> np.ndarray:
        """The hash of each token field's missing value."""
        hashes = np.empty((1, len(self.tokens)), np.uint32)
        encode_cells([pa.array([""])] * len(self.tokens), [], self.prefixes, hashes)
        return hashes[0]

    @cached_property
    def sources(self) -> list[str]:
        """The log's column behind each token field."""
        return self.categories + [name for name, parts in self.derived for _ in parts.names]

    @cached_property
    def dtype(self) -> np.dtype:
        """A record. Kernels rely on tokens coming first and float32 numbers next."""
        fields: list[tuple[Any, ...]] = [
            ("tokens", "u4", (len(self.tokens),)),
            ("numbers", "f8" if self.raw else "f4", (len(self.numbers),)),
            ("label", "f8" if self.schema.task == "regression" else "i4"),
        ]
        optional: list[tuple[Any, list[tuple[Any, ...]]]] = [
            (self.schema.weight, [("weight", "f8")]),
            (self.keys, [("key", "u4")]),
            (self.moment, [("moment", "f8")]),
            (self.group, [("group", "u4")]),
            (self.bags, [("bag_size", "u4", (len(self.bags),)), ("bag_start", "i8")]),
        ]
        return np.dtype(fields + [f for wanted, extra in optional if wanted for f in extra])

    def token_columns(self, table: pa.Table) -> list[Any]:
        """The text of each token field."""
        derived = [part for name, parts in self.derived for part in parts.tokens(table[name])]
        return [table[name] for name in self.categories] + derived

    def encode(self, table: pa.Table) -> Rows:
        """Encode a table as the reader types it. An absent label is 0, an absent weight 1."""
        rows = Rows(np.empty(len(table), self.dtype), np.arange(len(table)))
        records, numbers = rows.records, [table[name] for name in self.numbers]
        logged = [] if self.raw else list(map(_counted_from, self.zeros, numbers))
        encode_cells(self.token_columns(table), logged, self.prefixes, rows.words())
        for j, column in enumerate(numbers if self.raw else []):
            records["numbers"][:, j] = column.to_numpy()
        present = table.column_names
        label, weight = self.schema.label, self.schema.weight
        records["label"] = table[label].to_numpy() if label in present else 0
        if weight:
            records["weight"] = table[weight].to_numpy() if weight in present else 1
        if self.keys:
            records["key"] = key_hashes(table, self.keys, self.verbatim)
        if self.moment:
            records["moment"] = moments(table, self.moment)
        if self.group:
            records["group"] = hash_tokens(self.group, as_text(table[self.group]))
        return replace(rows, bag=self._fill_bag(table, records)) if self.bags else rows

    def _fill_bag(self, table: pa.Table, records: np.ndarray) -> np.ndarray:
        import pyarrow.compute as pc

        lists = {name: table[name].combine_chunks() for name in self.bags}
        hashes = np.concatenate(
            [hash_tokens(name, c.flatten(), self.verbatim) for name, c in lists.items()]
        )
        for j, column in enumerate(lists.values()):
            records["bag_size"][:, j] = pc.list_value_length(column).fill_null(0).to_numpy()
        sizes = records["bag_size"].sum(axis=1, dtype=np.int64)
        records["bag_start"] = np.cumsum(sizes) - sizes
        if len(lists) == 1:
            return hashes
        owners = np.concatenate([pc.list_parent_indices(c).to_numpy() for c in lists.values()])
        return hashes[np.argsort(owners, kind="stable")]


def _counted_from(zero: int, column: Any) -> Any:
    return pa.array(column.to_numpy() - float(zero)) if zero else column


def as_text(column: Any) -> Any:
    """Any column as tokens, with "" for missing."""
    from ctr_dask.logs.cells import to_text

    cells = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return canonical(to_text(cells))


def key_hashes(table: pa.Table, keys: tuple[str, ...], verbatim: bool = False) -> np.ndarray:
    """One hash a row of the values in the `keys` columns, whatever those are called."""
    combined = np.zeros(len(table), np.uint32)
    for place, name in enumerate(keys):
        tokens = table[name].cast(pa.string()).fill_null("") if verbatim else as_text(table[name])
        combined ^= hash_tokens(str(place), tokens, verbatim)
    return combined


def moments(table: pa.Table, name: str) -> np.ndarray:
    """A time column in seconds since 1970, or a number column as it is; NaN where missing."""
    column = table[name]
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    return column.cast(pa.float64(), safe=False).to_numpy()
