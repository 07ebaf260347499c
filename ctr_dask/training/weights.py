"""Row weights: a row that stands for many must teach what those would, and no more roughly."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.features.matrix import Featurizer, Matrix
from ctr_dask.features.rows import Rows
from ctr_dask.training.recipe import Block

HEAVIEST = 2.0  # The weight of one step, where the mean weight is 1.
MOST_GROWTH = 4  # Of a block that holds the log's heaviest rows.
PARTS = 1 << 16  # Weights are summed in whole parts, so that the order changes nothing.


def in_light_steps(block: Block) -> Block:
    """The block with each heavy row as several lighter copies, spread evenly through it.

    One step that is a thousand times as long overshoots, where a thousand steps would settle.
    """
    weights, n_rows = block.sample_weight, len(block.y)
    if weights is None or weights.max() <= HEAVIEST:
        return block
    heaviest = max(HEAVIEST, weights.sum(dtype=np.float64) / ((MOST_GROWTH - 1) * n_rows))
    copies = np.ceil(weights / heaviest).astype(np.intp)
    rows = np.repeat(np.arange(n_rows), copies)
    nth = np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
    rows = rows[np.argsort((nth + rows / n_rows) / copies[rows], kind="stable")]
    return Block(block.X[rows], block.y[rows], (weights[rows] / copies[rows]).astype(np.float32))


@dataclass(frozen=True)
class ColumnWeights:
    """A mergeable summary: for each column, the weight of the rows in which it holds a value."""

    parts: np.ndarray

    @classmethod
    def of(
        cls, chunks: Iterable[tuple[Rows, np.ndarray]], featurizer: Featurizer, scale: float
    ) -> Self:
        """Each row's weight is multiplied by `scale`."""
        summary = cls(np.zeros(featurizer.n_columns, np.int64))
        for rows, index in chunks:
            weights = scale * rows["weight"][index]
            for matrix in featurizer.matrices(rows, index):
                own, weights = np.split(weights, [len(matrix.indptr) - 1])
                summary.add(matrix, own)
        return summary

    def add(self, matrix: Matrix, weights: np.ndarray) -> None:
        _add(matrix.indptr, matrix.indices, np.rint(weights * PARTS).astype(np.int64), self.parts)

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)

    def result(self) -> np.ndarray:
        return self.parts / PARTS


@kernel
def _add(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(weights)):
        for at in range(indptr[row], indptr[row + 1]):
            sums[indices[at]] += weights[row]
