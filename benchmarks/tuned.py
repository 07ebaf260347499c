"""What a careful user would fit in memory. Each gives its log loss on the test rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ctr_dask.dataset.split import TEST, TRAIN, VALIDATION, Splitter
from ctr_dask.settings import SplitSettings

STRENGTHS = np.geomspace(0.003, 30, 9)  # Values of C.


class Part(NamedTuple):
    """Rows whose categories are text, and whose other columns are numbers."""

    frame: pd.DataFrame
    labels: np.ndarray


def split(frame: pd.DataFrame, labels: np.ndarray, seed: int) -> list[Part]:
    """The training, validation and test rows of `ctr-dask run`."""
    parts = Splitter(SplitSettings(), seed).parts(np.arange(len(frame)))
    return [Part(frame[parts == n], labels[parts == n]) for n in (TRAIN, VALIDATION, TEST)]


def logistic(train: Part, validation: Part, test: Part) -> float:
    """Converged logistic regression on one-hot categories and standardised signed logs.

    A column named `words` holds lists.
    """
    numbers = train.frame.select_dtypes("number").columns
    signed_log = FunctionTransformer(lambda x: np.sign(x) * np.log1p(np.abs(x)))
    features = make_column_transformer(
        (make_pipeline(signed_log, StandardScaler(), SimpleImputer(add_indicator=True)), numbers),
        *((CountVectorizer(), name) for name in train.frame.columns if name == "words"),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    learned = features.fit_transform(train.frame)
    held_out = [(features.transform(part.frame), part.labels) for part in (validation, test)]
    model, losses = LogisticRegression(solver="newton-cg", tol=1e-6, warm_start=True), []
    for strength in STRENGTHS:
        model.set_params(C=strength).fit(learned, train.labels)
        losses.append([log_loss(labels, model.predict_proba(X)) for X, labels in held_out])
        if losses[-1][0] > 1.02 * min(losses)[0]:
            break
    return min(losses)[1]


def catboost(train: Part, validation: Part, test: Part) -> float:
    """Up to 600 trees at a rate of 0.1, stopped early."""
    from catboost import CatBoostClassifier

    categories = list(train.frame.select_dtypes(exclude="number").columns)
    model = CatBoostClassifier(
        600, 0.1, cat_features=categories, verbose=False, allow_writing_files=False
    )
    model.fit(*train, eval_set=tuple(validation), early_stopping_rounds=50)
    return log_loss(test.labels, model.predict_proba(test.frame))
