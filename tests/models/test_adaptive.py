import numpy as np
import pytest
from river import linear_model, optim
from scipy import sparse
from scipy.special import expit

from ctr_dask.models.online.adaptive import AdaGradClassifier, FTRLClassifier
from ctr_dask.models.online.kernels import logistic


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 30)) * (rng.random((400, 30)) < 0.4)
    y = rng.random(400) < expit(X[:, :8].sum(axis=1) - 1)
    return X, y, rng.uniform(0.5, 2, 400)


def as_dict(row):
    return {column: value for column, value in enumerate(row) if value} | {"intercept": 1.0}


@pytest.mark.parametrize("clicked", [False, True])
@pytest.mark.parametrize("margin", [-200, -3, 0, 0.5, 200])
def test_loss_and_slope(margin, clicked):
    def exact(margin):
        return np.logaddexp(0, margin) - clicked * margin

    slope = (exact(margin + 1e-4) - exact(margin - 1e-4)) / 2e-4
    assert logistic(np.float32(margin), clicked) == pytest.approx((exact(margin), slope), abs=1e-6)


def test_adagrad_matches_river(log):
    X, y, weight = log
    oracle = linear_model.LogisticRegression(optim.AdaGrad(0.3, eps=1), intercept_lr=0)
    for row, clicked, w in zip(X, y, weight, strict=True):
        oracle.learn_one(as_dict(row), clicked, w)
    model = AdaGradClassifier(rate=0.3).partial_fit(X, y, sample_weight=weight)
    expected = [oracle.weights[key] for key in [*range(30), "intercept"]]
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-5)
    assert model.coef_.max() > 0.5


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (3, 2)])
def test_ftrl_matches_river(log, l1, l2):
    X, y, weight = log
    # River's learner takes gradients before it refreshes the weights, and its optimiser leaves
    # a stale weight where the paper has 0. So drive the optimiser in the paper's order.
    linear = optim.FTRLProximal(alpha=0.3, beta=0.7, l1=l1, l2=l2)
    constant = optim.FTRLProximal(alpha=0.3, beta=0.7, l1=0, l2=0)

    def current(optimiser, keys):
        return optimiser.step(dict.fromkeys(keys, 0.0), dict.fromkeys(keys, 0.0))

    for row, clicked, w in zip(X, y, weight, strict=True):
        coef, intercept = current(linear, range(30)), current(constant, [0])
        slope = w * (expit(intercept[0] + sum(coef[i] * row[i] for i in coef)) - clicked)
        linear.step(coef, dict(enumerate(slope * row)))
        constant.step(intercept, {0: slope})

    model = FTRLClassifier(rate=0.3, beta=0.7, l1=l1, l2=l2).partial_fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(model.coef_[0], [*current(linear, range(30)).values()], atol=1e-4)
    assert model.intercept_[0] == pytest.approx(current(constant, [0])[0], abs=1e-4)
    assert model.coef_.max() > 0.5
    assert (model.coef_ == 0).any() == bool(l1)


@pytest.mark.parametrize("model", [AdaGradClassifier(rate=0.5), FTRLClassifier(rate=0.5, l1=0)])
def test_alpha_balances_the_mean_gradient(model):
    X = np.tile([[1.0], [-1.0]], (5000, 1))
    weight = model.set_params(alpha=0.2).fit(X, X[:, 0] > 0).coef_[0, 0]
    assert expit(-weight) == pytest.approx(0.2 * weight, abs=1e-3)


@pytest.mark.parametrize("make", [AdaGradClassifier, FTRLClassifier])
def test_margins_follow_from_the_weights(make):
    X = sparse.csr_array(([1.0, 2, 3, -1], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 3))
    model = make().fit(X, [1, 0, 0])
    arrays = model.scoring_arrays()
    assert arrays["coef"].all()
    expected = X @ arrays["coef"] + arrays["intercept"]
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)
