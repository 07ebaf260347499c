import numpy as np
from pytest import approx
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score

from ctr_dask.metrics.paired import PairedSummary


def blurred(p, amount, seed=5):
    odds = p / (1 - p) * np.exp(amount * np.random.default_rng(seed).normal(size=len(p)))
    return odds / (1 + odds)


def test_agrees_with_a_paired_t_test(summarise, clicks, as_json):
    y, new = clicks(30_000)
    old = blurred(new, 0.15)
    result = as_json(summarise(PairedSummary, y, old, new).result())
    oracle = ttest_rel(*(-np.log(np.where(y, p, 1 - p)) for p in (new, old)))
    assert result["log_loss_difference_interval"] == approx(oracle.confidence_interval(), rel=1e-4)
    assert result["roc_auc_difference"] == approx(roc_auc_score(y, new) - roc_auc_score(y, old))
    assert result["real"] and result["ship"]
    assert result["verdict"].startswith("Ship: NEW is better")
    # The separate intervals overlap: only pairing finds this difference.
    assert result["old"]["log_loss_interval"][0] < result["new"]["log_loss_interval"][1]


def test_a_worse_model_does_not_ship(clicks, weights):
    y, p = clicks(30_000)
    result = PairedSummary.of(y, p, blurred(p, 0.2), weights(len(y))).result()
    assert result["worse"] and not result["ship"]


def test_a_better_but_miscalibrated_model_does_not_ship(clicks):
    y, p = clicks(30_000)
    result = PairedSummary.of(y, np.full(len(y), y.mean()), 0.8 * p).result()
    assert result["miscalibrated"] and not result["worse"] and not result["ship"]
    assert "but its probabilities are miscalibrated" in result["verdict"]


def test_the_same_model_ships(clicks):
    y, p = clicks(5000)
    result = PairedSummary.of(y, p, p * (1 + 1e-13)).result()
    assert result["ship"] and not result["real"]


def test_no_rows_is_no_reason_to_ship(as_json):
    assert as_json(PairedSummary.of([], [], []).result())["ship"] is False


def test_rows_that_cannot_tell_are_no_reason_to_ship(clicks):
    one_click = PairedSummary.of([1] + [0] * 99, [0.5] * 100, [0.01] * 100).result()
    assert not one_click["ship"] and not one_click["real"] and "too few" in one_click["verdict"]
    y, p = clicks(100)
    unsure = PairedSummary.of(y, blurred(p, 0.7, 1), blurred(p, 0.7, 2)).result()
    assert not unsure["ship"] and "rule out" in unsure["verdict"]


def test_a_model_is_never_blocked_against_itself(clicks):
    y, p = clicks(30_000)
    for rows, factor in (30_000, 0.5), (8, 1):
        assert PairedSummary.of(y[:rows], factor * p[:rows], factor * p[:rows]).result()["ship"]


def test_a_day_that_puts_both_models_off_does_not_count_against_the_new_one(clicks):
    y, p = clicks(100_000)
    for factor in 0.78, 0.8, 0.9:
        result = PairedSummary.of(y, 0.8 * blurred(p, 0.4), factor * p).result()
        assert result["new"]["calibrated"] is False and result["ship"]


def test_a_model_that_is_behind_on_loss_and_calibration_is_never_kept(clicks):
    rng, behind = np.random.default_rng(1), 0
    for seed in range(150):
        y, p = clicks(int(rng.choice([150, 3000])), seed=seed)
        old, new = (rng.uniform(0.5, 1) * blurred(p, rng.uniform(0, 0.8), s) for s in (1, 2))
        result = PairedSummary.of(y, old, new).result()
        if all(
            result["new"][key] < result["old"][key] for key in ("log_loss", "calibration_error")
        ):
            behind += 1
            assert result["ship"]
    assert behind > 30


def test_the_interval_of_the_auc_difference_is_delongs(summarise, clicks):
    y, new = clicks(3000)
    old = blurred(new, 0.5)
    above = [np.sign(p[y == 1][:, None] - p[y == 0]) / 2 for p in (new, old)]
    moves = above[0] - above[1]
    error = np.sqrt(sum(moves.mean(axis).var(ddof=1) / moves.shape[1 - axis] for axis in (0, 1)))
    interval = summarise(PairedSummary, y, old, new).result()["roc_auc_difference_interval"]
    assert interval == approx(moves.mean() + np.array([-1.96, 1.96]) * error, rel=5e-3)


def test_that_interval_fits_the_spread_of_large_weighted_logs(clicks):
    results = []
    for seed in range(40):
        y, p = clicks(50_000, shift=-4, seed=seed)
        weights = np.random.default_rng(seed + 99).uniform(0.1, 3, len(y))
        results.append(PairedSummary.of(y, blurred(p, 0.5, seed + 50), p, weights).result())
    widths = [np.ptp(result["roc_auc_difference_interval"]) for result in results]
    spread = np.std([result["roc_auc_difference"] for result in results])
    assert np.mean(widths) == approx(2 * 1.96 * spread, rel=0.25)
