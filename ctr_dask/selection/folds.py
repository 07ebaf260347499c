"""Cross-validation over the training and validation rows. Test rows take no part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.split import TRAIN, VALIDATION
from ctr_dask.errors import InputError
from ctr_dask.selection.ranking import SCORES
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.family import Trial
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for, summarise

ALSO_AVERAGED = ("relative_log_loss", "calibration_ratio", "calibration_error")


def folds_of(problem: Problem, n_folds: int) -> Iterator[tuple[Problem, Dataset]]:
    """For each fold: the problem without it, and its rows.

    The other folds' training rows train, and their validation rows stop and calibrate.
    """
    for fold in range(n_folds):
        problem.session.say(f"Fold {fold + 1} of {n_folds}.")
        train, scored = problem.train.fold(fold, n_folds)
        validation = problem.validation and problem.validation.fold(fold, n_folds)[0]
        rest = replace(problem, train=train, validation=validation, checkpoint=Checkpoint())
        yield rest, scored.parts(TRAIN, VALIDATION).downsampled(1)


def measure(problem: Problem, trial: Trial, scored: Dataset) -> dict[str, Any]:
    """The metrics on `scored` of a model calibrated on the problem's validation rows."""
    link, judge = trial.link(problem), judge_for(problem, trial.prior)
    result = judge.result(summarise({"scored": scored}, trial.model, link, judge)["scored"]["all"])
    if not result["rows"]:
        raise InputError(
            f"{scored.source.log.name} leaves no rows to score a model on. "
            "Use more rows, or fewer tune.folds."
        )
    return {
        name: result.get(name) for name in (*SCORES[link.task], *ALSO_AVERAGED) if name in result
    }


def spread(folds: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """By metric: its value in the `folds`, their `mean`, and their sample deviation, `std`.

    Examples
    --------
    >>> spread([{"mae": 1.0}, {"mae": 2.0}, {"mae": 3.0}])
    {'mae': {'mean': 2.0, 'std': 1.0, 'folds': [1.0, 2.0, 3.0]}}
    """
    return {name: _spread_of([fold[name] for fold in folds]) for name in folds[0]}


def _spread_of(values: list[Any]) -> dict[str, Any]:
    if None in values:  # Such as the AUC of a fold without clicks.
        return {"mean": None, "std": None, "folds": values}
    return {"mean": fmean(values), "std": stdev(values), "folds": values}
