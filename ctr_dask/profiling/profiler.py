"""A description of a log's columns that merges across batches.

Every row counts towards the missing cells, the moments, the distinct values and the tallies of the
tokens that are frequent in the first rows. Quartiles, and frequent tokens that turn up only later,
come from a random sample of rows. A small log is its own sample, so all its figures are exact.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.logs.schema import Column, Schema
from ctr_dask.profiling.summaries import DistinctSketch, Spread, TableSample

SAMPLE_BYTES = 32 * 2**20
FEWEST_SAMPLED = 2000
MOST_WATCHED = 200
MOST_FREQUENT = 10
FEWEST_SIGHTINGS = 10

Hasher = Callable[[str, Any], np.ndarray]


@dataclass(frozen=True)
class Tokens:
    """A category's empty cells, distinct tokens, and the rows and clicks of each watched one."""

    missing: int
    distinct: DistinctSketch
    tallies: np.ndarray

    def merge(self, other: Self) -> Self:
        distinct = self.distinct.merge(other.distinct)
        return type(self)(self.missing + other.missing, distinct, self.tallies + other.tallies)


@dataclass(frozen=True)
class ProfileSummary:
    """What is kept of some rows. `classes` counts the rows with each label."""

    rows: int
    classes: np.ndarray
    columns: dict[str, Any]
    sample: TableSample

    def merge(self, other: Self) -> Self:
        columns = {name: mine.merge(other.columns[name]) for name, mine in self.columns.items()}
        sample = self.sample.merge(other.sample)
        return type(self)(self.rows + other.rows, self.classes + other.classes, columns, sample)


