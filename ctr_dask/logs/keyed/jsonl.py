"""JSON Lines. Arrow reads lines that have the expected keys and types, and Python any others."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from ctr_dask.logs.cells import to_text
from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import File
from ctr_dask.logs.keyed.pieces import MANY, Parsed, Survey
from ctr_dask.logs.keyed.survey import KeyedFormat, first_lines, mostly
from ctr_dask.logs.schema import Role, Schema

# The keys that lead to a value, with None for each step into an array.
Path = tuple[str | None, ...]
# What was seen there: Python's types, `dict` for an empty object, and these for large integers.
Kinds = dict[Path, frozenset[str]]
INEXACT, UNSIGNED, HUGE, NEGATIVE = "inexact", "unsigned", "huge", "negative"

DEEPEST = 32
MOST_EXPECTED = 2000  # Arrow fills every column of every row, however few have values.
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def is_json_lines(file: File, start: bytes) -> bool:
    # Otherwise the object may be the first cell of a table.
    whole = b"" if re.search(r"\.(nd)?jsonl?(\.\w+)?$", file.name) else rb".*\},?\s*$"
    return mostly(first_lines(start), rb'\s*\{\s*["}]' + whole)


@dataclass(frozen=True, eq=False)
class JsonLines:
    """`kinds` are those of the first rows. They decide only how fast others are read."""

    comment: ClassVar[str] = ""

    kinds: Kinds = field(default_factory=dict, repr=False)
    token: uuid.UUID = field(default_factory=uuid.uuid4, repr=False)

    def survey(self, lines: pa.Array, schema: Schema | None) -> Survey:
        _, faults, kinds = _by_python(lines, ())
        return Survey(JsonLines(kinds), _keys(kinds), faults)

    def role(self, name: str) -> Role | None:
        return None

    def parse(
        self, chunks: Iterable[pa.Array], wanted: Collection[str], watch: bool
    ) -> Iterator[Parsed]:
        learned = _learned(self.token)
        kinds = self.kinds | learned
        options, keys = _options(kinds, wanted, watch), _keys(kinds)
        for lines in chunks:
            if options and (table := _by_arrow(lines, options)) is not None:
                yield Parsed(table, {}, keys)
                continue
            table, faults, seen = _by_python(lines, wanted)
            both = kinds | {path: own | kinds.get(path, own) for path, own in seen.items()}
            keys = _keys(both)
            # A key may have changed its type for good, or only in one odd row.
            for expected in both, kinds | seen:
                if fitting := _options(expected, wanted, watch):
                    kinds, options = expected, fitting
                    learned.update(kinds)
                    break
            yield Parsed(table, faults, keys)


@lru_cache(8)
def _learned(token: uuid.UUID) -> Kinds:
    """What this process has found in a log, which spares each block from finding it again."""
    return {}


JSON_LINES = KeyedFormat(JsonLines(), ".jsonl")


def _name(path: Path) -> str:
    return ".".join(key for key in path if key is not None)


def _valued(kinds: Kinds) -> Kinds:
    """Without the nulls and empty objects that merely stand in for something nested."""
    parents = {path[:end] for path in kinds for end in range(1, len(path))}
    return {path: seen for path, seen in kinds.items() if seen - {"dict"} or path not in parents}


def _keys(kinds: Kinds) -> list[str]:
    return [_name(path) + MANY * (None in path) for path in _valued(kinds)]


def _options(kinds: Kinds, wanted: Collection[str], watch: bool) -> Any:
    """How Arrow can read values of these kinds; None if it cannot."""
    paths = {path: seen for path, seen in _valued(kinds).items() if watch or _name(path) in wanted}
    if not 0 < len(paths) <= MOST_EXPECTED or len(set(map(_name, paths))) < len(paths):
        return None
    if (kind := _type(paths)) is None:
        return None
    return arrow_json.ParseOptions(pa.schema(kind), False, "error" if watch else "ignore")


def _type(kinds: Kinds) -> pa.DataType | None:
    """The one type that holds all these values exactly, if there is one."""
    branches: dict[str | None, Kinds] = defaultdict(dict)
    for path, seen in kinds.items():
        if not path:
            return _plain_type(seen) if len(kinds) == 1 else None
        branches[path[0]][path[1:]] = seen
    types = {key: _type(branch) for key, branch in branches.items()}
    if any(kind is None for kind in types.values()):
        return None
    if None in types:
        return pa.list_(types[None]) if len(types) == 1 else None
    return pa.struct(types)


def _plain_type(seen: frozenset[str]) -> pa.DataType | None:
    for kind, holds in (
        (pa.string(), {"str"}),
        (pa.bool_(), {"bool"}),
        (pa.int64(), {"int", INEXACT, NEGATIVE}),
        (pa.uint64(), {"int", INEXACT, UNSIGNED}),
        (pa.float64(), {"int", "float", NEGATIVE}),
        (pa.struct([]), {"dict"}),
    ):
        if seen <= holds:
            return kind
    return None


def _by_arrow(lines: pa.Array, options: Any) -> pa.Table | None:
    _, offsets, data = lines.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[lines.offset, lines.offset + len(lines)]]
    reading = arrow_json.ReadOptions(use_threads=False, block_size=int(stop - start) + 1)
    try:
        table = arrow_json.read_json(pa.BufferReader(data[start:stop]), reading, options)
    except pa.ArrowInvalid:
        return None
    # Arrow also takes two objects on a line, and one over several.
    return table if len(table) == len(lines) else None


def _by_python(
    lines: pa.Array, wanted: Collection[str]
) -> tuple[pa.Table, dict[int, Fault], Kinds]:
    """The `wanted` columns, the bad lines, and what kinds of values all keys have."""
    found: dict[Path, list[tuple[int, Any]]] = defaultdict(list)
    faults = {}
    for row, line in enumerate(lines.to_pylist()):
        leaves: list[tuple[Path, Any]] = []
        try:
            _walk(_loaded(line), (), leaves)
        except (ValueError, RecursionError) as error:
            faults[row] = Fault(_cause(error))
            continue
        for path, value in leaves:
            found[path].append((row, value))
    paths = defaultdict(list)
    kinds = {path: _kinds([value for _, value in cells]) for path, cells in found.items()}
    for path in found:
        if (name := _name(path)) in wanted:
            paths[name].append(path)
    columns = {
        name: _column([c for p in own for c in found[p]], len(lines), any(None in p for p in own))
        for name, own in paths.items()
    }
    return pa.table(columns or {"": pa.nulls(len(lines))}), faults, kinds


def _loaded(line: str) -> dict[str, Any]:
    row = json.loads(line)
    if not isinstance(row, dict):
        raise ValueError("expected a JSON object, such as {...}")
    if SURROGATE.search(line):
        json.dumps(row, ensure_ascii=False).encode()
    return row


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        at = min(error.pos, len(error.doc.rstrip())) + 1
        return f"not a JSON object ({error.msg.removesuffix(' at')} at character {at})"
    if isinstance(error, UnicodeError):
        return "a \\u escape is half of a character"
    return f"nested over {DEEPEST} deep" if isinstance(error, RecursionError) else str(error)


def _walk(value: Any, path: Path, leaves: list[tuple[Path, Any]]) -> None:
    if len(path) > DEEPEST:
        raise RecursionError
    items = value.items() if type(value) is dict else [(None, item) for item in value or [None]]
    for key, item in items:
        if type(item) is list or (type(item) is dict and item):
            _walk(item, (*path, key), leaves)
        else:
            leaves.append(((*path, key), item))


def _kinds(values: list[Any]) -> frozenset[str]:
    seen = {kind.__name__ for kind in set(map(type, values))} - {"NoneType"}
    if "int" in seen:
        integers = [value for value in values if type(value) is int]
        low, high = min(integers), max(integers)
        marks = {
            NEGATIVE: low < 0,
            INEXACT: max(high, -low) >= 2**53,
            UNSIGNED: high >= 2**63,
            HUGE: high >= 2**64 or low < -(2**63),
        }
        seen.update(mark for mark, holds in marks.items() if holds)
    return frozenset(seen)


def _column(cells: list[tuple[int, Any]], n_rows: int, many: bool) -> pa.Array:
    """A column with each of these values in its row."""
    cells = [cell for cell in cells if cell[1] is not None and type(cell[1]) is not dict]
    cells.sort(key=lambda cell: cell[0])
    rows, values = np.array([row for row, _ in cells], np.int64), [value for _, value in cells]
    if (kind := _plain_type(_kinds(values))) is None:
        floats = pa.chunked_array([[v for v in values if type(v) is float]], pa.float64())
        texts = iter(to_text(floats).to_pylist())
        values = [
            v if type(v) is str else next(texts) if type(v) is float else json.dumps(v)
            for v in values
        ]
    array = pa.array(values, pa.string() if kind is None else kind)
    if many:
        return pa.ListArray.from_arrays(np.searchsorted(rows, np.arange(n_rows + 1)), array)
    places = np.full(n_rows, -1)
    places[rows] = np.arange(len(rows))
    return array.take(pa.array(places, mask=places < 0))
