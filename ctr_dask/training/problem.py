"""What every trainer is given, and what it gives back."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from ctr_dask.cluster.session import Session
from ctr_dask.common.lazy import quick_import
from ctr_dask.dataset.dataset import Subset
from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.features.encoding import Encoding
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.settings import Settings
from ctr_dask.training.checkpoint import Checkpoint

TRAINERS = {
    "incremental": "training.epochs",
    "parallel": "training.parallel.trainer",
    "trees": "families.trees.family",
    "amounts": "families.regression.family",
}


@dataclass(frozen=True)
class Problem:
    """Rows to learn from, and rows to choose by. Trainers never see test rows.

    Attributes
    ----------
    start
        The `Fitted.state` of an earlier model, to continue from.
    """

    settings: Settings
    train: Subset
    validation: Subset | None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    start: dict[str, Any] | None = None

    @property
    def session(self) -> Session:
        return self.train.stored.session

    @property
    def encoding(self) -> Encoding:
        return self.train.stored.encoding

    @property
    def n_classes(self) -> int:
        """0 where the label is an amount."""
        schema = self.encoding.schema
        return 0 if schema.task == "regression" else len(schema.classes)

    @property
    def link(self) -> Link:
        """The link before calibration, which only undoes the down-sampling of non-clicks."""
        return Link(self.encoding.schema.task, shift=math.log(self._nonclicks))

    def prior(self, label_weights: np.ndarray) -> list[float]:
        """The class shares, or the mean amount, of training rows with these `label_weights`."""
        if not self.n_classes:
            return [float(label_weights[1] / label_weights[0])]
        weights = label_weights.astype(np.float64)
        weights[0] /= self._nonclicks
        return (weights / weights.sum()).tolist()

    def check_labels(self, label_weights: np.ndarray) -> None:
        name = self.train.stored.log.name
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
        return self.train.selection.nonclicks * self.settings.train.logged_nonclicks


@dataclass(frozen=True)
class Fitted:
    """A trained model, not yet calibrated.

    Attributes
    ----------
    record
        Sections of metrics.json: `training`, and such as `epochs`, `learning_curve`, `search`.
    state
        What continued training needs, as JSON values and arrays, if the model can continue.
    """

    candidate: Candidate
    scorer: Scorer
    prior: list[float]
    record: dict[str, Any]
    state: dict[str, Any] | None = None


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    """Train candidates of one family, and give the one that does best on the validation rows."""
    if len(candidates) > 1 and problem.validation is None:
        raise InputError("Choosing among train.grid needs validation rows, and there are none.")
    trainer = candidates[0].family.trainer
    if trainer == "incremental" and problem.settings.train.strategy == "parallel":
        trainer = "parallel"
    return quick_import("ctr_dask." + TRAINERS[trainer]).fit(problem, candidates)


def candidates_of(settings: Settings, estimator: Any = None) -> list[Candidate]:
    """The model of the settings, at each point of `train.grid`."""
    grid, name = settings.train.grid, settings.model.name
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    name = name if estimator is None else type(estimator).__name__
    return [Candidate(name, settings.model.params | point, estimator) for point in points]
