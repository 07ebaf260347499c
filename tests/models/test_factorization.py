import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

from ctr_dask.errors import InputError
from ctr_dask.models.factorization.estimators import FFMClassifier, FMClassifier, memory_needed
from ctr_dask.models.factorization.kernels import factor_margins
from ctr_dask.models.online.adaptive import AdaGradClassifier

both = pytest.mark.parametrize("make", [FMClassifier, FFMClassifier])


def ragged(lengths, seed=0):
    rng = np.random.default_rng(seed)
    indptr = np.cumsum([0, *lengths])
    values, indices = rng.normal(size=indptr[-1]), rng.integers(12, size=indptr[-1])
    return sparse.csr_array((values, indices, indptr), (len(lengths), 12))


def textbook_margin(model, vectors, row):
    """The sum over pairs, one by one, in float64."""
    k, stride, owning = model.factors, model.stride_, list(model.factor_columns)

    def vector(field, other):
        column = row.indices[field]
        at = model.n_fields + owning.index(column) if column in owning else field
        return row.data[field] * vectors[at, other * stride : other * stride + k]

    pairs = combinations(range(min(row.nnz, model.n_fields)), 2)
    linear = model.intercept_[0] + model.coef_[0, row.indices] @ row.data
    return linear + sum(vector(i, j) @ vector(j, i) for i, j in pairs)


def small_model(make, factors):
    model = make(factors=factors, n_fields=5, factor_columns=[7, 0, 3, 4, 9], init_scale=0.5)
    return model.fit(ragged([7, 2, 5, 6] * 5), [0, 1] * 10)


@both
@pytest.mark.parametrize("factors", [1, 4, 6, 8, 19])
def test_margins_match_the_definition(make, factors):
    model, X = small_model(make, factors), ragged([8, 0, 5, 1, 3, 7, 2], seed=1)
    expected = [textbook_margin(model, model.vectors_, X[i : i + 1]) for i in range(7)]
    margins = model.decision_function(X)
    np.testing.assert_allclose(margins, expected, atol=1e-5)
    saved = factor_margins(X.indptr, X.indices, X.data, **model.scoring_arrays())
    np.testing.assert_array_equal(saved, margins)


@both
@pytest.mark.parametrize("factors", [3, 9])
def test_a_list_meets_other_fields_with_the_sum_of_its_vectors(make, factors):
    # Two single fields, then lists that end in columns 10 and 11, then a linear value.
    columns, fields = [0, 1, 2, 3, 5, 10, 4, 11, 6], [0, 1, 2, 2, 2, 2, 3, 3]
    values = np.array([1, 1, 0.5, 0.7, 0.3, 0, 0.9, 1, 2.0])
    row, owning = sparse.csr_array((values, columns, [0, 9]), (1, 12)), [0, 2, 3, 4, 11]
    model = make(factors=factors, n_fields=2, n_lists=2, factor_columns=owning, init_scale=0.5)
    model.set_params(factor_alpha=0).partial_fit(row, [0], classes=[0, 1])
    owner = [
        4 + owning.index(c) if c in owning else f for c, f in zip(columns, fields, strict=False)
    ]

    def margin(vectors):
        def vector(i, j):
            return values[i] * vectors[owner[i], fields[j] * model.stride_ :][:factors]

        pairs = [(i, j) for i, j in combinations(range(8), 2) if fields[i] != fields[j]]
        return linear + sum(vector(i, j) @ vector(j, i) for i, j in pairs)

    before, linear = model.vectors_.astype(float), model.intercept_[0] + row @ model.coef_[0]
    assert model.decision_function(row) == pytest.approx(margin(before), abs=1e-5)
    gradient = np.zeros_like(before)
    for at in np.ndindex(before.shape):
        nudge = np.zeros_like(before)
        nudge[at] = 1
        gradient[at] = (margin(before + nudge) - margin(before))[0]
    gradient *= expit(margin(before)) - 1
    model.partial_fit(row, [1])
    step = model.factor_rate / np.sqrt(1 + model.squares_[:, None])
    np.testing.assert_allclose((before - model.vectors_) / step, gradient, atol=1e-4)
    assert abs(gradient[owner[2]]).max() > 0.01


