import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

from ctr_dask.errors import InputError
from ctr_dask.metrics.binary import BinarySummary
from ctr_dask.metrics.ranking import RESOLUTION


@pytest.mark.parametrize("parts", [1, 7, 600])
def test_agrees_with_scikit_learn(summarise, clicks, weights, as_json, parts):
    y, p = clicks(500)
    p, w = p.round(2), weights(500)
    p[:4], y[:4] = [0, 0, 1, 1], [0, 1, 0, 1]
    result = as_json(summarise(BinarySummary, y, p, w, parts=parts).result())

    assert result["rows"] == 500
    for name, oracle in {
        "log_loss": metrics.log_loss,
        "roc_auc": metrics.roc_auc_score,
        "pr_auc": metrics.average_precision_score,
    }.items():
        assert result[name] == approx(oracle(y, p, sample_weight=w), abs=1e-12)
    assert result["mean_prediction"] == approx(np.average(p, weights=w))
    explained = metrics.d2_log_loss_score(y, p, sample_weight=w)
    assert result["relative_log_loss"] == approx(1 - explained)
    assert result["f1"] == result["thresholds"][0]["f1"]
    for at, threshold in zip(result["thresholds"], (0.5, 0.2), strict=True):
        said = p >= threshold
        counts = metrics.confusion_matrix(y, said, sample_weight=w).ravel()
        assert list(at["confusion"].values()) == approx(counts, abs=1e-9)
        assert at["accuracy"] == approx(metrics.accuracy_score(y, said, sample_weight=w))
        for average, suffix in (("binary", ""), ("weighted", "_weighted")):
            wanted = metrics.precision_recall_fscore_support(
                y, said, average=average, sample_weight=w
            )
            assert [at[n + suffix] for n in ("precision", "recall", "f1")] == approx(wanted[:3])


@pytest.mark.parametrize("order", ["shuffled", "by label", "by score"])
@pytest.mark.parametrize("scores", ["spread", "rare clicks", "ties", "one big tie", "cluster"])
def test_pooled_scores_keep_auc(summarise, clicks, scores, order):
    y, p = clicks(300_000, shift=-7.6 if scores == "rare clicks" else -1.2)
    half = np.arange(len(p)) % 2 == 0
    p = {
        "ties": p.round(5),
        "one big tie": np.where(half, p, 0.2),
        "cluster": np.where(half, p, 0.2 + 1e-10 * p),
    }.get(scores, p)
    rows = np.argsort({"by label": y, "by score": p}.get(order, half), kind="stable")
    summary = summarise(BinarySummary, y[rows], p[rows], parts=5)
    result = summary.result()

    assert len(summary.ranking.scores) <= RESOLUTION < len(np.unique(p))
    assert result["roc_auc"] == approx(metrics.roc_auc_score(y, p), abs=2e-6)
    assert result["pr_auc"] == approx(metrics.average_precision_score(y, p), abs=3e-5)
    assert result["mean_prediction"] == approx(p.mean(), rel=1e-10)


def test_pooled_scores_keep_weighted_auc(summarise, clicks):
    y, p = clicks(200_000)
    w = np.random.default_rng(1).lognormal(size=len(y))
    auc = summarise(BinarySummary, y, p, w, parts=3).result()["roc_auc"]
    assert auc == approx(metrics.roc_auc_score(y, p, sample_weight=w), abs=2e-6)


def test_leaves_its_input_unchanged(clicks):
    y, p = clicks(100)
    p.flags.writeable = y.flags.writeable = False
    assert BinarySummary.of(y[::2], p[::2]).rows == 50
    assert BinarySummary.of(y, p.astype(np.float32)).rows == BinarySummary.of(y, p).rows


@pytest.mark.parametrize("labels", [[], [0], [1], [0, 0, 0], [1, 1, 1]])
def test_undefined_metrics_are_none(as_json, labels):
    summary = BinarySummary.of(labels, [0.3] * len(labels))
    result = as_json(summary.result())
    assert result["roc_auc"] is result["relative_log_loss"] is None
    assert (result["log_loss"] is None) == (not labels)
    assert summary.curves() == {}
    assert as_json(summary.baselines(0.2))["no_click"]["rows"] == len(labels)


def test_baselines_equal_scoring_a_constant(clicks, weights):
    y, p = clicks(1000)
    w = weights(1000)
    baselines = BinarySummary.of(y, p, w).baselines(0.25)
    for name, constant in (("no_click", 0.0), ("click_rate", 0.25)):
        direct = BinarySummary.of(y, np.full(1000, constant), w).result()
        for key in ("rows", "log_loss", "log_loss_interval", "roc_auc", "confusion", "f1_weighted"):
            assert baselines[name][key] == approx(direct[key])


