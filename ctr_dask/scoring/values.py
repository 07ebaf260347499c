"""A column's frequent values as text, to put names to hashes in results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ctr_dask.features.encoding import as_text
from ctr_dask.features.hashing import hash_tokens

MOST_LISTED = 8192


@dataclass(frozen=True)
class FrequentValues:
    """The summary of Misra and Gries (1982), which merges (Agarwal et al., 2012).

    A value that holds more than 1 / `most` of the rows is kept, wherever in the log it starts.
    Up to `most` values all are kept, and their `counts` are exact.

    Examples
    --------
    >>> import pyarrow as pa
    >>> early = FrequentValues.of(pa.array(list("abcdef")), most=2)
    >>> early.merge(FrequentValues.of(pa.array(list("gzhziz")), most=2)).result()[0]
    'z'
    """

    counts: dict[str, int]
    most: int

    @classmethod
    def of(cls, column: Any, most: int = MOST_LISTED) -> Self:
        values, counts = as_text(column).value_counts().flatten()
        if len(values) <= most:
            return cls(dict(zip(values.to_pylist(), counts.to_numpy().tolist(), strict=True)), most)
        kept, lowered = _largest(counts.to_numpy(), most)
        return cls(dict(zip(values.take(kept).to_pylist(), lowered, strict=True)), most)

    def merge(self, other: Self) -> Self:
        counts = Counter(self.counts)
        counts.update(other.counts)
        if len(counts) <= 2 * self.most:  # The slack makes most merges a mere addition.
            return type(self)(dict(counts), self.most)
        values = list(counts)
        kept, lowered = _largest(np.array(list(counts.values())), self.most)
        return type(self)(dict(zip((values[i] for i in kept), lowered, strict=True)), self.most)

    def result(self) -> list[str]:
        """The values, the most frequent first."""
        return sorted(self.counts, key=lambda value: (-self.counts[value], value))


def token_names(column: str, values: Sequence[str]) -> dict[int, str]:
    """Each of a column's `values` under its hash."""
    return dict(zip(hash_tokens(column, list(values)).tolist(), values, strict=True))


def _largest(counts: np.ndarray, most: int) -> tuple[np.ndarray, list[int]]:
    """The index of the `most` largest counts, and those counts less the next largest."""
    order = np.argsort(-counts, kind="stable")
    toll = counts[order[most]] if len(counts) > most else 0
    return order[:most], (counts[order[:most]] - toll).tolist()