@both
@pytest.mark.parametrize(("factors", "length"), [(3, 7), (9, 4)])
def test_step_follows_finite_differences(make, factors, length):
    model = small_model(make, factors).set_params(factor_alpha=0)
    row = sparse.csr_array(ragged([length], seed=2))
    row.indices[:] = [3, 1, 7, 11, 0, 4, 3][:length]
    before, squares = model.vectors_.astype(float), model.squares_.copy()
    gradient = np.zeros_like(before)
    for at in np.ndindex(before.shape):
        nudge = np.zeros_like(before)
        nudge[at] = 1e-5
        up, down = (textbook_margin(model, before + way, row) for way in (nudge, -nudge))
        gradient[at] = 2 * (np.logaddexp(0, -up) - np.logaddexp(0, -down)) / 2e-5

    model.partial_fit(row, [1], sample_weight=[2])
    np.testing.assert_allclose(model.squares_ - squares, (gradient**2).sum(axis=1), atol=1e-5)
    step = model.factor_rate / np.sqrt(1 + model.squares_[:, None])
    np.testing.assert_allclose((before - model.vectors_) / step, gradient, atol=1e-4)
    assert abs(gradient).max() > 0.05


@both
def test_penalty_shrinks_only_touched_vectors(make):
    model = make(n_fields=2, factor_alpha=0.5).fit(np.eye(3)[:2], [0, 1])
    before = model.vectors_.copy()
    model.partial_fit([[0, 0, 1]], [1])
    before[model.owners_[2]] *= 1 - 0.5 * model.factor_rate
    np.testing.assert_allclose(model.vectors_, before, rtol=1e-6)


@both
def test_defaults_learn_what_a_linear_model_cannot(make):
    rng = np.random.default_rng(0)
    n = 100_000
    indices = rng.integers(10, size=(n, 4)) + 10 * np.arange(4)
    signs = np.where(indices % 2, 1, -1)
    truth = expit(1.5 * signs[:, 0] * signs[:, 2])
    y = rng.random(n) < truth
    X = sparse.csr_array((np.ones(4 * n), indices.ravel(), 4 * np.arange(n + 1)))
    train, test = slice(-10_000), slice(-10_000, None)
    linear, paired = (
        log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test]))
        for model in (AdaGradClassifier(), make())
    )
    assert linear > 0.69
    assert paired < log_loss(y[test], truth[test]) + 0.01


@both
def test_seed_decides_the_factors(make):
    first, again, other = (make(random_state=s).fit(np.eye(2), [0, 1]).vectors_ for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@both
@pytest.mark.parametrize(("columns", "count"), [(None, None), ([], 0), ([5, 2], 2)])
def test_memory_is_known_beforehand(make, columns, count):
    model = make(factors=5, factor_columns=columns).fit(ragged([3, 7]), [0, 1])
    arrays = model.table_, model.owners_, model.vectors_, model.squares_
    needed = memory_needed(12, 7, 5, count, field_aware=make is FFMClassifier)
    assert needed == sum(array.nbytes for array in arrays)


@both
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"factors": 10**14}, "GiB are available. Lower factors"),
        ({"factors": 2.5}, "whole number"),
        ({"n_fields": 0}, "n_fields is 0"),
        ({"factor_columns": [12]}, "holds 12"),
        ({"factor_columns": [-1]}, "holds -1"),
        ({"factor_columns": [0.5]}, "column numbers"),
    ],
)
def test_bad_settings(make, setting, message):
    with pytest.raises(InputError, match=message):
        make(**setting).fit(ragged([3, 7]), [0, 1])


@pytest.mark.parametrize(
    "damage", [{"layout": [50, 4, 0]}, {"owners": np.full(12, 99)}, {"owners": np.zeros(3, int)}]
)
def test_scoring_refuses_arrays_that_do_not_fit(damage):
    arrays, X = small_model(FFMClassifier, 4).scoring_arrays(), ragged([3])
    with pytest.raises(InputError, match="do not fit"):
        factor_margins(X.indptr, X.indices, X.data, **arrays | damage)


def test_scoring_imports_no_training_library():
    # Numba itself imports the top of SciPy, to check its version.
    code = (
        "import sys, ctr_dask.models.factorization.kernels;"
        "print({'sklearn', 'scipy.sparse', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