def test_gain_over_the_baseline_is_a_paired_interval(clicks):
    y, p = clicks(1000)
    gain = np.log(np.where(y, p / 0.25, (1 - p) / 0.75))
    half = 1.959964 * gain.std(ddof=1) / np.sqrt(1000)
    interval = BinarySummary.of(y, p).baselines(0.25)["click_rate"]["model_gain_interval"]
    assert interval == approx([gain.mean() - half, gain.mean() + half])


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc"])
def test_intervals_cover_the_truth(clicks, weights, metric):
    truth = BinarySummary.of(*clicks(500_000, seed=999)).result()[metric]
    results = (BinarySummary.of(*clicks(1000, seed=s), weights(1000)).result() for s in range(300))
    covered = [low < truth < high for low, high in (r[f"{metric}_interval"] for r in results)]
    assert 0.91 < np.mean(covered) < 0.985


@pytest.mark.parametrize(("rows", "shift"), [(30, -1.2), (1500, -1.2), (1500, -5), (20_000, -7.6)])
def test_true_probabilities_count_as_calibrated(clicks, rows, shift):
    results = [BinarySummary.of(*clicks(rows, shift, seed)).result() for seed in range(100)]
    assert sum(result["calibrated"] is not False for result in results) >= 98


@pytest.mark.parametrize("shift", [-1.2, -5])
def test_bias_and_overconfidence_are_found(clicks, shift):
    y, p = clicks(200_000, shift)
    assert BinarySummary.of(y, 0.85 * p).result()["calibrated"] is False
    flat = BinarySummary.of(y, (p + p.mean()) / 2).result()
    assert flat["calibration_ratio"] == approx(1, abs=0.05)
    assert flat["calibrated"] is False


def test_lift_by_decile(clicks):
    y, p = clicks(1000)
    deciles = y[np.argsort(-p)].reshape(10, 100).mean(axis=1)
    lift = BinarySummary.of(y, p).result()["lift"]
    assert [d["lift"] for d in lift] == approx(deciles / y.mean())
    tied = BinarySummary.of(np.sort(y), np.full(1000, 0.3)).result()["lift"]
    assert [d["lift"] for d in tied] == approx([1] * 10)


@pytest.mark.parametrize("decimals", [1, 9])
def test_thinned_roc_curve_keeps_its_area(clicks, as_json, decimals):
    y, p = clicks(20_000)
    p = p.round(decimals)
    roc = as_json(BinarySummary.of(y, p).curves())["roc"]
    assert len(roc["fpr"]) < 210
    assert metrics.auc(roc["fpr"], roc["tpr"]) == approx(metrics.roc_auc_score(y, p), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2], [0.1, 0.2]), "0 or 1, but one is 2"),
        (([0, 1], [0.1, np.nan]), "between 0 and 1, but one is nan"),
        (([0, 1], [0.1]), "2 labels but 1 probabilities"),
        (([0, 1], [0.1, 0.2], [1, -1]), "at least 0"),
        (([0, 1], [0.1, 0.2], None, ()), "thresholds is empty"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        BinarySummary.of(*arguments)


def test_needs_no_heavy_library():
    script = (
        "import sys; from ctr_dask.metrics import groups, multiclass, paired, regression, spend;"
        "print(*{'dask', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_downsampled_non_clicks_do_not_hide_a_bias(clicks):
    y, p = clicks(1_000_000, shift=-7)
    kept = (y == 1) | (np.arange(len(y)) % 100 == 0)
    y, p, w = y[kept], p[kept], np.where(y[kept], 1, 100)
    assert BinarySummary.of(y, p, w).result()["calibrated"] is True
    assert BinarySummary.of(y, 0.8 * p, w).result()["calibrated"] is False


def test_the_calibration_margin_covers_the_true_bias():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        p = rng.uniform(0.05, 0.35, 3000)
        result = BinarySummary.of(rng.random(3000) < p, 1.04 * p).result()
        covered += 0.04 <= result["calibration_margin"] < 0.25
    assert covered >= 95


def test_a_training_rate_of_zero_is_no_baseline():
    summary = BinarySummary.of([1, 0, 0, 0], [0.3] * 4)
    assert summary.baselines(0.0)["click_rate"]["mean_prediction"] == 0.25
