from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.logs.schema import Column, Schema


def murmur(text):
    return murmurhash3_32(text, positive=True)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(max_size=9), st.lists(st.text(max_size=20), max_size=5))
def test_hashes_are_scikit_learns(name, tokens):
    assert hash_tokens(name, tokens, True).tolist() == [murmur(f"{name}={t}") for t in tokens]


@pytest.mark.parametrize("name", ["a", "ab", "abc", "abcd", "abcdefg"])
def test_columns_of_eight_byte_tokens(name):
    tokens = ["12345678", "", "68fd1e64", "é€é!", "", "", "ffffffff"] * 30
    assert hash_tokens(name, pa.array(tokens)[1:]).tolist() == [
        murmur(f"{name}={token}") for token in tokens[1:]
    ]


def test_sliced_and_unevenly_chunked_columns():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(12_000) < 0.3, np.nan, rng.normal(0, 3000, 12_000).round())
    values[:4] = 0.25, -0.5, 1e300, 4096
    tokens = [str(n) for n in rng.integers(0, 10**9, 12_003)]
    numbers = pa.array([0.0] * 5 + list(values), from_pandas=True)[5:]
    table = pa.table(
        {
            "n": pa.chunked_array([numbers[:11], numbers[11:]]),
            "t": pa.chunked_array([pa.array(tokens, pa.large_string())[3:]]),
        }
    )
    schema = Schema((Column("n", "number"), Column("t", "category")))
    rows = Encoding(schema).encode(table)
    expected = np.sign(values) * np.log1p(np.abs(values))
    np.testing.assert_allclose(rows["numbers"][:, 0], expected, rtol=1e-7)
    assert rows["tokens"][:, 0].tolist() == [murmur(f"t={t}") for t in tokens[3:]]
    np.testing.assert_array_equal(Encoding(schema, raw=True).encode(table)["numbers"][:, 0], values)


def test_a_time_gives_hour_and_weekday():
    table = pa.table({"at": pa.array([datetime(2026, 1, 4, 13, 59), None], pa.timestamp("s"))})
    tokens = Encoding(Schema((Column("at", "time"),))).encode(table)["tokens"]
    assert tokens.tolist() == [
        [murmur("at.hour=13"), murmur("at.weekday=6")],
        [murmur("at.hour="), murmur("at.weekday=")],
    ]


def test_many_valued_cells_stay_with_their_rows():
    schema = Schema((Column("a", "category", many=True), Column("b", "category", many=True)))
    table = pa.table({"a": [["skip"], ["x", "y"], [], ["z"]], "b": [["skip"], ["u"], [], ["v"]]})
    rows = Encoding(schema).encode(table.slice(1)).take(np.array([2, 1, 0]))
    assert rows["bag_size"].tolist() == [[1, 1], [0, 0], [2, 1]]
    assert rows.bag.tolist() == [murmur(t) for t in ("a=z", "b=v", "a=x", "a=y", "b=u")]
