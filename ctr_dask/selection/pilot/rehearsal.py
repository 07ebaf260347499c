"""Training in memory on part of a sample, and scoring the rest of it."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix

from ctr_dask.dataset.split import Splitter
from ctr_dask.errors import DivergedError
from ctr_dask.features.matrix import Featurizer, Matrix
from ctr_dask.features.matrix_kernels import count_columns, scale_columns
from ctr_dask.features.rows import Rows
from ctr_dask.features.statistics import label_weights
from ctr_dask.metrics.calibration import MarginHistogram
from ctr_dask.scoring.scorers import log_odds
from ctr_dask.settings import Settings
from ctr_dask.training.family import Params, Streaming
from ctr_dask.training.learner import Learner
from ctr_dask.training.parallel.kernels import renumber
from ctr_dask.training.recipe import Block
from ctr_dask.training.statistics import TrainingStatistics
from ctr_dask.training.weights import ColumnWeights

FOLDS = 4
HOLDING_OUT = 1 << 33  # A stream of the hash, clear of the split's and of the trees' folds.
# Held-out rows of the rarer class that tell two models apart. More folds would only cost time.
ENOUGH_OF_A_CLASS = 4000
MOST_VALUES = 10_000_000  # In the matrices of all folds.
CLASSES_A_VALUE = 4  # A value costs as much again for every so many classes.
MOST_EPOCHS, STAGES = 4, 4  # A falling rate is lowered at least `STAGES` times.
TOLERANCE = 1e-3


class Difference(NamedTuple):
    """By how much one log loss is below another, and the standard error, as shares of that one."""

    share: float
    error: float

    def clear(self, errors: float, least: float = 0.0) -> bool:
        return self.share > max(errors * self.error, least)


@dataclass(frozen=True)
class Outcome:
    """A model's weighted log loss on each held-out row, calibrated as the job will be."""

    losses: np.ndarray

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def diverged(self) -> bool:
        return not math.isfinite(self.loss)

    def gain_over(self, other: "Outcome") -> Difference:
        """Row by row, since most of the noise is common to both."""
        if self.diverged or other.diverged or not other.loss:
            return Difference(1.0 if self.loss < other.loss else -1.0, 0.0)
        gains = (other.losses - self.losses) / other.loss
        return Difference(float(gains.mean()), float(gains.std()) / math.sqrt(len(gains)))


