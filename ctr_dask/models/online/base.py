"""What the online binary classifiers share: input checks, prediction and merging of copies."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from ctr_dask.errors import DivergedError, InputError
from ctr_dask.models.online.kernels import CsrRows, apply_changes, checked_rows, weigh_changes
from ctr_dask.models.validation import check_range, check_weights

Delta = dict[str, ndarray]

# A coin scores 0.69. A mean loss this high over this many rows is no run of bad luck.
DIVERGED_LOSS = 5.0
DIVERGED_ROWS = 1000


class Part(NamedTuple):
    """Views of a matrix of weights and of each row's accumulator, and their learning rate."""

    weights: ndarray
    squares: ndarray
    rate: float


class OnlineClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A binary classifier that takes one step on the log loss per row, in the order given.

    Attributes
    ----------
    table_ : ndarray of shape (n_features + 1, 2)
        The linear weights' state beside their accumulators. The last row is the intercept's.
    block_loss_ : float
        The mean log loss of the latest call's rows, each scored before it was learned.
    """

    rate: float
    alpha: float

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh and make one pass over the rows. For row weights, use `partial_fit`."""
        self._forget()
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over the rows, continuing from earlier calls.

        Parameters
        ----------
        X : sparse matrix or array of shape (n_rows, n_features)
            Float32 CSR is used as it is. Indices may be unsorted and repeated.
        y : array of shape (n_rows,)
        classes : array of shape (2,), optional
            Needed on the first call if `y` lacks one of them.
        sample_weight : array of shape (n_rows,), optional
            Scales each row's loss. Rows of weight 0 are skipped.
        """
        self.check_parameters()
        fresh = not self.__sklearn_is_fitted__()
        rows = self._rows(X, reset=fresh)
        n_rows = len(rows.indptr) - 1
        classes, clicked = self._labels(y, classes, n_rows)
        weight = check_weights(sample_weight, n_rows, np.float32)
        if fresh:
            self._allocate(rows)
            self.classes_ = classes
        loss = self._train(rows, clicked, weight)
        self.block_loss_ = loss / (float(weight.sum(dtype=np.float64)) or 1.0)
        self._check_divergence(int(np.count_nonzero(weight)))
        return self

    def decision_function(self, X: Any) -> ndarray:
        """The log odds of the second class, per row."""
        check_is_fitted(self)
        return self._margins(self._rows(X, reset=False))

    def predict_proba(self, X: Any) -> ndarray:
        """The probability of each class, per row."""
        margins = self.decision_function(X)
        return expit(np.column_stack([-margins, margins]))

    def predict(self, X: Any) -> ndarray:
        """The likelier class, per row."""
        likelier = self.decision_function(X) > 0
        return self.classes_[likelier.astype(np.intp)]

    @property
    def coef_(self) -> ndarray:
        """The linear weights, of shape (1, n_features)."""
        return self.table_[np.newaxis, :-1, 0]

    @property
    def intercept_(self) -> ndarray:
        """The intercept, of shape (1,). It is never penalised."""
        return self.table_[-1:, 0]

    def scoring_arrays(self) -> dict[str, ndarray]:
        """Copies of all that scoring needs, without the optimiser's state."""
        check_is_fitted(self)
        return {"coef": self.coef_[0].copy(), "intercept": self.intercept_.copy()}

    def delta(self, start: Self) -> Delta:
        """What this model has learned since it was copied from the fitted `start`."""
        check_is_fitted(start)
        before = start._parts()
        return {
            name: weigh_changes(before[name].weights, before[name].squares, weights, squares)
            for name, (weights, squares, _) in self._parts().items()
        }

    def apply_delta(self, delta: Delta) -> Self:
        """Learn a sum of this model's copies' deltas, in place.

        The changes of a weight that the copies seldom touched add up. Those of a weight that
        had time to settle are averaged. Start from a model that has learned a block or so.
        """
        parts = self._parts()
        for name, (weights, squares, rate) in parts.items():
            if delta[name].shape != (len(weights), weights.shape[1] + 2):
                raise InputError("The delta is of another shape. Merge only copies of one model.")
            apply_changes(weights, squares, delta[name], float(rate))
        self._adopt(parts)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags

    @abstractmethod
    def _train(self, rows: CsrRows, clicked: ndarray, weight: ndarray) -> float:
        """Learn the rows, and return the weighted sum of their losses."""

    @abstractmethod
    def _margins(self, rows: CsrRows) -> ndarray:
        """Score the rows."""

    def check_parameters(self) -> None:
        check_range("rate", self.rate)
        check_range("alpha", self.alpha, closed=True)

    def _allocate(self, rows: CsrRows) -> None:
        self.table_ = np.zeros((self.n_features_in_ + 1, 2), np.float32)

    def _parts(self) -> dict[str, Part]:
        return {"linear": Part(self.table_[:, :1], self.table_[:, 1], self.rate)}

    def _adopt(self, parts: dict[str, Part]) -> None:
        """Take over changes made to `_parts`. Views need nothing."""

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _rows(self, X: Any, *, reset: bool) -> CsrRows:
        # Asking for float32 here would make SciPy sort the caller's matrix and sum its repeats.
        X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=False, reset=reset)
        if not sparse.issparse(X):
            X = sparse.csr_array(X.astype(np.float32, copy=False))
        return checked_rows(X.indptr, X.indices, X.data, X.shape[1])

    def _labels(self, y: Any, classes: Any, n_rows: int) -> tuple[ndarray, ndarray]:
        y = column_or_1d(y, warn=True)
        if len(y) != n_rows:
            raise InputError(f"y has {len(y)} labels for {n_rows} rows. Give one label a row.")
        if not self.__sklearn_is_fitted__():
            classes = _two_classes(y if classes is None else classes)
        elif classes is None or np.array_equal(np.unique(classes), self.classes_):
            classes = self.classes_
        else:
            raise InputError(
                f"classes is {classes}, but was {self.classes_} before. Call fit to start afresh."
            )
        clicked = y == classes[1]
        if (unknown := ~clicked & (y != classes[0])).any():
            raise InputError(f"y holds {y[unknown][0]}. Give only the labels {classes}.")
        return classes, clicked

    def _check_divergence(self, n_rows: int) -> None:
        loss = self.block_loss_
        if not math.isfinite(loss) or (loss > DIVERGED_LOSS and n_rows >= DIVERGED_ROWS):
            self._forget()
            rates = [f"{name} ({value})" for name, value in vars(self).items() if "rate" in name]
            raise DivergedError(
                f"{type(self).__name__} diverged: the mean log loss reached {loss:.3g}. "
                f"Lower {' and '.join(rates)}, or scale the features and row weights to about 1."
            )


def _two_classes(labels: Any) -> ndarray:
    check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. Got {len(classes)} classes: give two."
        )
    if len(classes) < 2:
        raise InputError(f"Got only one class, {classes}. Name both in partial_fit's `classes`.")
    # An array of objects could be saved only by pickling.
    return np.array(classes.tolist()) if classes.dtype == object else classes
