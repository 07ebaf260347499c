"""How a candidate becomes a learner, what its blocks hold, and how it becomes a scorer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask_ml.wrappers import Incremental
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.utils import get_tags

from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.matrix_kernels import scale_columns
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.scorers import EstimatorScorer, MatrixScorer, Scorer
from ctr_dask.training.learner import Block, Learner
from ctr_dask.training.prepare import Prepared
from ctr_dask.training.problem import Problem

# The preconditioner; docs/method.md gives the reasons.
PRIOR_COUNT = 10.0
USUAL_VARIANCE, USUAL_WIDTH = 0.19, 52  # Of Criteo's label, and its values a row.
RATE_DECAY = 0.4

WEIGHTS = {"coef_", "_standard_coef", "_average_coef"}  # The last two exist under averaging.

FACTOR_MIN_COUNT = 20


@dataclass(frozen=True, eq=False)
class Recipe:
    """Makes blocks. Learners that have the same recipe can share them.

    Attributes
    ----------
    factors
        Multiplies each column of the matrix.
    weight_scale
        Brings the mean row weight to 1, so that learning rates mean the same for any unit.
    """

    featurizer: Featurizer
    factors: np.ndarray | None
    weight_scale: float

    def block(self, rows: Rows, index: np.ndarray) -> Block:
        matrix = self.featurizer.matrix(rows, index)
        if self.factors is not None:
            scale_columns(matrix.indices, matrix.data, self.factors)
        weights = rows.get("weight")
        if weights is not None:
            weights = (weights[index] * self.weight_scale).astype(np.float32)
        return Block(matrix.to_scipy(self.featurizer.n_columns), rows["label"][index], weights)

    def scorer(self, estimator: Any) -> Scorer:
        """The trained estimator as plain weights, with the factors folded in."""
        if hasattr(estimator, "scoring_arrays"):
            pairwise = estimator.scoring_arrays()
            coef, intercept = pairwise.pop("coef"), pairwise.pop("intercept")
        elif hasattr(estimator, "coef_"):
            pairwise, coef, intercept = None, estimator.coef_, estimator.intercept_
        else:
            return EstimatorScorer(self.featurizer, estimator, self.factors)
        weights = np.array(np.atleast_2d(coef).T, np.float32, order="C")
        if self.factors is not None:
            weights *= self.factors[:, np.newaxis]
        intercept = np.array(intercept, np.float64, ndmin=1)
        if not (np.isfinite(weights).all() and np.isfinite(intercept).all()):
            raise InputError(f"{type(estimator).__name__} diverged. Lower its learning rate.")
        return MatrixScorer(self.featurizer, weights, intercept, pairwise or None)


def scaling_of(candidate: Candidate, prepared: Prepared) -> str:
    """The name of the column factors that a candidate needs."""
    if candidate.numbers_only:
        return "numbers only"
    if candidate.estimator is not None:
        positive = get_tags(candidate.estimator).input_tags.positive_only
        return "no negatives" if positive else "none"
    return "precondition" if candidate.name == "sgd" and not prepared.featurizer.course else "none"


def make_recipe(scaling: str, prepared: Prepared, n_classes: int) -> Recipe:
    featurizer, labels = prepared.featurizer, prepared.label_weights
    factors = None
    if scaling != "none":
        even = featurizer.course or scaling == "no negatives"
        factors = np.ones(featurizer.n_columns, np.float32) if even else _preconditioner(prepared)
        if scaling == "numbers only":
            factors[featurizer.n_numbers :] = 0
        if scaling == "no negatives":
            factors[: featurizer.n_numbers] = 0
    total = labels.sum() if n_classes else labels[0]
    return Recipe(featurizer, factors, float(np.float32(prepared.rows / total)))


def _preconditioner(prepared: Prepared) -> np.ndarray:
    """The square root of the step that AdaGrad would end on, for each column."""
    shares = prepared.label_weights / prepared.label_weights.sum()
    factors = prepared.counts.astype(np.float32)
    factors *= np.float32(max(shares.prod(), 1e-4) / USUAL_VARIANCE)
    factors += np.float32(PRIOR_COUNT)
    factors *= np.float32(max(1.0, prepared.featurizer.width / USUAL_WIDTH))
    # Square roots, unlike powers, round alike on every processor.
    return np.reciprocal(np.sqrt(np.sqrt(factors, out=factors), out=factors), out=factors)


def make_learner(
    candidate: Candidate, problem: Problem, prepared: Prepared, recipe: Recipe
) -> Learner:
    """A learner before its first block, or where the problem's earlier model stopped."""
    featurizer, labels = prepared.featurizer, prepared.label_weights
    estimator = candidate.build(prepared.rows, featurizer.course)
    parameters = estimator.get_params()
    ours = candidate.estimator is None
    if "random_state" in parameters.keys() - candidate.params.keys():
        seeded = not ours and estimator.random_state is not None
        estimator.random_state = estimator.random_state if seeded else problem.settings.seed
    if ours and "factor_columns" in parameters:
        estimator.n_fields = featurizer.n_fields
        estimator.factor_columns = _factor_columns(prepared, problem.settings.features.factor_slots)
    prior = (labels / labels.sum()).tolist() if problem.n_classes else problem.prior(labels)
    learner = Learner(Incremental(estimator), prior)
    learner.incremental.estimator_ = clone(estimator)
    if ours and candidate.name == "sgd" and not featurizer.course:
        learner.rate_decay = RATE_DECAY if estimator.learning_rate == "constant" else 1.0
        # On sparse input SGDClassifier barely moves its intercept, so it starts where it belongs.
        nothing = csr_matrix((1, featurizer.n_columns), dtype=np.float32)
        learner.partial_fit(Block(nothing, np.zeros(1, np.int32), None))
        learner.estimator.intercept_[:] = np.log(max(prior[1], 1e-9) / max(prior[0], 1e-9))
    if problem.start is not None:
        vars(learner.estimator).update(problem.start["learned"])
        if recipe.factors is not None:
            for name in WEIGHTS & problem.start["learned"].keys():
                setattr(learner.estimator, name, problem.start["learned"][name] / recipe.factors)
    return learner


def state_of(learner: Learner, prepared: Prepared, recipe: Recipe) -> dict[str, Any]:
    """What `make_learner` and `prepare` need to continue from `learner` on other rows."""
    learned = learner.saved()["learned"]
    if recipe.factors is not None:  # The factors will have changed by then.
        learned |= {name: learned[name] * recipe.factors for name in WEIGHTS & learned.keys()}
    return {"learned": learned, **prepared.saved()}


def _factor_columns(prepared: Prepared, most: int) -> np.ndarray:
    """The columns frequent enough to learn vectors of their own, the most frequent first."""
    counts = prepared.live_counts()
    columns = np.flatnonzero(counts >= FACTOR_MIN_COUNT)
    return columns[np.argsort(-counts[columns], kind="stable")][:most]
