"""What a reader of the pages could take wrongly."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from ctr_dask import evaluate_predictor, run
from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.groups import GroupSummary
from ctr_dask.report import tables
from ctr_dask.report.formats import plain, token
from ctr_dask.report.page import render_report


@pytest.fixture(scope="module")
def rare():
    rng, n = np.random.default_rng(0), 30_000
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(28 * 86400, size=n), "s")
    bought = rng.random(n) < np.where(when.day_of_week == 6, 0.04, 0.005)
    log = pd.DataFrame({"bought": np.where(bought, "yes", "no"), "ts": when})
    return log, run(log, label="bought", progress="none")


def test_only_control_codes_and_overrides_are_escaped():
    ordinary = "می\u200cخواهم 東京\u3000駅 1\u00a0000 👩\u200d💻 \U0001fae8"
    assert plain(ordinary) == ordinary
    assert plain("a\u202eb\n\x9b\udcff") == "a\\u202eb\\n\\x9b\\udcff"


def test_long_tokens_are_told_apart():
    shown = {token("a" * 100 + middle + "z" * 100) for middle in "123"}
    assert len(shown) == 3 and all(len(each) <= 60 for each in shown)


def test_rare_clicks_get_a_threshold_that_rows_reach(rare):
    log, result = rare
    *usual, own = result.metrics["test"]["thresholds"]
    assert [at["threshold"] for at in (*usual, own)] == [0.5, 0.2, 0.01]
    assert own["recall"] > 0.4
    page = render_report(result.metrics)
    assert re.findall("Confusion matrix at (.*): bought", page) == ["0.01"]
    named = evaluate_predictor(result.predictor, log, [0.5], progress="none")
    assert len(named.thresholds) == 1 and f"{named.log_loss:.6f}" in named._repr_html_()


def test_the_logs_own_words_and_exact_counts(rare):
    _, result = rare
    table = tables.values(result.metrics, raising=True)
    column, value, rows, _ = table.rows[0]
    assert (column, value) == ("ts.weekday", "Sunday")
    assert int(rows.replace(",", "")) == pytest.approx(21_000 / 7, rel=0.06)
    assert '<th scope="row">yes</th>' in render_report(result.metrics)


def test_a_notebook_shows_the_verdict_and_plots(rare):
    page = html.unescape(re.search('srcdoc="(.*)"', rare[1]._repr_html_(), re.DOTALL)[1])
    assert "<h1>" in page and page.count("<svg") == 3 and 'id="settings"' not in page


def test_the_search_comes_first_and_the_settings_name_its_winner(make_results):
    results = make_results("binary") | {"model": "ftrl", "params": {"l1": 2.0}}
    page = render_report(results | {"settings": {"model": {"name": "sgd"}}})
    assert "is ftrl with l1=2, by Log loss on the validation rows" in page
    assert page.index("ctr-dask run clicks.tsv --config best.toml") < page.index('id="comparison"')
    assert "<dt>model.name</dt><dd>ftrl</dd>" in page


def test_a_cut_table_of_groups_keeps_all_rows():
    rng = np.random.default_rng(0)
    keys, y, w = rng.integers(40, size=5000), rng.random(5000) < 0.3, rng.random(5000)
    groups = GroupSummary.of(keys, y, np.full(5000, 0.3), w).result({n: str(n) for n in range(35)})
    table = tables.groups({"column": "site", "groups": groups})
    rest = ~np.isin(keys, [int(row[0]) for row in table.rows[:-1]])
    rate = np.average(y[rest], weights=w[rest])
    assert table.rows[-1][:3] == ["(other values)", f"{rest.sum():,}", f"{rate:.1%}"]
    assert "24 largest" in table.note


def test_scaled_and_estimated_counts_are_marked(make_results):
    def note(weights):
        metrics = BinarySummary.of([0, 1], [0.1, 0.9], weights).result()
        return tables.thresholds(metrics, counts=True).note

    assert (note(None), note([10, 1])) == ("", "Counts are scaled: 2 rows stand for 11.")
    value = {"column": "a", "value": "x", "rows": 52_345, "effect": 1, "approximate": True}
    results = make_results("regression") | {"learned": {"values": [value]}}
    assert tables.values(results, raising=True).rows[0][2] == "≈52,000"
    results["learned"]["coefficients"] = [{"name": "a=x", "coefficient": -1}]
    assert tables.values(results, raising=True) is None
