"""The default model: scikit-learn's `SGDClassifier`, on preconditioned columns."""

import copy
from typing import Any, ClassVar

import numpy as np

from ctr_dask.common.lazy import quick_import
from ctr_dask.errors import InputError
from ctr_dask.families.online import NEAR, AdaGrad
from ctr_dask.scoring.recalibration import STEP_ROWS
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import USUAL_WIDTH, Params, Space, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.kernels import square_sums
from ctr_dask.training.parallel.merging import Delta, LinearMerger
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import Block, Recipe
from ctr_dask.training.statistics import TrainingStatistics

# The preconditioner; docs/method.md gives the reasons.
PRIOR_COUNT = 10.0
USUAL_VARIANCE = 0.19  # Of Criteo's label.
RATE_DECAY = 0.4
# Each row multiplies the weights by 1 - eta * alpha, which float32 rounds to a multiple of 6e-8.
LEAST_FLOAT32_SHRINKAGE = 1e-5
# Merging relies on a step of known length, and L-BFGS on the log loss.
PARALLEL_NEEDS = {"loss": "log_loss", "learning_rate": "constant", "average": False}
PARALLEL_NEEDS |= {"fit_intercept": True, "class_weight": None}
# AdaGrad's step is constant if its accumulator starts far above anything that a round adds.
FULL_ACCUMULATOR = 1e10
INTERCEPT_RATE = 0.01  # SGDClassifier's own, on sparse input.


def preconditioner(statistics: TrainingStatistics) -> np.ndarray | None:
    """The square root of the step that AdaGrad would end on, for each column."""
    if statistics.featurizer.course:
        return None
    shares = statistics.label_weights / statistics.label_weights.sum()
    factors = statistics.counts.astype(np.float32)
    if statistics.share < 1:  # A column that the sample missed is rare, not absent.
        factors += np.float32(0.5 / statistics.share)
    factors *= np.float32(max(shares.prod(), 1e-4) / USUAL_VARIANCE)
    factors += np.float32(PRIOR_COUNT)
    factors *= np.float32(max(1.0, statistics.featurizer.full_values / USUAL_WIDTH))
    # Square roots, unlike powers, round alike on every processor.
    return np.reciprocal(np.sqrt(np.sqrt(factors, out=factors), out=factors), out=factors)


class SGDMerger(LinearMerger):
    """`SGDClassifier` has no accumulators to weigh its copies by, so it merges as AdaGrad."""

    def narrow(self, whole: Any, columns: np.ndarray, together: int = 1) -> Any:
        narrow = copy.copy(whole)
        narrow.n_features_in_, narrow.coef_ = len(columns), whole.coef_.take(columns, axis=1)
        return narrow

    def delta(self, start: Any, end: Any, keys: np.ndarray, block: Block, prior: Any) -> Delta:
        X, weight = block.X, block.sample_weight
        weight = np.ones(len(block.y), np.float32) if weight is None else weight
        sums = square_sums(X.indptr, X.indices, X.data, weight, X.shape[1])
        sums = np.append(sums, INTERCEPT_RATE * weight.sum(dtype=np.float64))
        # Roughly the loss's second derivative by each weight, and last by the intercept.
        curvatures = np.float32(np.prod(prior)) * sums
        delta = _as_adagrad(end, end.eta0 * curvatures).delta(_as_adagrad(start, 0))
        return {"linear": (keys, delta["linear"])}

    def apply(self, whole: Any, delta: Delta) -> None:
        keys, changes = delta["linear"]
        narrow = _as_adagrad(self.narrow(whole, keys[:-1]), FULL_ACCUMULATOR)
        merged = narrow.apply_delta({"linear": changes})
        self.set_weights(whole, keys[:-1], merged.coef_[0], merged.intercept_)

    def l2(
        self, estimator: Any, statistics: TrainingStatistics, recipe: Recipe, columns: np.ndarray
    ) -> np.ndarray:
        factors = np.ones(len(columns)) if recipe.factors is None else recipe.factors[columns]
        return _l2(estimator) * statistics.rows / np.square(factors, dtype=np.float64)

    def set_weights(
        self, estimator: Any, columns: np.ndarray, weights: np.ndarray, intercept: np.ndarray
    ) -> None:
        estimator.coef_[0, columns], estimator.intercept_[:] = weights, intercept


