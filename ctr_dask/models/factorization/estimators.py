"""Factorization machines: logistic regression plus a low-rank weight for each pair of fields."""

from typing import Any, ClassVar

import numpy as np
import psutil
from numpy import float32, ndarray
from sklearn.utils import check_random_state

from ctr_dask.errors import InputError
from ctr_dask.models.factorization import kernels
from ctr_dask.models.factorization.kernels import NARROW, WIDE, Factors, Steps, padded
from ctr_dask.models.online.base import OnlineClassifier, Part
from ctr_dask.models.online.kernels import CsrRows, linear_margins
from ctr_dask.models.validation import check_range


def _layout(n_fields: int, factors: int, field_aware: bool) -> tuple[int, int]:
    """The `Factors.stride` and the width of a row of vectors."""
    stride = padded(factors, NARROW) if field_aware else 0
    return stride, padded(n_fields * stride or factors, WIDE)


def memory_needed(
    n_features: int,
    n_fields: int,
    factors: int,
    n_factor_columns: int | None = None,
    *,
    field_aware: bool,
) -> int:
    """The bytes of one factorization machine's learned state.

    Examples
    --------
    >>> memory_needed(2**22, 39, 4, 50_000, field_aware=True) // 2**20
    78
    """
    n_vectors = n_fields + (n_features if n_factor_columns is None else n_factor_columns)
    _, width = _layout(n_fields, factors, field_aware)
    return 4 * (2 * (n_features + 1) + n_features + n_vectors * (width + 1))


class _FactorizationMachine(OnlineClassifier):
    _field_aware: ClassVar[bool]

    factors: int
    factor_rate: float
    factor_alpha: float
    init_scale: float
    n_fields: int | None
    n_lists: int
    factor_columns: Any
    random_state: Any
    owners_: ndarray
    vectors_: ndarray
    squares_: ndarray

    def scoring_arrays(self) -> dict[str, ndarray]:
        """Copies of the arrays that `factor_kernels.factor_margins` takes as keywords."""
        return super().scoring_arrays() | {
            "owners": self.owners_.copy(),
            "vectors": self.vectors_.copy(),
            "layout": np.array(self._factors()[2:]),
        }

    def reassign_vectors(self, columns: ndarray, fields: ndarray) -> None:
        """Let just these `columns` own vectors, each of which has its values in one of `fields`.

        A column that owned none starts from its field's shared vector, so its predictions stay.
        """
        self._check_memory(self.n_fields_, len(columns))
        owned, shared = self.owners_[columns], np.arange(self.n_fields_)
        rows = np.append(shared, np.where(owned >= 0, owned, fields))
        self.vectors_, self.squares_ = self.vectors_[rows], self.squares_[rows]
        self.squares_[self.n_fields_ :][owned < 0] = 0
        self.owners_ = np.full(self.n_features_in_, -1, np.int32)
        self.owners_[columns] = self.n_fields_ + np.arange(len(columns))

    def check_parameters(self) -> None:
        super().check_parameters()
        check_range("factors", self.factors, integer=True)
        check_range("factor_rate", self.factor_rate)
        check_range("factor_alpha", self.factor_alpha, closed=True)
        check_range("init_scale", self.init_scale)
        check_range("n_lists", self.n_lists, integer=True, closed=True)
        if self.n_fields is not None or self.n_lists:
            check_range("n_fields", self.n_fields, integer=True, closed=self.n_lists > 0)

    def _owning_columns(self) -> ndarray:
        if self.factor_columns is None:
            return np.arange(self.n_features_in_)
        columns = np.asarray(self.factor_columns)
        if columns.ndim != 1 or (len(columns) and columns.dtype.kind not in "iu"):
            raise InputError(
                f"factor_columns is {columns.dtype} of shape {columns.shape}. "
                "Give a flat list of column numbers."
            )
        if (outside := (columns < 0) | (columns >= self.n_features_in_)).any():
            raise InputError(
                f"factor_columns holds {columns[outside][0]}. "
                f"Give column numbers from 0 to {self.n_features_in_ - 1}."
            )
        return columns.astype(np.intp)

    def _check_memory(self, n_fields: int, n_owners: int) -> None:
        needed = memory_needed(
            self.n_features_in_, n_fields, self.factors, n_owners, field_aware=self._field_aware
        )
        if needed > (available := psutil.virtual_memory().available):
            raise InputError(
                f"{type(self).__name__} needs {needed / 2**30:.1f} GiB, and "
                f"{available / 2**30:.1f} GiB are available. Lower factors ({self.factors}) or "
                f"n_fields ({n_fields}), or name fewer factor_columns ({n_owners})."
            )

    def _allocate(self, rows: CsrRows) -> None:
        n_fields = int((self.n_fields or 0) + self.n_lists or max(1, np.diff(rows.indptr).max()))
        columns = self._owning_columns()
        self._check_memory(n_fields, len(columns))
        super()._allocate(rows)
        self.n_fields_ = n_fields
        self.stride_, width = _layout(n_fields, int(self.factors), self._field_aware)
        self.owners_ = np.full(self.n_features_in_, -1, np.int32)
        self.owners_[columns] = n_fields + np.arange(len(columns))
        self.squares_ = np.zeros(n_fields + len(columns), float32)

        group, offset = np.divmod(np.arange(width), self.stride_ or width)
        used = (group < n_fields) & (offset < self.factors)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        self.vectors_ = rng.random((len(self.squares_), width), float32)
        self.vectors_ -= 0.5
        self.vectors_ *= used * float32(2 * self.init_scale)

    def _factors(self) -> Factors:
        sizes = self.n_fields_, self.stride_, min(self.n_lists, self.n_fields_)
        return Factors(self.owners_, self.vectors_, *map(int, sizes))

    def _train(self, rows: CsrRows, clicked: ndarray, weight: ndarray) -> float:
        steps = Steps(*map(float32, (self.rate, self.alpha, self.factor_rate, self.factor_alpha)))
        return kernels.factor_pass(
            rows, clicked, weight, self.table_, self._factors(), self.squares_, steps
        )

    def _margins(self, rows: CsrRows) -> ndarray:
        linear = linear_margins(rows, self.coef_[0], float(self.intercept_[0]))
        return linear + kernels.pairwise_margins(rows, self._factors())

    def _parts(self) -> dict[str, Part]:
        return super()._parts() | {"vectors": Part(self.vectors_, self.squares_, self.factor_rate)}


