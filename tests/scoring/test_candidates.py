"""Candidates with a context are scored as the rows that hold both."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ctr_dask import InputError, run


@pytest.fixture(scope="module")
def model_and_rows():
    rng, n = np.random.default_rng(0), 1500
    rows = pd.DataFrame(
        {
            "user.tags": [
                [f"t{t}" for t in rng.integers(9, size=k)] for k in rng.integers(3, size=n)
            ],
            "shown_at": (1_767_225_600 + 600 * np.arange(n)),
            "ad_id": rng.integers(9, size=n),
            "words": [[f"w{t}" for t in rng.integers(9, size=k)] for k in rng.integers(3, size=n)],
            "price": rng.integers(9, size=n) * 1.0,
            "video": rng.random(n) < 0.5,
        }
    )
    columns = {"numbers": "price", "categories": ["price", "ad_id"], "missing": {"price": [3]}}
    features = {"bits": 10, "crosses": ["user.tags:ad_id"]}
    log = rows.assign(click=rng.random(n) < 0.1 + 0.05 * rows.ad_id)
    model = run(log, columns=columns, features=features, progress="none").predictor
    return model, rows[2:12].to_dict("records")


def test_every_way_to_share_out_the_columns(model_and_rows, monkeypatch):
    model, rows = model_and_rows
    monkeypatch.setattr("ctr_dask.scoring.single.candidates._as_batch", None)
    full = next(row for row in rows if row["words"] and row["user.tags"])
    for shared in (names for n in (0, 1, 3, 5) for names in combinations(full, n)):
        context = {name: full[name] for name in shared}
        own = [{name: cell for name, cell in row.items() if name not in shared} for row in rows]
        expected = model.predict([row | context for row in own])
        for kind in list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist:
            np.testing.assert_array_equal(model.predict(kind(own), context=context), expected)


def test_unusual_requests(model_and_rows):
    model, (first, *_) = model_and_rows
    nested = {"user": {"tags": ["t1"]}} | {k.upper(): v for k, v in first.items() if "." not in k}
    context = first | {"user.tags": ["t1"]}
    for own in [{"ad_id": 1}, {"price": 8}], [{"price": "NA"}], [{"ad_id": np.int8(2)}], []:
        expected = model.predict([context | row for row in own])
        np.testing.assert_array_equal(model.predict(own, context=context), expected)
    expected = model.predict([context | {"price": None}])
    for own in [{"price": None}], pd.DataFrame({"price": [pd.NA]}):
        np.testing.assert_array_equal(model.predict(own, context=nested), expected)
    with pytest.raises(InputError, match=r"no column 'user\.tags'"):
        model.predict([{"ad_id": 1}], context={"price": 2})
    with pytest.raises(InputError, match="Row 2: column 'price' holds 'dear'"):
        model.predict([{"price": 1}, {"price": "dear"}], context=context)
