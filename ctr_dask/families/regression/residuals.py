"""Learning what an exact regression leaves unexplained, by stochastic descent on hashed rows."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ctr_dask.features.rows import Rows
from ctr_dask.scoring.regression import RegressionScorer
from ctr_dask.scoring.scorers import MatrixScorer, Scorer
from ctr_dask.selection.search import fit
from ctr_dask.training.epochs import ROWS_FOR_EPOCHS
from ctr_dask.training.family import Candidate, Family, Params, Streaming, Trial
from ctr_dask.training.learner import Learner
from ctr_dask.training.problem import Problem
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.validation import validate

# The rate that suits Criteo's 52 values a row. Fewer values can each take a longer step.
USUAL_RATE, USUAL_WIDTH = 0.035, 52
# How much of the label a token explains is unknown, and a small log has few steps to find out.
RATE_MULTIPLES = (0.5, 2.0, 8.0, 32.0)
FOLDS = 7
# What stands for a hashed column's deviation: that of a token in one row of 10,000.
TOKEN_DEVIATION = 0.01


class HashedPart(Streaming):
    """The estimator of a regression family, as it learns block by block."""

    task = "regression"

    def __init__(self, exact: Family) -> None:
        self.name, self.exact = exact.name, exact

    def new(self, params: Params, course: bool) -> Any:
        return self.exact.new(params, course)

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        return recipe.scorer(learner.estimator.coef_, learner.estimator.intercept_)


def add_hashed_part(problem: Problem, trial: Trial) -> Trial:
    """The exact fit with a hashed part on top, unless that does worse on held-out rows."""
    exact = cast(RegressionScorer, trial.scorer)
    if problem.validation is None and problem.settings.train.epochs is None and _is_small(problem):
        # For want of other rows, a fold of the training rows chooses the rate and the epochs.
        rehearsed = add_hashed_part(Problem(problem.settings, *problem.train.fold(0, FOLDS)), trial)
        problem = problem.with_epochs(rehearsed.training["epochs"])
        trial = replace(trial, chosen=rehearsed.chosen)
    alone = replace(trial, training=trial.training | {"epochs": 0})
    if problem.settings.train.epochs == 0:  # An earlier fit has chosen to leave it out.
        return alone
    errors = partial(_residuals, exact)
    validation = problem.validation and replace(problem.validation, transform=errors)
    rest = replace(problem, train=replace(problem.train, transform=errors), validation=validation)
    part = fit(rest, _candidates(problem, trial.settled))
    both = replace(exact, hashed=cast(MatrixScorer, part.scorer))
    without, with_part = validate(problem, [exact, both], trial.prior)
    if without.loss is not None and without.order <= with_part.order:
        return alone
    return replace(
        trial,
        scorer=both,
        chosen={**trial.chosen, "learning_rate": part.candidate.params["learning_rate"]},
        training=part.training,
        # Their R² is that of the errors, not of the label.
        epochs=[{"epoch": each["epoch"], "rmse": each["rmse"]} for each in part.epochs],
    )


def _is_small(problem: Problem) -> bool:
    return problem.train.source.n_rows <= ROWS_FOR_EPOCHS


def _candidates(problem: Problem, candidate: Candidate[Any]) -> list[Candidate[Any]]:
    """The candidate as it applies to hashed columns, at each rate that is worth trying."""
    params, encoding = dict(candidate.params), problem.encoding
    if "alpha" in params and params.pop("standardize", True):
        params["alpha"] *= TOKEN_DEVIATION
    width = len(encoding.tokens) + len(encoding.bags) + 2 * len(encoding.numbers)
    usual = USUAL_RATE * math.sqrt(USUAL_WIDTH / width)
    multiples = RATE_MULTIPLES if _is_small(problem) and problem.validation is not None else (1.0,)
    rates = [float(f"{usual * multiple:.2g}") for multiple in multiples]
    if "learning_rate" in params:
        rates = [params["learning_rate"]]
    family = HashedPart(candidate.family)
    return [Candidate(family, params | {"learning_rate": rate}) for rate in rates]


def _residuals(exact: RegressionScorer, rows: Rows) -> Rows:
    """The rows as a `Featurizer` reads them, labelled with `exact`'s errors."""
    residuals = exact.for_hashing(rows)
    residuals.records["label"] -= exact.margins(rows, np.arange(len(rows)))[:, 0]
    return residuals
