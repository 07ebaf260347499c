"""The shared input checks, for estimators that keep float64 input in float64."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from ctr_dask.errors import InputError
from ctr_dask.models.online.base import check_row_weights
from ctr_dask.models.online.kernels import checked_rows

_FLOATS = (np.float64, np.float32)


def check_weights(weights: Any, n_rows: int) -> np.ndarray:
    """One finite float64 weight of 0 or more per row; all 1 for None."""
    if weights is None or n_rows == np.asarray(weights).size == 0:
        return np.ones(n_rows)
    check_row_weights(weights, n_rows)
    return np.ascontiguousarray(weights, np.float64)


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
