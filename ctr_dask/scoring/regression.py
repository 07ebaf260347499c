"""A linear model for regression: named columns, and a hashed correction for wide categories."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ctr_dask.common.jit import kernel
from ctr_dask.features.design import Design
from ctr_dask.features.hashing import signed_log
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.scorers import MatrixScorer


@kernel
def _signed_logs(numbers: np.ndarray, logs: np.ndarray) -> None:
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            logs[i, j] = signed_log(numbers[i, j])


@dataclass(frozen=True, eq=False)
class RegressionScorer:
    """Predicts the design's columns times `w`, plus what `hashed` adds.

    Attributes
    ----------
    w
        A coefficient for each of `design.names`, then the intercept.
    hidden
        For each field, tokens first, whether `hashed` is kept from seeing it.
    """

    kind: ClassVar[str] = "amounts"

    design: Design
    w: np.ndarray
    hidden: np.ndarray
    hashed: MatrixScorer | None = None

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        # Not the @ operator, whose threads would compete with Dask's.
        parts = [np.einsum("ij,j->i", X, self.w[:-1]) for _, X in self.design.matrices(rows, index)]
        predictions = np.concatenate(parts)[:, np.newaxis] + self.w[-1]
        if self.hashed is not None:
            predictions += self.hashed.margins(
                self.for_hashing(rows.take(index)), np.arange(len(index))
            )
        return predictions

    def for_hashing(self, rows: Rows) -> Rows:
        """A copy of raw rows as a `Featurizer` reads them, with the hidden fields made constant."""
        raw = rows.records.dtype
        kinds = {name: raw[name] for name in raw.names or ()}
        kinds["numbers"] = np.dtype(("f4", raw["numbers"].shape))
        records = np.empty(len(rows), list(kinds.items()))
        for name in kinds.keys() - {"numbers"}:
            records[name] = rows[name]
        _signed_logs(rows["numbers"], records["numbers"])
        tokens, numbers = np.split(self.hidden, raw["tokens"].shape)
        records["tokens"][:, tokens], records["numbers"][:, numbers] = 0, np.nan
        return replace(rows, records=records)

    def coefficients(self) -> dict[str, float]:
        """`w` by name, in the log's own units. What `hashed` adds is not in it."""
        names = ["(intercept)", *self.design.names]
        return dict(zip(names, np.roll(self.w, 1).tolist(), strict=True))

    def saved(self) -> dict[str, Any]:
        hashed = self.hashed and self.hashed.saved()
        return {**vars(self), "design": vars(self.design), "hashed": hashed}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        design = Design.restore(saved["design"])
        if saved["w"].shape != (len(design.names) + 1,):
            raise ValueError("the coefficients do not fit the columns")
        hashed = saved["hashed"] and MatrixScorer.restore(saved["hashed"])
        return cls(design, saved["w"], saved["hidden"], hashed)
