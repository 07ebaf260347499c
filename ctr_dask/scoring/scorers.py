"""What every trained model can do, and the models that work on the sparse matrix."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features.matrix import Featurizer, Matrix
from ctr_dask.features.matrix_kernels import multiply, scale_columns
from ctr_dask.features.rows import Rows


class Scorer(Protocol):
    """A trained model."""

    kind: ClassVar[str]

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        """For the rows at `index`, shape (rows, outputs): log odds, class scores or predictions."""

    def saved(self) -> dict[str, Any]:
        """JSON values and arrays, which the class's `restore` takes."""


@dataclass(frozen=True, eq=False)
class MatrixScorer:
    """A linear model, or with `pairwise` a factorization machine.

    Attributes
    ----------
    weights : float32 of shape (columns, outputs)
    intercept : float64 of shape (outputs,)
    pairwise
        The `owners`, `vectors` and `layout` of the pairwise term.
    """

    kind: ClassVar[str] = "matrix"

    featurizer: Featurizer
    weights: np.ndarray
    intercept: np.ndarray
    pairwise: dict[str, np.ndarray] | None = None

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        return np.concatenate([self.of_matrix(m) for m in self.featurizer.matrices(rows, index)])

    def of_matrix(self, matrix: Matrix) -> np.ndarray:
        if self.pairwise is None:
            return multiply(*matrix, self.weights) + self.intercept
        from ctr_dask.models.factorization.kernels import factor_margins

        arrays = {"coef": self.weights[:, 0], "intercept": self.intercept, **self.pairwise}
        return factor_margins(**matrix._asdict(), **arrays)[:, np.newaxis]

    def saved(self) -> dict[str, Any]:
        return {**vars(self), "featurizer": self.featurizer.saved()}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        scorer = cls(**{**saved, "featurizer": Featurizer.restore(saved["featurizer"])})
        # Kernels check no bounds, and the file may come from anyone.
        if scorer.weights.shape != (scorer.featurizer.n_columns, len(scorer.intercept)):
            raise ValueError("the weights do not fit the features")
        return scorer


@dataclass(frozen=True, eq=False)
class EstimatorScorer:
    """Any binary classifier, asked for its own scores. Without its `state` it cannot be saved."""

    kind: ClassVar[str] = "estimator"

    featurizer: Featurizer
    estimator: Any
    factors: np.ndarray | None
    state: dict[str, Any] | None

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        if not len(index):
            return np.empty((0, 1))
        chunks = self.featurizer.matrices(rows, index)
        return np.concatenate([self.of_matrix(matrix) for matrix in chunks])[:, np.newaxis]

    def of_matrix(self, matrix: Matrix) -> np.ndarray:
        if self.factors is not None:
            scale_columns(matrix.indices, matrix.data, self.factors)
        return log_odds(self.estimator, matrix.to_scipy(self.featurizer.n_columns))

    def saved(self) -> dict[str, Any]:
        if self.state is not None:
            featurizer = self.featurizer.saved()
            return {"featurizer": featurizer, "factors": self.factors, "state": self.state}
        raise InputError(
            f"A model file holds arrays and no code, so it cannot hold a "
            f"{type(self.estimator).__name__}. Leave `out` unset and use the predictor in "
            "memory, or train a linear classifier."
        )


def log_odds(classifier: Any, matrix: Any) -> np.ndarray:
    """A scikit-learn classifier's scores of a click."""
    if hasattr(classifier, "decision_function"):
        return np.asarray(classifier.decision_function(matrix), np.float64)
    logs = np.log(np.clip(classifier.predict_proba(matrix), 1e-15, 1), dtype=np.float64)
    return logs[:, 1] - logs[:, 0]
