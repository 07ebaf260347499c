"""One model in training: dask-ml's `Incremental`, and how far it has come."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from dask_ml.wrappers import Incremental
from sklearn import config_context

from ctr_dask.cluster.tasks import WorkLostError
from ctr_dask.errors import InputError
from ctr_dask.metrics.sums import surprise

PROBE_ROWS = 4096
MID_BLOCK = -1
DIVERGED = 3.0  # A mean log loss this high is no run of bad luck.


class Block(NamedTuple):
    """The arguments of one `partial_fit`."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None


@dataclass
class Learner:
    """A model that learns one block after another.

    Attributes
    ----------
    prior
        The class shares of the blocks, or their mean amount: the baseline of the running loss.
    rate_decay
        If not 1, `SGDClassifier`'s constant rate is multiplied by this over each epoch.
    step
        The blocks learned so far, over all epochs.
    probes
        For each block of the first epoch: the rows learned before it, then running sums, over
        some rows of each block, of the model's loss, the baseline's loss and the rows.
    """

    incremental: Incremental
    prior: list[float]
    rate_decay: float = 1.0
    step: int = 0
    rows_seen: int = 0
    probes: list[list[float]] = field(default_factory=list)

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
            self.partial_fit(block)
            self.rows_seen += len(block.y)
        self.step = step + 1
        return self

    def partial_fit(self, block: Block) -> None:
        extra = {"classes": np.arange(len(self.prior))} if len(self.prior) > 1 else {}
        if block.sample_weight is not None:
            extra["sample_weight"] = block.sample_weight
        try:
            with config_context(assume_finite=True):  # The reader has seen to that.
                self.incremental.partial_fit(block.X, block.y, **extra)
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            name = type(self.incremental.estimator).__name__
            if "overflow" in str(error):
                raise InputError(f"{name} diverged. Lower its learning rate, eta0.") from None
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

    def saved(self) -> dict[str, Any]:
        """The progress as JSON values and arrays. The rest follows from the settings."""
        plain = np.ndarray | np.generic | int | float | str
        state = vars(self.estimator).items() if hasattr(self.incremental, "estimator_") else ()
        parameters = self.incremental.estimator.get_params(deep=False)
        learned = {k: v for k, v in state if k not in parameters and isinstance(v, plain)}
        progress = {"step": self.step, "rows_seen": self.rows_seen, "probes": self.probes}
        return {"learned": learned, **progress}

    def restore(self, saved: dict[str, Any]) -> "Learner":
        """Take over what `saved` gave. This learner must be new, from the same settings."""
        vars(self.estimator).update(saved["learned"])
        self.step, self.rows_seen, self.probes = saved["step"], saved["rows_seen"], saved["probes"]
        return self

    def _probe(self, block: Block) -> None:
        if len(self.prior) > 1 and hasattr(self.estimator, "predict_proba"):
            labels = block.y[:PROBE_ROWS]
            predicted = self.estimator.predict_proba(block.X[:PROBE_ROWS])
            given = predicted[np.arange(len(labels)), labels], np.take(self.prior, labels)
            sums = [*(surprise(p.astype(np.float64)).sum() for p in given), len(labels)]
            if self.rate_decay != 1 and sums[0] > DIVERGED * max(sums[1], sums[2], 100):
                raise InputError("SGDClassifier diverged. Lower its learning rate, model.eta0.")
            so_far = np.add(self.probes[-1][1:] if self.probes else 0, sums)
            self.probes.append([self.rows_seen, *so_far.tolist()])
