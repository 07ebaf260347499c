"""JSON Lines, nested columns, and the text of Vowpal Wabbit, libsvm and libffm."""

import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from ctr_dask import InputError
from ctr_dask.logs.keyed.pieces import LateKeysError


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def surprising(monkeypatch):
    """Only the first 20 lines are looked at beforehand, and every few lines are a chunk."""
    for module in "source", "keyed.survey":
        monkeypatch.setattr(f"ctr_dask.logs.{module}.SAMPLE_ROWS", 20)
    monkeypatch.setattr("ctr_dask.logs.keyed.pieces.CHUNK_BYTES", 200)


NESTED = [
    {"click": 1, "geo": {"city": "Oslo", "at": {"x": 1.5}}, "tags": ["a", "b"], "imp": [{"w": 3}]},
    {"click": 0, "geo": None, "tags": [], "imp": [{"w": 4}, {"w": 5}]},
    {"click": 0, "geo": {"city": "Bø"}},
]
FLAT = {
    "click": [1, 0, 0],
    "geo.city": ["Oslo", "", "Bø"],
    "geo.at.x": [1.5, None, None],
    "tags": [["a", "b"], [], []],
    "imp.w": [["3"], ["4", "5"], []],
}


@pytest.mark.parametrize("name", ["log.jsonl", "log.json.gz", "log.zst", "part-0"])
def test_nested_json_is_dotted_columns(read, write, name):
    text = "\ufeff" + lines(NESTED).replace("\n", "\r\n\r\n").rstrip()
    assert read(write(text, name)).columns == FLAT


def test_structs_are_the_same_columns(read, tmp_path):
    pq.write_table(table := pa.Table.from_pylist(NESTED), tmp_path / "log.parquet")
    for data in table, tmp_path / "log.parquet":
        assert read(data).columns == FLAT
        assert set(read(data, ignore=["geo"]).columns) == {"click", "tags", "imp.w"}


@pytest.mark.parametrize("blocksize", [300, 10**6])
def test_keys_that_come_late_or_change_type_are_kept(read, write, surprising, blocksize):
    rows = [{"click": n % 2, "site_id": 7, "price": n % 3, "tag": "a"} for n in range(60)]
    rows[30] |= {"site_id": "x7", "price": 0.25, "tag": ["a", "b"]}
    rows[40] |= {"site_id": 2**70 + 1, "price": "1e3", "late": {"os": "2026-01-01 "}}
    rows[50] |= {"site_id": 2**63 + 1, "price": float("nan"), "tag": None}
    found = read(write(lines(rows), "log.jsonl"), blocksize=blocksize).columns
    assert found["site_id"] == [str(row["site_id"]) for row in rows]
    assert found["price"][29:51:10] == [2, 0, 1]
    assert [found["price"][n] for n in (30, 40, 50)] == [0.25, 1000, None]
    assert [found["tag"][n] for n in (0, 30, 50)] == [["a"], ["a", "b"], []]
    assert found["late.os"] == [""] * 40 + ["2026-01-01 "] + [""] * 19


def test_a_key_that_no_probe_finds_starts_the_job_again(read, write, surprising, monkeypatch):
    from ctr_dask import profile

    monkeypatch.setattr("ctr_dask.logs.keyed.survey._probe", lambda *_: (frozenset(), False))
    rows = [{"click": n % 2, "site": "a"} | ({"os": "x"} if n == 45 else {}) for n in range(60)]
    path = write(lines(rows), "log.jsonl")
    with pytest.raises(LateKeysError, match=r"'os'.*input\.keys"):
        read(path)
    assert profile(path, progress="none")["columns"]["os"]["missing"] == 59
    assert "os" in profile(path, progress="none", columns={"ignore": ["os"]})["unused"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"click": 1, "x": ', "not a JSON object"),
        (b'{"click": 1} {"click": 0}', "Extra data"),
        (b"[1, 2]", "expected a JSON object"),
        (b'{"click": 1, "s": "\xff"}', "not UTF-8"),
        (b'{"click": 1, "s": "\\ud800"}', "half of a character"),
        (b'{"x": 1}', "'click' is empty"),
        (b'{"click": 1, "x": "many"}', "'x' holds 'many'"),
    ],
)
def test_a_bad_json_line_is_named(read, write, surprising, bad, cause):
    good = lines({"click": n % 2, "x": n / 7, "s": "a"} for n in range(30)).encode()
    path = write(good + b"\n" + bad + b"\n" + good, "log.jsonl")
    with pytest.raises(InputError, match=f"log.jsonl, line 32: .*{cause}"):
        read(path, blocksize=500)
    found = read(path, bad_rows="skip", raw=True)
    assert [(row.line, row.place) for row in found.skipped] == [(32, 30)]
    assert b"".join(line for batch in found.batches for line in batch.raw.to_pylist()) == 2 * good


def test_a_damaged_first_line_does_not_hide_json(read, write):
    with pytest.raises(InputError, match="line 1: not a JSON object"):
        read(write('"x": 3, "y": 4}\n' + lines(NESTED), "part-0"))


EXAMPLES = [
    "1 2.5 'first |user u1 age:31 |ad:2 a1 | x y",
    "-1 second|user u2 age:0.5 age:1|ad a2",
    "-1 |ad a1 |tag t |user city:oslo age |ad:0 gone",
]


def test_vowpal_wabbit_text(read, write):
    found = read(write("\n".join(EXAMPLES), "log.txt"), extra=["tag"])
    assert found.columns == {
        "label": [1, 0, 0],
        "importance": [2.5, 1, 1],
        "tag": ["first", "second", ""],
        "user.age": [31, 1.5, 1],
        "ad": ["a1:2", "a2", "a1"],
        "features": [["x", "y"], [], []],
        "user": ["u1", "u2", "city:oslo"],
        "|tag": ["", "", "t"],
    }
    assert (found.roles["importance"], found.roles["tag"]) == ("weight", "id")


