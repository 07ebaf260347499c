"""What candidates are ranked by."""

import math
from collections.abc import Mapping
from typing import Any

from ctr_dask.errors import InputError
from ctr_dask.logs.schema import Task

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


def order(row: Mapping[str, Any], score: str) -> tuple[float, ...]:
    """Sorts rows of a search's table: those that finished first, then those that lasted longest."""
    lasted = -row["rows_seen"] if row["dropped"] else 0
    return row["dropped"], lasted, *(cost(row, name) for name in (score, "log_loss", "roc_auc"))
