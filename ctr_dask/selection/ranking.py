"""What candidates are ranked by."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ctr_dask.errors import InputError
from ctr_dask.logs.schema import Task
from ctr_dask.training.family import Trial

_OF_CLASSES = ("accuracy", "precision_weighted", "recall_weighted", "f1_weighted")
# The first of each task is its default.
SCORES = {
    "binary": ("log_loss", "roc_auc", "pr_auc", "precision", "recall", "f1", *_OF_CLASSES),
    "multiclass": ("log_loss", *_OF_CLASSES),
    "regression": ("rmse", "mae", "r2"),
}
LOSSES = ("log_loss", "rmse", "mae")


def score_for(task: Task, chosen: str | None) -> str:
    """The name of the score to rank by."""
    if chosen and chosen not in SCORES[task]:
        raise InputError(
            f"tune.score: a {task} model has no {chosen}. Choose from: {', '.join(SCORES[task])}."
        )
    return chosen or SCORES[task][0]


def cost(scores: Mapping[str, Any], name: str) -> float:
    """A score turned so that less is better. One that is undefined is the worst."""
    if (value := scores.get(name)) is None:
        return math.inf
    return value if name in LOSSES else -value


def figures(trial: Trial) -> dict[str, Any]:
    """The trial's scores, for a table of candidates."""
    return (trial.validation.scores() if trial.validation else {}) | trial.scores


def order(trial: Trial, score: str) -> tuple[float, ...]:
    """Sorts the best first: those that finished, then those that lasted longest."""
    dropped, scores = trial.dropped, figures(trial)
    lasted = -trial.rows_seen if dropped else 0
    return dropped, lasted, *(cost(scores, name) for name in (score, "log_loss", "roc_auc"))


def table(trials: Sequence[Trial], score: str) -> list[dict[str, Any]]:
    """A row for each trial, the best first."""
    return [
        {"rank": rank, "model": trial.candidate.name, "params": dict(trial.candidate.params)}
        | figures(trial)
        | {"rows_seen": trial.rows_seen, "dropped": trial.dropped}
        | ({"diverged": True} if trial.diverged else {})
        for rank, trial in enumerate(sorted(trials, key=lambda t: order(t, score)), start=1)
    ]
