"""How the copies of a model that shards train become one model again.

A block touches few of the millions of columns. So a shard trains a narrow copy of the model, of
those columns only, and the cost of a round follows its rows rather than the model's size.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ctr_dask.training.recipe import Block, Recipe
from ctr_dask.training.statistics import TrainingStatistics

# For each part of the model: the columns that its rows belong to, and the rows. They add up.
Delta = dict[str, tuple[np.ndarray, np.ndarray]]


class Merger(ABC):
    @abstractmethod
    def narrow(self, whole: Any, columns: np.ndarray, together: int = 1) -> Any:
        """A copy of a fitted estimator with only these columns, for one of `together` shards."""

    @abstractmethod
    def delta(self, start: Any, end: Any, keys: np.ndarray, block: Block, prior: Any) -> Delta:
        """What a narrow copy learned from `block`. `keys` are its columns, then the intercept's."""

    @abstractmethod
    def apply(self, whole: Any, delta: Delta) -> None:
        """Have the whole estimator learn a sum of deltas."""


class LinearMerger(Merger):
    """A linear model's loss is convex, so L-BFGS can make up for what merging loses."""

    @abstractmethod
    def l2(
        self, estimator: Any, statistics: TrainingStatistics, recipe: Recipe, columns: np.ndarray
    ) -> np.ndarray:
        """What the estimator's own L2 penalty on these weights adds up to, over all rows."""

    @abstractmethod
    def set_weights(
        self, estimator: Any, columns: np.ndarray, weights: np.ndarray, intercept: np.ndarray
    ) -> None:
        """Put weights into the estimator's own state, so that it can continue from them."""
