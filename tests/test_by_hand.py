import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from ctr_dask import ClickEncoder, InputError, create_split, hash_split, read_log, run


@pytest.fixture(scope="module")
def frame(log):
    return read_log(log, blocksize="1MiB")


@pytest.fixture(scope="module")
def rows(frame):
    return frame.compute().reset_index(drop=True)


@pytest.mark.parametrize("keys", [(), ("c3", "I2")])
def test_hash_split_has_the_rows_of_the_split_files(log, frame, tmp_path, keys):
    split = {"ratios": (6, 3, 1), "keys": keys}
    files = create_split(log, tmp_path, split=split, seed=4, progress="none")
    for part, path in zip(hash_split(frame, seed=4, **split), files, strict=True):
        assert part.C3.compute().tolist() == read_log(path).C3.compute().tolist()


def test_the_split_does_not_depend_on_the_columns_chosen(tmp_path):
    table = pd.DataFrame({name: np.arange(900) for name in "abcdefgh"})
    dd.from_pandas(table, 9).to_parquet(tmp_path)
    wanted = hash_split(table)[2].a.compute().tolist()
    for frame in (dd.read_parquet(tmp_path), dd.read_parquet(tmp_path)[["a"]]):
        test = hash_split(frame)[2]
        assert test.a.compute().tolist() == test.compute().a.tolist() == wanted


def merged(**how):
    left = dd.from_pandas(pd.DataFrame({"n": np.arange(6000), "k": np.arange(6000) % 500}), 12)
    right = dd.from_pandas(pd.DataFrame({"k": np.arange(500), "v": 1}), 6)
    return left.merge(right, on="k", broadcast=False, **how)


def test_the_parts_of_a_merged_frame_never_overlap():
    frame = merged()
    frame.compute()
    parts = hash_split(frame)
    for _ in range(3):
        assert sorted(n for part in parts for n in part.n.compute()) == list(range(6000))


def test_a_frame_whose_order_keeps_changing_is_refused():
    frame = merged().map_partitions(lambda rows: rows.sample(frac=1))
    with pytest.raises(InputError, match="persist"):
        hash_split(frame)[2].compute()
    assert sum(map(len, hash_split(frame, keys="n"))) == 6000


def test_incremental_by_hand_comes_close_to_run(log, frame):
    train, _, test = hash_split(frame)
    encoder = ClickEncoder(bits=18).fit(train)
    model = Incremental(encoder.estimator(), random_state=0)
    model.fit(encoder.transform(train), encoder.labels(train), classes=[0, 1])
    predicted = model.predict_proba(encoder.transform(test)).compute()
    default = run(log, features={"bits": 18}, progress="none").metrics["test"]["log_loss"]
    assert log_loss(encoder.labels(test).compute(), predicted) < default + 0.008


def test_dask_and_pandas_give_one_matrix(frame, rows):
    encoder = ClickEncoder(bits=14, crosses=["C1:C2"], min_count=3)
    whole = clone(encoder).fit(rows).transform(rows.drop(columns="label"))
    encoder.fit(frame)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed too early")):
        lazy, labels = encoder.transform(frame), encoder.labels(frame)
    assert lazy.numblocks == (frame.npartitions, 1) and labels.numblocks == lazy.numblocks[:1]
    blocks = sparse.vstack(dask.compute(*lazy.to_delayed().ravel()))
    assert whole.format == "csr" and whole.has_canonical_format
    assert abs(whole - blocks).max() < 1e-5 < abs(whole).max()
    assert labels.compute().tolist() == rows.label.tolist()


def test_in_a_pipeline_with_separate_labels(rows):
    X, y = rows.drop(columns="label"), rows.label.to_numpy()
    reference = ClickEncoder(bits=12).fit(rows)
    pipeline = make_pipeline(ClickEncoder(bits=12), reference.estimator().set_params(tol=1))
    pipeline.fit(X, y)
    assert (pipeline[0].transform(X) != reference.transform(rows)).nnz == 0
    assert ClickEncoder(bits=12).fit(rows, y).schema_ == reference.schema_


def test_empty_partitions(rows):
    frame = dd.from_pandas(rows.assign(n=range(len(rows))), 4).query("n >= 10000").drop(columns="n")
    encoder = ClickEncoder(bits=12).fit(frame)
    assert encoder.transform(frame).compute().shape == (10_000, encoder.n_columns_)


def test_mistakes_are_named(rows):
    with pytest.raises(NotFittedError):
        ClickEncoder().transform(rows)
    with pytest.raises(InputError, match=r"features\.bits"):
        ClickEncoder(bits=99).fit(rows)
    with pytest.raises(InputError, match="no column 'C7'"):
        ClickEncoder(bits=8).fit(rows).transform(rows.drop(columns="C7"))
    with pytest.raises(InputError, match="read_log"):
        hash_split("log.tsv")
    with pytest.raises(InputError, match="nobody"):
        hash_split(rows, keys=["nobody"])
