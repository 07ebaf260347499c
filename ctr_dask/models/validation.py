"""The checks of parameters, row weights and rows that the estimators share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from ctr_dask.errors import InputError
from ctr_dask.metrics.sums import as_weights
from ctr_dask.models.online.kernels import checked_rows

_FLOATS = (np.float64, np.float32)


def check_range(
    name: str,
    value: Any,
    low: float = 0,
    high: float = math.inf,
    *,
    closed: bool = False,
    whole: bool = False,
    integer: bool = False,
) -> None:
    """Require a finite number between `low` and `high`, which count only if `closed`.

    A `whole` number may be written 1e3, and an `integer` may not.
    """
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        inside = low <= number <= high if closed else low < number < high
        if inside and math.isfinite(number) and (number.is_integer() or not whole):
            return
    wanted = f"of at least {low:,}" if closed else f"above {low:,}"
    if high < math.inf:
        wanted += f" and {'at most' if closed else 'below'} {high:,}"
    raise InputError(f"{name} is {value!r}. Give a {'whole ' * (whole or integer)}number {wanted}.")


def check_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}. Give True or False.")


def check_weights(weights: Any, n_rows: int, dtype: type = np.float64) -> np.ndarray:
    """One finite weight of 0 or more per row; all 1 for None."""
    if weights is None:
        return np.ones(n_rows, dtype)
    weights = np.asarray(weights)
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape} for {n_rows} rows. Give one weight a row."
        )
    return np.asarray(as_weights(weights, n_rows), dtype)


def check_rows(
    estimator: Any, X: Any, y: Any = "no_validation", *, finite: bool = True, **options: Any
) -> Any:
    """`validate_data` for float rows, dense or CSR, that a kernel can index safely."""
    if sparse.issparse(X):
        X, finite = X.tocsr(), False
        checked_rows(X.indptr, X.indices, X.data, X.shape[-1])
        if X.dtype not in _FLOATS:
            # SciPy's own cast would sort the caller's matrix.
            X = sparse.csr_array((X.data.astype(np.float64), X.indices, X.indptr), X.shape)
    try:
        checked = validate_data(
            estimator, X, y, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=finite, **options
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    if getattr(estimator, "feature_names_in_", np.empty(0)).dtype == object:
        # An array of objects could be saved only by pickling.
        estimator.feature_names_in_ = estimator.feature_names_in_.astype(str)
    return checked
