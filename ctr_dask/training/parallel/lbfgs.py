"""Finishing a linear model by L-BFGS, over gradients of all training rows.

It minimises the summed log loss plus a ridge around the weights that training began from.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ctr_dask.dataset.dataset import Chunks
from ctr_dask.models.online.adaptive import FTRLClassifier
from ctr_dask.models.online.base import OnlineClassifier
from ctr_dask.scoring.scorers import MatrixScorer
from ctr_dask.training.judging import Verdict, validate
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.kernels import add_gradient
from ctr_dask.training.prepare import Prepared
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import Recipe

MOST_WEIGHTS = 1 << 19  # The rarer ones stay as they are: shards seldom disagree about them.
MOST_ITERATIONS, BLIND_ITERATIONS = 60, 20
JUDGED_EVERY = 3
RIDGE = 16.0  # A prior of deviation 0.25 on each weight, so it holds for a log of any length.


@dataclass(frozen=True)
class Finished:
    """A finished learner, its verdict, and the passes over the training rows that it took."""

    learner: Learner
    verdict: Verdict
    passes: int


@dataclass(frozen=True)
class Sums:
    """Sums in fixed point, which unlike floats do not depend on how rows are grouped."""

    values: np.ndarray

    def merge(self, other: "Sums") -> "Sums":
        return Sums(self.values + other.values)


class Objective:
    """The penalised loss of a linear model, as a function of its most frequent weights.

    Its argument is their way from `scorer`, each scaled by the root of its curvature.
    """

    def __init__(
        self, problem: Problem, prepared: Prepared, recipe: Recipe, learner: Learner, origin: Any
    ) -> None:
        self.train, self.weight_scale, self.passes = problem.train, recipe.weight_scale, 0
        self.scorer = cast(MatrixScorer, recipe.scorer(learner.estimator))
        weights, counts = self.scorer.weights[:, 0], prepared.live_counts()
        # Leaving out the zeros keeps a model as sparse as its L1 penalty made it.
        columns = np.flatnonzero(weights)
        frequent = np.argsort(-counts[columns], kind="stable")[:MOST_WEIGHTS]
        self.columns = columns = np.sort(columns[frequent])
        self.start = np.append(weights[columns], self.scorer.intercept)
        self.centre = np.append(origin.weights[columns, 0], 0.0)
        ridge = _ridge(learner.estimator, prepared, recipe, columns)
        self.ridge = np.append(ridge, 0.0)
        variance = float(np.float32(np.prod(learner.prior)))
        curvatures = variance * np.append(counts[columns], prepared.rows) + self.ridge
        self.scales = 1 / np.sqrt(curvatures)
        self.unit = 2.0 ** (52 - prepared.rows.bit_length())  # Room for a mean term of 2,000.
        # SciPy's first step has length 1. Make that about right, or its search costs passes.
        value, gradient = self._evaluate(np.zeros(len(self.start)))
        length = np.sqrt(np.square(gradient).sum()) / prepared.featurizer.width
        self.scales *= length
        self._at_start = value, gradient * length

    def scorer_at(self, way: np.ndarray) -> MatrixScorer:
        point, weights = self.start + self.scales * way, self.scorer.weights.copy()
        weights[self.columns, 0] = point[:-1]
        return replace(self.scorer, weights=weights, intercept=point[-1:])

    def __call__(self, way: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        return self._evaluate(way) if way.any() else self._at_start

    def _evaluate(self, way: np.ndarray) -> tuple[float, np.ndarray]:
        args = self.scorer_at(way), self.columns, self.weight_scale * self.unit
        sums = self.train.scan("finish", _gradient, *args).values / self.unit
        self.passes += 1
        offset = self.start + self.scales * way - self.centre
        pull = self.ridge * offset
        return sums[-1] + (pull * offset).sum() / 2, (sums[:-1] + pull) * self.scales


def finish(
    problem: Problem, prepared: Prepared, recipe: Recipe, learner: Learner, origin: Any
) -> Finished:
    """Improve a linear learner until the validation rows gain no more. It is left unchanged.

    Parameters
    ----------
    origin
        The scorer that training began from: all zeros, or an earlier model.
    """
    objective = Objective(problem, prepared, recipe, learner, origin)
    prior, settings = problem.prior(prepared.label_weights), problem.settings.train
    best, verdict = objective.scorer, validate(problem, [objective.scorer], prior)[0]
    blind, iterations, last = verdict.loss is None, 0, np.inf

    def judge(way: np.ndarray) -> float:
        nonlocal best, verdict
        scorer = objective.scorer_at(way)
        now = validate(problem, [scorer], prior)[0]
        if now.order < verdict.order:
            best, verdict = scorer, now
        return now.order[0]

    def after_iteration(way: np.ndarray) -> None:
        nonlocal iterations, last
        iterations += 1
        if not blind and iterations % JUDGED_EVERY == 0:
            before, last = last, judge(way)
            if last > before * (1 - settings.tolerance):
                raise StopIteration

    most = BLIND_ITERATIONS if blind else MOST_ITERATIONS
    options = {"maxiter": most, "maxfun": 2 * most, "ftol": 0}
    # With threads, BLAS would round its sums differently on each machine.
    with threadpool_limits(1, user_api="blas"):
        way = np.zeros(len(objective.start))
        found = minimize(
            objective, way, jac=True, method="L-BFGS-B", callback=after_iteration, options=options
        )
    if blind:
        best = objective.scorer_at(found.x)
    elif iterations % JUDGED_EVERY:
        judge(found.x)
    learner = copy.deepcopy(learner)
    _set_weights(learner.estimator, recipe, best, objective.columns)
    return Finished(learner, verdict, objective.passes)


def _gradient(chunks: Chunks, scorer: MatrixScorer, columns: np.ndarray, unit: float) -> Sums:
    sums = np.zeros(len(scorer.weights) + 2, np.int64)
    for rows, index in chunks:
        matrix, weights = scorer.featurizer.matrix(rows, index), rows.get("weight")
        weights = np.ones(len(index)) if weights is None else weights[index].astype(np.float64)
        margins = scorer.of_matrix(matrix)[:, 0]
        add_gradient(*matrix, margins, rows["label"][index], weights * unit, sums)
    return Sums(np.append(sums[columns], sums[-2:]))


def _ridge(estimator: Any, prepared: Prepared, recipe: Recipe, columns: np.ndarray) -> np.ndarray:
    """The penalty on each weight: `RIDGE`, and what the estimator's own L2 penalty adds up to."""
    if isinstance(estimator, OnlineClassifier):
        return RIDGE + estimator.alpha * prepared.counts[columns] + getattr(estimator, "l2", 0)
    share = {"l2": 1, "elasticnet": 1 - estimator.l1_ratio}.get(estimator.penalty, 0)
    factors = np.ones(len(columns)) if recipe.factors is None else recipe.factors[columns]
    return RIDGE + share * estimator.alpha * prepared.rows / np.square(factors, dtype=np.float64)


def _set_weights(estimator: Any, recipe: Recipe, scorer: MatrixScorer, columns: np.ndarray) -> None:
    """Put the weights into the estimator's own state, so that it can learn on from them."""
    weights = scorer.weights[columns, 0]
    if recipe.factors is not None:
        weights = weights / recipe.factors[columns]
    if not isinstance(estimator, FTRLClassifier):
        estimator.coef_[0, columns], estimator.intercept_[:] = weights, scorer.intercept
        return
    table, rate, beta = estimator.table_, estimator.rate, estimator.beta
    per_weight = (beta + np.sqrt(table[columns, 1])) / rate + estimator.l2
    table[columns, 0] = -weights * per_weight - np.sign(weights) * estimator.l1
    table[-1, 0] = -scorer.intercept[0] * (beta + np.sqrt(table[-1, 1])) / rate
