"""Linear regression and LASSO, for rows in memory, in Dask collections or in a stream."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ctr_dask.errors import DivergedError, InputError
from ctr_dask.models.least_squares import LeastSquaresSums, kernels
from ctr_dask.models.least_squares.blocks import is_lazy, map_rows, row_blocks, sum_blocks
from ctr_dask.models.validation import check_range, check_rows, check_switch, check_weights


class _Regressor(RegressorMixin, BaseEstimator):
    """What the two regressors share. `fit` leaves a `solution_`, and `partial_fit` a `state_`."""

    learning_rate: float
    state_: np.ndarray
    weight_seen_: float
    offset_: float
    threshold_: float

    def check_parameters(self) -> None:
        """Raise `InputError` for a parameter that is out of range."""
        check_range("learning_rate", self.learning_rate, 0)
        self._penalty()

    def _penalty(self) -> float:
        return 0.0

    def _sum(self, X: Any, y: Any, weights: Any) -> tuple[LeastSquaresSums, Any]:
        """The sums over all rows, and the columns' names if they have any."""
        summarise = partial(_summarise, clone(self))
        if is_lazy(X, y, weights) and y is not None:
            sums = sum_blocks(summarise, X, y, weights)
        else:
            sums = summarise(X, y, weights)
        names = list(getattr(X, "columns", [None]))
        return sums, names if all(isinstance(name, str) for name in names) else None

    def _keep(self, sums: LeastSquaresSums, w: np.ndarray, feature_names: Any) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.solution_, self.n_features_in_, self.weight_seen_ = w, len(w) - 1, sums.weight
        if feature_names is not None:
            self.feature_names_in_ = np.asarray(feature_names, dtype=str)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one stochastic step for each row, continuing from `fit` or from earlier calls.

        A row costs time in proportion to its non-zeros. Columns should be indicators or
        standardised; the target may have any scale and offset.
        """
        self.check_parameters()
        alpha = self._penalty()
        if is_lazy(X, y, sample_weight):
            from dask import compute

            for block in row_blocks(X, y, sample_weight):
                self.partial_fit(*compute(*block))
            return self

        X, y = check_rows(self, X, y, reset=not self.__sklearn_is_fitted__(), ensure_min_samples=0)
        y, weights = _as_targets(y), check_weights(sample_weight, len(y))
        rows = X if sparse.issparse(X) else sparse.csr_array(X)
        if not hasattr(self, "state_"):
            self._start_stream(X.dtype)
        # State that came over the network or from a mapped file may be read-only.
        self.state_ = np.require(self.state_, requirements=["C", "W"])
        rate = float(self.learning_rate)
        self.weight_seen_, self.offset_, self.threshold_, finite = kernels.descend(
            self.state_,
            rows.indptr,
            rows.indices,
            rows.data,
            y,
            weights,
            rate,
            alpha,
            float(self.weight_seen_),
            float(self.offset_),
            float(self.threshold_),
        )
        if not finite:
            del self.state_
            raise DivergedError(
                "Training diverged. Standardise the features, scale down a huge target or lower "
                "learning_rate, then train again from the start."
            )
        return self

    def _start_stream(self, dtype: np.dtype) -> None:
        self.state_ = np.zeros((self.n_features_in_ + 1, 2), dtype)
        self.threshold_ = 0.0
        if (solution := self.__dict__.pop("solution_", None)) is None:
            self.weight_seen_, self.offset_ = 0.0, 0.0
        else:
            self.state_[:-1, 0] = solution[:-1] * np.sqrt(kernels.PRIOR)
            self.offset_ = float(solution[-1])

    @property
    def coef_(self) -> np.ndarray:
        check_is_fitted(self)
        if hasattr(self, "state_"):
            return kernels.read_weights(self.state_[:-1], float(self.threshold_))
        return self.solution_[:-1]

    @property
    def intercept_(self) -> float:
        check_is_fitted(self)
        if hasattr(self, "state_"):
            return self.offset_ + kernels.read_weights(self.state_[-1:], 0.0)[0]
        return self.solution_[-1]

    @property
    def w(self) -> np.ndarray:
        """The coefficients, then the intercept."""
        return np.append(self.coef_, self.intercept_)

    def predict(self, X: Any) -> Any:
        """The predicted target of each row; a lazy Dask array for Dask input."""
        check_is_fitted(self)
        if is_lazy(X):
            return map_rows(self.predict, X)
        X = check_rows(self, X, reset=False, ensure_min_samples=0)
        if sparse.issparse(X) and hasattr(self, "state_"):
            stored = X.indptr, X.indices, X.data
            margins = kernels.sparse_margins(self.state_, *stored, float(self.threshold_))
        else:
            margins = X @ self.coef_
        return margins + self.intercept_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> np.float64:
        """R². Dask input is scored in one parallel pass."""
        if not is_lazy(X, y, sample_weight):
            return np.float64(super().score(X, y, sample_weight))
        sums = sum_blocks(self._summarise_predictions, X, y, sample_weight)
        _require_rows(sums)
        return np.float64(sums.r2(np.array([1.0, 0.0])))

    def _summarise_predictions(self, X: Any, y: Any, weights: Any) -> LeastSquaresSums:
        return LeastSquaresSums.of(self.predict(X)[:, None], _as_targets(column_or_1d(y)), weights)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_") or hasattr(self, "state_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegression(_Regressor):
    """Least squares with an intercept: minimises ‖y - Xw - b‖².

    Parameters
    ----------
    learning_rate : float
        The rate of `partial_fit`. `fit` does not use it.

    Attributes
    ----------
    w, coef_, intercept_
        All weights with the intercept last, and the two parts.
    score_history : ndarray
        R² on the training rows after each step of `method="gradient"`.

    Examples
    --------
    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).w.round(6)
    array([2., 1.])
    """

    def __init__(self, *, learning_rate: float = 0.05) -> None:
        self.learning_rate = learning_rate

    def fit(
        self,
        X: Any,
        y: Any,
        method: str = "analytic",
        alpha: float | None = None,
        max_iter: float = 1000,
        sample_weight: Any = None,
    ) -> Self:
        """Read the rows once, in parallel if they are Dask collections, and solve.

        Parameters
        ----------
        method : {"analytic", "gradient"}
            With a column of ones last, P = XᵀX and q = Xᵀy: solve Pw = q, or repeat
            w ← w - alpha·(Pw - q) up to `max_iter` times.
        alpha
            The gradient's rate. By default, half of the rate at which descent diverges.
        """
        _check_method(method, alpha, max_iter)  # Before the pass over the rows, which is slow.
        sums, names = self._sum(X, y, sample_weight)
        return self.fit_sums(sums, method, alpha, max_iter, feature_names=names)

    def fit_sums(
        self,
        sums: LeastSquaresSums,
        method: str = "analytic",
        alpha: float | None = None,
        max_iter: float = 1000,
        *,
        feature_names: Any = None,
    ) -> Self:
        """Like `fit`, from sums already taken."""
        _check_method(method, alpha, max_iter)
        _require_rows(sums)
        if method == "analytic":
            w, history = sums.solve(), np.empty(0)
        else:
            w, history = sums.descend(alpha, int(max_iter))
        self._keep(sums, w, feature_names)
        self.score_history_ = history
        return self

    @property
    def score_history(self) -> np.ndarray:
        return self.score_history_


class Lasso(_Regressor):
    """Least squares with an L1 penalty: minimises ‖y - Xw - b‖² / 2n + alpha·‖w‖₁.

    Parameters
    ----------
    alpha : float
        The penalty's strength, on scikit-learn's scale in both `fit` and `partial_fit`.
    standardize : bool
        In `fit`, penalise each weight times its column's standard deviation, so that units do
        not matter. `coef_` stays in the columns' own units. `partial_fit` does not use it.
    max_iter, tol
        The limits of scikit-learn's coordinate descent, whose sweeps here cost nothing per row.
    learning_rate : float
        The rate of `partial_fit`. `fit` does not use it.

    Examples
    --------
    >>> Lasso(alpha=0.5).fit([[-1], [1]], [1, 5]).w.round(6)
    array([1.5, 3. ])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        standardize: bool = False,
        max_iter: int = 10_000,
        tol: float = 1e-8,
        learning_rate: float = 0.05,
    ) -> None:
        self.alpha = alpha
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol
        self.learning_rate = learning_rate

    def _penalty(self) -> float:
        check_range("alpha", self.alpha, 0, closed=True)
        check_range("max_iter", self.max_iter, 0, whole=True)
        check_switch("standardize", self.standardize)
        check_range("tol", self.tol, 0, closed=True)
        return float(self.alpha)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Read the rows once, in parallel if they are Dask collections, and solve."""
        self._penalty()  # Before the pass over the rows, which is slow.
        sums, names = self._sum(X, y, sample_weight)
        return self.fit_sums(sums, feature_names=names)

    def fit_sums(self, sums: LeastSquaresSums, *, feature_names: Any = None) -> Self:
        """Like `fit`, from sums already taken."""
        _require_rows(sums)
        if alpha := self._penalty():
            [(w, sweeps)] = sums.lasso_path([alpha], int(self.max_iter), self.tol, self.standardize)
        else:
            w, sweeps = sums.solve(), 1
        self._keep(sums, w, feature_names)
        self.n_iter_ = sweeps
        return self


def _summarise(blank: _Regressor, X: Any, y: Any, weights: Any) -> LeastSquaresSums:
    # The sums reveal NaN and infinity without a pass of their own.
    X, y = check_rows(blank, X, y, finite=False, ensure_min_samples=0)
    return LeastSquaresSums.of(X, _as_targets(y), weights)


def _as_targets(y: np.ndarray) -> np.ndarray:
    try:
        y = np.ascontiguousarray(y, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"y is not numeric ({error}). Give a number for each row.") from error
    if not np.isfinite(y).all():
        raise InputError("y holds None, NaN or infinity. Drop those rows.")
    return y


def _check_method(method: str, alpha: float | None, max_iter: float) -> None:
    if not isinstance(method, str) or method not in ("analytic", "gradient"):
        raise InputError(f"method is {method!r}. Use 'analytic' or 'gradient'.")
    if alpha is not None:
        check_range("alpha", alpha, 0)
    check_range("max_iter", max_iter, 0, whole=True)


def _require_rows(sums: LeastSquaresSums) -> None:
    if not sums.weight:
        raise InputError("There are no rows, or every weight is zero. Give at least one row.")
