"""The sparse matrix that models see."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ctr_dask.features import matrix_kernels as kernels
from ctr_dask.features.matrix_kernels import BUCKETS, MEAN, PRECISION
from ctr_dask.features.rows import Rows, pooled

CHUNK_VALUES = 1 << 19  # A matrix of this many values stays in the processor's cache.


class Matrix(NamedTuple):
    """The arrays of a CSR matrix. A row's indices are in field order and may repeat."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    def to_scipy(self, n_columns: int) -> Any:
        from scipy.sparse import csr_matrix

        shape = (len(self.indptr) - 1, n_columns)
        return csr_matrix((self.data, self.indices, self.indptr), shape=shape)


@dataclass(frozen=True, eq=False)
class Featurizer:
    """Builds matrix rows from encoded rows.

    The columns are: one for each number; `2**bits` hashed slots; `BUCKETS` for each number; and
    one for each field, shared by its rare values. The course's recipe has the first two only.

    Attributes
    ----------
    scaling
        Four float32 values a number: mean and 1 / deviation, then the origin of its buckets
        and the buckets per unit.
    pairs
        The fields to cross. Fields count the tokens first, then the numbers.
    rare
        For each column, whether its values go to their field's shared column.
    missing
        For the course's recipe, which skips them, the hash of each field's empty token.
    """

    n_tokens: int
    bits: int
    scaling: np.ndarray
    pairs: np.ndarray
    rare: np.ndarray | None = None
    missing: np.ndarray | None = None

    @property
    def course(self) -> bool:
        return self.missing is not None

    @property
    def n_numbers(self) -> int:
        return self.scaling.shape[1]

    @property
    def n_fields(self) -> int:
        return self.n_tokens + self.n_numbers

    @property
    def width(self) -> int:
        """The values in a row, apart from those of many-valued cells."""
        return self.n_fields + len(self.pairs) + self.n_numbers

    @property
    def slots(self) -> slice:
        """The hashed columns."""
        return slice(self.n_numbers, self.n_numbers + (1 << self.bits))

    @property
    def shared(self) -> slice:
        """The columns of rare values: one a field and cross, and one for many-valued cells."""
        first = self.slots.stop + BUCKETS * self.n_numbers
        return slice(first, first + self.n_fields + len(self.pairs) + 1)

    @property
    def n_columns(self) -> int:
        return self.slots.stop if self.course else self.shared.stop

    def numbers(self, rows: Rows) -> np.ndarray:
        """The values that are standardised, NaN where missing."""
        return np.fmax(rows["numbers"], 0) if self.course else rows["numbers"]

    def columns_of(self, hashes: np.ndarray) -> np.ndarray:
        """The columns of these token hashes, before rare ones are folded."""
        if self.course:
            hashes = np.abs(hashes.view(np.int32).astype(np.int64))
        return self.n_numbers + (hashes & ((1 << self.bits) - 1))

    def matrix(self, rows: Rows, index: np.ndarray) -> Matrix:
        """The matrix of the rows at `index`, in that order."""
        if self.course:
            return self._course_matrix(rows.take(index))
        if rows["tokens"].shape[1] != self.n_tokens or rows["numbers"].shape[1] != self.n_numbers:
            raise ValueError("These rows were encoded for another model.")
        indptr = np.arange(len(index) + 1, dtype=np.int32) * np.int32(self.width)
        if (sizes := rows.get("bag_size")) is not None:
            indptr[1:] += np.cumsum(sizes[index], dtype=np.int32)
        matrix = Matrix(indptr, pooled(indptr[-1], np.int32), pooled(indptr[-1], np.float32))
        layout = self.n_tokens, self.scaling, self.pairs, 1 << self.bits
        kernels.fill_default(rows.words(), index, rows.bag, rows.bag_bounds(), *layout, *matrix)
        if self.rare is not None:
            first, stop = self.shared.start, self.shared.stop
            kernels.fold_rare(indptr, matrix.indices, self.rare, first, stop - first)
        return matrix

    def matrices(self, rows: Rows, index: np.ndarray) -> Iterator[Matrix]:
        """The same matrix in chunks that stay in the cache; at least one, even if empty."""
        step = max(1, CHUNK_VALUES // self.width)
        for first in range(0, max(len(index), 1), step):
            yield self.matrix(rows, index[first : first + step])

    def saved(self) -> dict[str, Any]:
        return {**vars(self), "rare": None if self.rare is None else np.packbits(self.rare)}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Featurizer":
        """The reverse of `saved`, checked, since kernels trust every size and index here."""
        unfolded: dict[str, Any] = {**saved, "rare": None}
        plain = cls(**unfolded)
        sized = plain.scaling.shape == (4, plain.n_numbers) and plain.pairs.shape[1:] == (2,)
        in_range = plain.pairs.dtype == np.uint32 and np.all(plain.pairs < plain.n_fields)
        if not (sized and in_range and 0 < plain.bits < 30 and np.isfinite(plain.scaling).all()):
            raise ValueError("the features are inconsistent")
        if saved["rare"] is None:
            return plain
        return replace(plain, rare=np.unpackbits(saved["rare"], count=plain.n_columns).view(bool))

    def _course_matrix(self, rows: Rows) -> Matrix:
        scores = (self.numbers(rows) - self.scaling[MEAN]) * self.scaling[PRECISION]
        hashes = np.ascontiguousarray(rows["tokens"])
        signs = np.where(hashes.view(np.int32) < 0, np.float32(-1), np.float32(1))
        data = np.hstack([scores, signs * (hashes != self.missing)])
        numbers = np.broadcast_to(np.arange(self.n_numbers), scores.shape)
        indices = np.hstack([numbers, self.columns_of(hashes)], dtype=np.int32, casting="unsafe")
        stored = data != 0
        indptr = np.concatenate([[0], np.cumsum(stored.sum(axis=1))]).astype(np.int32)
        return Matrix(indptr, indices[stored], data[stored])
