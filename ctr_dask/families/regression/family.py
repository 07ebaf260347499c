"""Least squares and LASSO."""

from collections.abc import Iterable
from typing import Any

from ctr_dask import models
from ctr_dask.settings import Settings
from ctr_dask.training.family import BatchFamily, Candidate, Params, Trial
from ctr_dask.training.problem import Problem


class LeastSquares(BatchFamily):
    """It has nothing to search, and LASSO chooses its strength along its own path."""

    name = "linear"
    task = "regression"
    penalised = False

    def new(self, params: Params, course: bool) -> Any:
        return models.LinearRegression()

    def check(self, params: Params, settings: Settings) -> None:
        self.build(params).check_parameters()

    def fit(self, problem: Problem, candidates: list[Candidate[Any]]) -> Iterable[Trial]:
        from ctr_dask.families.regression.exact import fit_exactly

        return fit_exactly(problem, candidates, self.penalised)


class LassoRegression(LeastSquares):
    name = "lasso"
    penalised = True

    def new(self, params: Params, course: bool) -> Any:
        return models.Lasso()
