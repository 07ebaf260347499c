import subprocess
import sys
from functools import reduce

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

from ctr_dask.errors import InputError
from ctr_dask.models.least_squares import LeastSquaresSums
from ctr_dask.models.least_squares.estimators import Lasso, LinearRegression

both = pytest.mark.parametrize("model", [LinearRegression(), Lasso(0.05)], ids=repr)


def sample(n_rows=200, n_columns=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, :3] @ [2, -1, 0.5] + 4 + rng.normal(size=n_rows)


X0, Y0 = sample()
CASES = {
    "plain": (X0, Y0),
    "many slices": sample(5000, 100),
    "collinear": (np.c_[X0, 3 * X0[:, 0], X0[:, 1] - 10 * X0[:, 2]], Y0),
    "constant column": (np.c_[X0, np.full(200, 0.1)], Y0),
    "constant but for rounding": (np.c_[X0, np.where(Y0 > 4, 0.1 + 0.2, 0.3)], Y0),
    "every dummy": (np.c_[X0, np.eye(4)[np.arange(200) % 4]], Y0),
    "more columns than rows": sample(20, 45),
    "near 1e9": (X0 * 0.01 + 1e9, Y0),
    "collinear near 1e9": (np.c_[X0, 2 * X0[:, 0]] + 1e9, Y0),
    "one row": (X0[:1], Y0[:1]),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_least_squares_matches_scikit_learn(case, lazy):
    X, y = CASES[case]
    # Centring first spares the oracle its own rounding near 1e9.
    expected = np.linalg.lstsq(X - X[0] - (X - X[0]).mean(axis=0), y - y.mean(), rcond=1e-6)[0]
    given = (da.from_array(X, (len(X) // 11 + 1, 30)), da.from_array(y, 77)) if lazy else (X, y)
    model = LinearRegression().fit(*given)
    np.testing.assert_allclose(model.coef_, expected, rtol=1e-6, atol=1e-7)
    if case == "collinear near 1e9":  # Older scikit-learn takes the rounding for a real column.
        theirs = (X - X.mean(axis=0)) @ expected + y.mean()
    else:
        theirs = linear_model.LinearRegression().fit(X, y).predict(X)
    np.testing.assert_allclose(model.predict(X), theirs, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_lasso_matches_scikit_learn(case):
    X, y = CASES[case]
    alpha = 0.05 * X0.std() * (0.01 if case == "near 1e9" else 1)
    theirs = linear_model.Lasso(alpha, tol=1e-10, max_iter=100_000).fit(X, y)
    model = Lasso(alpha).fit(X, y)
    np.testing.assert_allclose(model.coef_, theirs.coef_, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(model.predict(X), theirs.predict(X), atol=1e-3)


def test_a_column_in_tiny_units_is_kept():
    units = np.array([1e-6, 1e9, 1, 1, 1])
    plain = LinearRegression().fit(X0, Y0)
    np.testing.assert_allclose(LinearRegression().fit(X0 * units, Y0).coef_ * units, plain.coef_)


def test_a_huge_column_and_its_copy_share_their_weight():
    X = np.c_[X0 * [1e9, 1, 1e-3, 1, 1], X0[:, 0] * 1e9, np.ones(200)]
    half = LinearRegression().fit(X0, Y0).coef_[0] / 2e9
    np.testing.assert_allclose(LinearRegression().fit(X, Y0).coef_[[0, 5, 6]], [half, half, 0])


@pytest.mark.parametrize("n_parts", [1, 7, 300])
def test_weighted_sums_merge_in_any_order(n_parts):
    weights = np.arange(200) % 4 * 0.3
    parts = np.array_split(np.random.default_rng(1).permutation(200), n_parts)
    sums = (LeastSquaresSums.of(sparse.csr_array(X0[i]), Y0[i], weights[i]) for i in parts)
    model = LinearRegression().fit_sums(reduce(LeastSquaresSums.merge, sums))
    theirs = linear_model.LinearRegression().fit(X0, Y0, weights)
    np.testing.assert_allclose(model.w, np.append(theirs.coef_, theirs.intercept_))


def test_the_textbook_call():
    rng = np.random.default_rng(0)
    X = rng.random((100, 1))
    y = 3 * X[:, 0] + 1 + rng.normal(scale=0.2, size=100)
    model = LinearRegression().fit(X, y, method="gradient", alpha=0.01, max_iter=1e2)
    ones, w, history = np.c_[X, np.ones(100)], np.zeros(2), []
    for _ in range(100):
        w -= 0.01 * ones.T @ (ones @ w - y)
        history.append(r2_score(y, ones @ w))
    np.testing.assert_allclose(model.w, w)
    np.testing.assert_allclose(model.score_history, history)
    np.testing.assert_allclose(model.w, LinearRegression().fit(X, y).w, atol=0.01)
    assert model.score(X, y).round(4) == round(history[-1], 4)


def test_gradient_descent_chooses_a_safe_rate_and_reports_bad_ones():
    model = LinearRegression().fit(X0, Y0, method="gradient")
    np.testing.assert_allclose(model.w, LinearRegression().fit(X0, Y0).w)
    with pytest.raises(InputError, match=r"diverges.*alpha below 0\.00"):
        model.fit(X0, Y0, method="gradient", alpha=0.1, max_iter=2)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(X0, Y0, method="gradient", alpha=1e-7)


def test_bikeshare(data):
    days = pd.read_csv(data / "uci" / "day.csv")
    names = ["mnth", "weathersit", "workingday", "yr", "temp", "hum", "windspeed", "holiday"]
    X, y = pd.get_dummies(days[names], columns=["mnth"], drop_first=True), days["casual"]
    model = LinearRegression().fit(X[:-147], y[:-147])
    assert model.score(X[:-147], y[:-147]).round(6) == 0.731836
    assert model.score(X[-147:], y[-147:]).round(6) == 0.696773


@both
def test_dask_frames_give_the_answer_in_memory(model, tmp_path):
    names = list("abcde")
    frame = pd.DataFrame(X0, columns=names).assign(y=Y0, row=np.arange(200))
    dd.from_pandas(frame, npartitions=10).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, frame = lazy[lazy["row"] > 45], frame[46:]  # Empties the first partitions.
    expected = clone(model).fit(frame[names], frame["y"])
    for y in lazy["y"], frame["y"], da.from_array(Y0[46:], 50):
        fitted = clone(model).fit(lazy[names], y)
        np.testing.assert_allclose(fitted.w, expected.w, atol=1e-9)
    assert fitted.feature_names_in_.tolist() == names
    predicted = fitted.predict(lazy[names]).compute()
    np.testing.assert_allclose(predicted, expected.predict(frame[names]))
    assert fitted.score(lazy[names], lazy["y"]) == pytest.approx(r2_score(frame["y"], predicted))


def test_dask_blocks_are_read_once_and_predict_is_lazy():
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    rows = da.from_array(np.c_[X0, Y0], (20, 6)).map_blocks(read, meta=np.empty((0, 0)))
    model = LinearRegression().fit(rows[:, :-1], rows[:, -1], method="gradient")
    predicted = model.predict(rows[:, :-1])
    assert sum(reads) == 200
    np.testing.assert_allclose(predicted, model.predict(X0))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.where(X0[7, 2] == X0, np.nan, X0), Y0, "Column 2 of X holds NaN"),
        (X0, np.full(200, "a"), "not numeric"),
        (da.from_array(X0, 50), Y0[1:], r"\[200, 199\] rows"),
        (X0, [None, *Y0[1:]], "y holds None"),
        (X0[:0], Y0[:0], "no rows"),
        (sparse.csr_array((200, 2**20)), Y0, "Use partial_fit"),
    ],
)
def test_bad_rows_are_named(X, y, message):
    with pytest.raises(InputError, match=message):
        LinearRegression().fit(X, y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@both
def test_partial_fit_approaches_the_exact_fit(model, container):
    X, y = sample(100_000)
    X *= np.random.default_rng(1).random(X.shape) < 0.3
    streamed = clone(model).partial_fit(container(X), y)
    exact = clone(model).fit(X, y)
    np.testing.assert_allclose(streamed.w, exact.w, atol=0.06)
    np.testing.assert_array_equal(streamed.coef_ == 0, exact.coef_ == 0)
    np.testing.assert_allclose(streamed.predict(container(X)), X @ streamed.w[:-1] + streamed.w[-1])


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_partial_fit_ignores_the_targets_scale_and_offset(scale, offset):
    X = X0.astype(np.float32)
    plain = LinearRegression().partial_fit(X, Y0).predict(X)
    moved = LinearRegression().partial_fit(X, Y0 * scale + offset).predict(X)
    assert r2_score(Y0, plain) > 0.5
    np.testing.assert_allclose((moved - offset) / scale, plain, atol=1e-4)


@both
def test_a_stream_may_be_cut_anywhere_and_saved(model, tmp_path):
    whole = clone(model).partial_fit(X0, Y0)
    first = clone(model).partial_fit(X0[:1], Y0[:1])
    np.savez(tmp_path / "state.npz", **{k: v for k, v in vars(first).items() if k.endswith("_")})
    resumed = clone(model)
    with np.load(tmp_path / "state.npz", allow_pickle=False) as saved:
        vars(resumed).update(saved)
    np.testing.assert_array_equal(resumed.partial_fit(X0[1:], Y0[1:]).w, whole.w)
    lazy = da.from_array(X0, (30, 5)), da.from_array(Y0, 30)
    wrapper = Incremental(model, shuffle_blocks=False).fit(*lazy)
    np.testing.assert_array_equal(wrapper.estimator_.w, whole.w)
    np.testing.assert_array_equal(clone(model).partial_fit(*lazy).w, whole.w)


def test_partial_fit_continues_from_fit():
    model = LinearRegression().fit(X0, Y0)
    before = model.w
    np.testing.assert_allclose(model.partial_fit(X0[:1], Y0[:1]).w, before, atol=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_unsorted_and_repeated_indices_are_left_alone(dtype):
    X = sparse.csr_matrix((np.ones(5, dtype), [9, 5, 5, 7, 3], [0, 3, 3, 5]), (3, 10))
    for train in LinearRegression().partial_fit, LinearRegression().fit:
        model = train(X, [1, 2, 4])
        np.testing.assert_allclose(model.predict(X), model.predict(X.toarray()))
    assert X.indices.tolist() == [9, 5, 5, 7, 3]


def test_overflow_in_partial_fit_is_an_error():
    with pytest.raises(InputError, match=r"diverged.*Standardise"):
        LinearRegression().partial_fit(X0.astype(np.float32) * 1e30, Y0)


def test_a_parallel_fit_gives_blas_its_threads_back():
    before = threadpool_info()
    LinearRegression().fit(da.from_array(X0, (5, 5)), da.from_array(Y0, 5))
    after = threadpool_info()
    assert all(library in after for library in before)


def test_rows_in_memory_need_no_dask():
    code = (
        "import sys, ctr_dask.models.multinomial.estimator, ctr_dask.models as r;"
        "r.Lasso().fit([[0], [1]], [0, 1]).predict([[2]]); print('dask' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("model", [LinearRegression(), Lasso()], ids=repr)
def test_conventions(model):
    check_estimator(model, on_skip=None)
