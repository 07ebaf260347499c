from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from sklearn.preprocessing import StandardScaler

from ctr_dask import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix_kernels import multiply
from ctr_dask.features.statistics import (
    Statistics,
    draft_featurizer,
    with_moments,
    with_rare_folded,
)
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.settings.features import FeatureSettings

N = 3000
ALL = np.arange(N)
ENCODING = Encoding(
    Schema(
        (
            Column("y", "label"),
            Column("price", "number"),
            Column("site", "category"),
            Column("user", "category"),
            Column("tags", "category", many=True),
        )
    )
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    price = np.where(rng.random(N) < 0.2, np.nan, rng.lognormal(3, 1, N))
    return pa.table(
        {
            "y": rng.integers(0, 2, N).astype("i1"),
            "price": pa.array(price, from_pandas=True),
            "site": rng.choice(["a", "b", "c"], N),
            "user": rng.zipf(1.5, N).astype(str),
            "tags": [["p", "q", "r", "s"][:n] for n in rng.integers(0, 5, N)],
        }
    )


def featurize(table, parts=1, **settings):
    rows = ENCODING.encode(table)
    draft = draft_featurizer(rows.take(ALL[:200]), ENCODING, FeatureSettings(**settings))
    total, *others = (Statistics.of([(rows, i)], draft, 2) for i in np.array_split(ALL, parts))
    for other in others:
        total = total.merge(other)
    return rows, with_moments(draft, total.moments), total


@pytest.mark.parametrize("parts", [1, 7])
def test_numbers_are_standardised_logs_and_counts_are_the_matrixs(table, parts):
    rows, featurizer, statistics = featurize(table, parts, bits=16)
    matrix = featurizer.matrix(rows, ALL)
    logs = np.log1p(table["price"].to_numpy())[:, None]
    expected = np.nan_to_num(StandardScaler().fit_transform(logs))
    scores = matrix.to_scipy(featurizer.n_columns)[:, 0].toarray()
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    counts = np.bincount(matrix.indices, minlength=featurizer.n_columns)
    np.testing.assert_array_equal(statistics.counts, counts)
    assert statistics.label_weights[1] == table["y"].to_numpy().sum()


def test_statistics_from_some_of_the_rows_are_close(table):
    rows, featurizer, exact = featurize(table)
    thin = Statistics.of([(rows, ALL)], featurizer, 2, one_in=3)
    assert (thin.rows, list(thin.label_weights)) == (N, list(exact.label_weights))
    frequent = exact.counts > 500
    np.testing.assert_allclose(thin.counts[frequent], exact.counts[frequent], rtol=0.15)
    np.testing.assert_allclose(thin.moments.mean, exact.moments.mean, atol=0.1)


def test_buckets_rise_with_the_number_and_missing_has_its_own(table):
    rows, featurizer, _ = featurize(table)
    matrix = featurizer.matrix(rows, ALL)
    buckets, price = matrix.indices[matrix.indptr[:-1] + 2], table["price"].to_numpy()
    known = ~np.isnan(price)
    assert (np.diff(buckets[known][np.argsort(price[known])]) >= 0).all()
    assert len(set(buckets[known])) > 10
    assert len(set(buckets[~known])) == 1 and not set(buckets[~known]) & set(buckets[known])


def test_a_cross_has_a_slot_for_each_pair_of_values(table):
    rows, featurizer, _ = featurize(table, crosses=("USER:site",), bits=24)
    matrix = featurizer.matrix(rows, ALL)
    slots = matrix.indices[matrix.indptr[1:] - 2].tolist()
    pairs = list(zip(table["site"].to_pylist(), table["user"].to_pylist(), strict=True))
    assert len(set(pairs)) == len(set(slots)) == len(set(zip(pairs, slots, strict=True)))
    with pytest.raises(InputError, match="'site:nope' is not two or three feature columns"):
        featurize(table, crosses=("site:nope",))


@pytest.mark.parametrize("cross", ["site:user:price", "tags:site", "user:tags:site"])
def test_a_cross_has_an_entry_for_each_way_to_take_one_value_a_column(table, cross):
    rows, featurizer, _ = featurize(table, crosses=(cross,), bits=24)
    plain = replace(featurizer, crosses=()).matrix(rows, ALL)
    matrix, buckets = featurizer.matrix(rows, ALL), featurizer.codes(rows, ALL)[:, 2]
    slots = {}
    for i, row in enumerate(table.to_pylist()):
        cells = {"site": [row["site"]], "user": [row["user"]], "price": [buckets[i]]}
        ways = list(product(*(cells.get(name, row["tags"]) for name in cross.split(":"))))
        stop = matrix.indptr[i + 1] - 1  # The number comes last.
        assert np.diff(matrix.indptr)[i] == np.diff(plain.indptr)[i] + len(ways)
        assert matrix.data[stop - len(ways) : stop] ** 2 * len(ways) == pytest.approx(1)
        for way, slot in zip(ways, matrix.indices[stop - len(ways) : stop], strict=True):
            assert slots.setdefault(way, slot) == slot
    assert len(set(slots.values())) >= len(slots) - 1 > 10


def test_rare_tokens_share_a_slot(table):
    rows, featurizer, statistics = featurize(table)
    matrix = with_rare_folded(featurizer, statistics.counts, 5).matrix(rows, ALL)
    users = table["user"].to_pandas()
    shared = matrix.indices[matrix.indptr[:-1] + 1] == featurizer.shared.start + 1
    np.testing.assert_array_equal(shared, users.map(users.value_counts()) < 5)


def test_many_valued_cells_have_unit_length(table):
    rows, featurizer, _ = featurize(table)
    tags = featurizer.matrix(rows, ALL).to_scipy(featurizer.n_columns)[:, featurizer.slots]
    lengths = np.asarray(tags.power(2).sum(axis=1)).ravel() - 2
    np.testing.assert_allclose(lengths, rows["bag_size"][:, 0] > 0, atol=1e-6)


def test_multiply_is_scipys_product(table):
    rows, featurizer, _ = featurize(table, bits=10, crosses="all")
    matrix = featurizer.matrix(rows, ALL[::-3])
    weights = np.random.default_rng(1).normal(size=(featurizer.n_columns, 3)).astype("f4")
    expected = matrix.to_scipy(featurizer.n_columns) @ weights.astype("f8")
    np.testing.assert_allclose(multiply(*matrix, weights), expected, atol=1e-5)
