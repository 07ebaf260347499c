"""The dense, named columns of an exact regression: numbers, their gaps, and dummies."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.common.summaries import Moments
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.features.rows import Rows

MOST_VALUES = 64  # Of a category that gets dummies.
MOST_DUMMIES = 500  # A row of the exact fit costs the square of its width.
SLOTS = 4 * MOST_VALUES
CHUNK_CELLS = 1 << 18
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@kernel
def _tally(
    tokens: np.ndarray, index: np.ndarray, weights: np.ndarray, keys: np.ndarray, mass: np.ndarray
) -> None:
    """Add each token's weight to its field's hash table, until that has too many values."""
    for j in range(tokens.shape[1]):
        distinct = np.count_nonzero(mass[j])
        for i in range(len(index)):
            if distinct > MOST_VALUES:
                break
            token = tokens[index[i], j]
            slot = token % SLOTS
            while mass[j, slot] and keys[j, slot] != token:
                slot = (slot + 1) % SLOTS
            distinct += mass[j, slot] == 0
            keys[j, slot] = token
            mass[j, slot] += weights[i]


@kernel
def _fill(
    numbers: np.ndarray,
    tokens: np.ndarray,
    index: np.ndarray,
    means: np.ndarray,
    gaps: np.ndarray,
    fields: np.ndarray,
    bounds: np.ndarray,
    hashes: np.ndarray,
    shares: np.ndarray,
    matrix: np.ndarray,
) -> None:
    for i in range(len(index)):
        row, line = np.uint64(index[i]), matrix[i]
        for j in range(len(means)):
            value = numbers[row, j]
            line[j] = value if value == value else means[j]
        for j in range(len(gaps)):
            line[len(means) + j] = np.isnan(numbers[row, gaps[j]])
        for j in range(len(fields)):
            token, shift = tokens[row, fields[j]], len(means) + len(gaps) - j - 1
            seen = hashes[bounds[j]] == token
            for k in range(bounds[j] + 1, bounds[j + 1]):
                line[np.uint64(shift + k)] = hashes[np.uint64(k)] == token
                seen |= hashes[np.uint64(k)] == token
            for k in range(0 if seen else bounds[j] + 1, 0 if seen else bounds[j + 1]):
                line[shift + k] = shares[k]


@dataclass(frozen=True)
class DesignStatistics:
    """A mergeable summary of the training rows that have weight.

    Attributes
    ----------
    gaps
        For each number, whether any cell is missing.
    values
        For each token field, the weight of each hash; None if there are too many.
    """

    rows: int
    moments: Moments
    gaps: np.ndarray
    values: list[Counter[int] | None]

    @classmethod
    def of(
        cls, chunks: Iterable[tuple[Rows, np.ndarray]], encoding: Encoding
    ) -> "DesignStatistics":
        """Summarise the rows at the index of each chunk."""
        shape = len(encoding.tokens), SLOTS
        keys, mass = np.zeros(shape, np.uint32), np.zeros(shape)
        width = len(encoding.numbers)
        statistics = cls(0, Moments.of(np.empty((0, width))), np.zeros(width, bool), [])
        for rows, index in chunks:
            weights = np.ones(len(index))
            if (given := rows.get("weight")) is not None:
                index = index[given[index] > 0]
                weights = given[index]
            numbers = rows["numbers"][index]
            moments, gaps = Moments.of(numbers, weights), np.isnan(numbers).any(axis=0)
            statistics = statistics.merge(cls(len(index), moments, gaps, []))
            _tally(rows["tokens"], index, weights, keys, mass)
        tables = (
            zip(k[m > 0].tolist(), m[m > 0], strict=True) for k, m in zip(keys, mass, strict=True)
        )
        values = [_if_few(Counter(dict(table))) for table in tables]
        return cls(statistics.rows, statistics.moments, statistics.gaps, values)

    def merge(self, other: "DesignStatistics") -> "DesignStatistics":
        values = [
            None if mine is None or theirs is None else _if_few(mine + theirs)
            for mine, theirs in zip(self.values, other.values, strict=True)
        ]
        moments = self.moments.merge(other.moments)
        return DesignStatistics(self.rows + other.rows, moments, self.gaps | other.gaps, values)

    def narrow(self) -> dict[int, Counter[int]]:
        """The values of the fields that get dummies: those with the fewest, while there is room."""
        few = {field: values for field, values in enumerate(self.values) if values is not None}
        fields = sorted(few, key=lambda field: len(few[field]))
        fitting = np.cumsum([len(few[field]) - 1 for field in fields]) <= MOST_DUMMIES
        return {field: few[field] for field in sorted(fields[: fitting.sum()])}


@dataclass(frozen=True, eq=False)
class Design:
    """Builds the columns called `names`: the numbers, indicators of their gaps, then dummies.

    Attributes
    ----------
    means
        What stands in for each missing number.
    gaps
        The numbers that have an indicator.
    fields, bounds, hashes
        Token field `fields[j]` has the values `hashes[bounds[j]:bounds[j + 1]]`, and a dummy for
        each but the first.
    shares
        Each value's share of the training rows. The dummies of an unseen value take these, so
        that it counts as the average value and not as the first.
    """

    names: list[str]
    means: np.ndarray
    gaps: np.ndarray
    fields: np.ndarray
    bounds: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls,
        statistics: DesignStatistics,
        encoding: Encoding,
        listed: Mapping[str, list[str]],
        dummies: bool,
    ) -> Self:
        """The design for the rows of `statistics`. `listed` only puts names to their hashes."""
        gaps, narrow = np.flatnonzero(statistics.gaps), statistics.narrow() if dummies else {}
        names = encoding.numbers + [f"{encoding.numbers[j]} is missing" for j in gaps]
        hashes, shares, bounds = list[Any](), [], [0]
        for field, weights in narrow.items():
            named = _named(encoding, field, list(weights), listed)
            names += list(named.values())[1:]
            hashes += named
            shares += [weights[token] / weights.total() for token in named]
            bounds.append(len(hashes))
        places = np.array(list(narrow), np.int64), np.array(bounds, np.int64)
        return cls(
            names,
            statistics.moments.mean,
            gaps,
            *places,
            np.array(hashes, np.uint32),
            np.array(shares),
        )

    def sources(self, n_tokens: int) -> np.ndarray:
        """The field behind each column. Fields count the tokens first, then the numbers."""
        numbers = n_tokens + np.append(np.arange(len(self.means)), self.gaps)
        return np.append(numbers, np.repeat(self.fields, np.diff(self.bounds) - 1))

    def matrices(self, rows: Rows, index: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Parts of `index` and their matrices, which stay in the cache; at least one."""
        numbers, tokens = rows["numbers"], rows["tokens"]
        if numbers.shape[1] != len(self.means) or np.any(self.fields >= tokens.shape[1]):
            raise ValueError("These rows were encoded for another model.")
        layout = self.means, self.gaps, self.fields, self.bounds, self.hashes, self.shares
        step = max(CHUNK_CELLS // (len(self.names) + 1), 1024)
        for first in range(0, max(len(index), 1), step):
            part = index[first : first + step]
            matrix = np.empty((len(part), len(self.names)))
            _fill(numbers, tokens, part, *layout, matrix)
            yield part, matrix

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        """The design with these attributes, checked, since the kernel trusts every index."""
        design = cls(**saved)
        gaps, fields, bounds = design.gaps, design.fields, design.bounds
        arrays = gaps, fields, bounds, design.means, design.hashes, design.shares
        if not (
            all(array.ndim == 1 for array in arrays)
            and all(array.dtype.kind == "i" and np.all(array >= 0) for array in arrays[:3])
            and np.all(gaps < len(design.means))
            and (len(bounds), bounds[0]) == (len(fields) + 1, 0)
            and np.all(np.diff(bounds) > 0)
            and bounds[-1] == len(design.hashes) == len(design.shares)
            and len(design.names) == len(design.sources(0))
        ):
            raise ValueError("the columns are inconsistent")
        return design


def _if_few(values: Counter[int]) -> Counter[int] | None:
    return values if len(values) <= MOST_VALUES else None


def _named(
    encoding: Encoding, field: int, hashes: list[int], listed: Mapping[str, list[str]]
) -> dict[int, str]:
    """A name for each of a field's `hashes`, in the natural order of their values."""
    column, is_time = (
        encoding.tokens[field],
        encoding.schema[encoding.sources[field]].role == "time",
    )
    texts = ["", *map(str, range(24))] if is_time else listed.get(column, [])
    known = dict(zip(hash_tokens(column, texts).tolist(), texts, strict=True))
    # The list is capped, so held-out rows with very many values can crowd one out.
    values = {token: known.get(token, f"#{token:08x}") for token in hashes}
    shown = (
        dict(zip("0123456", WEEKDAYS, strict=True))
        if is_time and column.endswith(".weekday")
        else {}
    )
    return {
        token: f"{column}={shown.get(text, text)}" if text else f"{column} is missing"
        for token, text in sorted(values.items(), key=lambda item: _natural(item[1]))
    }


def _natural(text: str) -> tuple[int, list[Any], str]:
    """Sorts numbers by size, then texts with their digits by size, then the missing value.

    Examples
    --------
    >>> sorted(["", "a10", "10", "A9", "-2", "9.5"], key=_natural)
    ['-2', '9.5', '10', 'A9', 'a10', '']
    """
    if re.fullmatch(r"[-+]?\d+(\.\d*)?", text):
        return 0, [float(text)], text
    parts = re.split(r"(\d+)", text.casefold())
    return 1 if text else 2, [float(p) if at % 2 else p for at, p in enumerate(parts)], text
