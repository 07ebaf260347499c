"""Lines of `name:value` features as columns, for Vowpal Wabbit's, libsvm's and libffm's text.

A namespace or field is a column of tokens. A feature that often has a value other than 1 is a
column of numbers, `field.name`. The value of any other goes into its token, as a power of two.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.common.jit import kernel
from ctr_dask.logs.cells import is_missing, to_numbers
from ctr_dask.logs.faults import Fault
from ctr_dask.logs.files import natural_order
from ctr_dask.logs.keyed.pieces import MANY, Parsed, Survey
from ctr_dask.logs.schema import Role, Schema

LABEL, IMPORTANCE, TAG = "label", "importance", "tag"
HEAD_ROLES: dict[str, Role] = {LABEL: "label", IMPORTANCE: "weight", TAG: "id"}
UNNAMED = "features"  # The field of features that are in none.
FEW_NUMBERS, MOST_NUMBERS = 100, 1000  # Beyond the few, a number must be in so many of the rows:
SMALLEST_SHARE = 0.01
COLON = ord(":")


class Words(NamedTuple):
    """Lines split into words.

    Attributes
    ----------
    heads
        What stands before the features, by column; "" or null where a line has none.
    text, at
        Words, and the places of those that are features: `name` or `name:value`.
    rows, fields, scales
        For each feature: its line, the place of its field among `names`, and any factor.
    """

    heads: dict[str, pa.Array]
    text: pa.Array
    at: np.ndarray
    rows: np.ndarray
    fields: np.ndarray
    names: list[str]
    faults: dict[int, Fault]
    scales: np.ndarray | None = None


@dataclass(frozen=True)
class Sparse:
    """One such format, and how a log in it is read.

    Attributes
    ----------
    split
        The format's grammar.
    indexed
        Whether each feature must be a whole number with a value.
    absent
        What a number is in a line without it.
    numbers, lists
        The features that are columns of their own, and the fields with several tokens a row.
    """

    name: str
    split: Callable[[pa.Array], Words] = field(repr=False)
    indexed: bool
    absent: float = np.nan
    numbers: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()

    @property
    def comment(self) -> str:
        return "#" * self.indexed

    def role(self, name: str) -> Role:
        return HEAD_ROLES.get(name) or ("number" if name in self.numbers else "category")

    def parse(
        self, chunks: Iterable[pa.Array], wanted: Collection[str], watch: bool
    ) -> Iterator[Parsed]:
        for lines in chunks:
            yield self._columns(self.split(lines.cast(pa.string())), len(lines))

    def survey(self, lines: pa.Array, schema: Schema | None) -> Survey:
        words = self.split(lines.cast(pa.string()))
        if schema:
            numbers = [column.name for column in schema.columns if "." in column.name]
        else:
            numbers = _choose_numbers(words, _Values.of(words, self.indexed), len(lines))
        syntax = replace(self, numbers=tuple(numbers))
        _, faults, keys = syntax._columns(words, len(lines))
        lists = tuple(key.removesuffix(MANY) for key in keys if key.endswith(MANY))
        return Survey(replace(syntax, lists=lists), list(keys), faults)

    def _columns(self, words: Words, n_rows: int) -> Parsed:
        values = _Values.of(words, self.indexed)
        faults = values.faults | words.faults
        sound = np.ones(n_rows, bool)
        sound[list(faults)] = False
        filled = {name: pc.binary_length(cells).fill_null(0) for name, cells in words.heads.items()}
        keys = [name for name, sizes in filled.items() if sizes.to_numpy()[sound].any()]
        columns = dict(words.heads)
        if IMPORTANCE in columns:
            columns[IMPORTANCE] = pc.if_else(
                pc.equal(filled[IMPORTANCE], 0), "1", columns[IMPORTANCE]
            )

        kept = sound.take(words.rows)
        numbers, which = self._numbers_among(words, values, kept)
        cells = which * n_rows + words.rows[numbers]
        shape = len(self.numbers), n_rows
        sums = np.bincount(cells, values.values[numbers], shape[0] * n_rows).astype(np.float64)
        unseen = np.ones(len(sums), bool)
        unseen[cells] = False
        sums[unseen] = self.absent
        for name, column in zip(self.numbers, sums.reshape(shape), strict=True):
            columns[name] = pa.array(column, from_pandas=True)
        keys += [self.numbers[n] for n in np.flatnonzero(np.bincount(which))]

        kept[numbers] = False
        for name, tokens, sizes in _tokens_by_field(words, values, kept, n_rows):
            several = sizes.max() > 1
            keys.append(name + MANY * bool(several))
            ends = np.append(0, np.cumsum(sizes))
            if several or name in self.lists:
                columns[name] = pa.ListArray.from_arrays(ends, tokens)
            else:
                buffers = pa.py_buffer(_offsets(tokens)[ends]), tokens.buffers()[2]
                columns[name] = pa.StringArray.from_buffers(n_rows, *buffers)
        return Parsed(pa.table(columns), faults, keys)

    def _numbers_among(
        self, words: Words, values: "_Values", kept: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which of the `kept` features are numbers, and the place of each among `numbers`."""
        features: dict[str, int] = {}
        pairs = []
        fields = {name: code for code, name in enumerate(words.names)}
        for place, number in enumerate(self.numbers):
            for point in re.finditer(r"\.", number):  # A field's name may hold points too.
                if (code := fields.get(number[: point.start()])) is not None:
                    feature = features.setdefault(number[point.end() :], len(features))
                    pairs.append((code, feature, place))
        if not pairs:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        places = np.full((len(words.names), len(features) + 1), -1)
        codes, numbers, own = np.array(pairs).T
        places[codes, numbers] = own
        # Hashing every token's name would cost as much as all the rest.
        short = values.lengths <= max(len(feature.encode()) for feature in features)
        maybe = np.flatnonzero(kept & short & np.take((places >= 0).any(axis=1), words.fields))
        known = pc.index_in(values.names(maybe), pa.array(features, pa.string()))
        which = places[words.fields[maybe], known.fill_null(-1).to_numpy()]
        return maybe[which >= 0], which[which >= 0]


