import json
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

from ctr_dask.errors import InputError
from ctr_dask.models.multinomial.estimator import OnlineMultiLogisticRegression as Model

CLASSES = [0, 1, 2]
ADAGRAD = {"learning_rate_type": "adagrad", "general_learning_rate": 0.3}
ELASTIC = {"enet_lambda": 0.02, "enet_alpha": 0.4, "weight_avg": True, "weight_avg_begin": 25}
DECAY = {"learning_rate_type": "inverse_time_decay", "decay": 1, "drop_rate": 30}


def sample(n_rows=90, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)) * (rng.random((n_rows, 4)) < 0.6)
    return X, (X @ rng.normal(size=(4, 3)) + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)


def by_the_book(model, X, y, weights, skip_zeros):
    """The update rule in plain NumPy, keeping every iterate."""
    w, v, u = np.zeros((3, 3, X.shape[1] + 1))
    penalty = model.enet_lambda * np.append(np.ones(X.shape[1]), 0)
    rho, eps, iterates = model.window_size, model.epsilon, []
    for t, x in enumerate(np.c_[X, np.ones(len(X))]):
        touched = x != 0 if skip_zeros else True
        g = weights[t] * np.outer(softmax(w @ x) - np.eye(3)[y[t]], x)
        g += penalty * (1 - model.enet_alpha) * w
        kind = model.learning_rate_type
        v = np.where(touched, v + g**2 if kind == "adagrad" else rho * v + (1 - rho) * g**2, v)
        step = model.general_learning_rate / np.sqrt(v + eps)
        if kind == "adadelta":
            step = np.sqrt(u + eps) / np.sqrt(v + eps)
            u = np.where(touched, rho * u + (1 - rho) * (step * g) ** 2, u)
        elif kind == "inverse_time_decay":
            step = model.init_learning_rate / (1 + model.decay * t / model.drop_rate)
        moved = w - step * g
        moved = np.sign(moved) * np.maximum(abs(moved) - step * penalty * model.enet_alpha, 0)
        iterates.append(w := np.where(touched, moved, w))
    return np.mean(iterates[model.weight_avg_begin :], axis=0) if model.weight_avg else w


def test_reproduces_the_published_example(data):
    example = json.loads((data / "online_multinomial.json").read_text())
    model = Model(**example["params"])
    for step in example["rounds"]:
        model.partial_fit(step["X"], step["y"])
        np.testing.assert_allclose(model.coef_, step["coef"], rtol=0, atol=2e-6)
        np.testing.assert_allclose(model.intercept_, step["intercept"], rtol=0, atol=2e-6)
    table = model.predict_table(pd.DataFrame(example["predict"]["X"]))
    assert table["class"].tolist() == example["predict"]["class"]
    assert table["probability"].tolist() == pytest.approx(
        example["predict"]["probability"], abs=2e-6
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        ADAGRAD,
        ADAGRAD | ELASTIC,
        {"general_learning_rate": 0.05} | ELASTIC,
        {"learning_rate_type": "adadelta", "epsilon": 1e-3} | ELASTIC,
        DECAY | {"init_learning_rate": 0.3} | ELASTIC,
    ],
)
def test_follows_the_update_rule_across_calls(settings, container):
    X, y = sample()
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = Model(CLASSES, **settings)
    for rows in np.split(np.arange(len(y)), [10, 10, 40]):
        model.partial_fit(container(X[rows]), y[rows], sample_weight=weights[rows])
    w = by_the_book(model, X, y, weights, skip_zeros=container is sparse.csr_array)
    assert abs(w).max() > 0.2
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_], w, atol=1e-9)
    expected = softmax(X @ w[:, :-1].T + w[:, -1], axis=1)
    np.testing.assert_allclose(model.predict_proba(container(X)), expected, atol=1e-9)


def test_approaches_the_batch_solution():
    X, y = sample(20_000)
    batch = LogisticRegression(C=1e6).fit(X, y)
    online = Model(**ADAGRAD, weight_avg=True).fit(X, y)
    assert abs(online.predict_proba(X) - batch.predict_proba(X)).mean() < 0.005


def test_saved_state_continues_as_if_never_stopped(tmp_path):
    X, y = sample()
    X, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(y).map(dict(enumerate("xyz")))
    model = Model(list("zyx"), shuffle=True, shuffle_seed=7, **ELASTIC).partial_fit(X[:50], y[:50])
    np.savez(tmp_path / "state.npz", **{k: v for k, v in vars(model).items() if k.endswith("_")})
    resumed = clone(model)
    with np.load(tmp_path / "state.npz", allow_pickle=False) as saved:
        vars(resumed).update(saved)
    resumed.state_.flags.writeable = False
    for each in model, resumed:
        each.partial_fit(X[50:], y[50:])
    np.testing.assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))


