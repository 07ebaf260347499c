import copy
import io
from functools import reduce

import dask.array as da
import numpy as np
import pytest
from dask_ml.wrappers import Incremental
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from ctr_dask.errors import InputError
from ctr_dask.models.factorization.estimators import FFMClassifier, FMClassifier
from ctr_dask.models.online.adaptive import AdaGradClassifier, FTRLClassifier

pytestmark = pytest.mark.parametrize(
    "make", [AdaGradClassifier, FTRLClassifier, FMClassifier, FFMClassifier]
)

COLUMNS = 400


def add_deltas(first, second):
    return {name: first[name] + second[name] for name in first}


def merge(start, trained):
    return copy.deepcopy(start).apply_delta(
        reduce(add_deltas, (model.delta(start) for model in trained))
    )


def clicks(n_rows, seed=0):
    """Six values a row, unsorted and sometimes repeated, and labels from one linear model."""
    rng = np.random.default_rng(seed)
    indices = rng.integers(COLUMNS, size=6 * n_rows, dtype=np.int32)
    values = rng.uniform(0.5, 1.5, 6 * n_rows).astype(np.float32)
    X = sparse.csr_matrix((values, indices, 6 * np.arange(n_rows + 1)), (n_rows, COLUMNS))
    effects = np.random.default_rng(99).normal(0, 0.6, COLUMNS)
    return X, (rng.random(n_rows) < expit(X @ effects - 1)).astype(int)


