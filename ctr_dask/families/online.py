"""Logistic regression by AdaGrad and by FTRL, and what all our online classifiers share."""

import copy
from typing import Any, ClassVar

import numpy as np

from ctr_dask import models
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import Params, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.kernels import put_rows
from ctr_dask.training.parallel.merging import Delta, LinearMerger, Merger
from ctr_dask.training.recipe import Block, Recipe
from ctr_dask.training.statistics import TrainingStatistics

NEAR = Range(low=0.5, high=2.0, log=True, steps=3)
ABOVE = Range(low=1.0, high=4.0, log=True, steps=2)


class TableMerger(Merger):
    """For an `OnlineClassifier`, whose `table_` has a row for each column and the intercept."""

    def narrow(self, whole: Any, columns: np.ndarray, together: int = 1) -> Any:
        narrow = copy.copy(whole)
        narrow.n_features_in_ = len(columns)
        narrow.table_ = whole.table_.take(np.append(columns, -1), axis=0)
        return narrow

    def delta(self, start: Any, end: Any, keys: np.ndarray, block: Block, prior: Any) -> Delta:
        by_part = self.keys(start, keys)
        return {name: (by_part[name], values) for name, values in end.delta(start).items()}

    def apply(self, whole: Any, delta: Delta) -> None:
        columns = delta["linear"][0][:-1]
        changes = {name: values for name, (_, values) in delta.items()}
        self.widen(self.narrow(whole, columns).apply_delta(changes), whole, columns)

    def keys(self, narrow: Any, keys: np.ndarray) -> dict[str, np.ndarray]:
        return {"linear": keys}

    def widen(self, narrow: Any, whole: Any, columns: np.ndarray) -> None:
        """The reverse of `narrow`."""
        put_rows(whole.table_, columns, narrow.table_)
        whole.table_[-1] = narrow.table_[-1]


class AdaGradMerger(TableMerger, LinearMerger):
    def l2(
        self, estimator: Any, statistics: TrainingStatistics, recipe: Recipe, columns: np.ndarray
    ) -> np.ndarray:
        return estimator.alpha * statistics.counts[columns]

    def set_weights(
        self, estimator: Any, columns: np.ndarray, weights: np.ndarray, intercept: np.ndarray
    ) -> None:
        estimator.coef_[0, columns], estimator.intercept_[:] = weights, intercept


class FTRLMerger(AdaGradMerger):
    def l2(
        self, estimator: Any, statistics: TrainingStatistics, recipe: Recipe, columns: np.ndarray
    ) -> np.ndarray:
        return super().l2(estimator, statistics, recipe, columns) + estimator.l2

    def set_weights(
        self, estimator: Any, columns: np.ndarray, weights: np.ndarray, intercept: np.ndarray
    ) -> None:
        table, rate, beta = estimator.table_, estimator.rate, estimator.beta
        per_weight = (beta + np.sqrt(table[columns, 1])) / rate + estimator.l2
        table[columns, 0] = -weights * per_weight - np.sign(weights) * estimator.l1
        table[-1, 0] = -intercept[0] * (beta + np.sqrt(table[-1, 1])) / rate


class Online(Streaming):
    """A family whose estimator is an `OnlineClassifier`."""

    steps: ClassVar[tuple[str, ...]] = ("rate",)

    def check(self, params: Params, settings: Settings) -> None:
        self.build(params).check_parameters()

    def for_small_logs(self) -> Params:
        return {name: getattr(self.build({}), name) / 2 for name in self.steps}

    def by_column(self, learned: dict[str, Any]) -> list[np.ndarray]:
        return [learned["table_"]]

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        return recipe.scorer(**learner.estimator.scoring_arrays())


class AdaGrad(Online):
    name = "adagrad"
    space: ClassVar = {"rate": NEAR}
    merger = AdaGradMerger()

    def new(self, params: Params, course: bool) -> Any:
        return models.AdaGradClassifier()


class FTRL(Online):
    name = "ftrl"
    space: ClassVar = {"rate": NEAR, "l1": ABOVE}
    merger = FTRLMerger()

    def new(self, params: Params, course: bool) -> Any:
        return models.FTRLClassifier()