@dataclass(frozen=True)
class _Values:
    """For each feature of `words`: where its name is, and its value as `written` and scaled."""

    words: Words
    starts: np.ndarray
    lengths: np.ndarray
    written: np.ndarray
    values: np.ndarray
    faults: dict[int, Fault]

    @classmethod
    def of(cls, words: Words, indexed: bool) -> "_Values":
        starts, stops, colons = _places(_bytes(words.text), _offsets(words.text), words.at)
        valued = np.flatnonzero(colons >= 0)
        text = _spans(words.text, starts[valued] + colons[valued] + 1, stops[valued])
        text = pa.chunked_array([text])
        numbers = to_numbers(text).to_numpy()
        written, lengths = np.ones(len(colons)), stops - starts
        wordy = np.isnan(numbers)
        if wordy.any() and not indexed:
            # To Vowpal Wabbit, `city:oslo` is a token.
            wordy &= ~pc.and_(is_missing(text), pc.equal(pc.ascii_lower(text), "nan")).to_numpy()
            valued, numbers = valued[~wordy], numbers[~wordy]
        written[valued], lengths[valued] = numbers, colons[valued]
        found = cls(words, starts, lengths, written, written, {})
        bad, cause = colons == 0, "has no name"
        if indexed:
            whole = pc.ascii_is_decimal(found.names(np.arange(len(colons)))).to_numpy(False)
            bad, cause = (colons < 0) | np.isnan(written) | ~whole, "is not index:number"
        rows, first = np.unique(words.rows[bad], return_index=True)
        shown = words.text.take(words.at[bad][first]).to_pylist()
        faults = {
            row: Fault(f"the feature {word[:60]!r} {cause}")
            for row, word in zip(rows.tolist(), shown, strict=True)
        }
        scaled = written if words.scales is None else written * words.scales
        return replace(found, values=scaled, faults=faults)

    def names(self, which: np.ndarray) -> pa.Array:
        """The names of the features at these places."""
        starts = self.starts[which]
        return _spans(self.words.text, starts, starts + self.lengths[which])