def learned(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def assert_same_state(first, second):
    np.testing.assert_equal(
        learned(first) | {"block_loss_": 0}, learned(second) | {"block_loss_": 0}
    )
    assert first.coef_.any()


def test_scikit_learn_conventions(make):
    check_estimator(make(), on_skip=None)


def test_two_calls_equal_one(make):
    X, y = clicks(500)
    split = make(alpha=0.01).partial_fit(X[:123], y[:123]).partial_fit(X[123:], y[123:])
    assert_same_state(split, make(alpha=0.01).fit(X, y))


def test_incremental_equals_fit(make):
    X, y = clicks(300)
    X = X.toarray()
    wrapper = Incremental(make(), shuffle_blocks=False)
    wrapper.fit(da.from_array(X, (100, -1)), da.from_array(y, 100), classes=[0, 1])
    assert_same_state(wrapper.estimator_, make().fit(X, y))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_input_is_left_alone(make, dtype):
    X, y = clicks(200)
    X.data = (2 * X.data).astype(dtype)
    before = copy.deepcopy((X.indptr, X.indices, X.data))
    make().fit(X, y).predict(X)
    np.testing.assert_equal((X.indptr, X.indices, X.data), before)


def test_state_survives_npz(make):
    X, y = clicks(200)
    y = np.array(["no", "yes"], object)[y]
    model, loaded, file = make().fit(X, y), make(), io.BytesIO()
    np.savez(file, **learned(model))
    file.seek(0)
    vars(loaded).update(np.load(file, allow_pickle=False))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_same_state(loaded.partial_fit(X, y), model.partial_fit(X, y))


def test_block_loss_is_progressive(make):
    X, y = clicks(60)
    weight = np.linspace(0.5, 2, 50)
    model = make().fit(X[:10], y[:10])
    whole = copy.deepcopy(model).partial_fit(X[10:], y[10:], sample_weight=weight)
    before = []
    for row in range(10, 60):
        before.append(model.predict_proba(X[row])[0])
        model.partial_fit(X[row], y[[row]], sample_weight=weight[[row - 10]])
    assert whole.block_loss_ == pytest.approx(log_loss(y[10:], before, sample_weight=weight), 1e-5)


def test_rows_of_weight_zero_are_skipped(make):
    X, y = clicks(200)
    kept = np.arange(200) % 3 > 0
    weighted = make(alpha=0.1).partial_fit(X, y, sample_weight=kept)
    assert_same_state(weighted, make(alpha=0.1).fit(X[kept], y[kept]))


def test_weights_shift_the_odds(make):
    y = np.tile([0, 1], 10_000)
    X = sparse.csr_array((len(y), 3))
    model = make().partial_fit(X, y, sample_weight=np.where(y, 1, 3))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [
        ("indices", COLUMNS, "column indices"),
        ("indices", -1, "column indices"),
        ("indptr", 10**6, "row offsets"),
        ("data", np.nan, "NaN"),
        ("data", np.inf, "infinity"),
    ],
)
def test_broken_matrix_changes_nothing(make, array, value, message):
    X, y = clicks(50)
    model = make().fit(X, y)
    before = copy.deepcopy(model)
    getattr(X, array)[7] = value
    with pytest.raises(InputError, match=message):
        model.partial_fit(X, y)
    with pytest.raises(InputError, match=message):
        model.predict(X)
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 1, 2]}, "y holds 2"),
        ({"y": [0, 1]}, "2 labels for 3 rows"),
        ({"classes": [1, 2]}, "classes is"),
        ({"sample_weight": [1, 1]}, "one weight a row"),
        ({"sample_weight": [1, -1, 1]}, "at least 0"),
        ({"sample_weight": [1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_labels_and_weights(make, arguments, message):
    model = make().partial_fit(np.eye(3), [0, 0, 0], classes=[0, 1])
    with pytest.raises(InputError, match=message):
        model.partial_fit(np.eye(3), **{"y": [0, 1, 0]} | arguments)


@pytest.mark.parametrize("setting", [{"rate": 0}, {"rate": "fast"}, {"alpha": -1}])
def test_bad_parameters(make, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} is"):
        make(**setting).fit(*clicks(20))


def test_divergence_leaves_no_model(make):
    model = make(rate=1000)
    with pytest.raises(InputError, match=r"diverged.*Lower rate \(1000\)"):
        model.fit(*clicks(2000))
    assert not learned(model)


def test_overflow_in_the_last_row_is_noticed(make):
    with pytest.raises(InputError, match="diverged"):
        make().fit([[1, 0], [0, 1e30]], [0, 1])


def test_merging_one_copy_gives_that_copy(make):
    start = make().fit(*clicks(500))
    untouched = copy.deepcopy(start)
    trained = copy.deepcopy(start).partial_fit(*clicks(500, seed=1))
    merged = merge(start, [trained, untouched])
    for name, array in trained.scoring_arrays().items():
        np.testing.assert_allclose(merged.scoring_arrays()[name], array, atol=1e-6)
    assert_same_state(start, untouched)


def test_merging_in_any_order_beats_averaging(make):
    start = make().fit(*clicks(200))
    blocks = [clicks(2000, seed) for seed in range(1, 5)]
    copies = [copy.deepcopy(start).partial_fit(*block) for block in blocks]
    a, b, c, d = (model.delta(start) for model in copies)
    tree = copy.deepcopy(start).apply_delta(add_deltas(add_deltas(a, b), add_deltas(c, d)))
    np.testing.assert_allclose(tree.coef_, merge(start, copies).coef_, atol=1e-6)

    X, y = clicks(5000, seed=9)
    averaged = expit(np.mean([model.decision_function(X) for model in copies], axis=0))
    assert log_loss(y, tree.predict_proba(X)) < log_loss(y, averaged) - 0.01


def test_a_column_that_one_copy_saw_keeps_its_whole_change(make):
    start = make().fit(np.eye(4)[:2], [0, 1])
    first, second = (copy.deepcopy(start).partial_fit(np.eye(4)[[i] * 9], [1] * 9) for i in (2, 3))
    expected = [first.coef_[0, 2], second.coef_[0, 3]]
    assert min(expected) > 0.1
    np.testing.assert_allclose(merge(start, [first, second]).coef_[0, 2:], expected, rtol=1e-5)


def test_many_short_rounds_stay_stable(make):
    # Forty fields of fairly rare values: summing the copies' changes would overshoot eightfold.
    rng = np.random.default_rng(0)
    n = 16_000
    indices = rng.integers(50, size=(n, 40)) + 50 * np.arange(40)
    X = sparse.csr_array((np.ones(40 * n), indices.ravel(), 40 * np.arange(n + 1)))
    y = rng.random(n) < 0.25
    model = make().fit(X[:3200], y[:3200])
    for rows in np.arange(3200, n).reshape(8, 8, -1):
        model = merge(model, [copy.deepcopy(model).partial_fit(X[i], y[i]) for i in rows])
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.25, abs=0.03)
