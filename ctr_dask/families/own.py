"""The user's own scikit-learn classifier, of which nothing is known but its interface."""

from contextlib import suppress
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features.matrix import Matrix
from ctr_dask.scoring.scorers import MatrixScorer, Scorer, log_odds
from ctr_dask.training.family import Params, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.recipe import Recipe
from ctr_dask.training.statistics import TrainingStatistics

SATURATED = 12.0  # Log odds that are read off a probability lose their digits beyond this.


class OwnEstimator(Streaming):
    saves = False  # Only pickle could save all of it.

    def __init__(self, estimator: Any) -> None:
        from sklearn.utils import get_tags

        self.name, self.estimator = type(estimator).__name__, estimator
        if not hasattr(estimator, "partial_fit"):
            raise InputError(f"{self.name} has no partial_fit, so it cannot learn block by block.")
        if get_tags(estimator).input_tags.positive_only:
            self.column_factors = _without_negatives

    def new(self, params: Params, course: bool) -> Any:
        from sklearn.base import clone

        return clone(self.estimator)

    def seed(self, estimator: Any, seed: int) -> Any:
        return seed if estimator.random_state is None else estimator.random_state

    def scorer(self, learner: Learner, recipe: Recipe) -> Scorer:
        """Plain arrays, which can be saved, if they score real rows as the estimator does."""
        estimator, X = learner.estimator, learner.sample
        with suppress(AttributeError, ValueError):
            arrays = _weights(estimator)
            plain = Recipe(recipe.featurizer, None, 1.0).scorer(**arrays)
            MatrixScorer.restore(plain.saved())  # Kernels check no bounds.
            ours = plain.of_matrix(Matrix(X.indptr, X.indices, X.data))[:, 0]
            theirs = log_odds(estimator, X)
            ours, theirs = np.clip([ours, theirs], -SATURATED, SATURATED)
            if np.allclose(ours, theirs, rtol=1e-3, atol=1e-4):
                return recipe.scorer(**arrays)
        return super().scorer(learner, recipe)


def _weights(estimator: Any) -> dict[str, Any]:
    from ctr_dask.models.online.base import OnlineClassifier

    if isinstance(estimator, OnlineClassifier):
        return estimator.scoring_arrays()
    return {"coef": estimator.coef_, "intercept": estimator.intercept_}


def _without_negatives(statistics: TrainingStatistics) -> np.ndarray:
    """Standardised numbers are left out. Their buckets remain."""
    factors = np.ones(statistics.featurizer.n_columns, np.float32)
    factors[: statistics.featurizer.n_numbers] = 0
    return factors
