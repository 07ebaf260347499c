import sys

import lightgbm
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.models.trees.estimators import Boosted, Forest, Tree, TreeRows, as_nodes
from ctr_dask.settings import Settings


def table(n_rows, seed=0):
    """Clicks follow the product of two columns. The last column is a useless linear margin."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-3, 5, (n_rows, 5)).astype(np.float32)
    values[:, -1] = 0
    labels = rng.random(n_rows) < np.where(values[:, 0] * values[:, 1] > 0, 0.7, 0.2)
    return TreeRows([values], labels.astype(np.int32), rng.uniform(0.5, 2, n_rows))


def test_arrays_score_as_lightgbm_does():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(3001, 6)).astype(np.float32)
    labels = values[:, 0] * values[:, 1] + rng.normal(size=3001) > 0
    options = {"objective": "binary", "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(values, labels), 20)
    nodes = as_nodes(tree["tree_structure"] for tree in booster.dump_model()["tree_info"])
    nodes.check(6)
    expected = booster.predict(values, raw_score=True, num_threads=1)
    assert expected.std() > 0.3
    np.testing.assert_allclose(nodes.sums(values), expected, atol=1e-12)


def test_a_tree_matches_scikit_learn_on_weighted_rows():
    rows = table(5000)
    (values,) = rows.values
    nodes = Tree(max_depth=2, min_samples_leaf=1, l2=0).grow(rows, None, 0.4, 0, 1)
    oracle = DecisionTreeClassifier(max_depth=2).fit(values, rows.labels, rows.weights)
    expected = oracle.predict_proba(values)[:, 1]
    np.testing.assert_allclose(0.4 + nodes.sums(values), expected, atol=1e-5)


def test_a_forest_averages_different_trees_of_bounded_depth():
    rows = table(5000)
    nodes = Forest(n_estimators=7, max_depth=3, max_features=1).grow(rows, None, 0.4, 0, 1)
    assert nodes.depths.tolist() == [3] * 7
    assert len({tree.tobytes() for tree in np.split(nodes.value, nodes.roots[1:])}) == 7
    rates = 0.4 + nodes.sums(rows.values[0])
    assert (rates.min(), rates.max()) == pytest.approx((0.2, 0.7), abs=0.08)


def test_boosting_stops_when_validation_rows_stop_improving():
    rows, held_out = table(2000), table(2000, seed=1)
    model = Boosted(n_estimators=200, learning_rate=0.5, l2=1, max_features=1)
    assert len(model.grow(rows, held_out, 0.4, 0, 1).roots) < 40
    assert len(model.grow(rows, None, 0.4, 0, 1).roots) == 200
    assert len(model.set_params(n_iter_no_change=0).grow(rows, held_out, 0.4, 0, 1).roots) == 200


@pytest.mark.parametrize("model", [Forest(n_estimators=2), Boosted(n_estimators=3)])
def test_threads_change_no_bit(model):
    rows = table(20_000)
    rows.values[0][:, 2] = np.random.default_rng(2).normal(size=20_000)
    one, two = (model.grow(rows, None, 0.4, 0, threads) for threads in (1, 2))
    assert [array.tobytes() for array in one] == [array.tobytes() for array in two]


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("tree", "max_depth", 0),
        ("tree", "max_depth", 2.5),
        ("tree", "n_estimators", 5),
        ("forest", "n_estimators", True),
        ("forest", "max_features", "sqrt"),
        ("boosted", "learning_rate", float("nan")),
        ("boosted", "linear", "forest"),
        ("boosted", "sample_rows", 3),
    ],
)
def test_bad_parameters_are_refused_by_name(name, parameter, value):
    with pytest.raises(InputError, match=f"model.{parameter}"):
        family_named(name).check({parameter: value}, Settings())


def test_missing_openmp_is_named_before_the_log_is_read(cli, tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    status, _, errors = cli(
        "run", tmp_path / "absent.csv", "--out", tmp_path / "out", "--model", "forest"
    )
    assert status == 2 and "libgomp.so.1" in errors and "Install OpenMP" in errors
