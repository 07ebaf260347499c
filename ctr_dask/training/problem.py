"""What every model is trained on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ctr_dask.cluster.session import Session
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.matrix import Featurizer
from ctr_dask.scoring.link import Link
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class State:
    """What a streaming model needs to continue from other rows.

    Attributes
    ----------
    learned
        The estimator's `Streaming.state`, as it would be on unscaled columns.
    counts, rows
        How often each column has held a value, and the rows, in all of the model's trainings.
    prior
        The share of each class in them.
    epochs
        How many the first training found best.
    """

    learned: dict[str, Any]
    featurizer: Featurizer
    counts: np.ndarray
    rows: int
    epochs: int = 1
    prior: list[float] = field(default_factory=list)

    def dwarfs(self, n_rows: int) -> bool:
        """Whether so many new rows are next to nothing beside those that were learned."""
        return 20 * n_rows < self.rows


@dataclass(frozen=True)
class Problem:
    """Rows to learn from, rows to choose by, and perhaps an earlier model to `start` from.

    It holds no test rows, so nothing that trains or chooses can see them.
    """

    settings: Settings
    train: Dataset
    validation: Dataset | None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    start: State | None = None

    @property
    def session(self) -> Session:
        return self.train.encoded.session

    @property
    def encoding(self) -> Encoding:
        return self.train.source.encoding

    @property
    def n_classes(self) -> int:
        """0 for regression."""
        schema = self.encoding.schema
        return 0 if schema.task == "regression" else len(schema.classes)

    @property
    def link(self) -> Link:
        """The link before calibration, which only undoes the down-sampling of non-clicks."""
        return Link(self.encoding.schema.task, shift=math.log(self._nonclicks))

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        """With these values by dotted name. A checkpoint then resumes only with the same."""
        settings = load_settings(self.settings, values)
        job = self.checkpoint.job | {"settings": settings.portable()}
        return replace(self, settings=settings, checkpoint=replace(self.checkpoint, job=job))

    def with_epochs(self, epochs: int | None) -> Self:
        train = self.settings.train.model_copy(update={"epochs": epochs})
        return replace(self, settings=self.settings.model_copy(update={"train": train}))

    def nested(self, name: str) -> Self:
        """The same problem, for a training that is part of this one."""
        return replace(self, checkpoint=self.checkpoint.named(f"{self.checkpoint.name}-{name}"))

    def prior(self, label_weights: np.ndarray) -> list[float]:
        """The class shares, or the mean label, of training rows with these `label_weights`."""
        if not self.n_classes:
            return [float(label_weights[1] / label_weights[0])]
        weights = label_weights.astype(np.float64)
        weights[0] /= self._nonclicks
        return (weights / weights.sum()).tolist()

    def with_earlier(self, label_weights: np.ndarray, n_rows: int) -> np.ndarray:
        """The `label_weights` of `n_rows`, in the shares of all that the model will have learned.

        A short log's own shares are noise, and may lack a class.
        """
        if self.start is None:
            return label_weights
        earlier, total = np.array(self.start.prior), label_weights.sum()
        earlier[0] *= self._nonclicks
        own = n_rows / (n_rows + self.start.rows)
        return own * label_weights + (1 - own) * total * earlier / earlier.sum()

    def check_labels(self, label_weights: np.ndarray) -> None:
        name = self.train.source.log.name
        if not label_weights.any():
            raise InputError(f"{name}: no training row has any weight. Check the split.")
        if self.n_classes and np.count_nonzero(label_weights) < 2 and self.start is None:
            schema = self.encoding.schema
            raise InputError(
                f"{name}: {schema.label!r} is {schema.classes[label_weights.argmax()]!r} in every "
                "training row, so there is nothing to learn. Check --label, or use more rows."
            )

    @property
    def _nonclicks(self) -> float:
        return self.train.nonclicks * self.settings.train.logged_nonclicks