class FMClassifier(_FactorizationMachine):
    """A factorization machine (Rendle, 2010), trained by AdaGrad.

    The log odds are a linear model's plus <v_i, v_j> x_i x_j for each pair of fields. The k-th
    stored value of a row belongs to field k. Of a dense row, the nonzero values count as stored.

    Parameters
    ----------
    factors : int
        The length of a vector. Multiples of 8 waste nothing.
    rate, alpha : float
        For the linear weights, as in `AdaGradClassifier`.
    factor_rate, factor_alpha : float
        The same for the vectors. All the factors of a column share one accumulator.
    init_scale : float
        Factors start uniform between -init_scale and init_scale.
    n_fields : int, optional
        Stored values after the first `n_fields` of a row are linear only. By default, the
        length of the first call's longest row.
    n_lists : int
        So many fields of several values follow those `n_fields`. Each runs up to and including
        a stored value in one of the last `n_lists` columns. Values of one field do not interact.
    factor_columns : array of int, optional
        The columns that own vectors, by default all. Any other uses one that its field shares.
    random_state : int, RandomState or None
        Seeds the starting factors.
    """

    _field_aware = False

    def __init__(
        self,
        *,
        factors: int = 8,
        rate: float = 0.06,
        alpha: float = 0.0,
        factor_rate: float = 0.04,
        factor_alpha: float = 0.002,
        init_scale: float = 0.003,
        n_fields: int | None = None,
        n_lists: int = 0,
        factor_columns: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.factors = factors
        self.rate = rate
        self.alpha = alpha
        self.factor_rate = factor_rate
        self.factor_alpha = factor_alpha
        self.init_scale = init_scale
        self.n_fields = n_fields
        self.n_lists = n_lists
        self.factor_columns = factor_columns
        self.random_state = random_state


class FFMClassifier(_FactorizationMachine):
    """A field-aware factorization machine (Juan et al., 2016), trained by AdaGrad.

    A column has a vector for each field that it meets: fields i and j add <v_ij, v_ji> x_i x_j
    to the log odds. The parameters are those of `FMClassifier`, but `factors` wastes nothing
    at multiples of 4. Memory is `n_fields` times as much per column: see `memory_needed`.
    """

    _field_aware = True

    def __init__(
        self,
        *,
        factors: int = 4,
        rate: float = 0.06,
        alpha: float = 0.0,
        factor_rate: float = 0.2,
        factor_alpha: float = 0.0002,
        init_scale: float = 0.02,
        n_fields: int | None = None,
        n_lists: int = 0,
        factor_columns: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.factors = factors
        self.rate = rate
        self.alpha = alpha
        self.factor_rate = factor_rate
        self.factor_alpha = factor_alpha
        self.init_scale = init_scale
        self.n_fields = n_fields
        self.n_lists = n_lists
        self.factor_columns = factor_columns
        self.random_state = random_state
