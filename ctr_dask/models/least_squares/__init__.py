"""Least squares and LASSO from sums that merge, so that rows are read only once."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ctr_dask.common.summaries import Moments
from ctr_dask.common.threads import one_blas_thread
from ctr_dask.errors import DivergedError, InputError
from ctr_dask.models.validation import check_weights

MAX_COLUMNS = 10_000
_CACHED_CELLS = 2**17
# The square of the cut that scikit-learn applies to singular values.
_RANK_CUT = 1e-12


@dataclass(frozen=True, eq=False)
class LeastSquaresSums(Moments):
    """The means and centred products of the columns of X, with y as the last column.

    `squares` is the whole matrix Σ weight·(row - mean)(row - mean)ᵀ. Raw XᵀX would lose every
    digit of a column near 1e9 with a small spread.

    Examples
    --------
    >>> first = LeastSquaresSums.of([[0], [1]], [1, 3])
    >>> first.merge(LeastSquaresSums.of([[2]], [5])).solve().round(6)
    array([2., 1.])
    """

    @staticmethod
    def _product(left: Any, right: Any) -> Any:
        return np.outer(left, right)

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None, *, names: Sequence[str] = ()) -> Self:  # type: ignore[override]
        """Sum one block of dense or sparse rows, which may be empty.

        `names` are what an error calls the columns and y.
        """
        X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        y = np.asarray(y)
        if X.ndim != 2 or y.shape != X.shape[:1]:
            raise InputError(
                f"X has the shape {X.shape} and y {y.shape}. Give a table and one target a row."
            )
        n_rows, width = X.shape[0], X.shape[1] + 1
        if X.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"X has {X.shape[1]:,} columns, and exact least squares takes at most "
                f"{MAX_COLUMNS:,}. Use partial_fit, which suits wide input."
            )
        if weights is not None:
            weights = check_weights(weights, n_rows)
        step = max(_CACHED_CELLS // width, 1024)
        sums = cls(0.0, np.zeros(width), np.zeros(width), np.zeros((width, width)))
        with one_blas_thread(), np.errstate(invalid="ignore", over="ignore"):
            for start in range(0, n_rows, step):
                rows = slice(start, start + step)
                part = cls._of_slice(X[rows], y[rows], None if weights is None else weights[rows])
                sums = sums.merge(part)
        if (bad := np.flatnonzero(~np.isfinite(sums.squares.diagonal()))).size:
            where = "y" if bad[0] == width - 1 else f"Column {bad[0]} of X"
            where = f"Column {names[bad[0]]!r}" if names else where
            raise InputError(
                f"{where} holds NaN, infinity or a value too large to square. "
                "Fill or drop those rows."
            )
        return sums

    @classmethod
    def _of_slice(cls, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Self:
        rows = np.empty((len(y), X.shape[1] + 1))
        rows[:, :-1], rows[:, -1] = X.toarray() if sparse.issparse(X) else X, y
        mass = np.ones(len(y)) if weights is None else weights
        total, origin = float(mass.sum()), rows[mass.argmax()].copy()
        rows -= origin
        offset = mass @ rows / (total or 1)
        rows -= offset
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        return cls(total, origin, offset, rows.T @ rows)

    def merge(self, other: Self) -> Self:
        """The sums over the rows of both."""
        if self.origin.shape != other.origin.shape:
            raise InputError(
                f"Sums over {self.n_features} and {other.n_features} columns cannot be merged. "
                "Give every block the same columns."
            )
        return super().merge(other)

    @property
    def n_features(self) -> int:
        return len(self.origin) - 1

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviation of each column, and of y; 0 if only the last bits vary."""
        deviations = np.sqrt(self.squares.diagonal() / self.weight)
        return np.where(deviations > 2 * np.spacing(np.abs(self.mean)), deviations, 0)

    def squared_error(self, w: np.ndarray) -> float:
        """The summed squared errors of the weights `w`, intercept last."""
        residual = np.append(-w[:-1], 1.0)
        bias = residual @ self.mean - w[-1]
        return float(max(residual @ self.squares @ residual, 0.0) + self.weight * bias**2)

    def r2(self, w: np.ndarray) -> float:
        """R² of the weights `w`, intercept last, on the summed rows."""
        error, spread = self.squared_error(w), self.squares[-1, -1]
        return float(1 - error / spread) if spread else float(error == 0)

    def solve(self) -> np.ndarray:
        """The least-squares weights, intercept last; of several that fit alike, the shortest."""
        scale, values, vectors = self._spectrum(self.n_features)
        scale = np.where(scale > 0, scale, np.inf)
        kept = values > _RANK_CUT * values.max(initial=0)
        basis = vectors[:, kept] / scale[:, None]
        coef = basis @ (basis.T @ self.squares[:-1, -1] / values[kept])
        varies = np.isfinite(scale)
        if kept.sum() < varies.sum():
            # Shortest in the columns' own units, not in the standardised ones. Columns outside
            # the dependency stay out, or those units would magnify their rounding errors.
            tied = varies & (np.linalg.norm(vectors[:, ~kept], axis=1) > 1e-10)
            directions = np.linalg.svd(vectors[tied][:, ~kept], full_matrices=False).U
            free = directions[:, : varies.sum() - kept.sum()] / scale[tied, None]
            free = np.linalg.qr(free).Q
            coef[tied] -= free @ (free.T @ coef[tied])
        return self._with_intercept(coef)

    def lasso_path(
        self, alphas: Sequence[float], max_iter: int, tol: float, standardize: bool = False
    ) -> Iterator[tuple[np.ndarray, int]]:
        """For each alpha, the LASSO weights, intercept last, and the number of sweeps taken."""
        from sklearn.linear_model import Lasso  # Slow to import, and scoring never needs it.

        if not self.n_features:
            yield from [(self.solve(), 1)] * len(alphas)
            return
        # These few rows have the same mean products as the real ones, so the same objective.
        size, units = self.n_features + 1, self._units(standardize)
        scale, values, vectors = self._spectrum(size)
        rows = np.sqrt(values.clip(0) * size / self.weight)[:, None] * vectors.T * scale
        solver = Lasso(fit_intercept=False, max_iter=max_iter, tol=tol, warm_start=True)
        for alpha in alphas:
            solver.set_params(alpha=alpha).fit(rows[:, :-1] / units, rows[:, -1])
            # Adding 0 turns -0.0 into 0.0.
            yield self._with_intercept(solver.coef_ / units + 0.0), int(solver.n_iter_)

    def largest_alpha(self, standardize: bool = False) -> float:
        """The alpha from which LASSO gives every column the weight 0."""
        slopes = np.abs(self.squares[:-1, -1]) / self.weight / self._units(standardize)
        return float(slopes.max(initial=0))

    def _units(self, standardize: bool) -> np.ndarray:
        deviations = self.deviations[:-1]
        return np.where(standardize & (deviations > 0), deviations, 1.0)

    def descend(self, alpha: float | None, max_iter: int) -> tuple[np.ndarray, np.ndarray]:
        """Repeat w ← w - alpha·(Pw - q) from zero. Return w, and R² after each step."""
        means = np.append(self.mean[:-1], 1.0)
        P = np.pad(self.squares[:-1, :-1], (0, 1)) + self.weight * np.outer(means, means)
        q = np.append(self.squares[:-1, -1], 0.0) + self.weight * means * self.mean[-1]
        limit = 2 / np.linalg.eigvalsh(P)[-1]
        alpha = limit / 2 if alpha is None else alpha
        if alpha >= limit:
            raise DivergedError(
                f"Gradient descent diverges on these rows with alpha={alpha:g}. Use an alpha "
                f"below {limit:.3g}, leave it out to have one chosen, or use method='analytic'."
            )
        w, history = np.zeros(len(q)), []
        for _ in range(max_iter):
            w, last = w - alpha * (P @ w - q), w
            history.append(self.r2(w))
            if np.allclose(w, last, rtol=1e-14, atol=0):
                break
        if (best := self.r2(self.solve())) > history[-1] + 0.01 and self.squares[-1, -1]:
            warnings.warn(
                f"Gradient descent stopped at R² {history[-1]:.4g}, short of the best, {best:.4g}. "
                "Raise max_iter, standardise the columns, or use method='analytic'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return w, np.array(history)

    def _spectrum(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first `size` columns' norms, and the eigenpairs of their correlations.

        Correlations keep a column in small units from being taken for rounding error. A column
        that varies only in its last bits is a constant, and gets the norm 0.
        """
        scatter = self.squares[:size, :size]
        scale = self.deviations[:size] * np.sqrt(self.weight)
        divisor = np.where(scale > 0, scale, np.inf)
        values, vectors = np.linalg.eigh(scatter / divisor / divisor[:, None])
        return scale, values, vectors

    def _with_intercept(self, coef: np.ndarray) -> np.ndarray:
        return np.append(coef, self.mean[-1] - self.mean[:-1] @ coef)
