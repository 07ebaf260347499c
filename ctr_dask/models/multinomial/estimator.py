"""Online multinomial logistic regression, with the parameters of SAP's hana_ml class."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ctr_dask.errors import DivergedError, InputError
from ctr_dask.models.multinomial.frames import Features, pick_columns, pick_features
from ctr_dask.models.multinomial.kernels import make_pass, sparse_margins
from ctr_dask.models.multinomial.schedules import RateSchedule, Rule
from ctr_dask.models.online.base import DIVERGED_LOSS, DIVERGED_ROWS
from ctr_dask.models.validation import check_range, check_rows, check_switch, check_weights


class OnlineMultiLogisticRegression(ClassifierMixin, BaseEstimator):
    """Softmax regression with an elastic net, learned one row at a time.

    Minimises the mean log loss plus λ·(α‖w‖₁ + (1 - α)‖w‖²/2), intercepts unpenalised. The state
    is float32 if the first rows are, and otherwise float64.

    A sparse row updates only the columns that it stores, so its cost does not depend on the width
    of X. That equals the dense update for AdaGrad, the decays and averaging. But a rare column
    meets only its share of the penalty, and its RMSProp and AdaDelta means do not decay while it
    is absent. A column that is stored twice in a row is updated twice.

    Parameters
    ----------
    class_label : sequence, optional
        All the classes. Otherwise `fit` takes them from y, and `partial_fit` from `classes`.
    learning_rate_type : str
        RMSProp, AdaGrad, AdaDelta, Inverse_time_decay, Exponential_decay, Polynomial_decay or
        Piecewise_constant_decay, in any letter case.
    init_learning_rate, decay, drop_rate
        The first rate, the speed of decay and its period in rows, for the three decaying types.
    step_boundaries, constant_values
        The rows after which a piecewise rate changes, and its values (one more).
    stair_case : bool
        Inverse-time and exponential decay drop once a period, not on every row.
    cycle : bool
        Polynomial decay rises again after each period.
    general_learning_rate : float
        The rate of AdaGrad and RMSProp.
    window_size : float
        The share of the past kept in RMSProp's and AdaDelta's running means.
    epsilon : float
        Added under the adaptive types' square roots; the lowest rate of the decaying ones.
    enet_lambda, enet_alpha : float
        The penalty's strength λ, and its L1 share α.
    shuffle, shuffle_seed
        Whether each call takes its rows in random order. The seed 0 means unseeded.
    weight_avg, weight_avg_begin
        Whether to report the mean of the weights (Polyak-Ruppert), and from which row on.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    coef_, intercept_ : ndarray
        Classes by features, and one for each class; read from `state_`.
    t_ : int
        The rows learned so far.

    Examples
    --------
    >>> model = OnlineMultiLogisticRegression(["bought", "clicked", "ignored"])
    >>> model = model.partial_fit(np.eye(3), ["ignored", "clicked", "bought"])
    >>> model.coef_.argmax(axis=0)
    array([2, 1, 0])
    """

    state_: np.ndarray
    t_: int

    def __init__(
        self,
        class_label: Sequence[Any] | None = None,
        *,
        init_learning_rate: float | None = None,
        decay: float | None = None,
        drop_rate: int | None = None,
        step_boundaries: Sequence[int] | None = None,
        constant_values: Sequence[float] | None = None,
        enet_alpha: float = 1.0,
        enet_lambda: float = 0.0,
        shuffle: bool = False,
        shuffle_seed: int = 0,
        weight_avg: bool = False,
        weight_avg_begin: int = 0,
        learning_rate_type: str = "RMSProp",
        general_learning_rate: float = 0.001,
        stair_case: bool = False,
        cycle: bool = False,
        epsilon: float = 1e-8,
        window_size: float = 0.9,
    ) -> None:
        self.class_label = class_label
        self.init_learning_rate = init_learning_rate
        self.decay = decay
        self.drop_rate = drop_rate
        self.step_boundaries = step_boundaries
        self.constant_values = constant_values
        self.enet_alpha = enet_alpha
        self.enet_lambda = enet_lambda
        self.shuffle = shuffle
        self.shuffle_seed = shuffle_seed
        self.weight_avg = weight_avg
        self.weight_avg_begin = weight_avg_begin
        self.learning_rate_type = learning_rate_type
        self.general_learning_rate = general_learning_rate
        self.stair_case = stair_case
        self.cycle = cycle
        self.epsilon = epsilon
        self.window_size = window_size

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        key: str | None = None,
        features: Features = None,
        label: str | None = None,
    ) -> Self:
        """Start afresh and make one pass over the rows. The arguments are `partial_fit`'s."""
        self.__dict__.pop("state_", None)
        X, y = check_rows(self, *pick_columns(X, y, key, features, label), reset=True)
        check_classification_targets(y)
        weights = check_weights(sample_weight, len(y))
        if not weights.any():
            raise InputError("Every sample_weight is zero. Give some row a weight above zero.")
        return self._learn(X, y, y if self.class_label is None else None, weights)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        key: str | None = None,
        features: Features = None,
        label: str | None = None,
    ) -> Self:
        """Learn each row once, continuing from earlier calls.

        Parameters
        ----------
        classes
            All the classes; needed in the first call unless `class_label` is set.
        sample_weight
            Multiplies each row's loss. Rows of weight 0 are skipped.
        key, features, label
            Columns of a DataFrame `X`: an id to leave out, the features (by default the rest)
            and, in place of `y`, the label (by default the last).
        """
        X, y = pick_columns(X, y, key, features, label)
        X, y = check_rows(self, X, y, reset=not self.__sklearn_is_fitted__(), ensure_min_samples=0)
        return self._learn(X, y, classes, check_weights(sample_weight, len(y)))

    def check_parameters(self) -> RateSchedule:
        """Raise `InputError` for parameters out of range or at odds, without needing any rows."""
        check_range("enet_lambda", self.enet_lambda, 0, closed=True)
        check_range("enet_alpha", self.enet_alpha, 0, 1, closed=True)
        check_range("shuffle_seed", self.shuffle_seed, 0, closed=True, whole=True)
        check_range("weight_avg_begin", self.weight_avg_begin, 0, closed=True, whole=True)
        check_switch("shuffle", self.shuffle)
        check_switch("weight_avg", self.weight_avg)
        return RateSchedule(
            **{field.name: getattr(self, field.name) for field in fields(RateSchedule)}
        )

    def _learn(self, X: Any, y: np.ndarray, classes: Any, weights: np.ndarray) -> Self:
        schedule = self.check_parameters()
        classes = self._settle_classes(classes, y)
        labels = _class_numbers(classes, y)
        self._prepare_state(X, classes, schedule.rule)

        seen, order = int(self.t_), np.flatnonzero(weights)
        if self.shuffle:
            # Seeding each call by the rows seen leaves no generator to save.
            seed = [int(self.shuffle_seed), seen] if self.shuffle_seed else None
            np.random.default_rng(seed).shuffle(order)
        rates = schedule.rates(seen, len(order))
        lasso, ridge = self.enet_lambda * self.enet_alpha, self.enet_lambda * (1 - self.enet_alpha)
        if schedule.rule == Rule.PLAIN and ridge * rates.max(initial=0) >= 2:
            raise DivergedError(
                f"Training diverges with a rate of {rates.max():g} and enet_lambda="
                f"{self.enet_lambda:g}. Lower either until their product is below 2."
            )
        settings = np.array([self.window_size, self.epsilon, lasso, ridge], self.state_.dtype)
        train = make_pass(
            int(schedule.rule), len(classes), bool(self.enet_lambda), bool(self.weight_avg)
        )
        loss = train(
            self.state_.reshape(-1),
            *_stored_values(X),
            labels,
            weights,
            order,
            rates,
            settings,
            seen - int(self.weight_avg_begin),
        )
        loss /= weights.sum() or 1
        hopeless = loss > DIVERGED_LOSS + np.log(len(classes)) and len(order) >= DIVERGED_ROWS
        if hopeless or not np.isfinite(loss):
            del self.state_
            raise DivergedError(
                f"Training diverged: the mean log loss reached {loss:.3g}. Standardise the "
                "features or lower the learning rate, then train again from the start."
            )
        self.t_ = seen + len(order)
        return self

    def _settle_classes(self, classes: Any, y: np.ndarray) -> np.ndarray:
        known = self.classes_ if self.__sklearn_is_fitted__() else None
        given = [_as_classes(c, y) for c in (known, self.class_label, classes) if c is not None]
        if not given:
            raise InputError("The classes are unknown. Set class_label, or pass classes=.")
        for other in given[1:]:
            if not np.array_equal(given[0], other):
                raise InputError(
                    f"The classes {other.tolist()} differ from {given[0].tolist()}. "
                    "Name the same classes in class_label and in every call."
                )
        return given[0]

    def _prepare_state(self, X: Any, classes: np.ndarray, rule: Rule) -> None:
        average_from = int(self.weight_avg_begin) if self.weight_avg else -1
        if not self.__sklearn_is_fitted__():
            slots = 1 + rule.accumulators + bool(self.weight_avg)
            self.classes_, self.t_ = classes, 0
            self.rule_, self.average_from_ = int(rule), average_from
            self.state_ = np.zeros((X.shape[1] + 1, slots, len(classes)), X.dtype)
        if (self.rule_, self.average_from_) != (rule, average_from):
            raise InputError(
                "learning_rate_type, weight_avg or weight_avg_begin changed during training. "
                "Change it back, or start afresh with fit."
            )
        # State that came over the network or from a mapped file may be read-only.
        self.state_ = np.require(self.state_, requirements=["C", "W"])

    @property
    def coef_(self) -> np.ndarray:
        return self._weights(slice(-1)).T

    @property
    def intercept_(self) -> np.ndarray:
        return self._weights(-1)

    @property
    def _n_averaged(self) -> int:
        return max(int(self.t_ - self.average_from_), 0) if self.average_from_ >= 0 else 0

    def _weights(self, columns: slice | int) -> np.ndarray:
        check_is_fitted(self)
        weights = self.state_[columns, 0]
        if self._n_averaged:
            return weights - self.state_[columns, -1] / self._n_averaged
        return weights.copy()

    def _margins(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = check_rows(self, X, reset=False, ensure_min_samples=0)
        if sparse.issparse(X):
            margins = sparse_margins(self.state_, X.indptr, X.indices, X.data, self._n_averaged)
        else:
            margins = X @ self.coef_.T.astype(np.float64)
        return margins + self.intercept_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        margins = self._margins(X)
        return softmax(margins, axis=1) if len(margins) else margins

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        best = self._margins(X).argmax(axis=1)
        return self.classes_[best]

    def predict_table(self, data: Any, key: str | None = None, features: Features = None) -> Any:
        """A DataFrame of each row's `id` (its key, or its index), `class` and `probability`."""
        import pandas as pd

        rows = pick_features(data, key, features, getattr(self, "feature_names_in_", None))
        probabilities = self.predict_proba(rows)
        columns = {
            "id": (data.index if key is None else data[key]).array,
            "class": self.classes_[probabilities.argmax(axis=1)],
            "probability": probabilities.max(axis=1),
        }
        return pd.DataFrame(columns, index=data.index)

    def coef_table(self) -> Any:
        """A DataFrame of `variable`, `class` and `coefficient`, with the intercepts first."""
        import pandas as pd

        weights = np.vstack([self.intercept_, self.coef_.T])
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            names = np.char.add("x", np.arange(self.n_features_in_).astype(str))
        columns = {
            "variable": np.repeat(np.append("(intercept)", names), len(self.classes_)),
            "class": np.tile(self.classes_, len(weights)),
            "coefficient": weights.ravel(),
        }
        return pd.DataFrame(columns)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _plain(labels: Any) -> np.ndarray:
    """Labels as numbers or text: arrays of objects are slow, and cannot be saved without pickle."""
    labels = np.asarray(labels)
    return np.array(labels.tolist()) if labels.dtype == object else labels


def _as_classes(given: Any, y: np.ndarray) -> np.ndarray:
    classes = _plain(given)
    # SAP spells class_label as text even where the label column holds integers.
    if classes.dtype.kind == "U" and y.dtype.kind in "iu" and np.char.isdecimal(classes).all():
        classes = classes.astype(np.int64)
    classes = np.unique(classes)
    if len(classes) < 2:
        raise InputError(
            f"There is only {len(classes)} class, {classes.tolist()}. "
            "List at least two in class_label."
        )
    return classes


def _class_numbers(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    y = _plain(y)
    if (unknown := ~np.isin(y, classes)).any():
        row = int(unknown.argmax())
        raise InputError(
            f"Row {row} has the label {y[row : row + 1].tolist()[0]!r}, which is not in "
            f"class_label {classes.tolist()}. Add it there, or drop such rows."
        )
    return np.searchsorted(classes, y)


def _stored_values(X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """CSR's arrays, and whether X is dense: dense rows all share one list of columns."""
    if sparse.issparse(X):
        return X.indptr, X.indices, X.data, False
    index = np.int32 if X.size < 2**31 else np.int64
    starts = np.arange(len(X) + 1, dtype=index) * X.shape[1]
    return starts, np.arange(X.shape[1], dtype=index), X.ravel(), True
