import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ctr_dask import ClickClassifier, load_predictor, out_of_core_training

pytestmark = pytest.mark.usefixtures("shared_client")
SMALL = ClickClassifier(features={"bits": 12})


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 2000
    site, price = rng.choice(["news", "mail", None], n), rng.gamma(3, 1, n)
    X = pd.DataFrame({"site": site, "price": price, "label": rng.choice(["a", "b"], n)})
    clicked = rng.random(n) < 0.05 + 0.4 * (site == "news") + 0.05 * price
    return X.rename_axis("row"), np.where(clicked, "yes", "no")


def test_it_is_the_job_that_train_does(rows, tmp_path):
    X, y = rows
    weights = 1 + np.arange(len(y)) % 3
    model = clone(SMALL).fit(X, y, sample_weight=weights)
    log = X.reset_index(drop=True).assign(y=y, sample_weight=weights)
    expected = out_of_core_training(log, label="y", features={"bits": 12}, progress="none")
    scores = model.predict_proba(X)
    np.testing.assert_array_equal(scores[:, 1], expected.predict(X))
    assert model.classes_.tolist() == ["no", "yes"] == sorted(set(model.predict(X)))
    model.save(tmp_path)
    np.testing.assert_array_equal(load_predictor(tmp_path).predict(X), scores[:, 1])
    assert model.export(tmp_path / "model.json").stat().st_size
    for same in pl.from_pandas(X), X.iloc[:, ::-1], X.to_numpy():
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(same), scores)
    found = permutation_importance(model, X, y, scoring="roc_auc", n_repeats=2, random_state=0)
    assert found.importances_mean.argsort().tolist() == [2, 1, 0]


def test_it_works_in_scikit_learns_tools(rows):
    X, y = rows
    assert cross_val_score(SMALL, X, y, cv=2, scoring="roc_auc").min() > 0.7
    sizes = np.digitize(X.price + np.random.default_rng(1).normal(size=len(X)), [2, 4]) * 5
    pipeline = make_pipeline(StandardScaler(), clone(SMALL)).fit(X[["price"]], sizes)
    assert pipeline.classes_.tolist() == [0, 5, 10]
    assert pipeline.score(X[["price"]], sizes) > 0.55
