"""Finding what columns mean, and holding later logs to it."""

import subprocess
import sys
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest

from ctr_dask.errors import InputError
from ctr_dask.logs.frames import conform
from ctr_dask.logs.opening import open_log


def criteo_rows(labelled=True):
    rows = [[n % 2, *[n, ""] * 6, -1, *[f"{n:08d}", "68fd1e64"] * 13] for n in range(30)]
    return [list(map(str, row[not labelled :])) for row in rows]


def lines(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def test_criteo_in_its_variants(read, write):
    rows = criteo_rows()
    plain = read(write(lines(rows)))
    assert plain.log.schema.named("number") == [f"I{n}" for n in range(1, 14)]
    assert plain.columns["C1"][:2] == ["00000000", "00000001"]
    names = [name.swapcase() for name in plain.roles]
    for variant in (
        [names, *rows],
        [range(40), *rows],
        [[f"_c{n}" for n in range(40)], *rows],
        [["", *names], *([n, *row] for n, row in enumerate(rows))],
        [[n + 100, *row] for n, row in enumerate(rows)],
        [[*row, ""] for row in rows],
    ):
        assert read(write(lines(variant, ","))).table == plain.table
    scored = read(write(lines(criteo_rows(False))), schema=plain.log.schema, need_label=False)
    assert scored.table == plain.table.drop_columns("label")


def test_roles_are_the_same_for_text_and_frames(read, write):
    rows = range(200)
    frame = pd.DataFrame(
        {
            "request": [f"r{n * 7919}" for n in rows],
            "clicked": [n % 3 == 0 for n in rows],
            "user_id": [f"u{n}" for n in rows],
            "siteId": [1005 + n % 3 for n in rows],
            "zone": [f"{n % 20:03d}" for n in rows],
            "mobile": [n % 2 == 0 for n in rows],
            "balance": [n % 50 - 25.5 for n in rows],
            "shown": pd.date_range("2026-01-01", periods=200, freq="h"),
            "sample_weight": [1 + n % 2 for n in rows],
        }
    )
    text, typed = read(write(frame.to_csv(index=False))), read(frame)
    assert list(text.roles.values()) == [
        *("id", "label", "category", "category", "category", "category"),
        *("number", "time", "weight"),
    ]
    assert (text.log.schema, text.table) == (typed.log.schema, typed.table)
    assert conform(frame, text.log.schema, need_label=True) == text.table
    assert read(frame, extra=["REQUEST"]).columns["request"] == list(frame["request"])


@pytest.mark.parametrize(
    ("no", "yes", "options"),
    [
        ("0", "1", {}),
        ("-1", "+1", {}),
        ("0.0", "1.0", {}),
        ("False", "TRUE", {}),
        ("no", "Yes", {}),
        ("view", "buy", {"positive": "buy"}),
        ("1", "0", {"positive": 0}),
    ],
)
@pytest.mark.parametrize("clicks", [[0] * 40 + [1] * 40, [1] * 40 + [0] * 40])
def test_labels_in_sorted_logs(no, yes, options, clicks, read, write, short_sample):
    path = write(lines([("outcome", "n"), *(([no, yes][c], 2.5) for c in clicks)]))
    assert read(path, blocksize=100, label="outcome", **options).columns["outcome"] == clicks


def test_classes_and_quantities_as_labels(read, write, short_sample):
    path = write(lines([("label", "n"), *((c, 0.5) for c in [10] * 30 + [2] * 30 + [7])]))
    got = read(path, task="multiclass", blocksize=100)
    assert got.log.schema.classes == ("2", "7", "10")
    assert got.columns["label"] == [2] * 30 + [0] * 30 + [1]
    assert read(path, task="regression").columns["label"][-2:] == [2.0, 7.0]


def test_a_column_that_is_empty_at_first(read, write, short_sample):
    path = write("label,late,n\n" + "0,,1\n1,,2\n" * 30 + "1,007,3\n0,x,4\n")
    assert read(path).columns["late"][-3:] == ["", "007", "x"]


@pytest.mark.parametrize(
    ("name", "cell", "options"),
    [
        ("a", "2014-10-21 13:00:00", {}),
        ("a", "2014-10-21T15:00:00.250+02:00", {}),
        ("a", "21/10/2014 13:00", {}),
        ("a", "10/21/2014 1:00 PM", {}),
        ("a", "21 Oct 2014 13:00:00", {}),
        ("hour", "14102113", {}),
        ("ts", "1413896400", {}),
        ("event_time", "1413896400000", {}),
        ("a", "13h 21.10.14", {"times": ["a"], "time_format": "%Hh %d.%m.%y"}),
    ],
)
def test_times(name, cell, options, read, write):
    got = read(write(f"label,{name}\n1,{cell}\n0,\n"), **options)
    assert got.columns[name] == [datetime(2014, 10, 21, 13), None]


def test_several_values_in_a_cell(read, write):
    expected = [["1", "2"], [], ["3"]]
    text = read(write("label,tags\n1,1|2\n0,\n1,3|\n"), multi_valued={"tags": "|"})
    lists = read(pa.table({"label": [1, 0, 1], "tags": [[1, 2], None, [3, None]]}))
    assert text.columns["tags"] == lists.columns["tags"] == expected


def test_settings_override_guesses(read, write):
    path = write("a,b,c,d\n1,5,2,x\n0,6,3,y\n")
    got = read(path, label="A", categories=["b"], weight="c", others="ignore")
    assert got.roles == {"a": "label", "b": "category", "c": "weight", "d": "ignored"}
    assert got.columns == {"a": [1, 0], "b": ["5", "6"], "c": [2, 3]}


def test_a_schema_is_matched_and_never_guessed_again(read, write):
    schema = read(write("id,label,code,n\n1,0,x,1\n2,1,7,2\n")).log.schema
    expected = {"label": [1, 0], "code": ["01", "2"], "n": [5, 6]}
    for text in (
        "N,more,CODE,Label\n5,z,01,true\n6,z,2,false\n",
        "n,code,label\n5,01,1\n6,2,-1\n",
        "8,1,01,5\n9,0,2,6\n",
    ):
        assert read(write(text), schema=schema).columns == expected
    log = open_log(write("8,01,5\n9,2,6\n"), schema=schema, need_label=False, ids=True)
    assert log.head().to_pydict() == {"id": ["8", "9"], "code": ["01", "2"], "n": [5, 6]}
    with pytest.raises(InputError, match="no column 'code'"):
        read(write("label,n\n1,5\n"), schema=schema)


def test_conform(read, write):
    schema = read(write("label,site_id,n\n0,1005,1\n1,7,2\n")).log.schema
    expected = {"site_id": ["1005", ""], "n": [None, 2]}
    rows = [{"site_id": 1005, "n": None}, {"n": "2"}]
    assert conform(rows, schema).to_pydict() == expected
    assert conform(pd.DataFrame(rows), schema).to_pydict() == expected
    mixed = [{"site_id": code, "n": 1} for code in (2**70, "x", 7.0)]
    assert conform(mixed, schema)["site_id"].to_pylist() == [str(2**70), "x", "7"]
    with pytest.raises(InputError, match="Row 2: column 'n' holds 'many'"):
        conform([{"site_id": 1, "n": 1}, {"site_id": 1, "n": "many"}], schema)


def test_conform_needs_no_dask():
    code = "import sys, ctr_dask.logs.frames; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_columns_that_no_role_can_use(read):
    maps = pa.array([{"a": 1}] * 2, pa.map_(pa.string(), pa.int64()))
    table = pa.table({"label": [0, 1], "blob": [b"\xff", b"a"], "s": maps, "n": [1, 3]})
    with pytest.raises(InputError, match=r"columns\.ignore=blob"):
        read(table)
    schema = read(table, ignore=["blob"]).log.schema
    assert schema.named("ignored") == ["blob", "s"]
    assert read(table, schema=schema).columns == {"label": [0, 1], "n": [1, 3]}


def test_a_first_row_of_words_that_recur_is_no_header(read, write):
    got = read(write("yes,192.168.100.200\nno,192.168.100.201\n" * 2))
    assert got.roles == {"column_1": "label", "column_2": "category"}
    assert read(write("yes,a\nno,b\nyes,a\n")).columns["column_1"] == [1, 0, 1]
