"""The whole job as a scikit-learn estimator."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)

from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.logs.frames import is_table, to_arrow
from ctr_dask.logs.names import find_name
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.exporting import export
from ctr_dask.workflow.fitting import out_of_core_training


class ClickClassifier(ClassifierMixin, BaseEstimator):
    """Roles, checks, training and calibration in one `fit`, on frames as they are.

    A hashed share of the rows is held out to stop and calibrate on, as in `ctr-dask train`.

    Parameters
    ----------
    model : str, optional
        The kind of model, such as "ffm". By default the config's; for over two classes,
        "multinomial".
    params : dict, optional
        Its parameters, such as ``{"factors": 8}``.
    columns, features, train : dict, optional
        Those tables of the settings.
    config : optional
        Any other settings: a TOML file, nested dicts or `Settings`.
    random_state : int, optional
        The seed. The default is that of `config`, or 0, so that a fit can always be repeated.

    Attributes
    ----------
    predictor_ : Predictor
        The model, with the `results` of its training.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> X = pd.DataFrame({"site": ["news", "games"] * 500})
    >>> y = np.random.default_rng(0).random(1000) < np.tile([0.1, 0.7], 500)
    >>> ClickClassifier().fit(X, y).predict(X[:2]).tolist()
    [False, True]
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        params: dict[str, Any] | None = None,
        columns: dict[str, Any] | None = None,
        features: dict[str, Any] | None = None,
        train: dict[str, Any] | None = None,
        config: Config = None,
        random_state: int | None = None,
    ) -> None:
        self.model = model
        self.params = params
        self.columns = columns
        self.features = features
        self.train = train
        self.config = config
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a pandas or Polars frame, an Arrow table, a list of dicts or a 2-D array."""
        name = y.name if isinstance(getattr(y, "name", None), str) and y.name else "label"
        table, y = _table(X), column_or_1d(y, warn=True)
        check_classification_targets(y)
        check_consistent_length(range(len(table)), y, sample_weight)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("y has only one class, so there is nothing to learn.")
        tables = {"columns": self.columns, "features": self.features, "train": self.train}
        named = {"model.name": self.model, "model": self.params, "seed": self.random_state}
        settings = load_settings(
            load_settings({"cluster": {"progress": "none"}}, load_settings(self.config)),
            named | tables,
        )
        if len(classes) > 2 and "name" not in settings.model.model_fields_set:
            settings = load_settings(settings, {"model": "multinomial"})
        task = family_named(settings.model.name).task
        if task == "regression" or (task == "binary" and len(classes) > 2):
            raise InputError(f"{settings.model.name} is no model of {len(classes)} classes.")

        names, label = table.column_names, _unused(name, table)
        texts = [str(each) for each in (classes if len(classes) > 2 else (0, 1))]
        roles: dict[str, Any] = {"label": label, "classes": texts}
        table = table.append_column(label, pa.array(texts).take(codes))
        if sample_weight is not None:
            roles["weight"] = weight = _unused("sample_weight", table)
            table = table.append_column(weight, pa.array(np.asarray(sample_weight, np.float64)))
        # `y` alone says what the labels are.
        kept = settings.columns.model_dump(exclude_unset=True, exclude={"positive", "trials"})
        columns = type(settings.columns)(**kept | roles)
        self.predictor_ = out_of_core_training(
            table, None, settings.model_copy(update={"columns": columns})
        )
        self.classes_, self.n_features_in_ = classes, len(names)
        if _is_named(X):
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The calibrated probability of each of `classes_`. Columns are matched by name."""
        check_is_fitted(self)
        table = _table(X)
        if not _is_named(X) and table.num_columns != self.n_features_in_:
            raise InputError(
                f"X has {table.num_columns} features, but ClickClassifier is expecting "
                f"{self.n_features_in_} features as input."
            )
        if not (_is_named(X) and hasattr(self, "feature_names_in_")):
            known = getattr(self, "feature_names_in_", _numbered(table.num_columns))
            table = table.rename_columns(list(known))
        scores = self.predictor_.predict(table)
        return scores if scores.ndim == 2 else np.column_stack([1 - scores, scores])

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class. Where clicks are rare that is hardly ever a click."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for `load_predictor` and the commands."""
        check_is_fitted(self)
        self.predictor_.save(path)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model for a scorer in another language."""
        check_is_fitted(self)
        return export(self.predictor_, path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _is_named(X: Any) -> bool:
    if isinstance(X, pd.DataFrame):
        return all(isinstance(name, str) for name in X.columns)
    return is_table(X) or (isinstance(X, list | tuple) and bool(X) and isinstance(X[0], dict))


def _table(X: Any) -> pa.Table:
    """The columns of `X`. To scikit-learn an index is no feature."""
    if isinstance(X, pd.DataFrame) and _is_named(X):
        return to_arrow(X.reset_index(drop=True))
    if _is_named(X):
        return to_arrow(X)
    if isinstance(X, str | os.PathLike) or hasattr(type(X), "__dask_graph__"):
        raise InputError("X must be in memory. For paths and Dask DataFrames, use `ctr_dask.run`.")
    array = X
    if not isinstance(X, pd.DataFrame):
        kept = (
            object if isinstance(X, list | tuple) else None
        )  # Or numbers beside text become text.
        array = check_array(X, dtype=kept, ensure_all_finite=False)
    frame = pd.DataFrame(array).set_axis(_numbered(array.shape[1]), axis=1)
    return to_arrow(frame.reset_index(drop=True))


def _numbered(count: int) -> list[str]:
    return [f"x{place}" for place in range(count)]


def _unused(name: str, table: pa.Table) -> str:
    return _unused(f"{name}_", table) if find_name(name, table.column_names) else name