@dataclass(frozen=True)
class Profiler:
    """Summarises batches of the columns in `schema`, and describes the merged summary.

    Attributes
    ----------
    hasher
        Gives the 32-bit hashes of a column's tokens.
    watched
        For each category, the hashes of the tokens that are tallied in all rows.
    rate, most_sampled
        The share of the rows to sample, and the limit in case the log is longer than it seemed.
    heaviest
        The most impressions that a row made from counts stands for. Such rows count for them all.
    """

    schema: Schema
    hasher: Hasher
    watched: dict[str, np.ndarray]
    rate: float
    most_sampled: int
    seed: int
    heaviest: int = 1

    @classmethod
    def plan(cls, schema: Schema, head: pa.Table, n_rows: int, hasher: Hasher, seed: int) -> Self:
        """The profiler for a log of about `n_rows` rows that starts with `head`."""
        watched = {}
        for name in schema.named("category"):
            common = _tally(*_tokens(head[name], None), MOST_WATCHED)[0]
            watched[name] = hasher(name, common["token"])
        most = max(SAMPLE_BYTES * len(head) // max(head.nbytes, 1), FEWEST_SAMPLED)
        rate = 1.0 if n_rows < 2 * most else 0.9 * most / n_rows
        return cls(schema, hasher, watched, rate, most, seed)

    def summarise(self, table: pa.Table) -> ProfileSummary:
        labels, clicked = self._labels(table), self._clicked(table)
        columns: dict[str, Any] = {}
        trials = next((column.name for column in self.schema.columns if column.trials), None)
        weights = table[trials].to_numpy() if trials and self.heaviest > 1 else None
        # Batches are not numbered, so their content keeps their draws apart.
        seed = zlib.crc32(labels.tobytes())
        for column in self.schema.columns:
            cells = table[column.name]
            if column.role == "category":
                columns[column.name] = found = self._category(column, cells, clicked, weights)
                seed = zlib.crc32(found.distinct.smallest[:32].tobytes(), seed)
            elif self._is_quantity(column):
                own = None if weights is None else weights[cells.is_valid().to_numpy()]
                columns[column.name] = Spread.of(values := _known(cells), own)
                seed = zlib.crc32(values[:64].tobytes(), seed)
        odds = 1 if weights is None else weights / self.heaviest
        sample = TableSample.of(table, self.rate, self.most_sampled, [self.seed, seed], odds)
        classes = np.bincount(labels, weights, len(self.schema.classes)).astype(np.int64)
        rows = len(table) if weights is None else int(weights.sum())
        return ProfileSummary(rows, classes, columns, sample)

    def describe(self, summary: ProfileSummary) -> dict[str, Any]:
        """The profile, in JSON's types. Each `approximate` names the figures that are."""
        classes = dict(zip(self.schema.classes, summary.classes.tolist(), strict=True))
        classified = summary.classes.any()
        binary = classified and self.schema.task == "binary"
        return {
            "rows": summary.rows,
            "sampled_rows": len(summary.sample.rows),
            "label": self.schema.label,
            "classes": classes if classified else None,
            "click_rate": int(summary.classes[-1]) / summary.rows if binary else None,
            "columns": {
                column.name: {"role": column.role} | self._describe(column, summary)
                for column in self.schema.columns
                if column.name in summary.columns
            },
        }

    def _is_quantity(self, column: Column) -> bool:
        return not column.trials and (column.role != "label" or self.schema.task == "regression")

    def _labels(self, table: pa.Table) -> np.ndarray:
        if self.schema.label is None or self.schema.task == "regression":
            return np.empty(0, np.int8)
        return table[self.schema.label].to_numpy()

    def _clicked(self, table: pa.Table) -> np.ndarray | None:
        binary = self.schema.label is not None and self.schema.task == "binary"
        return self._labels(table) == 1 if binary else None

    def _category(
        self, column: Column, cells: Any, clicked: np.ndarray | None, weights: Any
    ) -> Tokens:
        filled = (pc.list_value_length if column.many else pc.binary_length)(cells).to_numpy()
        missing = len(cells) - int(np.count_nonzero(filled))
        tokens, clicked = _tokens(cells, clicked)
        hashes, watched = self.hasher(column.name, tokens), self.watched[column.name]
        if weights is not None:
            missing, weights = int(weights[filled == 0].sum()), _tokens(cells, weights)[1]
            places = pc.index_in(hashes, pa.array(watched)).fill_null(len(watched)).to_numpy()
            sums = [np.bincount(places, w, len(watched) + 1) for w in (weights, weights * clicked)]
            return Tokens(missing, DistinctSketch.of(np.sort(hashes)), np.array(sums, int)[:, :-1])
        # Sorting is vectorised, and several times faster than a hash table.
        ordered = np.sort(hashes)
        of_clicks = hashes[:0] if clicked is None else np.sort(hashes.compress(clicked))
        tallies = [
            np.searchsorted(each, watched, "right") - np.searchsorted(each, watched)
            for each in (ordered, of_clicks)
        ]
        return Tokens(missing, DistinctSketch.of(ordered), np.array(tallies))

    def _describe(self, column: Column, summary: ProfileSummary) -> dict[str, Any]:
        if column.role == "category":
            return self._describe_category(column, summary)
        spread, sampled = summary.columns[column.name], _known(summary.sample.rows[column.name])
        with np.errstate(over="ignore", invalid="ignore"):
            quartiles = np.quantile(sampled, [0.25, 0.5, 0.75]) if len(sampled) else [math.nan] * 3
        moments, count = spread.moments, int(spread.moments.weight)
        show = _time if column.role == "time" else _finite
        return {
            "missing": summary.rows - count,
            "count": count,
            "mean": show(moments.mean if count else math.nan),
            "deviation": _finite(
                math.sqrt(moments.squares / (count - 1)) if count > 1 else math.nan
            ),
            "minimum": show(spread.least),
            "quartiles": [show(quartile) for quartile in quartiles],
            "maximum": show(spread.most),
            "approximate": ["quartiles"] if len(sampled) < count else [],
        }

    def _describe_category(self, column: Column, summary: ProfileSummary) -> dict[str, Any]:
        found, sample = summary.columns[column.name], summary.sample.rows
        clicked, whole = self._clicked(sample), len(sample) == summary.rows
        common, distinct = _tally(*_tokens(sample[column.name], clicked), MOST_WATCHED)
        tallies, approximate = {}, False
        if not whole:
            distinct, approximate = found.distinct.estimate()
            distinct -= bool(found.missing and not column.many)
            distinct = distinct if column.many else min(distinct, summary.rows - found.missing)
            watched = self.watched[column.name].tolist()
            tallies = dict(zip(watched, found.tallies.T.tolist(), strict=True))
        frequent = []
        hashes = self.hasher(column.name, common["token"]).tolist()
        for code, seen in zip(hashes, common.to_pylist(), strict=True):
            rows, clicks = tallies.get(code, (seen["rows"], seen["clicks"]))
            estimated = not whole and code not in tallies
            # Scaled up, a token that the sample caught by luck would pass for a frequent one.
            if not estimated or rows >= FEWEST_SIGHTINGS:
                frequent.append(
                    {
                        "value": seen["token"],
                        "rows": round(rows * summary.rows / len(sample)) if estimated else rows,
                        "click_rate": None if clicked is None else clicks / rows,
                        "approximate": ["rows", "click_rate"] if estimated else [],
                    }
                )
        frequent.sort(key=lambda token: (-token["rows"], token["value"]))
        return {
            "missing": found.missing,
            "distinct": distinct,
            "frequent": frequent[:MOST_FREQUENT],
            "approximate": ["distinct"] if approximate else [],
        }


def collisions(n_tokens: int, bits: int) -> dict[str, Any]:
    """What to expect of hashing distinct tokens into `2**bits` slots.

    Examples
    --------
    >>> collisions(2, 1)
    {'bits': 1, 'slots': 2, 'colliding_tokens': 1, 'colliding_share': 0.5}
    """
    share = -math.expm1(max(n_tokens - 1, 0) * math.log1p(-(2.0**-bits))) + 0.0
    colliding = {"colliding_tokens": round(share * n_tokens), "colliding_share": share}
    return {"bits": bits, "slots": 1 << bits, **colliding}


def _tokens(cells: Any, clicked: np.ndarray | None) -> tuple[Any, np.ndarray | None]:
    """A category's tokens, and whether the row of each was a click."""
    if not pa.types.is_list(cells.type):
        return cells, clicked
    sizes = pc.list_value_length(cells).to_numpy()
    return pc.list_flatten(cells), None if clicked is None else np.repeat(clicked, sizes)


def _tally(tokens: Any, clicked: np.ndarray | None, most: int) -> tuple[pa.Table, int]:
    """The `most` frequent tokens with their `rows` and `clicks`, and how many are distinct."""
    clicks = np.zeros(len(tokens), bool) if clicked is None else clicked
    groups = pa.table({"token": tokens, "click": clicks}).group_by("token", use_threads=False)
    counted = groups.aggregate([("click", "count"), ("click", "sum")])
    counted = counted.rename_columns({"click_count": "rows", "click_sum": "clicks"})
    counted = counted.filter(pc.not_equal(counted["token"], "")).combine_chunks()
    if len(counted) > most:
        order = [("rows", "descending"), ("token", "ascending")]
        return counted.take(pc.select_k_unstable(counted, most, order)), len(counted)
    return counted, len(counted)


def _known(cells: Any) -> np.ndarray:
    """The cells that are not missing, as floats. Times are seconds since 1970."""
    if pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.int64()).cast(pa.float64())
    return cells.drop_null().to_numpy()


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _time(seconds: float) -> str | None:
    return str(np.datetime64(round(seconds), "s")) if math.isfinite(seconds) else None
