import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

from ctr_dask.errors import InputError
from ctr_dask.metrics.multiclass import MulticlassSummary

CLASSES = ["ignored", "clicked", "bought", "never seen"]


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    p = rng.dirichlet([2, 1, 0.5, 0.2], 600)
    return (rng.random((600, 1)) > p.cumsum(axis=1)).sum(axis=1).clip(max=2), p


def test_agrees_with_scikit_learn(summarise, rows, weights, as_json):
    y, p = rows
    options = {"labels": range(4), "sample_weight": weights(600)}
    result = as_json(summarise(MulticlassSummary, y, p, weights(600)).result(CLASSES))
    said = p.argmax(axis=1)

    assert result["log_loss"] == approx(metrics.log_loss(y, p, **options), abs=1e-12)
    assert result["confusion"] == approx(metrics.confusion_matrix(y, said, **options))
    report = metrics.classification_report(
        y, said, target_names=CLASSES, output_dict=True, zero_division=0, **options
    )
    assert result["accuracy"] == approx(report["accuracy"])
    for ours, theirs in (("precision", "precision"), ("recall", "recall"), ("f1", "f1-score")):
        assert result[f"{ours}_weighted"] == approx(report["weighted avg"][theirs])
        assert [c[ours] for c in result["per_class"]] == approx(
            [report[c][theirs] for c in CLASSES]
        )


def test_baseline_equals_scoring_the_shares(rows, weights):
    y, p = rows
    shares = [0.3, 0.6, 0.1, 0.0]
    baseline = MulticlassSummary.of(y, p, weights(600)).baselines(shares)["class_shares"]
    direct = MulticlassSummary.of(y, np.tile(shares, (600, 1)), weights(600)).result()
    for key in ("log_loss", "log_loss_interval", "accuracy", "f1_weighted"):
        assert baseline[key] == approx(direct[key])
    assert baseline["model_gain_interval"][0] > 0


def test_no_rows(as_json):
    summary = MulticlassSummary.of([], np.empty((0, 3)))
    assert as_json(summary.result())["accuracy"] is None
    assert as_json(summary.baselines([0.5, 0.3, 0.2]))["class_shares"]["log_loss"] is None


def test_label_out_of_range():
    with pytest.raises(InputError, match="from 0 to 1, but one is -1"):
        MulticlassSummary.of([-1], [[0.5, 0.5]])
