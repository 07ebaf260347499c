"""Encoding the candidates for one request, whose own cells are read only once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import prefixes_of
from ctr_dask.features.matrix_kernels import LAYOUT, N_NUMBERS, N_TOKENS
from ctr_dask.features.rows import Rows
from ctr_dask.logs.frames import conform, is_table, to_arrow
from ctr_dask.logs.names import find_name
from ctr_dask.logs.nested import flattened
from ctr_dask.scoring.single.cells import Cells, UnusualError, arranger, unboxed
from ctr_dask.scoring.single.kernels import encode_rows
from ctr_dask.scoring.single.scorer import cell_layout

SHAPES_KEPT = 64


def candidate_encoder(encoding: Encoding) -> Callable[[Any, Mapping[str, Any]], Rows]:
    """What encodes candidates as the batch path would if each had the context's cells too."""
    sides = lru_cache(SHAPES_KEPT)(lambda own, shared: _sides(encoding, own, shared))

    def encode(candidates: Any, context: Mapping[str, Any]) -> Rows:
        if not isinstance(context, Mapping):
            raise InputError(f"`context` must be a dict, not a {type(context).__name__}.")
        context = _dotted(context)
        try:
            own, shared = sides(_names(candidates), tuple(context))
            records = np.zeros(len(candidates), encoding.dtype)
            rows = Rows(records, np.arange(len(records)))
            words = rows.words()
            bags = own.fill(candidates, words), shared.fill([context], words)
        except (UnusualError, KeyError):
            return _as_batch(encoding, candidates, context)
        return replace(rows, bag=_joined(rows, shared, *bags)) if encoding.bags else rows

    return encode


class _Side:
    """Some of a model's columns, with the `keys` that rows have for them."""

    def __init__(self, whole: Encoding, keys: dict[str, str]) -> None:
        columns = tuple(column for column in whole.schema.columns if column.name in keys)
        part = Encoding(replace(whole.schema, columns=columns))
        names, self.arrange = arranger(part)
        self.keys, self.n_tokens = [keys[name] for name in names], len(part.tokens)
        sizes = np.zeros(LAYOUT, np.int64)
        sizes[[N_TOKENS, N_NUMBERS]] = len(part.tokens), len(part.numbers)
        self.layout = cell_layout(part, sizes, (0, 0, 0))
        self.prefixes = prefixes_of(part.tokens + part.bags, whole.verbatim)
        self.bags = np.isin(whole.bags, part.bags)
        # Where in a record each field goes, and then the size of each multi-valued cell.
        fields: Any = whole.dtype.fields
        first = fields["bag_size"][1] // 4 if whole.bags else 0
        places = [whole.tokens.index(name) for name in part.tokens]
        places += [len(whole.tokens) + whole.numbers.index(name) for name in part.numbers]
        self.places = np.array([*places, *(first + np.flatnonzero(self.bags))], np.int64)

    def fill(self, rows: Any, words: np.ndarray) -> np.ndarray:
        """Write the fields of `rows`, or of one row for all, and give their lists' tokens."""
        if not self.keys:
            return np.empty(0, np.uint32)
        cells = self._cells(rows)
        cells = tuple(map(self.arrange, cells)) if self.arrange else cells
        done, bag = encode_rows(id(cells), self.layout, self.prefixes, self.places, words)
        if not done:
            cells = tuple(unboxed(row, self.n_tokens) for row in cells)
            done, bag = encode_rows(id(cells), self.layout, self.prefixes, self.places, words)
        if not done:
            raise UnusualError
        return bag

    def _cells(self, rows: Any) -> tuple[Cells, ...]:
        if not isinstance(rows, list | tuple):
            return tuple(zip(*(_values(rows[key]) for key in self.keys), strict=True))
        fetched = map(itemgetter(*self.keys), rows)
        return tuple(fetched if len(self.keys) > 1 else zip(fetched))


def _names(candidates: Any) -> frozenset[Any]:
    if isinstance(candidates, list | tuple):
        if set(map(type, candidates)) == {dict}:
            return frozenset().union(*candidates)
    elif is_table(candidates) and hasattr(candidates, "__len__") and len(candidates):
        names = list(getattr(candidates, "column_names", getattr(candidates, "columns", ())))
        if len(set(names)) == len(names) > 0:
            return frozenset(names)
    raise UnusualError


def _values(column: Any) -> list[Any]:
    """Of a column of Arrow, or of pandas or Polars."""
    return column.to_pylist() if hasattr(type(column), "to_pylist") else column.to_list()


def _sides(encoding: Encoding, own: frozenset[Any], shared: tuple[Any, ...]) -> tuple[_Side, ...]:
    if encoding.raw or not all(isinstance(key, str) for key in (*own, *shared)):
        raise UnusualError
    keys: tuple[dict[str, str], ...] = {}, {}
    for name in encoding.schema.named("number", "category", "time"):
        if (key := find_name(name, [*sorted(own), *shared])) is None:
            raise UnusualError
        keys[key not in own][name] = key
    return tuple(_Side(encoding, each) for each in keys)


def _joined(rows: Rows, shared: _Side, own: np.ndarray, once: np.ndarray) -> np.ndarray:
    """The tokens of all multi-valued cells, given the candidates' `own` and the context's."""
    if not len(once):
        return own
    if not len(own):
        return np.tile(once, len(rows))
    repeated = np.repeat(np.tile(shared.bags, len(rows)), rows["bag_size"].reshape(-1))
    bag = np.empty(len(repeated), np.uint32)
    bag[repeated], bag[~repeated] = np.tile(once, len(rows)), own
    return bag


def _dotted(row: Mapping[str, Any]) -> dict[str, Any]:
    """A nested request's cells, by the names that a log of JSON gives them."""
    cells = {key: cell for key, cell in row.items() if type(cell) is not dict}
    for key in row.keys() - cells.keys():
        cells |= {f"{key}.{inner}": cell for inner, cell in _dotted(row[key]).items()}
    return cells


def _as_batch(encoding: Encoding, candidates: Any, context: dict[str, Any]) -> Rows:
    if isinstance(candidates, list | tuple):
        rows = [context | _dotted(row) if isinstance(row, dict) else row for row in candidates]
        return encoding.encode(conform(rows, encoding.schema))
    table, shared = flattened(to_arrow(candidates)), flattened(to_arrow([context]))
    for name, column in zip(shared.column_names, shared.columns, strict=True):
        if name not in table.column_names:
            table = table.append_column(name, column.take(np.zeros(len(table), np.int64)))
    return encoding.encode(conform(table, encoding.schema))
