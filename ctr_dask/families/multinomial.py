"""Logistic regression for a label of several classes."""

from typing import Any, ClassVar

from ctr_dask import models
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import Params, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.recipe import Recipe

# These belong together: under a decay schedule, epsilon is the lowest rate.
DEFAULTS = {"learning_rate_type": "adagrad", "general_learning_rate": 0.04, "epsilon": 1.0}


class Multinomial(Streaming):
    name = "multinomial"
    task = "multiclass"
    space: ClassVar = {"general_learning_rate": Range(low=0.25, high=4.0, log=True, steps=5)}
    steps = ("general_learning_rate",)
    set_by_training = frozenset({"class_label"})

    def new(self, params: Params, course: bool) -> Any:
        defaults = DEFAULTS if self.steps_under(params) else {}
        return models.OnlineMultiLogisticRegression().set_params(**defaults)

    def steps_under(self, params: Params) -> tuple[str, ...]:
        adagrad = str(params.get("learning_rate_type", "adagrad")).lower() == "adagrad"
        return self.steps if adagrad else ()

    def check(self, params: Params, settings: Settings) -> None:
        super().check(params, settings)
        self.build(params).check_parameters()

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        return recipe.scorer(learner.estimator.coef_, learner.estimator.intercept_)
