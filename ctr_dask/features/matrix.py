"""The sparse matrix that models see."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features import matrix_kernels as kernels
from ctr_dask.features.matrix_kernels import ABSENT, BUCKETS, MEAN, PRECISION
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
    """The one description of a model's features: batches, single rows and the export follow it.

    The columns are: one for each number; `2**bits` hashed slots; `BUCKETS` for each number; the
    `shared` ones; and the `list_ends`. The course's recipe has the first two only.

    Attributes
    ----------
    scaling
        Four float32 values a number: mean and 1 / deviation, then the origin of its buckets
        and the buckets per unit.
    crosses
        Two or three rising places in `Encoding.fields` each.
    n_lists
        The multi-valued cells that are fields of their own. If 0, any such tokens are pooled.
    rare
        For each column, whether its values go to their field's shared column.
    missing
        For the course's recipe, which skips them, the hash of each field's empty token.
    one_hot, one_hot_size
        The place among the lists of one whose tokens each stand for a whole column, if any, and
        the usual sum of the squares of its values.
    """

    n_tokens: int
    bits: int
    scaling: np.ndarray
    crosses: tuple[tuple[int, ...], ...] = ()
    n_lists: int = 0
    rare: np.ndarray | None = None
    missing: np.ndarray | None = None
    one_hot: int = ABSENT
    one_hot_size: int = 1

    @property
    def course(self) -> bool:
        return self.missing is not None

    @property
    def n_numbers(self) -> int:
        return self.scaling.shape[1]

    @property
    def n_fields(self) -> int:
        """The fields that have one value a row. They lead each row of the matrix."""
        return self.n_tokens + self.n_numbers

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The `layout`, `crosses`, `scaling` and `rare` that the kernels take."""
        layout = self.n_tokens, self.n_numbers, self.n_lists, 1 << self.bits, self.shared.start
        crosses = np.array([(*cross, ABSENT)[:3] for cross in self.crosses], np.int32)
        rare = np.empty(0, np.bool_) if self.rare is None else self.rare
        return (
            np.array([*layout, self.one_hot], np.int64),
            crosses.reshape(-1, 3),
            self.scaling,
            rare,
        )

    @cached_property
    def width(self) -> int:
        """The values in a row that has one token in each of its lists."""
        return int(kernels.row_width(*self.arrays[:2], np.ones(self.n_lists, np.int64)))

    @property
    def full_values(self) -> int:
        """How many values of 1 a usual row amounts to, which is what a step must suit."""
        return self.width + self.one_hot_size - 1

    @property
    def slots(self) -> slice:
        """The hashed columns."""
        return slice(self.n_numbers, self.n_numbers + (1 << self.bits))

    @property
    def shared(self) -> slice:
        """The columns of rare values: one a field and cross, and one for multi-valued cells."""
        first = self.slots.stop + BUCKETS * self.n_numbers
        return slice(first, first + self.n_fields + len(self.crosses) + 1)

    @property
    def list_ends(self) -> range:
        """For each list, the column whose value follows its tokens: 1 if there are none, or 0."""
        return range(self.shared.stop, self.shared.stop + self.n_lists)

    @property
    def n_columns(self) -> int:
        return self.slots.stop if self.course else self.list_ends.stop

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
        sizes = rows.bag_sizes()[index]
        found = rows["tokens"].shape[1], rows["numbers"].shape[1], self.n_lists and sizes.shape[1]
        if found != (self.n_tokens, self.n_numbers, self.n_lists):
            raise ValueError("These rows were encoded for another model.")
        indptr = np.arange(len(index) + 1) * self.width
        if sizes.size:
            indptr[1:] = np.cumsum(kernels.row_widths(*self.arrays[:2], sizes))
        if (size := indptr[-1]) >= 2**31:
            raise InputError(
                f"{len(index):,} rows have {size:,} features, which is too many for one block. "
                "Cross fewer multi-valued columns in features.crosses."
            )
        matrix = Matrix(indptr.astype(np.int32), pooled(size, np.int32), pooled(size, np.float32))
        encoded = rows.words(), index, rows.bag, rows.bag_bounds(), sizes
        kernels.fill_rows(*encoded, *self.arrays, *matrix)
        return matrix

    def codes(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        """What crosses are made of, a column for each of the `n_fields`: hashes, then buckets."""
        matrix = replace(self, crosses=()).matrix(rows, index)
        buckets = matrix.indptr[:-1, np.newaxis] + np.arange(self.n_tokens, self.n_fields)
        return np.hstack([rows["tokens"][index], matrix.indices[buckets].view(np.uint32)])

    def matrices(self, rows: Rows, index: np.ndarray) -> Iterator[Matrix]:
        """The same matrix in chunks that stay in the cache; at least one, even if empty."""
        step = max(1, CHUNK_VALUES // self.width)
        for first in range(0, max(len(index), 1), step):
            yield self.matrix(rows, index[first : first + step])

    def described(self) -> dict[str, Any]:
        """In the words of docs/export-format.md, all but the `rare` columns."""
        names = "mean", "precision", "origin", "density"
        return {
            "recipe": "course" if self.course else "default",
            "bits": self.bits,
            "buckets": BUCKETS,
            "clip": kernels.LARGEST_SCORE,
            **dict(zip(names, self.scaling.tolist(), strict=True)),
            "lists": self.n_lists,
            "one_hot": self.one_hot,
            "crosses": list(map(list, self.crosses)),
        }

    def saved(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return saved | {"rare": None if self.rare is None else np.packbits(self.rare)}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Featurizer":
        """The reverse of `saved`, checked, since kernels trust every size and index here."""
        crosses = tuple(tuple(sorted(map(int, cross))) for cross in saved["crosses"])
        unfolded: dict[str, Any] = saved | {"crosses": crosses, "rare": None}
        plain = cls(**unfolded)
        sized = plain.scaling.shape == (4, plain.n_numbers) and plain.n_lists >= 0
        stop = plain.n_fields + plain.n_lists
        in_range = all(len(each) in (2, 3) and 0 <= each[0] <= each[-1] < stop for each in crosses)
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
