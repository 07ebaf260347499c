import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ctr_dask.metrics.calibration import MarginHistogram


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.5, 0.3), (3, -2), (40, 0)])
def test_agrees_with_logistic_regression(summarise, clicks, weights, scale, offset):
    y, p = clicks(100_000)
    margins, w = scale * logit(p) + offset, weights(len(y))
    histogram = summarise(MarginHistogram, y, margins, w)
    slope, shift = histogram.fit()
    oracle = LogisticRegression(C=1e9, tol=1e-8).fit(margins[:, None], y, sample_weight=w)
    assert slope == approx(oracle.coef_.item(), rel=5e-3)
    assert shift == approx(oracle.intercept_.item(), abs=5e-3)
    exact = log_loss(y, expit(slope * margins + shift), sample_weight=w)
    assert histogram.log_loss(slope, shift) == approx(exact, abs=2e-5)


def test_partitioning_and_the_unit_of_weights_change_nothing(summarise, clicks):
    y, p = clicks(300)
    whole = MarginHistogram.of(y, logit(p)).fit()
    assert summarise(MarginHistogram, y[::-1], logit(p)[::-1], parts=13).fit() == whole
    assert MarginHistogram.of(y, logit(p), np.full(300, 1e4)).fit() == approx(whole)


@pytest.mark.parametrize("labels", [[], [0] * 500, [1] * 500])
def test_one_class_changes_nothing(labels):
    assert MarginHistogram.of(labels, np.linspace(-3, 1, len(labels))).fit() == (1, 0)


@pytest.mark.parametrize(
    "margins",
    [np.linspace(-3, 1, 20), np.linspace(1, -3, 20), np.full(20, -1.0)],
    ids=["separable", "reversed", "constant"],
)
def test_few_rows_move_it_little(margins):
    slope, shift = MarginHistogram.of([0] * 17 + [1] * 3, margins).fit()
    assert 0.2 < slope < 1.5
    assert abs(shift) < 0.6


@pytest.mark.parametrize("scale", [-1, -1e300, 1e300])
def test_slope_stays_positive_and_the_rate_right(clicks, scale):
    y, p = clicks(20_000)
    histogram = MarginHistogram.of(y, scale * logit(p))
    slope, shift = histogram.fit()
    assert slope > 0
    assert histogram.log_loss(slope, shift) < histogram.log_loss()


def test_downsampled_non_clicks_still_outweigh_the_prior(clicks):
    y, p = clicks(1_000_000, shift=-7)
    kept = (y == 1) | (np.arange(len(y)) % 100 == 0)
    y, margins, w = y[kept], logit(p[kept]) + 0.5, np.where(y[kept], 1, 100)
    slope, shift = MarginHistogram.of(y, margins, w).fit()
    predicted = np.average(expit(slope * margins + shift), weights=w)
    assert predicted == approx(np.average(y, weights=w), rel=0.01)
