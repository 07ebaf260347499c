"""Factorization machines, plain and field-aware."""

from typing import Any, ClassVar

import numpy as np

from ctr_dask import models
from ctr_dask.families.online import NEAR, AdaGrad, Online, TableMerger
from ctr_dask.features.matrix import Featurizer
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.judge import RARE_CLICKS
from ctr_dask.settings import Settings
from ctr_dask.settings.tune import Range
from ctr_dask.training.family import Params, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.memory import Extent
from ctr_dask.training.parallel.kernels import put_rows
from ctr_dask.training.problem import Problem
from ctr_dask.training.statistics import TrainingStatistics

FEWEST_ROWS = 20  # In which a column must occur to learn a vector of its own.


class FactorMerger(TableMerger):
    def narrow(self, whole: Any, columns: np.ndarray, together: int = 1) -> Any:
        narrow, owners = super().narrow(whole, columns), whole.owners_.take(columns)
        rows = _vector_rows(whole, owners)
        narrow.vectors_ = whole.vectors_.take(rows, axis=0)
        # Averaging leaves a frequent column's vector a share of its steps, so they grow to make
        # up for it. A rare column's accumulator is near 0, and its steps stay as they are.
        narrow.squares_ = whole.squares_[rows] / np.float32(together**2)
        owners[owners >= 0] = np.arange(whole.n_fields_, len(rows))
        narrow.owners_, narrow.factor_columns = owners, None
        return narrow

    def keys(self, narrow: Any, keys: np.ndarray) -> dict[str, np.ndarray]:
        shared = np.arange(-narrow.n_fields_, 0, dtype=np.int32)
        return {"linear": keys, "vectors": np.append(shared, keys[:-1][narrow.owners_ >= 0])}

    def widen(self, narrow: Any, whole: Any, columns: np.ndarray) -> None:
        super().widen(narrow, whole, columns)
        rows = _vector_rows(whole, whole.owners_.take(columns))
        put_rows(whole.vectors_, rows, narrow.vectors_)
        whole.squares_[rows] = narrow.squares_


class FM(Online):
    name = "fm"
    space: ClassVar = {
        "factor_rate": NEAR,
        "factor_alpha": Range(low=0.25, high=4.0, log=True, steps=3),
    }
    set_by_training = frozenset({"factor_columns", "n_fields", "n_lists"})
    steps = ("factor_rate", "rate")
    fixed = ("factors",)
    merger = FactorMerger()
    to_shrink = "Lower features.factor_slots or model.factors"

    def new(self, params: Params, course: bool) -> Any:
        return models.FMClassifier()

    @property
    def stand_in(self) -> Streaming:
        return AdaGrad()

    def prepare(self, estimator: Any, settings: Settings, statistics: TrainingStatistics) -> None:
        counts, most = statistics.live_counts(), settings.features.factor_slots
        columns = np.flatnonzero(counts >= FEWEST_ROWS)
        estimator.factor_columns = columns[np.argsort(-counts[columns], kind="stable")][:most]
        estimator.n_fields = statistics.featurizer.n_fields
        estimator.n_lists = statistics.featurizer.n_lists

    def learner(
        self, params: Params, settings: Settings, statistics: TrainingStatistics
    ) -> Learner:
        """Where clicks are rare, the intercept starts at their log odds.

        Or else the vectors would learn that level, and a new token would lack its part of it.
        """
        learner = super().learner(params, settings, statistics)
        if 0 < learner.prior[1] < RARE_CLICKS:
            learner.allocate(len(statistics.counts))
            learner.estimator.intercept_[:] = np.log(learner.prior[1] / learner.prior[0])
        return learner

    def learn_on(self, learner: Learner, problem: Problem, statistics: TrainingStatistics) -> None:
        """Tokens that have become frequent get vectors, from the rarest owners if none is free."""
        estimator, counts = learner.estimator, statistics.live_counts()
        field_of = np.where(estimator.owners_ >= 0, 0, -1)
        seen, fields = problem.train.on_sample("statistics", _fields, statistics.featurizer)
        frequent = (counts[seen] >= FEWEST_ROWS) & (fields < estimator.n_fields_)
        field_of[seen[frequent]] = fields[frequent]
        columns = np.flatnonzero(field_of >= 0)
        columns = columns[np.argsort(-counts[columns], kind="stable")]
        columns = columns[: problem.settings.features.factor_slots]
        estimator.reassign_vectors(columns, field_of[columns])

    def model_bytes(self, estimator: Any, n_columns: int, outputs: int) -> int:
        vectors = len(estimator.factor_columns) * self.vectors_a_column(estimator)
        return 12 * n_columns + 4 * vectors * (estimator.factors + 1)

    def most_bytes(self, params: Params, extent: Extent, settings: Settings) -> int:
        frequent = extent.n_rows * extent.n_fields // FEWEST_ROWS
        owners = extent.n_fields + min(settings.features.factor_slots, extent.n_columns, frequent)
        estimator = self.build(params)
        estimator.factor_columns = range(owners)
        estimator.n_fields, estimator.n_lists = extent.n_fields, 0
        return self.model_bytes(estimator, extent.n_columns, 1)

    def vectors_a_column(self, estimator: Any) -> int:
        return 1


class FFM(FM):
    name = "ffm"
    most_fields = 256

    def new(self, params: Params, course: bool) -> Any:
        return models.FFMClassifier()

    def vectors_a_column(self, estimator: Any) -> int:
        return estimator.n_fields + estimator.n_lists


def _vector_rows(whole: Any, owners: np.ndarray) -> np.ndarray:
    return np.append(np.arange(whole.n_fields_, dtype=np.int32), owners[owners >= 0])


def _fields(sample: Rows, featurizer: Featurizer) -> tuple[np.ndarray, np.ndarray]:
    """The columns in which these rows have values, and the field of each, or one past the last."""
    field_of = np.full(featurizer.n_columns, -1, np.int16)
    for indptr, indices, _ in featurizer.matrices(sample, np.arange(len(sample))):
        starts = np.repeat(indptr[:-1], np.diff(indptr))
        ends = np.append(0, np.cumsum(indices >= featurizer.list_ends.start))
        places = np.arange(len(indices)) - starts
        field_of[indices] = np.minimum(places, featurizer.n_fields) + ends[:-1] - ends[starts]
    columns = np.flatnonzero(field_of >= 0)
    return columns, field_of[columns]
