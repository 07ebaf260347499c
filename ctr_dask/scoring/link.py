"""From a model's margins to its predictions."""

from dataclasses import dataclass

import numpy as np

from ctr_dask.logs.schema import Task


@dataclass(frozen=True)
class Link:
    """The task's link function, after the line that calibrates the margins."""

    task: Task
    slope: float = 1.0
    shift: float = 0.0

    def line(self, margins: np.ndarray) -> np.ndarray:
        return self.slope * margins + self.shift

    def then(self, slope: float, shift: float) -> "Link":
        """This link, with another line applied after its own."""
        return Link(self.task, slope * self.slope, slope * self.shift + shift)

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        """Click probabilities or regression values of shape (rows,), or else (rows, classes).

        Examples
        --------
        >>> Link("binary", shift=np.log(0.1))(np.zeros((1, 1))).round(4).tolist()
        [0.0909]
        """
        scores = self.line(margins)
        if self.task == "multiclass":
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            return scores / scores.sum(axis=1, keepdims=True)
        if self.task == "binary":
            return 1 / (1 + np.exp(-np.maximum(scores[:, 0], -700)))
        return scores[:, 0]
