"""What a shard learns in one round, and how that reaches the model.

A block touches few of the millions of columns. So a shard trains a narrow copy of the model, of
those columns only, and the cost of a round follows its rows rather than the model's size.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from dask_ml.wrappers import Incremental
from scipy.sparse import csr_matrix

from ctr_dask.cluster.tasks import WorkLostError
from ctr_dask.features.rows import Rows
from ctr_dask.models.online.adaptive import AdaGradClassifier
from ctr_dask.models.online.base import OnlineClassifier, check_row_weights
from ctr_dask.training.learner import MID_BLOCK, Block, Learner
from ctr_dask.training.parallel.kernels import add_keyed, put_rows, renumber, square_sums
from ctr_dask.training.recipe import Recipe

# AdaGrad's step is constant if its accumulator starts far above anything that a round adds.
FULL_ACCUMULATOR = 1e10
SGD_INTERCEPT_RATE = 0.01  # SGDClassifier's own, on sparse input.


class NarrowBlock(NamedTuple):
    """A block whose matrix has only these `columns` of the whole."""

    columns: np.ndarray
    block: Block

    @classmethod
    def of(cls, rows: Rows, index: np.ndarray, recipe: Recipe) -> "NarrowBlock":
        X, y, weights = recipe.block(rows, index)
        columns = renumber(X.indices, X.shape[1])
        X = csr_matrix((X.data, X.indices, X.indptr), shape=(len(y), len(columns)))
        return cls(columns, Block(X, y, weights))


@dataclass(frozen=True)
class Change:
    """What some shards learned in a round.

    Attributes
    ----------
    parts
        For each part of an `OnlineClassifier.delta`: the columns that its rows belong to, and
        the rows. Empty if the shards had nothing to learn from.
    probes
        One shard's `Learner.probes`, of this round alone.
    """

    parts: dict[str, tuple[np.ndarray, np.ndarray]]
    rows: int
    probes: list[list[float]]

    def merge(self, other: "Change") -> "Change":
        parts = self.parts | other.parts
        for name in self.parts.keys() & other.parts.keys():
            parts[name] = add_keyed(*self.parts[name], *other.parts[name])
        return Change(parts, self.rows + other.rows, self.probes or other.probes)


def allocate(learner: Learner, n_columns: int) -> None:
    """Give a new learner its weights, since all shards must start from the same ones."""
    if not hasattr(learner.estimator, "classes_"):
        nothing = csr_matrix((1, n_columns), dtype=np.float32)
        learner.partial_fit(Block(nothing, np.zeros(1, np.int32), np.zeros(1, np.float32)))


@dataclass
class Replica:
    """One worker's copy of the learners. `version` counts the merges that it has taken over."""

    learners: list[Learner]
    n_rounds: int
    version: int = 0

    def changes(
        self, version: int, block: NarrowBlock | None, together: int, probe: bool
    ) -> list[Change]:
        """What each learner would learn from the block of one of `together` shards."""
        self._check(version)
        if block is None:
            return [Change({}, 0, []) for _ in self.learners]
        changes = [
            _change(learner, block, self.n_rounds, together, probe) for learner in self.learners
        ]
        self._check(version)
        return changes

    def take_over(self, version: int, changes: list[Change], ends_round: bool) -> "Replica":
        """Learn merged changes, in place: a copy for each round would cost too much."""
        self._check(version)
        self.version = MID_BLOCK
        for learner, change in zip(self.learners, changes, strict=True):
            _take_over(learner, change)
            learner.step += ends_round
        self.version = version + 1
        return self

    def _check(self, version: int) -> None:
        # Dask may run a task twice, and by then the model has moved on.
        if self.version != version:
            raise WorkLostError(f"merge {version} met a model that is at merge {self.version}")


