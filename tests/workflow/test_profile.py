import json
import shutil
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ctr_dask import InputError, profile
from ctr_dask.features.hashing import hash_tokens
from ctr_dask.profiling import profiler as profiles
from ctr_dask.profiling.summaries import DistinctSketch, Spread, TableSample

NUMBERS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
MARKUP = "<img src=x onerror=\"document.title='ran'\">[bold]\x1b[31m"


@pytest.fixture(scope="module")
def frame(log):
    names, texts = ["label", *NUMBERS, *TOKENS], dict.fromkeys(TOKENS, str)
    return pd.read_csv(log, sep="\t", names=names, dtype=texts)


def frequent(frame, name):
    groups = frame.groupby(name)["label"].agg(["size", "mean"]).reset_index()
    return groups.sort_values(["size", name], ascending=[False, True]).head(10).to_numpy().tolist()


def listed(column):
    return [[token["value"], token["rows"], token["click_rate"]] for token in column["frequent"]]


def assert_sums_are_exact(found, frame):
    assert (found["rows"], found["click_rate"]) == (len(frame), frame["label"].mean())
    for name, column in found["columns"].items():
        assert column["missing"] == frame[name].isna().sum()
    for name in NUMBERS:
        figures = [
            found["columns"][name][k] for k in ("count", "mean", "deviation", "minimum", "maximum")
        ]
        assert figures == pytest.approx(
            frame[name].agg(["count", "mean", "std", "min", "max"]).tolist()
        )


@pytest.mark.parametrize("blocksize", ["32MiB", "700KiB"])
def test_a_small_log_gets_what_pandas_finds(log, frame, blocksize):
    found = profile(log, blocksize=blocksize, progress="none")
    assert_sums_are_exact(found, frame)
    for name in NUMBERS:
        assert found["columns"][name]["quartiles"] == list(frame[name].quantile([0.25, 0.5, 0.75]))
    for name in TOKENS:
        assert found["columns"][name]["distinct"] == frame[name].nunique()
        assert listed(found["columns"][name]) == frequent(frame, name)
    assert not any(column["approximate"] for column in found["columns"].values())


def test_a_large_log_gets_close_estimates_that_are_marked(log, frame, monkeypatch):
    monkeypatch.setattr(profiles, "SAMPLE_BYTES", 2**21)
    found = profile(log, blocksize="700KiB", progress="none")
    assert found == profile(log, blocksize="700KiB", progress="none")
    assert 3000 < found["sampled_rows"] < 7000
    assert_sums_are_exact(found, frame)
    for name in NUMBERS:
        column, known = found["columns"][name], frame[name].dropna()
        assert column["approximate"] == ["quartiles"]
        assert known.quantile(0.45) <= column["quartiles"][1] <= known.quantile(0.55)
    for name in TOKENS:
        column = found["columns"][name]
        error = 0.04 if column["approximate"] else 0
        assert column["distinct"] == pytest.approx(frame[name].nunique(), rel=error)
        assert listed(column)[:3] == frequent(frame, name)[:3]


def test_a_token_that_turns_up_late_is_estimated(monkeypatch):
    monkeypatch.setattr(profiles, "SAMPLE_BYTES", 2**16)
    rows = np.arange(60_000)
    data = pd.DataFrame({"site": np.where(rows < 20_000, "old", "new"), "label": rows % 4 == 0})
    new, old = profile(data, progress="none")["columns"]["site"]["frequent"]
    assert old == {"value": "old", "rows": 20_000, "click_rate": 0.25, "approximate": []}
    assert new["approximate"] == ["rows", "click_rate"]
    assert (new["rows"], new["click_rate"]) == pytest.approx((40_000, 0.25), rel=0.1)


@pytest.mark.parametrize("count", [0, 1, 8000, 300_000])
def test_distinct_counts_merge_in_any_order(count):
    hashes = np.random.default_rng(1).choice(2**32, count, replace=False).astype(np.uint32)
    parts = [DistinctSketch.of(np.sort(part)) for part in np.array_split(np.tile(hashes, 2), 7)]
    estimate, approximate = reduce(DistinctSketch.merge, parts).estimate()
    assert approximate == (count > 8192)
    assert estimate == pytest.approx(count, rel=0.04 * approximate)
    assert reduce(DistinctSketch.merge, parts[::-1]).estimate()[0] == estimate


def test_moments_survive_a_large_mean_and_empty_parts():
    values = 1e12 + np.random.default_rng(2).normal(size=50)
    merged = reduce(Spread.merge, map(Spread.of, np.array_split(values, 60)))
    assert merged.moments.variance == pytest.approx((values - 1e12).var(), rel=1e-9)
    assert (merged.least, merged.most) == (values.min(), values.max())


