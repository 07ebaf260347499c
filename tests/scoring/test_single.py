import pickle
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, read_log, run
from ctr_dask.logs import frames
from ctr_dask.scoring.single import scorer as single

NAN = float("nan")
EAST = timezone(timedelta(hours=5, minutes=30))
COMPILED = ["sgd", "folded", "fm", "ffm", "multinomial"]
# Cells that a service meets every day, which must not need the batch path.
USUAL = {
    "site": ["café", "広告", "", None, NAN, " news", "a\0b", "x" * 5000, np.str_("news"), True],
    "code": [1005, "1005", 1005.0, -3, -0.0, 2**70, np.int64(1005), np.float32(1005), " 1005.0"],
    "mobile": [True, False, "TRUE", "False", np.True_, None, 1, ""],
    "price": [0, -1, 3, 2.5, -0.0, 1e300, 2**70, None, NAN, "", "12", "-1.5e3", "+.5", "7."],
    "Age": [
        True,
        np.int32(4),
        np.float32(0.1),
        np.float64("nan"),
        4095,
        4096,
        2**53 + 1,
        -5,
        "-4.0",
        "012",
    ],
    "page": ["HTTP://A.org/1", " b.org:8/0#x", "", None, "a\nb", "//"],
    "seen": [
        *["2024-02-29T23:59:59", "2024-03-01 07:30:00.25", "2024-03-01T07:30:00Z", "2024-03-01"],
        *["2024-03-01T23:45:00+05:30", "", None, "NA", "1969-12-31T23:59:59.5"],
        *[datetime(2024, 3, 1, 7, 59), datetime(2024, 3, 1, 5, 40, tzinfo=EAST)],
        pd.Timestamp("2024-03-01 07:30"),
    ],
    "sent": [1_700_002_799_999, 1_700_002_800_000, 1_700_002_799_999.0, "1700002800000", -1, NAN],
    "tags": ["a|b", "|a||é|", "", None, [], ["b", "", "a|b"], ("a",), [1, 2]],
}
UNUSUAL = {
    "site": [0.5, float("inf"), b"news", Decimal("1.50"), pd.NA, ["a", "b"], date.min],
    "mobile": ["ÉTÉ", 0.5],
    "page": ["//É.org/a", 7, NAN],
    "price": ["$12", " 12 ", "NA", "nan", "null", Decimal("2.5"), pd.NA, pd.NaT],
    "seen": [date(2024, 3, 1), pd.NaT, np.datetime64("2024-03-01T07:30:00")],
    "tags": [["a", None], ["a", 1], [1, 2.0], [2**70], 7, NAN, np.array(["a", "b"])],
}
BAD = {
    "code": [1e30, float(2**53)],
    "price": ["abc", "1_000", "1,5", "inf", "1e999", "٣", "-", "1e", float("inf"), 10**400],
    "seen": ["yesterday", "2024-02-30T01:02:03", "2024-03-01T24:10:00", 5.5],
    "sent": ["soon", 10**30, float("inf")],
}


def variants(row, cells):
    return [row | {name: cell} for name, values in cells.items() for cell in values]


def assert_as_batch(predictor, rows):
    for row in rows:
        expected = predictor.predict([dict(row)])[0]
        np.testing.assert_allclose(predictor.predict_one(row), expected, 1e-12, err_msg=str(row))


@pytest.mark.parametrize("kind", [*COMPILED, "course", "linear", "tree"])
def test_one_row_scores_as_in_a_batch(trained, varied_rows, kind):
    predictor, rows = trained(kind), varied_rows[:60]
    scores = [predictor.predict_one(row) for row in rows]
    np.testing.assert_allclose(scores, predictor.predict(rows), 1e-12)
    assert np.std(scores, axis=0).min() > 0.02
    assert type(scores[0]) is (np.ndarray if kind == "multinomial" else float)


@pytest.mark.parametrize("kind", COMPILED)
def test_usual_cells_need_no_batch(trained, varied_rows, monkeypatch, kind):
    monkeypatch.setattr(single, "_as_batch", lambda *given: pytest.fail(f"slow: {given[-1]}"))
    row = varied_rows[0]
    shapes = [
        {f" {name.upper()}": cell for name, cell in reversed(row.items())},
        row | {"SITE": "café", "label": "?", "note": 1},
        MappingProxyType(row),
    ]
    assert_as_batch(replace(trained(kind)), variants(row, USUAL) + shapes)


