"""Several click models as one."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ctr_dask.features.rows import Rows
from ctr_dask.scoring.scorers import MatrixScorer, Scorer
from ctr_dask.scoring.trees import TreeScorer


@dataclass(frozen=True, eq=False)
class BlendScorer:
    """The mean of its `parts`' log odds, by these `weights`."""

    kind: ClassVar[str] = "blend"

    parts: list[Scorer]
    weights: list[float]

    def margins(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        margins = np.zeros((len(index), 1))
        for part, weight in zip(self.parts, self.weights, strict=True):
            margins += weight * part.margins(rows, index)
        return margins

    def saved(self) -> dict[str, Any]:
        return {
            "parts": [[part.kind, part.saved()] for part in self.parts],
            "weights": self.weights,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        kinds: dict[str, Any] = {each.kind: each for each in (MatrixScorer, TreeScorer)}
        parts, weights = (
            [kinds[kind].restore(part) for kind, part in saved["parts"]],
            saved["weights"],
        )
        if not (0 < len(parts) == len(weights) and np.isfinite(weights).all()):
            raise ValueError("the blend is inconsistent")
        return cls(parts, weights)
