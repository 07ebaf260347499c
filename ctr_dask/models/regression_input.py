"""Checks on the rows given to the multinomial and regression estimators."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from ctr_dask.errors import InputError


def check_weights(weights: Any, n_rows: int) -> np.ndarray:
    """One finite float64 weight of at least 0 for each row."""
    if weights is None:
        return np.ones(n_rows)
    weights = np.asarray(weights, dtype=np.float64, order="C")
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has the shape {weights.shape} for {n_rows} rows. Give one weight a row."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight holds a negative or missing value. Give 0 or more.")
    return weights


def check_rows(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    """`validate_data` for float rows, dense or CSR, that a kernel can index safely."""
    try:
        checked = validate_data(
            estimator, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], **options
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    if hasattr(estimator, "feature_names_in_"):
        # An array of objects cannot be saved without pickle.
        estimator.feature_names_in_ = estimator.feature_names_in_.astype(str)
    X = checked[0] if isinstance(checked, tuple) else checked
    if sparse.issparse(X) and X.nnz and not 0 <= X.indices.min() <= X.indices.max() < X.shape[1]:
        raise InputError(f"X stores a value outside its {X.shape[1]} columns. Correct its shape.")
    return checked