def _change(
    learner: Learner, shard: NarrowBlock, n_rounds: int, together: int, probe: bool
) -> Change:
    (columns, block), whole = shard, learner.estimator
    start = _narrow(whole, columns)
    if hasattr(start, "vectors_"):
        # Averaging leaves a frequent column's vector a share of its steps, so they grow to make
        # up for it. A rare column's accumulator is near 0, and its steps stay as they are.
        start.squares_ /= np.float32(together**2)
    # A learner that has seen no rows takes no probe.
    rows_seen = learner.rows_seen if probe else 0
    incremental = Incremental(learner.incremental.estimator)
    incremental.estimator_ = end = _with_own_weights(start)
    trained = replace(learner, incremental=incremental, rows_seen=rows_seen, probes=[])
    if trained.learn(block, learner.step, n_rounds).rows_seen == rows_seen:
        return Change({}, 0, [])
    keys = {"linear": np.append(columns, np.int32(whole.n_features_in_))}
    if hasattr(whole, "vectors_"):
        shared = np.arange(-whole.n_fields_, 0, dtype=np.int32)
        keys["vectors"] = np.append(shared, columns[start.owners_ >= 0])
    if not isinstance(whole, OnlineClassifier):
        curvatures = _curvatures(block, np.float32(np.prod(learner.prior)))
        start, end = _as_adagrad(start, 0), _as_adagrad(end, end.eta0 * curvatures)
    parts = {name: (keys[name], values) for name, values in end.delta(start).items()}
    return Change(parts, len(block.y), trained.probes)


def _take_over(learner: Learner, change: Change) -> None:
    if change.parts:
        whole, columns = learner.estimator, change.parts["linear"][0][:-1]
        delta = {name: values for name, (_, values) in change.parts.items()}
        narrow = _narrow(whole, columns)
        if isinstance(whole, OnlineClassifier):
            _widen(narrow.apply_delta(delta), whole, columns)
        else:
            merged = _as_adagrad(narrow, FULL_ACCUMULATOR).apply_delta(delta)
            whole.coef_[0, columns], whole.intercept_[:] = merged.coef_[0], merged.intercept_
    for rows_before, *sums in change.probes:
        so_far = np.add(learner.probes[-1][1:] if learner.probes else 0, sums)
        learner.probes.append([rows_before, *so_far.tolist()])
    learner.rows_seen += change.rows


def _narrow(whole: Any, columns: np.ndarray) -> Any:
    """A copy of a fitted estimator that has only these columns."""
    narrow = copy.copy(whole)
    narrow.n_features_in_ = len(columns)
    if not isinstance(whole, OnlineClassifier):
        narrow.coef_ = whole.coef_.take(columns, axis=1)
        return narrow
    narrow.table_ = whole.table_.take(np.append(columns, -1), axis=0)
    if hasattr(whole, "vectors_"):
        owners = whole.owners_.take(columns)
        rows = _vector_rows(whole, owners)
        narrow.vectors_, narrow.squares_ = whole.vectors_.take(rows, axis=0), whole.squares_[rows]
        owners[owners >= 0] = np.arange(whole.n_fields_, len(rows))
        narrow.owners_, narrow.factor_columns = owners, None
    return narrow


def _widen(narrow: Any, whole: Any, columns: np.ndarray) -> None:
    """The reverse of `_narrow`, for an `OnlineClassifier`."""
    put_rows(whole.table_, columns, narrow.table_)
    whole.table_[-1] = narrow.table_[-1]
    if hasattr(whole, "vectors_"):
        rows = _vector_rows(whole, whole.owners_.take(columns))
        put_rows(whole.vectors_, rows, narrow.vectors_)
        whole.squares_[rows] = narrow.squares_


def _vector_rows(whole: Any, owners: np.ndarray) -> np.ndarray:
    return np.append(np.arange(whole.n_fields_, dtype=np.int32), owners[owners >= 0])


def _with_own_weights(estimator: Any) -> Any:
    twin = copy.copy(estimator)
    for name in vars(twin).keys() & {"coef_", "intercept_", "table_", "vectors_", "squares_"}:
        setattr(twin, name, getattr(twin, name).copy())
    return twin


def _curvatures(block: Block, variance: np.float32) -> np.ndarray:
    """Roughly the loss's second derivative by each weight, and last by the intercept."""
    X, weight = block.X, check_row_weights(block.sample_weight, len(block.y))
    sums = square_sums(X.indptr, X.indices, X.data, weight, X.shape[1])
    return variance * np.append(sums, SGD_INTERCEPT_RATE * weight.sum(dtype=np.float64))


def _as_adagrad(sgd: Any, accumulators: Any) -> AdaGradClassifier:
    """`SGDClassifier` has no accumulators to weigh its copies by, so it merges through this."""
    model = AdaGradClassifier(rate=FULL_ACCUMULATOR**0.5)
    model.classes_, model.table_ = sgd.classes_, np.empty((sgd.coef_.size + 1, 2), np.float32)
    model.table_[:, 0], model.table_[:, 1] = np.append(sgd.coef_, sgd.intercept_), accumulators
    return model
