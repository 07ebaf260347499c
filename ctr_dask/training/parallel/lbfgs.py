"""Refining a linear model by L-BFGS, over gradients of all training rows.

It minimises the summed log loss plus a ridge around the weights that training began from.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from ctr_dask.common.threads import one_blas_thread
from ctr_dask.dataset.dataset import Chunks
from ctr_dask.scoring.scorers import MatrixScorer
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.kernels import add_gradient
from ctr_dask.training.parallel.merging import LinearMerger
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.statistics import TrainingStatistics
from ctr_dask.training.validation import Validation, validate

MOST_WEIGHTS = 1 << 19  # The rarer ones stay as they are: shards seldom disagree about them.
MOST_ITERATIONS, BLIND_ITERATIONS = 60, 20
JUDGED_EVERY = 3
RIDGE = 16.0  # A prior of deviation 0.25 on each weight, so it holds for a log of any length.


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
        self,
        problem: Problem,
        statistics: TrainingStatistics,
        weight_scale: float,
        origin: MatrixScorer,
        scorer: MatrixScorer,
        l2: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.train, self.weight_scale, self.scorer = problem.train, weight_scale, scorer
        self.passes, labels = 0, statistics.label_weights
        weights, counts = self.scorer.weights[:, 0], statistics.live_counts()
        # Leaving out the zeros keeps a model as sparse as its L1 penalty made it.
        columns = np.flatnonzero(weights)
        frequent = np.argsort(-counts[columns], kind="stable")[:MOST_WEIGHTS]
        self.columns = columns = np.sort(columns[frequent])
        self.start = np.append(weights[columns], self.scorer.intercept)
        self.centre = np.append(origin.weights[columns, 0], 0.0)
        self.ridge = np.append(RIDGE + l2(columns), 0.0)
        variance = float(np.float32(np.prod(labels / labels.sum())))
        curvatures = variance * np.append(counts[columns], statistics.rows) + self.ridge
        self.scales = 1 / np.sqrt(curvatures)
        self.unit = 2.0 ** (52 - statistics.rows.bit_length())  # Room for a mean term of 2,000.
        # SciPy's first step has length 1. Make that about right, or its search costs passes.
        value, gradient = self._evaluate(np.zeros(len(self.start)))
        length = np.sqrt(np.square(gradient).sum()) / statistics.featurizer.width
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
        sums = self.train.scan("L-BFGS", _gradient, *args).values / self.unit
        self.passes += 1
        offset = self.start + self.scales * way - self.centre
        pull = self.ridge * offset
        return sums[-1] + (pull * offset).sum() / 2, (sums[:-1] + pull) * self.scales


def minimise(
    problem: Problem,
    statistics: TrainingStatistics,
    recipe: Recipe,
    merger: LinearMerger,
    learner: Learner,
    origin: MatrixScorer,
    start: MatrixScorer,
) -> tuple[Learner, Validation, int]:
    """A better copy of a linear learner, how it does, and the passes over the rows that it took.

    `start` is the learner's scorer, and `origin` the one that training began from.
    """
    l2 = partial(merger.l2, learner.estimator, statistics, recipe)
    objective = Objective(problem, statistics, recipe.weight_scale, origin, start, l2)
    prior, settings = problem.prior(statistics.label_weights), problem.settings.train
    best, scored = objective.scorer, validate(problem, [objective.scorer], prior)[0]
    blind, iterations, last = scored.loss is None, 0, np.inf

    def judge(way: np.ndarray) -> float:
        nonlocal best, scored
        scorer = objective.scorer_at(way)
        now = validate(problem, [scorer], prior)[0]
        if now.order < scored.order:
            best, scored = scorer, now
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
    with one_blas_thread():
        way = np.zeros(len(objective.start))
        found = minimize(
            objective, way, jac=True, method="L-BFGS-B", callback=after_iteration, options=options
        )
    if blind:
        best = objective.scorer_at(found.x)
    elif iterations % JUDGED_EVERY:
        judge(found.x)
    learner = copy.deepcopy(learner)
    columns = objective.columns
    weights = best.weights[columns, 0] / (1 if recipe.factors is None else recipe.factors[columns])
    merger.set_weights(learner.estimator, columns, weights, best.intercept)
    return learner, scored, objective.passes


def _gradient(chunks: Chunks, scorer: MatrixScorer, columns: np.ndarray, unit: float) -> Sums:
    sums = np.zeros(len(scorer.weights) + 2, np.int64)
    for rows, index in chunks:
        matrix, weights = scorer.featurizer.matrix(rows, index), rows.get("weight")
        weights = np.ones(len(index)) if weights is None else weights[index].astype(np.float64)
        margins = scorer.of_matrix(matrix)[:, 0]
        add_gradient(*matrix, margins, rows["label"][index], weights * unit, sums)
    return Sums(np.append(sums[columns], sums[-2:]))
