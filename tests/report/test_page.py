from itertools import pairwise

import numpy as np
import pytest

from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.spend import best_threshold, spend_result
from ctr_dask.report.chart import Axis, Series, chart
from ctr_dask.report.page import render_report

REQUIRED = ("task", "model", "data", "rows")


def judged_by(labels, probabilities, training_rate=0.25):
    summary = BinarySummary.of(labels, probabilities)
    return {
        "task": "binary",
        "model": "sgd",
        "data": "log.csv",
        "rows": {"train": 9, "validation": 0, "test": len(labels)},
        "test": summary.result(),
        "baselines": summary.baselines(training_rate),
        "curves": summary.curves(),
        "spend": spend_result(summary, best_threshold(summary, 1, 2), 1, 2),
    }


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_any_section_may_be_absent(make_results, task):
    results = make_results(task)
    for name in results.keys() - REQUIRED:
        for some in ({key: results[key] for key in (*REQUIRED, name)}, results | {name: None}):
            page = render_report(some)
            assert "<h1>" in page
            assert ">None<" not in page


def test_without_test_rows_it_judges_by_validation_and_says_so(make_results):
    results = make_results("binary")
    del results["test"]
    page = render_report(results)
    assert f"validation rows, its log loss is {results['validation']['log_loss']:.4f}" in page
    assert "There are no test rows" in page
    del results["validation"]
    page = render_report(results)
    assert "has not been judged" in page
    assert "Against the baselines" not in page


@pytest.mark.parametrize(
    ("rows", "predict", "headline"),
    [
        (20_000, lambda p: p, "Better than the baseline, and calibrated to within 3%"),
        (20_000, lambda p: 0.8 * p, "Better than the baseline, but not calibrated"),
        (20_000, lambda p: 0.5 - p, "Worse than the baseline"),
        (20_000, lambda p: 0 * p + 0.25, "Not clearly better than the baseline"),
        (20, lambda p: p, "These rows cannot show whether the model works"),
    ],
)
def test_verdict(rows, predict, headline):
    rng = np.random.default_rng(0)
    p = rng.uniform(0, 0.5, rows)
    assert f"<h1>{headline}</h1>" in render_report(judged_by(rng.random(rows) < p, predict(p)))


@pytest.mark.parametrize("labels", [[0], [0] * 50, [1] * 50])
def test_one_class_is_never_good_news(labels):
    page = render_report(judged_by(labels, [0.01 + 0.98 * labels[0]] * len(labels)))
    assert "cannot show whether the model works" in page


@pytest.mark.parametrize(
    "values", [[0, 0], [5, 5], [-3, 1e7], [1e9, 1e9 + 0.01], [1e-9, 3e-9], [0.4822, 0.4829]]
)
def test_charts_hold_their_points_and_tell_ticks_apart(values):
    drawn = chart("", "", Axis("x"), Axis("y"), Series(values, values))
    for x, y in drawn.drawn[0][1]:
        assert drawn.left - 0.1 <= x <= drawn.right and drawn.top <= y <= drawn.bottom
    assert len(drawn.y_ticks) > 1
    assert all(a != b for (_, a), (_, b) in pairwise(drawn.y_ticks))


def test_a_chart_without_points_is_left_out():
    assert chart("", "", Axis("x"), Axis("y"), Series([1, 2], [None, float("nan")])) is None


@pytest.mark.parametrize("count", [1, 9, 40, 250])
def test_every_column_is_listed_once_or_counted(make_results, count):
    columns = [{"name": f"c{i}", "role": "number", "missing": 0.1} for i in range(count)]
    page = render_report(make_results("regression") | {"columns": columns})
    assert all(page.count(f"<td>c{i}</td>") == 1 for i in range(min(count, 200)))
    assert page.count("The first 200 of 250") == (count == 250)
