"""One value is one token, however it was typed."""

import re
from datetime import time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils import murmurhash3_32

from ctr_dask import InputError
from ctr_dask.features.encoding import Encoding, as_text, key_hashes
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.logs.frames import conform
from ctr_dask.logs.schema import Column, Schema

ALPHABET = st.sampled_from(" \t-.0001aé")
EIGHT = st.text(st.sampled_from(" .00000111122223333aaaa"), min_size=8, max_size=8)


def by_the_manual(token):
    return re.sub(r"^(?:-(0)|(-?[0-9]+))\.0+$", r"\1\2", token.strip(" \t"))


def encoded(cells, role="category", **options):
    schema = Schema((Column("x", role, **options),))
    rows = Encoding(schema, raw=True).encode(conform(pa.table({"x": cells}), schema))
    return [*rows["tokens"].ravel(), *rows["numbers"].ravel(), *rows.bag]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.text(ALPHABET, max_size=9)) | st.lists(EIGHT | st.just(""), max_size=40))
def test_tokens_are_hashed_and_shown_in_their_canonical_form(tokens):
    expected = list(map(by_the_manual, tokens))
    assert hash_tokens("x", tokens).tolist() == [
        murmurhash3_32(f"x={t}", 0, True) for t in expected
    ]
    assert as_text(pa.array(["pad", *tokens])[1:]).to_pylist() == expected


@pytest.mark.parametrize(
    "spellings",
    [
        [[1005], [1005.0], ["1005.0"], [" 1005 "], pa.array([1005], pa.decimal128(38, 9))],
        [[0], [-0.0], ["-0.0"], pa.array([0], pa.decimal128(38, 9))],
        [[12345678901], [12345678901.0], ["12345678901.00"]],
        [["2.5"], [2.5], pa.array([Decimal("2.5")], pa.decimal128(38, 9))],
        [[90], *(pa.array([timedelta(seconds=90)], pa.duration(u)) for u in ("s", "ms", "ns"))],
        [["07:30:00"], *(pa.array([time(7, 30)], t) for t in (pa.time32("ms"), pa.time64("ns")))],
        [pa.array([time(7, 0, 0, 500_000)], t) for t in (pa.time32("ms"), pa.time64("us"))],
    ],
)
def test_types_do_not_change_a_token_a_list_or_a_key(spellings):
    schema, found = Schema((Column("x", "id"),)), set()
    for cells in (each if isinstance(each, pa.Array) else pa.array(each) for each in spellings):
        key = key_hashes(conform(pa.table({"x": cells}), schema, extra=["x"]), ("x",))
        listed = encoded(pa.ListArray.from_arrays([0, 1], cells), many=True)
        found.add((*encoded(cells), *listed, *key))
    assert len(found) == 1


def test_zeros_that_were_written_stay():
    assert len(set(encoded(["7", "007", "1.1", "1.10", "v1", "v1.0"]))) == 6


def test_a_model_of_the_first_release_keeps_its_spellings():
    assert len(set(encoded(["1005", "1005.0", "1005 "], verbatim=True))) == 3
    assert encoded(pa.array([90_000], pa.duration("ms")), "number", verbatim=True) == [90_000]


@pytest.mark.parametrize("cells", [[float(2**53 + 1)], np.float32([2**24 + 1]), [[1.0, -1e17]]])
def test_an_id_that_a_float_has_rounded_is_refused(cells):
    with pytest.raises(InputError, match=r"column 'x' holds .* as a float"):
        encoded(cells, many=isinstance(cells[0], list))
    assert encoded([float(2**53 - 1)]) == encoded([2**53 - 1])


def test_durations_and_prices_are_numbers():
    for unit in "ms", "us", "ns":
        assert encoded(pa.array([timedelta(seconds=1.5)], pa.duration(unit)), "number") == [1.5]
    assert encoded(["$754.25", "-€3", "12 £", "7"], "number") == [754.25, -3, 12, 7]
    with pytest.raises(InputError, match="expected a finite number"):
        encoded(["$$"], "number")
