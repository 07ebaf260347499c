"""Encoded rows: fixed-width records, with the tokens of multi-valued cells beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa


def pooled(size: int, dtype: Any) -> np.ndarray:
    """An empty array from Arrow's memory pool, which uses large blocks again.

    NumPy gets each from the system afresh, and faulting it in costs more than filling it.
    """
    return np.frombuffer(pa.allocate_buffer(int(size) * np.dtype(dtype).itemsize), dtype)


@dataclass(frozen=True)
class Rows:
    """Encoded rows of a log.

    Attributes
    ----------
    records
        One record a row; `Encoding.dtype` lists the fields.
    positions
        Each row's place in the whole log, counted from 0.
    bag
        The hashes of all multi-valued cells, row after row and cell after cell.
    """

    records: np.ndarray
    positions: np.ndarray
    bag: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.records[name]

    def get(self, name: str) -> np.ndarray | None:
        """A field that not every encoding has."""
        return self.records[name] if name in (self.records.dtype.names or ()) else None

    def words(self) -> np.ndarray:
        """The records as a C-ordered table of 32-bit words, which is how kernels take them."""
        return self.records.view(np.uint32).reshape(len(self), self.records.itemsize // 4)

    def bag_sizes(self) -> np.ndarray:
        """The tokens in each multi-valued cell, of shape (rows, such columns)."""
        sizes = self.get("bag_size")
        return np.empty((len(self), 0), np.uint32) if sizes is None else sizes

    def bag_bounds(self) -> np.ndarray:
        """Where each row's tokens start in `bag`, and where the last ends; empty without bags."""
        if self.get("bag_size") is None:
            return np.empty(0, np.int64)
        return np.concatenate([[0], np.cumsum(self.bag_sizes().sum(axis=1, dtype=np.int64))])

    def take(self, index: np.ndarray) -> "Rows":
        """A copy of the rows at `index`."""
        records = self.words().take(index, axis=0).view(self.records.dtype).reshape(-1)
        if not len(self.bag):
            return Rows(records, self.positions[index])
        sizes = records["bag_size"].sum(axis=1, dtype=np.int64)
        shifts = self.bag_bounds()[index] - (np.cumsum(sizes) - sizes)
        bag = self.bag[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
        return Rows(records, self.positions[index], bag)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        words = np.concatenate([part.words() for part in parts])
        return cls(
            words.view(parts[0].records.dtype).reshape(-1),
            np.concatenate([part.positions for part in parts]),
            np.concatenate([part.bag for part in parts]),
        )
