"""Which of a row's tokens no earlier period had, such as a campaign that has just started."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctr_dask.checks.baseline import Baseline
from ctr_dask.common.jit import kernel
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows

SLOTS = 1 << 24  # One bit each. A new token that shares its slot with an old one is missed.
MOST_RARE_TOKENS = SLOTS // 64  # Of a column, so that none can fill the table.


@dataclass(frozen=True, eq=False)
class SeenTokens:
    """The slots of the tokens that some rows hold in these `fields`. It merges."""

    fields: np.ndarray
    bits: np.ndarray

    @classmethod
    def none(cls, encoding: Encoding, baseline: Baseline, n_rows: int) -> Self:
        """For the categories of a log of `n_rows`, but for those whose values mostly occur once."""
        fields = [
            field
            for field, name in enumerate(encoding.categories)
            if (rare := baseline.unseen.get(name, 1)) < 0.02
            or (rare < 0.5 and rare * n_rows < MOST_RARE_TOKENS)
            or name == encoding.group
        ]
        return cls(np.array(fields, np.intp), np.zeros(SLOTS // 8, np.uint8))

    @staticmethod
    def of(chunks: Iterable[tuple[Rows, np.ndarray]], like: "SeenTokens") -> "SeenTokens":
        found = like.emptied()
        for rows, index in chunks:
            found.find_new(rows, index, found)
        return found

    def emptied(self) -> Self:
        return replace(self, bits=np.zeros_like(self.bits))

    def find_new(self, rows: Rows, index: np.ndarray, found: "SeenTokens") -> np.ndarray:
        """For each row at `index` and each field, whether its token is new. Those join `found`."""
        return _find_new(rows.words(), index, self.fields, self.bits, found.bits)

    def merge(self, other: Self) -> Self:
        return replace(self, bits=self.bits | other.bits)


@kernel
def _find_new(
    words: np.ndarray, index: np.ndarray, fields: np.ndarray, seen: np.ndarray, found: np.ndarray
) -> np.ndarray:
    new = np.zeros((len(index), len(fields)), np.bool_)
    for i in range(len(index)):
        for j in range(len(fields)):
            slot = words[index[i], fields[j]] & np.uint32(SLOTS - 1)
            if not seen[slot >> 3] >> (slot & 7) & 1:
                new[i, j] = True
                found[slot >> 3] |= 1 << (slot & 7)
    return new
