"""One model in training: dask-ml's `Incremental`, and how far it has come."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from ctr_dask.cluster.tasks import WorkLostError
from ctr_dask.common.lazy import quick_import
from ctr_dask.errors import DivergedError, InputError
from ctr_dask.metrics.sums import surprise
from ctr_dask.training.recipe import Block
from ctr_dask.training.weights import in_light_steps

PROBE_ROWS, SAMPLE_ROWS = 4096, 512
MID_BLOCK = -1
DIVERGED = 3.0  # A mean log loss this high is no run of bad luck.


@dataclass
class Learner:
    """A model that learns one block after another.

    Attributes
    ----------
    prior
        The class shares of the blocks, or their mean label: the baseline of the running loss.
    rate_decay
        If not 1, `SGDClassifier`'s constant rate is multiplied by this over each epoch.
    dtype
        That of the matrix which the estimator is given.
    merger
        Its family's `Merger`, in parallel training.
    sample
        Some rows of the latest block's matrix.
    step
        The blocks learned so far, over all epochs.
    probes
        For each block of the first epoch: the rows learned before it, then running sums, over
        some rows of each block, of the model's loss, the baseline's loss and the rows.
    """

    incremental: Any
    prior: list[float]
    rate_decay: float = 1.0
    dtype: type = np.float32
    merger: Any = None
    sample: Any = None
    step: int = 0
    rows_seen: int = 0
    probes: list[list[float]] = field(default_factory=list)

    @classmethod
    def of(cls, estimator: Any, prior: list[float]) -> Self:
        # Slow to import, and many commands never train.
        incremental = quick_import("dask_ml.wrappers").Incremental(estimator)
        incremental.estimator_ = quick_import("sklearn.base").clone(estimator)
        return cls(incremental, prior)

    @property
    def estimator(self) -> Any:
        return self.incremental.estimator_

    def learn(self, block: Block, step: int, n_blocks: int) -> "Learner":
        """Learn block number `step`, in place: a copy for each block would cost too much."""
        # Dask may run a task twice. It must then fail, rather than learn the same rows again.
        if self.step != step:
            raise WorkLostError(f"block {step} met a model that is at block {self.step}")
        self.step = MID_BLOCK
        if len(block.y) and (block.sample_weight is None or block.sample_weight.any()):
            if step < n_blocks and self.rows_seen:
                self._probe(block)
            if self.rate_decay != 1:
                epochs = (step + 0.5) / n_blocks
                self.estimator.eta0 = self.incremental.estimator.eta0 * self.rate_decay**epochs
            self.partial_fit(in_light_steps(block))
            self.sample = block.X[:SAMPLE_ROWS]
            self.rows_seen += len(block.y)
        self.step = step + 1
        return self

    def allocate(self, n_columns: int, weight: float = 0) -> None:
        """Have the estimator make its weights, by a row that holds nothing."""
        nothing = csr_matrix((1, n_columns), dtype=np.float32)
        if not any(name.endswith("_") for name in learned_arrays(self.estimator)):
            self.partial_fit(Block(nothing, np.zeros(1, np.int32), np.full(1, weight, np.float32)))

    def partial_fit(self, block: Block) -> None:
        from sklearn import config_context

        # Not `astype`, which would sort each row's columns and add up those that repeat.
        X = block.X
        if X.dtype != self.dtype:
            X = csr_matrix((X.data.astype(self.dtype), X.indices, X.indptr), X.shape)
        extra = {"classes": np.arange(len(self.prior))} if len(self.prior) > 1 else {}
        if block.sample_weight is not None:
            extra["sample_weight"] = block.sample_weight
        try:
            with config_context(assume_finite=True):  # The reader has seen to that.
                self.incremental.partial_fit(X, block.y, **extra)
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            name = type(self.incremental.estimator).__name__
            learned = map(np.asarray, learned_arrays(self.estimator).values())
            if any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in learned):
                raise DivergedError(f"{name} diverged. Lower its learning rate.") from None
            raise InputError(f"{name} cannot train: {error}") from error

    def running_loss(self, at: int = -1) -> dict[str, float]:
        """The mean loss so far on rows that the model had not yet learned, and the baseline's."""
        if not self.probes:
            return {}
        _, loss, baseline, rows = self.probes[at]
        return {"log_loss": loss / rows, "baseline": baseline / rows}

    def curve(self) -> list[dict[str, float]]:
        kept = np.unique(
            np.linspace(0, len(self.probes) - 1, min(len(self.probes), 200), dtype=int)
        )
        return [{"rows": self.probes[at][0], **self.running_loss(at)} for at in kept]

    def progress(self) -> dict[str, Any]:
        """The arguments of `at`."""
        return {"step": self.step, "rows_seen": self.rows_seen, "probes": self.probes}

    def at(self, step: int, rows_seen: int, probes: list[list[float]]) -> Self:
        return replace(self, step=step, rows_seen=rows_seen, probes=probes)

    def add_probe(self, rows_before: float, sums: list[float]) -> None:
        so_far = np.add(self.probes[-1][1:] if self.probes else 0, sums)
        self.probes.append([rows_before, *so_far.tolist()])

    def _probe(self, block: Block) -> None:
        if len(self.prior) > 1 and hasattr(self.estimator, "predict_proba"):
            labels = block.y[:PROBE_ROWS]
            predicted = self.estimator.predict_proba(block.X[:PROBE_ROWS])
            given = predicted[np.arange(len(labels)), labels], np.take(self.prior, labels)
            sums = [*(surprise(p.astype(np.float64)).sum() for p in given), len(labels)]
            if self.rate_decay != 1 and sums[0] > DIVERGED * max(sums[1], sums[2], 100):
                raise DivergedError("SGDClassifier diverged. Lower its learning rate, model.eta0.")
            self.add_probe(self.rows_seen, sums)


def learned_arrays(estimator: Any) -> dict[str, Any]:
    """An estimator's arrays, numbers and texts, apart from its parameters."""
    plain, parameters = (
        np.ndarray | np.generic | int | float | str,
        estimator.get_params(deep=False),
    )
    state = vars(estimator).items()
    return {k: v for k, v in state if k not in parameters and isinstance(v, plain)}
