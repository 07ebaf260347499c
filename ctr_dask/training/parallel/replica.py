"""Each worker's copy of the models in parallel training, and what a shard learns in a round."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from ctr_dask.cluster.tasks import WorkLostError
from ctr_dask.features.rows import Rows
from ctr_dask.training.learner import MID_BLOCK, Learner
from ctr_dask.training.parallel.kernels import add_keyed, renumber
from ctr_dask.training.parallel.merging import Delta
from ctr_dask.training.recipe import Block, Recipe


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
        Empty if the shards had nothing to learn from.
    probes
        One shard's `Learner.probes`, of this round alone.
    """

    parts: Delta
    rows: int
    probes: list[list[float]]

    def merge(self, other: "Change") -> "Change":
        parts = self.parts | other.parts
        for name in self.parts.keys() & other.parts.keys():
            parts[name] = add_keyed(*self.parts[name], *other.parts[name])
        return Change(parts, self.rows + other.rows, self.probes or other.probes)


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
    (columns, block), whole, merger = shard, learner.estimator, learner.merger
    start = merger.narrow(whole, columns, together)
    # A learner that has seen no rows takes no probe.
    rows_seen = learner.rows_seen if probe else 0
    trained = learner.at(learner.step, rows_seen, [])
    trained.incremental = copy.copy(learner.incremental)
    trained.incremental.estimator_ = copy.deepcopy(start)
    if trained.learn(block, learner.step, n_rounds).rows_seen == rows_seen:
        return Change({}, 0, [])
    keys = np.append(columns, np.int32(whole.n_features_in_))
    delta = merger.delta(start, trained.estimator, keys, block, learner.prior)
    return Change(delta, len(block.y), trained.probes)


def _take_over(learner: Learner, change: Change) -> None:
    if change.parts:
        learner.merger.apply(learner.estimator, change.parts)
    for rows_before, *sums in change.probes:
        learner.add_probe(rows_before, sums)
    learner.rows_seen += change.rows
