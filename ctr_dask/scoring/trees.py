"""A tree model's scores, and the dense table that its trees split on."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rates import BAG_COLUMNS, fill_rates, rated_crosses
from ctr_dask.features.rows import Rows
from ctr_dask.models.trees.nodes import Nodes, starting_margins
from ctr_dask.scoring.scorers import MatrixScorer

MISSING = -1000.0  # Below every signed log, so that one split sets missing cells apart.
CHUNK_VALUES = 1 << 19
LEAST_RATE = 1e-7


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
    crossing
        Gives the crosses that have rates, if any.
    """

    n_tokens: int
    n_numbers: int
    bags: bool
    rates: np.ndarray | None
    linear: MatrixScorer | None = None
    crossing: Featurizer | None = None

    @property
    def width(self) -> int:
        return self._first_number + self.n_numbers + 1

    @property
    def _n_rated(self) -> int:
        return self.n_tokens + (len(self.crossing.crosses) if self.crossing else 0)

    @property
    def _first_number(self) -> int:
        return 0 if self.rates is None else 2 * self._n_rated + BAG_COLUMNS * self.bags

    def table(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        """The float32 table of the rows at `index`."""
        found = rows["tokens"].shape[1], rows["numbers"].shape[1], rows.get("bag_size") is not None
        if found != (self.n_tokens, self.n_numbers, self.bags):
            raise ValueError("These rows were encoded for another model.")
        table, first = np.empty((len(index), self.width), np.float32), self._first_number
        if self.rates is not None:
            fill_rates(rows, index, self.rates, table, self.crossing)
        table[:, first : first + self.n_numbers] = np.fmax(rows["numbers"][index], MISSING)
        if self.linear is not None:
            table[:, -1:] = self.linear.margins(rows, index)
        else:
            table[:, -1] = table[:, : min(first, 2 * self._n_rated) : 2].sum(axis=1, dtype=float)
        return table

    def saved(self) -> dict[str, Any]:
        crossing = self.crossing and self.crossing.saved()
        return {**vars(self), "linear": self.linear and self.linear.saved(), "crossing": crossing}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        linear = saved["linear"] and MatrixScorer.restore(saved["linear"])
        crossing = saved["crossing"] and rated_crosses(Featurizer.restore(saved["crossing"]))
        inputs = cls(**{**saved, "linear": linear, "crossing": crossing})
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