class SGD(Streaming):
    name = "sgd"
    space: ClassVar = {"eta0": NEAR}
    steps = ("eta0",)
    column_factors = staticmethod(preconditioner)
    scaled = frozenset({"coef_", "_standard_coef", "_average_coef"})  # Two more under averaging.
    merger = SGDMerger()

    def new(self, params: Params, course: bool) -> Any:
        estimator = quick_import("sklearn.linear_model").SGDClassifier(loss="log_loss")
        if course:
            return estimator
        penalty = "l2" if params.keys() & {"alpha", "C"} else None
        return estimator.set_params(
            learning_rate="constant", eta0=0.3, shuffle=False, penalty=penalty
        )

    def check(self, params: Params, settings: Settings) -> None:
        given = self.build(params, course=settings.features.recipe == "course").get_params()
        for name, needed in PARALLEL_NEEDS.items() if settings.train.strategy == "parallel" else ():
            if given[name] != needed:
                raise InputError(
                    f"--strategy parallel needs model.{name} to be {needed!r}, not "
                    f"{given[name]!r}. Use --strategy sequential."
                )

    def steps_under(self, params: Params) -> tuple[str, ...]:
        return self.steps if params.get("learning_rate", "constant") == "constant" else ()

    def default_space(self, settings: Settings) -> Space:
        if settings.features.recipe == "course":
            # It has scikit-learn's "optimal" rate, which follows from alpha alone.
            return {"alpha": Range(low=1e-5, high=1e-1, log=True, steps=5)}
        return super().default_space(settings)

    def learner(
        self, params: Params, settings: Settings, statistics: TrainingStatistics
    ) -> Learner:
        learner = super().learner(params, settings, statistics)
        estimator, prior = learner.estimator, learner.prior
        if 0 < _l2(estimator) * _last_rate(estimator, statistics.rows) < LEAST_FLOAT32_SHRINKAGE:
            learner.dtype = np.float64
        if not statistics.featurizer.course:
            learner.rate_decay = RATE_DECAY if estimator.learning_rate == "constant" else 1.0
            # On sparse input it barely moves its intercept, so that starts where it belongs.
            learner.allocate(len(statistics.counts), weight=1)
            estimator.intercept_[:] = np.log(max(prior[1], 1e-9) / max(prior[0], 1e-9))
        return learner

    def learn_on(self, learner: Learner, problem: Problem, statistics: TrainingStatistics) -> None:
        """The rate falls as it would over the last rows of one pass, and does not start anew.

        A few rows get the still lower rate at which the last of several epochs ended.
        """
        start, rows = problem.start, statistics.rows
        assert start is not None
        done = start.rows / (start.rows + rows)
        epochs = 1 + (start.epochs - 1) * start.dwarfs(rows) * STEP_ROWS / (STEP_ROWS + rows)
        learner.incremental.estimator.eta0 *= learner.rate_decay ** (done * epochs)
        learner.rate_decay **= 1 - done

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        return recipe.scorer(learner.estimator.coef_, learner.estimator.intercept_)

    def model_bytes(self, estimator: Any, n_columns: int, outputs: int) -> int:
        return 8 * n_columns  # Weights and the preconditioner.


def _l2(sgd: Any) -> float:
    return {"l2": 1, "elasticnet": 1 - (sgd.l1_ratio or 0)}.get(sgd.penalty, 0) * sgd.alpha


def _last_rate(sgd: Any, n_rows: int) -> float:
    """Roughly the learning rate after so many rows."""
    if sgd.learning_rate == "optimal" and sgd.alpha:
        return 1 / (sgd.alpha * n_rows + sgd.alpha**0.25)
    return sgd.eta0 / (n_rows**sgd.power_t if sgd.learning_rate == "invscaling" else 1)


def _as_adagrad(sgd: Any, accumulators: Any) -> Any:
    model = AdaGrad().new({}, False).set_params(rate=FULL_ACCUMULATOR**0.5)
    model.classes_, model.table_ = sgd.classes_, np.empty((sgd.coef_.size + 1, 2), np.float32)
    model.table_[:, 0], model.table_[:, 1] = np.append(sgd.coef_, sgd.intercept_), accumulators
    return model
