"""The course's recipe and figures, on the first 10,000 rows of Criteo's log."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from ctr_dask import ClickEncoder, evaluate_predictor, out_of_core_training

COUNTS = [f"I{n}" for n in range(1, 14)]
TOKENS = [f"C{n}" for n in range(1, 27)]


@pytest.fixture(scope="module")
def parts(data):
    names, types = ["label", *COUNTS, *TOKENS], dict.fromkeys(TOKENS, str)
    log = pd.read_csv(data / "criteo" / "head_10k.tsv", sep="\t", names=names, dtype=types)
    train, rest = train_test_split(log, test_size=0.3, stratify=log.label, random_state=42)
    return train, *train_test_split(rest, test_size=0.5, stratify=rest.label, random_state=42)


@pytest.fixture(scope="module")
def matrices(parts):
    encoder = ClickEncoder(recipe="course", bits=18).fit(parts[0])
    return [encoder.transform(part) for part in parts]


@pytest.fixture(scope="module")
def default_model(parts):
    return out_of_core_training(parts[0], parts[1], progress="none")


def scores(model, matrix, part):
    predicted = model.predict_proba(matrix.astype(np.float64))[:, 1]
    return log_loss(part.label, predicted), roc_auc_score(part.label, predicted)


def fitted(matrix, part, **params):
    model = SGDClassifier(loss="log_loss", max_iter=1000, tol=1e-3, random_state=42, **params)
    return model.fit(matrix.astype(np.float64), part.label)


def test_the_matrix_is_standard_scaler_and_feature_hasher(parts, matrices):
    counts = [np.log1p(part[COUNTS].fillna(0).clip(lower=0)) for part in parts]
    scaler = StandardScaler().fit(counts[0])
    hasher = FeatureHasher(2**18, input_type="string")
    for part, numbers, ours in zip(parts, counts, matrices, strict=True):
        rows = part[TOKENS].to_dict("records")
        hashed = hasher.transform([f"{k}={v}" for k, v in r.items() if pd.notna(v)] for r in rows)
        theirs = sparse.hstack([scaler.transform(numbers), hashed], format="csr")
        assert ours.has_canonical_format
        np.testing.assert_array_equal(ours.indptr, theirs.indptr)
        np.testing.assert_array_equal(ours.indices, theirs.indices)
        np.testing.assert_allclose(ours.data, theirs.data, atol=1e-5)
    assert (matrices[0].shape, matrices[0].nnz) == ((7000, 262_157), 252_154)


def test_the_constant_baselines(parts, default_model):
    baselines = evaluate_predictor(default_model, parts[1], progress="none").baselines
    assert round(default_model.prior[1], 6) == 0.218143
    for name, loss in (("no_click", 7.881546), ("click_rate", 0.525216)):
        assert (round(baselines[name]["log_loss"], 6), baselines[name]["roc_auc"]) == (loss, 0.5)


def test_the_counts_alone(parts, matrices):
    model = fitted(matrices[0][:, :13], parts[0])
    found = scores(model, matrices[1][:, :13], parts[1])
    assert found == pytest.approx((0.505920, 0.645979), abs=0.002)


def test_the_sweep(parts, matrices):
    models = {
        (alpha, penalty): fitted(matrices[0], parts[0], alpha=alpha, penalty=penalty)
        for alpha, penalty in product((1e-6, 1e-5, 1e-4), ("l2", "l1"))
    }
    found = {point: scores(model, matrices[1], parts[1]) for point, model in models.items()}
    best = min(found, key=found.get)
    assert best == (1e-4, "l2")
    assert found[best] == pytest.approx((0.577680, 0.684719), abs=0.002)
    tested = scores(models[best], matrices[2], parts[2])
    assert tested == pytest.approx((0.552780, 0.708896), abs=0.002)


def test_the_default_model_does_far_better(parts, default_model):
    assert evaluate_predictor(default_model, parts[2], progress="none").log_loss <= 0.48