@dataclass(frozen=True)
class Sample:
    """Shuffled training rows, in folds that are held out as the split holds out rows.

    Attributes
    ----------
    weights
        With a mean of 1, if the rows have any.
    places
        From 0 to 1: by time if the split is, and otherwise by a hash of the row or its keys.
    held_out
        For each fold that is worth scoring, the index of its rows.
    epochs
        The most that the whole log will get.
    """

    rows: Rows
    weights: np.ndarray | None
    places: np.ndarray
    held_out: list[np.ndarray]
    settings: Settings
    n_classes: int
    epochs: int

    @classmethod
    def of(cls, rows: Rows, width: int, settings: Settings, n_classes: int, epochs: int) -> Self:
        """As many of the rows, of `width` values and their lists, as there is room for."""
        weights = rows.get("weight")
        index = np.arange(len(rows)) if weights is None else np.flatnonzero(weights)
        each = max(1, n_classes // CLASSES_A_VALUE)
        costs = each * (width + rows.bag_sizes()[index].sum(axis=1))
        index = index[np.cumsum(costs) <= 1.2 * MOST_VALUES]
        rows = rows if len(index) == len(rows) else rows.take(index)
        if weights is not None:
            weights = (rows["weight"] * len(rows) / rows["weight"].sum()).astype(np.float32)
        if settings.split.by == "time":
            moments = rows.get("moment")
            moments = rows.positions if moments is None else np.nan_to_num(moments, nan=-np.inf)
            places = np.argsort(np.argsort(moments, kind="stable")) / max(len(rows), 1)
        else:
            splitter = Splitter(settings.split, settings.seed)
            places = splitter.hashes(rows.positions, rows.get("key"), HOLDING_OUT) / 2.0**64
        rarer = len(rows) - np.bincount(rows["label"], minlength=1).max()
        wanted = min(FOLDS, math.ceil(FOLDS * ENOUGH_OF_A_CLASS / max(rarer, 1)))
        folds = ((1 - places) * FOLDS).astype(int).clip(max=FOLDS - 1)
        count = 1 if settings.split.by == "time" else wanted
        held_out = [fold for n in range(count) if len(fold := np.flatnonzero(folds == n))]
        sample = cls(rows, weights, places, held_out, settings, n_classes, epochs)
        return sample.fewer_folds(each * (width + len(rows.bag) // max(len(rows), 1)))

    def fewer_folds(self, cost: int) -> Self:
        """With the folds that there is room for, if a row costs as much as so many values."""
        room = MOST_VALUES // (len(self.rows) * cost + 1)
        return replace(self, held_out=self.held_out[: max(room, 1)])

    def halved(self, index: np.ndarray) -> tuple[np.ndarray, int]:
        """The index, with the rows of one half first, and their number."""
        first = self.places[index] < np.median(self.places[index])
        return np.concatenate([index[first], index[~first]]), int(first.sum())

    @property
    def scored(self) -> np.ndarray:
        """The index of the rows that an `Outcome` is about."""
        return np.concatenate([np.empty(0, np.intp), *self.held_out])

    def rest(self, held_out: np.ndarray) -> np.ndarray:
        return np.delete(np.arange(len(self.rows)), held_out)

    def fewest_of_the_rarer(self) -> int:
        """The rows outside the commonest class, among those scored or those that a fold learns."""
        parts = self.scored, *map(self.rest, self.held_out)
        counts = (np.bincount(self.rows["label"][part], minlength=1) for part in parts)
        return min(int(each.sum() - each.max()) for each in counts)


@dataclass(frozen=True)
class _Fold:
    """Blocks to learn and rows to score, in only the columns that they use."""

    statistics: TrainingStatistics
    blocks: list[Block]
    held_out: csr_matrix

    @classmethod
    def of(
        cls, sample: Sample, held_out: np.ndarray, featurizer: Featurizer, family: Streaming
    ) -> Self:
        rows, train = sample.rows, sample.rest(held_out)
        matrix = featurizer.matrix(rows, np.concatenate([train, held_out]))
        n_columns = len(renumber(matrix.indices, featurizer.n_columns))
        weights = None if sample.weights is None else sample.weights[train]

        def cut(start: int, stop: int) -> Matrix:
            indptr = matrix.indptr[start : stop + 1]
            values = slice(indptr[0], indptr[-1])
            # SciPy would copy what it can tell is a small part of another array.
            parts = (np.frombuffer(a[values].data, a.dtype) for a in (matrix.indices, matrix.data))
            return Matrix(indptr - indptr[0], *parts)

        learned, counts = cut(0, len(train)), np.zeros(n_columns, np.int64)
        count_columns(learned.indices, counts)
        labels = label_weights(rows, train, sample.n_classes)
        statistics = TrainingStatistics(featurizer, len(train), labels, counts)
        weighed = ColumnWeights(np.zeros(n_columns, np.int64))
        if weights is not None:
            weighed.add(learned, weights)
        seen = statistics if weights is None else replace(statistics, counts=weighed.result())
        if (factors := family.column_factors(seen)) is not None:
            scale_columns(matrix.indices, matrix.data, factors)
        edges = np.linspace(0, len(train), max(1, STAGES // sample.epochs) + 1, dtype=int)
        blocks = [
            Block(
                cut(start, stop).to_scipy(n_columns),
                rows["label"][train[start:stop]],
                None if weights is None else weights[start:stop],
            )
            for start, stop in pairwise(edges)
        ]
        return cls(statistics, blocks, cut(len(train), len(rows)).to_scipy(n_columns))

    def epoch(self, learner: Learner) -> np.ndarray:
        """Learn all blocks, and give the held-out rows' log odds, or their classes' log chances."""
        for block in self.blocks:
            learner.learn(block, learner.step, len(self.blocks))
        if len(learner.prior) > 2:
            return np.log(np.maximum(learner.estimator.predict_proba(self.held_out), 1e-15))
        return log_odds(learner.estimator, self.held_out)


class Rehearsal:
    """Trains one family as the epoch loop would, with a featurizer for each fold."""

    def __init__(self, sample: Sample, featurizers: list[Featurizer], family: Streaming) -> None:
        self.sample, self.family = sample, family
        folds = zip(sample.held_out, featurizers, strict=True)
        self.folds = [_Fold.of(sample, *fold, family) for fold in folds]
        self.labels = sample.rows["label"][sample.scored]
        self.weights = None if sample.weights is None else sample.weights[sample.scored]

    def outcome(self, params: Params) -> Outcome:
        """That of the best epoch. A model that diverges has an infinite loss."""
        sample, best = self.sample, Outcome(np.full(1, np.inf))
        learners = [self.family.learner(params, sample.settings, f.statistics) for f in self.folds]
        for _ in range(min(sample.epochs, MOST_EPOCHS)):
            try:
                margins = np.concatenate(list(map(_Fold.epoch, self.folds, learners)))
            except DivergedError:
                break
            if not np.isfinite(margins).all():
                break
            now, before = self._judged(margins.astype(np.float64)), best
            best = min(before, now, key=lambda outcome: outcome.loss)
            if now.loss > before.loss * (1 - TOLERANCE):
                break
        return best

    def margins(self, params: Params) -> np.ndarray:
        """The log odds of all the sample's rows, by the first fold's model after one epoch."""
        sample, fold, held_out = self.sample, self.folds[0], self.sample.held_out[0]
        learner = self.family.learner(params, sample.settings, fold.statistics)
        margins = np.empty(len(sample.rows))
        margins[held_out] = fold.epoch(learner)
        learned = [log_odds(learner.estimator, block.X) for block in fold.blocks]
        margins[sample.rest(held_out)] = np.concatenate(learned)
        return _calibrated(margins, sample.rows["label"], sample.weights)

    def _judged(self, margins: np.ndarray) -> Outcome:
        weights = 1.0 if self.weights is None else self.weights
        if margins.ndim > 1:
            return Outcome(-weights * margins[np.arange(len(margins)), self.labels])
        if self.sample.settings.train.calibrate:
            margins = _calibrated(margins, self.labels, self.weights)
        return Outcome(weights * np.logaddexp(0, np.where(self.labels, -margins, margins)))


def _calibrated(margins: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    slope, shift = MarginHistogram.of(labels, margins, weights).fit()
    return slope * margins + shift
