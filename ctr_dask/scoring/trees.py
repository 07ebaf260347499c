"""Trees as plain arrays, and the dense table that they split on. Scoring needs no LightGBM."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ctr_dask.features.rates import BAG_COLUMNS, fill_rates
from ctr_dask.features.rows import Rows
from ctr_dask.jit import kernel
from ctr_dask.scoring.scorers import MatrixScorer

u64 = np.uint64

MISSING = -1000.0  # Below every squashed number, so that one split sets missing cells apart.
MOST_DEPTH = 64
CHUNK_VALUES = 1 << 19
ROWS_TOGETHER = 64
LEAST_RATE = 1e-7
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


@dataclass(frozen=True, eq=False)
class TreeInputs:
    """Turns rows into the table that trees split on, by what some training rows showed.

    The columns are those of `fill_rates`, then the numbers, then the linear model's margin or,
    without one, the sum of the token fields' rates: trees are poor at adding up small effects.

    Attributes
    ----------
    rates
        `TokenCounts.rates`, or None for a model of the numbers alone.
    linear
        The model that boosting builds on.
    """

    n_tokens: int
    n_numbers: int
    bags: bool
    rates: np.ndarray | None
    linear: MatrixScorer | None = None

    @property
    def width(self) -> int:
        return self._first_number + self.n_numbers + 1

    @property
    def _first_number(self) -> int:
        return 0 if self.rates is None else 2 * self.n_tokens + BAG_COLUMNS * self.bags

    def table(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        """The float32 table of the rows at `index`."""
        found = rows["tokens"].shape[1], rows["numbers"].shape[1], rows.get("bag_size") is not None
        if found != (self.n_tokens, self.n_numbers, self.bags):
            raise ValueError("These rows were encoded for another model.")
        table, first = np.empty((len(index), self.width), np.float32), self._first_number
        if self.rates is not None:
            fill_rates(rows, index, self.rates, table)
        table[:, first : first + self.n_numbers] = np.fmax(rows["numbers"][index], MISSING)
        if self.linear is not None:
            table[:, -1:] = self.linear.margins(rows, index)
        else:
            table[:, -1] = table[:, : min(first, 2 * self.n_tokens) : 2].sum(axis=1, dtype=float)
        return table

    def saved(self) -> dict[str, Any]:
        return {**vars(self), "linear": self.linear and self.linear.saved()}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        linear = saved["linear"] and MatrixScorer.restore(saved["linear"])
        inputs = cls(**{**saved, "linear": linear})
        rates = inputs.rates
        if rates is not None and not (
            rates.dtype == "f4" and rates.shape[1:] == (2,) and len(rates)
        ):
            raise ValueError("the token rates are inconsistent")
        return inputs


@dataclass(frozen=True, eq=False)
class TreeScorer:
    """A tree, a forest or boosted trees.

    On a linear model, the leaves add to `starting_margins`. Otherwise they add to `click_rate`.
    """

    kind: ClassVar[str] = "trees"

    inputs: TreeInputs
    nodes: Nodes
    click_rate: float

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        margins = np.empty((len(index), 1))
        step = max(1, CHUNK_VALUES // self.inputs.width)
        for first in range(0, len(index), step):
            table = self.inputs.table(rows, index[first : first + step])
            margins[first : first + step, 0] = self.of_table(table)
        return margins

    def of_table(self, table: np.ndarray) -> np.ndarray:
        sums = self.nodes.sums(table)
        if self.inputs.linear is not None:
            return starting_margins(table, self.click_rate) + sums
        rates = np.clip(self.click_rate + sums, LEAST_RATE, 1 - LEAST_RATE)
        return np.log(rates / (1 - rates))

    def saved(self) -> dict[str, Any]:
        return {**vars(self), "inputs": self.inputs.saved(), "nodes": self.nodes._asdict()}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        inputs, nodes = TreeInputs.restore(saved["inputs"]), Nodes(**saved["nodes"])
        # Kernels check no bounds, and the file may come from anyone.
        nodes.check(inputs.width)
        if not 0 < saved["click_rate"] < 1:
            raise ValueError("the click rate is no probability")
        return cls(inputs, nodes, saved["click_rate"])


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