def _tokens_by_field(
    words: Words, values: _Values, kept: np.ndarray, n_rows: int
) -> Iterator[tuple[str, pa.Array, np.ndarray]]:
    """Each field's name, its tokens among the `kept` features, and how many each row has."""
    which = np.flatnonzero(kept & (np.abs(values.values) > 0))
    fields = words.fields[which]
    if len(words.names) > 1:
        which = which[
            np.argsort(fields.astype(np.min_scalar_type(len(words.names))), kind="stable")
        ]
    tokens, factors, rows = values.names(which), values.values[which], words.rows[which]
    if (factors != 1).any():
        powers = np.copysign(np.exp2(np.round(np.log2(np.abs(factors)))), factors)
        distinct, codes = np.unique(powers, return_inverse=True)
        marks = pa.array([f":{power:g}" * (power != 1) for power in distinct.tolist()])
        tokens = pc.binary_join_element_wise(tokens, marks.take(codes), "")
    ends = np.append(0, np.cumsum(np.bincount(fields, minlength=len(words.names))))
    for code in sorted(np.flatnonzero(np.diff(ends)), key=lambda c: natural_order(words.names[c])):
        own = slice(ends[code], ends[code + 1])
        yield words.names[code], tokens[own], np.bincount(rows[own], minlength=n_rows)


def _choose_numbers(words: Words, values: _Values, n_rows: int) -> list[str]:
    """The features that are to be columns, as `field.name`."""
    valued = np.flatnonzero((values.written != 1) & ~np.isin(words.rows, list(values.faults)))
    features = pa.table({"field": words.fields[valued], "name": values.names(valued)})
    counts = features.group_by(["field", "name"], use_threads=False).aggregate([([], "count_all")])
    fields, names, sizes = (counts[name].to_pylist() for name in ("field", "name", "count_all"))
    # Now these features and now those, all of one value in a row: a category that has been scaled.
    same_cell = (np.diff(words.rows) == 0) & (np.diff(words.fields) == 0)
    mixed = set(words.fields[1:][same_cell & (np.diff(values.written) != 0)].tolist())
    variety = np.bincount(np.array(fields, np.int64))
    found = [
        (-size, f"{words.names[code]}.{name}")
        for code, name, size in zip(fields, names, sizes, strict=True)
        if code in mixed or variety[code] == 1
    ]
    if len(found) > FEW_NUMBERS:
        found = [each for each in found if -each[0] >= max(SMALLEST_SHARE * n_rows, 2)]
    return sorted((name for _, name in sorted(found)[:MOST_NUMBERS]), key=natural_order)


def _offsets(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[1], np.int32)[text.offset :][: len(text) + 1]


def _bytes(text: pa.Array) -> np.ndarray:
    return np.frombuffer(text.buffers()[2] or b"\0", np.uint8)


def _spans(text: pa.Array, starts: np.ndarray, stops: np.ndarray) -> pa.Array:
    """Stretches of the bytes of `text`. Arrow's own slicing cuts all strings alike."""
    buffers = map(pa.py_buffer, _gathered(_bytes(text), starts, stops))
    return pa.StringArray.from_buffers(len(starts), *buffers)


@kernel
def _gathered(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> tuple[Any, Any]:
    ends, joined = np.zeros(len(starts) + 1, np.int32), np.empty(len(data), np.uint8)
    at = np.uint64(0)
    for i in range(len(starts)):
        for place in range(np.uint64(starts[i]), np.uint64(stops[i])):
            joined[at], at = data[place], at + np.uint64(1)
        ends[i + 1] = at
    return ends, joined[:at].copy()


@kernel
def _places(data: np.ndarray, offsets: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Where each word `at` starts and stops, and how far in its first colon is, or -1."""
    found = np.empty((3, len(at)), np.int32)
    for i in range(len(at)):
        start, stop, colon = offsets[at[i]], offsets[at[i] + 1], -1
        for place in range(stop - 1, start - 1, -1):
            colon = place - start if data[np.uint64(place)] == COLON else colon
        found[0, i], found[1, i], found[2, i] = start, stop, colon
    return found


def split_words(lines: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """All words, each one's line, and each line's first. Space at a line's end makes a word ""."""
    lists = pc.ascii_split_whitespace(lines)
    ends = lists.offsets.to_numpy()
    return lists.values, np.repeat(np.arange(len(lines), dtype=np.int32), np.diff(ends)), ends[:-1]


def first_bytes(words: pa.Array) -> np.ndarray:
    """Each word's first byte, or 0 if it is empty."""
    offsets = _offsets(words)
    return _bytes(words).take(offsets[:-1], mode="clip") * (offsets[1:] > offsets[:-1])