def test_only_a_seed_other_than_zero_repeats_the_shuffle():
    a, b, c, d, e = (
        Model(shuffle=True, shuffle_seed=seed).fit(*sample()).coef_.tolist()
        for seed in (1, 1, 2, 0, 0)
    )
    assert a == b != c != d != e


def test_rows_of_weight_zero_are_skipped():
    X, y = sample()
    kept = np.arange(len(y)) % 3 > 0
    weighted = Model(**ELASTIC).fit(X, y, sample_weight=kept)
    np.testing.assert_array_equal(weighted.coef_, Model(**ELASTIC).fit(X[kept], y[kept]).coef_)


def test_hashed_rows_are_left_alone_and_cost_nothing_per_column():
    indices = np.array([900_000, 5, 5, 7, 3], np.int32)
    X = sparse.csr_matrix((np.ones(5, np.float32), indices.copy(), [0, 3, 3, 5]), (3, 2**20))
    model = Model(CLASSES, **ADAGRAD).partial_fit(X, CLASSES)
    expected = softmax(X @ model.coef_.T + model.intercept_, axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=1e-5)
    tracemalloc.start()
    predicted = model.partial_fit(X, CLASSES).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**19
    assert predicted[[0, 2]].tolist() == [0, 2]
    assert model.state_.dtype == np.float32
    np.testing.assert_array_equal(X.indices, indices)


def test_trains_under_incremental():
    X, y = sample()
    wrapper = Incremental(Model(**ADAGRAD), shuffle_blocks=False)
    wrapper.fit(da.from_array(X, (20, 4)), da.from_array(y, 20), classes=CLASSES)
    direct = Model(**ADAGRAD).fit(X, y)
    np.testing.assert_array_equal(wrapper.estimator_.coef_, direct.coef_)
    np.testing.assert_array_equal(wrapper.predict(da.from_array(X, (20, 4))), direct.predict(X))


def test_columns_are_chosen_by_name_and_results_come_as_tables():
    X, y = sample()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y, ID=np.arange(100, 190))
    model = Model(["0", "1", "2"]).partial_fit(frame, key="ID", features=["b", "a"], label="y")
    plain = Model().fit(X[:, [1, 0]], y)
    coefficients = model.coef_table().set_index(["variable", "class"])["coefficient"]
    assert coefficients["a"].tolist() == plain.coef_[:, 1].tolist()
    assert coefficients["(intercept)"].tolist() == plain.intercept_.tolist()
    table = model.predict_table(frame, key="ID")
    assert table.to_dict("list") == {
        "id": frame["ID"].tolist(),
        "class": plain.predict(X[:, [1, 0]]).tolist(),
        "probability": pytest.approx(plain.predict_proba(X[:, [1, 0]]).max(axis=1)),
    }
    assert Model().fit(frame, key="ID").feature_names_in_.tolist() == list("abcd")
    with pytest.raises(InputError, match="no column"):
        Model().fit(frame, label="z")
    with pytest.raises(InputError, match="both the label and a feature"):
        Model().fit(frame, key="ID", features=["a", "y"])


def test_bad_input_leaves_the_model_unchanged():
    X, y = sample()
    model = Model(CLASSES).partial_fit(X, y)
    before = model.state_.copy()
    with pytest.raises(InputError, match=r"label 3, which is not in class_label \[0, 1, 2\]"):
        model.partial_fit(X, y + 1)
    with pytest.raises(InputError, match="not in class_label"):
        model.partial_fit(X, y.astype(str).astype(object) + "x")
    with pytest.raises(InputError, match="differ"):
        model.partial_fit(X, y, classes=[0, 1])
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(sparse.csr_array(X * np.nan), y)
    with pytest.raises(InputError, match="changed during training"):
        model.set_params(weight_avg=True).partial_fit(X, y)
    np.testing.assert_array_equal(model.state_, before)
    with pytest.raises(InputError, match="Set class_label"):
        Model().partial_fit(X, y)


@pytest.mark.parametrize(
    ("scale", "settings"), [(1e200, {}), (1e3, {}), (1, {"enet_lambda": 3, "enet_alpha": 0})]
)
def test_divergence_is_an_error(scale, settings):
    X, y = sample(2000)
    with pytest.raises(InputError, match=r"diverge.*[Ll]ower"):
        Model(init_learning_rate=1, **DECAY, **settings).fit(X * scale, y)


def test_conventions():
    reason = "One step of weight 2 is not two steps of weight 1."
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    check_estimator(Model(), expected_failed_checks=dict.fromkeys(checks, reason), on_skip=None)