def test_a_sample_stays_bounded_and_even_when_the_log_is_longer_than_it_seemed():
    tables = (pa.table({"part": np.full(1000, part)}) for part in range(50))
    parts = (TableSample.of(table, 1.0, 4000, [n]) for n, table in enumerate(tables))
    kept = reduce(TableSample.merge, parts).rows["part"].to_numpy()
    assert 2500 < len(kept) <= 4000
    assert kept.mean() == pytest.approx(24.5, abs=1)


def test_expected_collisions_are_near_the_real_ones(log, frame):
    expected = profile(log, features={"bits": 18}, progress="none")["collisions"]
    hashes = [hash_tokens(name, frame[name].fillna("").unique().tolist()) for name in TOKENS]
    counts = np.bincount(np.concatenate(hashes) % 2**18)
    assert expected["tokens"] == counts.sum()
    assert expected["colliding_tokens"] == pytest.approx(counts[counts > 1].sum(), rel=0.05)


@pytest.mark.parametrize("sample_bytes", [2**25, 1])
def test_times_lists_weights_and_empty_columns(monkeypatch, sample_bytes):
    monkeypatch.setattr(profiles, "SAMPLE_BYTES", sample_bytes)
    cells = {
        "seen": ["2024-01-01 00:00:00", "", "2024-01-03 00:00:00"],
        "tags": ["a|b", "a", ""],
        "void": [""] * 3,
        "none": [""] * 3,
        "note": ["x"] * 3,
        "w": [1, 2, 3],
        "label": [1, 0, 0],
    }
    roles = {"times": "seen", "multi_valued": {"tags": "|"}, "weight": "w", "ignore": "note"}
    roles |= {"numbers": "void", "categories": "none"}
    data = pd.DataFrame({name: values * 1000 for name, values in cells.items()})
    found = profile(data, config={"columns": roles}, progress="none")
    seen, tags, void, none, weight = json.loads(json.dumps(found, allow_nan=False))[
        "columns"
    ].values()
    assert (seen["missing"], seen["mean"]) == (1000, "2024-01-02T00:00:00")
    assert (tags["missing"], tags["distinct"]) == (1000, 2)
    assert listed(tags) == [["a", 2000, 0.5], ["b", 1000, 1.0]]
    assert (void["count"], void["mean"], void["maximum"]) == (0, None, None)
    assert (none["missing"], none["distinct"], none["frequent"]) == (3000, 0, [])
    assert (weight["mean"], found["unused"]) == (2, {"note": "ignored"})


def test_logs_without_clicks(frame, cli, tmp_path):
    some, file = frame[["I2", "C1"]][:300], tmp_path / "log.csv"
    some.to_csv(file, index=False)
    found = json.loads(cli("profile", file, "--json")[1])
    assert found["click_rate"] is found["columns"]["C1"]["frequent"][0]["click_rate"] is None
    assert "with no label" in cli("profile", file, "--out", tmp_path / "page.html")[1]
    graded = some.assign(label=[1, 2, 5] * 100)
    found = profile(graded, tmp_path / "page.html", model="multinomial", progress="none")
    assert found["classes"] == {"1": 100, "2": 100, "5": 100}
    found = profile(graded, tmp_path / "page.html", model="linear", progress="none")
    assert found["columns"]["label"]["quartiles"] == [1, 2, 5]


def test_the_page_never_replaces_the_log(log, tmp_path):
    copy = shutil.copy(log, tmp_path / "log.tsv")
    for out in copy, tmp_path:
        with pytest.raises(InputError, match="Choose another name"):
            profile(copy, out, progress="none")
    assert copy.read_bytes() == log.read_bytes()


def test_names_and_tokens_stay_text(cli, tmp_path):
    file, page = tmp_path / "log.parquet", tmp_path / "page.html"
    pd.DataFrame({MARKUP: [MARKUP, "b"] * 50, "label": [0, 1, 1, 1] * 25}).to_parquet(file)
    status, printed, _ = cli("profile", file, "--out", page)
    assert status == 0 and "75.0%" in printed and "\x1b" not in printed
    text = page.read_text(encoding="utf-8")
    assert "<img" not in text and "&lt;img src=x" in text


def test_the_published_profile(data):
    found = profile(data / "criteo" / "head_10k.tsv", progress="none")
    columns = found["columns"]
    assert found["click_rate"] == 0.2182
    missing = {"C22": 8182, "I12": 7735, "I6": 2511, "I3": 2037, "C6": 1332, "I5": 494, "I7": 492}
    missing |= dict.fromkeys(["C19", "C20", "C25", "C26"], 4496)
    missing |= {"I1": 4481, "I10": 4481, "I4": 1978, "I13": 1978}
    assert {name: columns[name]["missing"] for name in missing} == missing
    first, second = columns["I1"], columns["I2"]
    assert (first["count"], first["quartiles"], first["maximum"]) == (5519, [0, 1, 3], 214)
    assert (round(first["mean"], 6), round(first["deviation"], 6)) == (3.379598, 9.419810)
    assert (round(second["mean"], 4), second["minimum"]) == (110.8643, -2)
    assert columns["I5"]["quartiles"][1] == 2480
