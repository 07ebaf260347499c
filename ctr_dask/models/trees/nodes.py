"""Grown trees as plain arrays, which score without LightGBM or scikit-learn."""

import math
from typing import NamedTuple

import numpy as np

from ctr_dask.common.jit import kernel

u64 = np.uint64

MOST_DEPTH = 64
ROWS_TOGETHER = 64
# Boosting starts from this share of the linear model's departure from the overall log odds.
# Trees that must win back the rest do better than trees that only patch its errors.
LINEAR_SHARE = 0.6


class Nodes(NamedTuple):
    """The nodes of some trees.

    A row goes from a node to the one numbered `left`, or to the next after that if its `column`
    is above `threshold`. A leaf has an infinite threshold and leads to itself.

    Attributes
    ----------
    roots, depths
        Each tree's first node, and its most steps to a leaf.
    """

    roots: np.ndarray
    depths: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray

    def sums(self, table: np.ndarray) -> np.ndarray:
        """For each row of a float32 table, the sum of the values of the leaves that it reaches."""
        return _sum_leaves(table, *self)

    def check(self, width: int) -> None:
        """Raise unless every step stays within these arrays and a table of `width` columns."""
        n_trees, n_nodes = len(self.roots), len(self.left)
        kinds = ["u4", "u4", "u4", "f8", "u4", "f8"]
        shapes = [(n_trees,)] * 2 + [(n_nodes,)] * 4
        if not (
            [(array.dtype, array.shape) for array in self] == list(zip(kinds, shapes, strict=True))
            and np.all(self.roots < n_nodes)
            and np.all(self.depths <= MOST_DEPTH)
            and np.all(self.column < width)
            and np.all(self.left.astype(np.int64) + (self.threshold != np.inf) < n_nodes)
            and np.isfinite(self.value).all()
        ):
            raise ValueError("the trees are inconsistent")


def starting_margins(table: np.ndarray, click_rate: float) -> np.ndarray:
    """The log odds before any boosted tree, from the linear margins in the last column."""
    overall = math.log(click_rate / (1 - click_rate))
    return overall + LINEAR_SHARE * (table[:, -1].astype(np.float64) - overall)


@kernel
def _sum_leaves(
    table: np.ndarray,
    roots: np.ndarray,
    depths: np.ndarray,
    column: np.ndarray,
    threshold: np.ndarray,
    left: np.ndarray,
    value: np.ndarray,
) -> np.ndarray:
    # Many rows take each step together and without a branch, so that their loads overlap.
    sums, at = np.zeros(len(table)), np.empty(ROWS_TOGETHER, np.uint32)
    for first in range(0, len(table), ROWS_TOGETHER):
        rows, totals = table[first : first + ROWS_TOGETHER], sums[first : first + ROWS_TOGETHER]
        for tree in range(len(roots)):
            for i in range(u64(len(rows))):
                at[i] = roots[tree]
            for _ in range(depths[tree]):
                for i in range(u64(len(rows))):
                    node = at[i]
                    at[i] = left[node] + np.uint32(rows[i, column[node]] > threshold[node])
            for i in range(u64(len(rows))):
                totals[i] += value[at[i]]
    return sums
