import io
import sys

import pytest

from ctr_dask.logs.schema import Column, Schema
from ctr_dask.metrics.paired import PairedSummary
from ctr_dask.metrics.results import Evaluation
from ctr_dask.report.terminal import print_comparison, print_evaluation, print_results, print_roles


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.mark.parametrize(
    ("task", "metric"), [("binary", "roc_auc"), ("multiclass", "accuracy"), ("regression", "r2")]
)
def test_results_and_evaluations(make_results, capsys, task, metric):
    results = make_results(task)
    print_results(results)
    of_run = capsys.readouterr().out
    evaluation = Evaluation(results["test"], task=task, label="y", drift=[])
    print_evaluation(Evaluation(evaluation, baselines=results["baselines"]))
    for out in (of_run, capsys.readouterr().out):
        assert out.startswith("Better than the baseline")
        assert f"{results['test'][metric]:.4f}" in out
        assert "(label: y)" in out
        assert "…" not in out
    print_evaluation(evaluation)
    assert "no baseline" in capsys.readouterr().out
    print_evaluation(Evaluation(evaluation, label="Label"))
    assert "(label:" not in capsys.readouterr().out


def test_long_names_never_cut_a_number(make_results, capsys):
    results = make_results("binary", value="x" * 200)
    print_results(results)
    out = capsys.readouterr().out
    assert all(f"{group['log_loss']:.4f}" in out for group in results["by"]["groups"])


def test_text_is_neither_markup_nor_control_codes(make_results, capsys):
    print_results(make_results("binary", name="[/bold]:smile:", value="\x1b[2J\x9b"))
    out = capsys.readouterr().out
    assert "By [/bold]:smile:" in out
    assert "\\x1b[2J\\x9b" in out
    assert "\x1b" not in out


def test_a_terminal_without_unicode(make_results, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    print_results(make_results("binary", name="größe"))
    assert b"By gr??e" in stream.buffer.getvalue()


@pytest.mark.parametrize("rows", [0, 50])
def test_comparison(capsys, rows):
    result = PairedSummary.of([0, 1] * rows, [0.4, 0.6] * rows, [0.6, 0.4] * rows).result()
    print_comparison(result)
    out = capsys.readouterr().out
    assert out.startswith("Do not ship")
    assert ("log loss +0.4055" in out) == bool(rows)


def test_roles_are_short_and_go_to_standard_error(capsys):
    tokens = [Column(f"C{i}", "category") for i in range(1, 27)]
    print_roles(Schema((Column("[red]y", "label"), *tokens)))
    out, err = capsys.readouterr()
    assert out == ""
    assert [" ".join(line.split()) for line in err.splitlines()] == [
        "label [red]y",
        "category C1, C2, C3, C4, C5, C6, ..., C26 (26)",
    ]