def test_unusual_cells_score_as_in_a_batch(trained, varied_rows):
    assert_as_batch(trained("sgd"), variants(varied_rows[0], UNUSUAL))


def test_errors_are_those_of_a_batch(trained, varied_rows):
    predictor, row = trained("sgd"), varied_rows[0]
    lacking = {name: cell for name, cell in row.items() if name != "code"}
    for bad in [*variants(row, BAD), lacking, defaultdict(str, lacking), {}]:
        with pytest.raises(InputError) as expected:
            predictor.predict([bad])
        with pytest.raises(InputError) as raised:
            predictor.predict_one(bad)
        assert str(raised.value) == str(expected.value)
    with pytest.raises(InputError, match="this is a list"):
        predictor.predict_one([row])
    with pytest.raises(InputError, match="use `predict_one`"):
        predictor.predict(row)
    assert_as_batch(predictor, [row])


def test_text_that_is_no_unicode_leaves_no_error_behind(trained, varied_rows):
    for name in "site", "price":
        with pytest.raises((InputError, UnicodeError)):
            trained("sgd").predict_one(varied_rows[0] | {name: "\udcff"})
        assert_as_batch(trained("sgd"), varied_rows[:1])


@pytest.mark.parametrize("column", ["site", "price"])
def test_a_model_of_one_column(varied, varied_rows, column):
    data = varied[0][[column]].assign(label=varied[1] > 1)
    assert_as_batch(run(data, progress="none").predictor, varied_rows[:10])


def test_scoring_keeps_and_drops_no_object(trained, varied_rows):
    predictor = trained("sgd")
    row = varied_rows[0] | {"code": 1005.0, "user": 123456, "price": "12.5", "site": "é" * 9}
    predictor.predict_one(row)
    references, blocks = list(map(sys.getrefcount, row.values())), sys.getallocatedblocks()
    for _ in range(20_000):
        predictor.predict_one(row)
    assert sys.getallocatedblocks() - blocks < 10_000  # Other threads allocate too.
    assert np.allclose(list(map(sys.getrefcount, row.values())), references, atol=500)


def test_threads_share_a_predictor(trained, varied_rows):
    predictor, rows = replace(trained("fm")), variants(varied_rows[0], USUAL) + varied_rows
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: [predictor.predict_one(r) for r in rows * 10], range(16)))
    assert found == [[trained("fm").predict_one(row) for row in rows] * 10] * 16
    assert pickle.loads(pickle.dumps(predictor)).predict_one(rows[0]) == found[0][0]


def test_a_service_imports_no_dask_and_no_pandas(log, tmp_path):
    predictor = run(log, tmp_path, rows=2000, progress="none").predictor
    frame = read_log(log, rows=1).compute().drop(columns="label").astype(object)
    (row,) = frame.where(frame.notna(), None).to_dict("records")
    # Writing these digits makes an object, which Python's development mode refuses without the GIL.
    row["C1"] = 1005
    code = (
        f"import sys, ctr_dask; model = ctr_dask.load_predictor({str(tmp_path)!r})\n"
        f"print(model.predict_one({row!r}), *sys.modules)"
    )
    command = [sys.executable, "-X", "dev", "-c", code]
    score, *modules = subprocess.check_output(command, text=True).split()
    assert float(score) == pytest.approx(predictor.predict([row])[0], rel=1e-12)
    assert not {"dask", "distributed", "sklearn", "pandas"} & set(modules)


@pytest.mark.parametrize("zone", ["+00:00", "-0800", "+02", "+05:30", "-03:30", "+05:45"])
def test_times_with_a_zone_are_read_once_a_quarter_hour(trained, varied_rows, monkeypatch, zone):
    times = [f"2024-03-01T23:{minute:02}:{minute:02}.125{zone}" for minute in range(0, 60, 2)]
    rows, predictor = variants(varied_rows[0], {"seen": times}), replace(trained("sgd"))
    expected = predictor.predict(rows)
    conform = Mock(wraps=frames.conform)
    monkeypatch.setattr(frames, "conform", conform)
    np.testing.assert_allclose([predictor.predict_one(row) for row in rows], expected, 1e-12)
    assert 2 <= conform.call_count <= 5  # One is for the other time, "sent".
