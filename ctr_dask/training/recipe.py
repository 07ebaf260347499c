"""From encoded rows to the arguments of one `partial_fit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctr_dask.errors import DivergedError
from ctr_dask.features.calendar import Gap
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.matrix_kernels import scale_columns
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.scorers import MatrixScorer


class Block(NamedTuple):
    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Recipe:
    """Makes blocks. Learners that have the same recipe can share them.

    Attributes
    ----------
    factors
        Multiplies each column of the matrix.
    weight_scale
        Brings the mean row weight to 1, so that learning rates mean the same for any unit.
    gaps
        The hours and weekdays that the rows lack.
    """

    featurizer: Featurizer
    factors: np.ndarray | None
    weight_scale: float
    gaps: Sequence[Gap] = ()

    def block(self, rows: Rows, index: np.ndarray) -> Block:
        matrix = self.featurizer.matrix(rows, index)
        if self.factors is not None:
            scale_columns(matrix.indices, matrix.data, self.factors)
        weights = rows.get("weight")
        if weights is not None:
            weights = (weights[index] * self.weight_scale).astype(np.float32)
        return Block(matrix.to_scipy(self.featurizer.n_columns), rows["label"][index], weights)

    def scorer(self, coef: Any, intercept: Any, **pairwise: np.ndarray) -> MatrixScorer:
        """Weights that were learned from these blocks, with the factors folded in."""
        weights = np.array(np.atleast_2d(coef).T, np.float32, order="C")
        if self.factors is not None:
            weights *= self.factors[:, np.newaxis]
        for gap in self.gaps:
            gap.fill(weights)
        intercept = np.array(intercept, np.float64, ndmin=1)
        if not (np.isfinite(weights).all() and np.isfinite(intercept).all()):
            raise DivergedError("The model diverged. Lower its learning rate.")
        return MatrixScorer(self.featurizer, weights, intercept, pairwise or None)