def test_a_later_log_may_add_tags_and_late_weights(read, write, surprising):
    from ctr_dask.logs.opening import open_log

    schema = read(write("1 2 |a x n:2\n-1 |a y\n", "first.vw")).log.schema
    later = write("1 'id |a x\n-1 |a y\n" * 15 + "1 3 |a x n:7\n", "later.vw")
    found = open_log(later, schema=schema, ids=True).head(40).to_pydict()
    assert (found["importance"][-2:], found["a.n"][-2:]) == ([1, 3], [None, 7])
    assert found["tag"][:2] == ["id", ""]


def test_heads_are_read_as_vowpal_wabbit_reads_them(read, write):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    heads = ["1 ", "-1 3 ", "1 2 7", "-1 7", "1 'a ", " 1  0.5  'b", "-1 2 0 c"]
    texts = [f"{head}|n x:{n + 2}" for n, head in enumerate(heads)]
    found = read(write("\n".join(texts), "log.vw"), extra=["tag"]).columns
    workspace = vowpalwabbit.Workspace(quiet=True)
    for n, example in enumerate(map(workspace.parse, texts)):
        assert found["label"][n] == (example.get_simplelabel_label() > 0)
        assert found["importance"][n] == example.get_simplelabel_weight()
        assert found["tag"][n] == example.get_tag()
        assert found["n.x"][n] == example.feature_weight("n", 0)
        workspace.finish_example(example)


def test_libsvm_is_read_as_scikit_learn_writes_it(read, write):
    from sklearn.datasets import dump_svmlight_file

    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(50, 2)).round(3), np.eye(5)[rng.integers(5, size=50)]])
    X[::3, 1], y = 0, rng.integers(2, size=50)
    dump_svmlight_file(X, y, text := io.BytesIO(), comment="made for a test")
    found = read(write(text.getvalue(), "log.txt")).columns
    assert found.pop("features") == [str(n) for n in 2 + X[:, 2:].argmax(axis=1)]
    assert found == {"label": list(y), "features.0": list(X[:, 0]), "features.1": list(X[:, 1])}


def test_libffm_fields_are_columns(read, write):
    text = "1 0:5:1 1:9:0.7 2:3:0.5 10:1:1 10:2:1\n0 0:6:1 1:9:-2 2:4:0.5\n"
    assert read(write(text, "log.txt")).columns == {
        "label": [1, 0],
        "field_1.9": [0.7, -2],
        "field_0": ["5", "6"],
        "field_2": ["3:0.5", "4:0.5"],
        "field_10": [["1", "2"], []],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shared |u a\n0:1:0.5 |a x\n|a y\n\n", "line 1: multi-line examples"),
        ("1:2:0.4 |a x\n", "line 1: contextual-bandit"),
        ("1 1 0.3 |a x\n", "line 1: an initial prediction"),
        ("1 |a x\n-1 |a y\n1 a x\n", "line 3: expected a bar"),
        ("1 |a x\n-1 |a:b y\n", "line 2: a namespace's value"),
        ("1 qid:3 1:0.5\n0 qid:3 2:1\n", "line 1: `qid`"),
        ("1,2 1:0.5\n0 2:1\n", "line 1: several labels"),
        ("1 1:0.5\n0 2:1\n0 2:1 3:x\n", "line 3: the feature '3:x'"),
        ("1 1:1:0.5\n0 2:2:1\n0 2:1\n", "line 3: the feature"),
    ],
)
def test_what_is_not_supported_is_named(read, write, text, cause):
    with pytest.raises(InputError, match=cause):
        read(write(text, "log.txt"))


@pytest.mark.parametrize(
    "row", ["{}|New York|1{}", "{} | New York | 1{}", "{}|2026-01-01 10:0{}|a"]
)
def test_cells_between_bars_are_no_examples(read, write, row):
    text = "".join(row.format(n % 2, n) + "\n" for n in range(9))
    assert list(read(write(text, "log.txt")).roles) == ["column_1", "column_2", "column_3"]


def test_formats_that_are_not_read_are_named(cli, tmp_path):
    frame = pd.DataFrame({"click": [0, 1], "site": ["a", "b"]})
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("log.csv", frame.to_csv())
    feather.write_feather(frame, arrow := io.BytesIO())
    for kind, content in {
        "ORC": frame.to_orc(),
        "Feather": arrow.getvalue(),
        "zip archive": zipped.getvalue(),
        "gzip": gzip.compress(b"click\n1\n"),
        "pickle": pickle.dumps(frame),
        "JSON array": frame.to_json(orient="records").encode(),
        "indented JSON": frame.to_json(indent=1).encode(),
    }.items():
        (path := tmp_path / "log.dat").write_bytes(content)
        status, _, err = cli("profile", path)
        assert (status, kind in err) == (2, True), err


@pytest.mark.parametrize(
    ("name", "rows"), [("criteo.ffm", 200), ("outbrain.vw", 100), ("ipinyou.libfm", 26_773)]
)
def test_real_files_lose_no_feature(read, data, name, rows):
    table, words = (
        read(data / "formats" / name).table,
        (data / "formats" / name).read_text().split(),
    )
    cells = [cell for column in table.drop_columns("label").to_pydict().values() for cell in column]
    features = sum(len(cell) if isinstance(cell, list) else bool(cell) for cell in cells)
    assert (len(table), features) == (rows, sum(word[0] != "|" for word in words) - rows)
