"""Learning what an exact regression leaves unexplained, by stochastic descent on hashed rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from distributed import Future

from ctr_dask.dataset.dataset import Chunks, Subset
from ctr_dask.families.registry import Candidate
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.regression import AmountScorer
from ctr_dask.scoring.scorers import MatrixScorer
from ctr_dask.training import epochs as incremental
from ctr_dask.training.judging import validate
from ctr_dask.training.problem import Fitted, Problem

# The rate that suits Criteo's 52 values a row. Fewer values can each take a longer step.
USUAL_RATE, USUAL_WIDTH = 0.035, 52
# How much of the amount a token explains is unknown, and a small log has few steps to find out.
RATE_MULTIPLES = (0.5, 2.0, 8.0, 32.0)
REHEARSAL_FOLDS = 7
# What stands for a hashed column's deviation: that of a token in one row of 10,000.
TOKEN_DEVIATION = 0.01


@dataclass(frozen=True)
class Residuals(Subset):
    """The same rows as the block-by-block trainer needs them, labelled with `exact`'s errors."""

    exact: AmountScorer

    def where(self, **changes: Any) -> "Residuals":
        return replace(self, selection=replace(self.selection, **changes))

    def scan(self, stage: str, func: Any, *args: Any, **options: Any) -> Any:
        return super().scan(stage, _on_chunks, self.exact, func, *args, **options)

    def block(
        self, stage: str, ranges: np.ndarray, turn: int, on: str, func: Any, *args: Any
    ) -> Future:
        return super().block(stage, ranges, turn, on, _on_block, self.exact, func, *args)


def add_hashed_part(problem: Problem, fitted: Fitted) -> Fitted:
    """The exact fit with a hashed part on top, unless that does worse on held-out rows."""
    exact, candidate = cast(AmountScorer, fitted.scorer), fitted.candidate
    if problem.validation is None and problem.settings.train.epochs is None and _is_small(problem):
        problem, candidate = _rehearse(problem, fitted)
    alone = replace(fitted, record={"training": fitted.record["training"] | {"epochs": 0}})
    if problem.settings.train.epochs == 0:  # An earlier fit has chosen to leave it out.
        return alone

    train, validation = (
        rows and Residuals(rows.stored, rows.selection, exact)
        for rows in (problem.train, problem.validation)
    )
    rest = replace(problem, train=cast(Subset, train), validation=validation)
    part = incremental.fit(rest, _learners(problem, candidate))
    both = replace(exact, hashed=cast(MatrixScorer, part.scorer))
    without, with_part = validate(problem, [exact, both], fitted.prior)
    if without.loss is not None and without.order <= with_part.order:
        return alone

    params = {**candidate.params, "learning_rate": part.candidate.params["learning_rate"]}
    # Their R² is that of the errors, not of the amount.
    epochs = [{"epoch": each["epoch"], "rmse": each["rmse"]} for each in part.record["epochs"]]
    record = {"training": part.record["training"], "epochs": epochs}
    return Fitted(replace(candidate, params=params), both, fitted.prior, record)


def _rehearse(problem: Problem, fitted: Fitted) -> tuple[Problem, Candidate]:
    """Choose the rate and the epochs on a fold of the training rows, for want of others."""
    train, validation = (
        problem.train.where(folds=tuple(folds), n_folds=REHEARSAL_FOLDS)
        for folds in (range(1, REHEARSAL_FOLDS), [0])
    )
    chosen = add_hashed_part(Problem(problem.settings, train, validation), fitted)
    epochs = problem.settings.train.model_copy(
        update={"epochs": chosen.record["training"]["epochs"]}
    )
    return replace(
        problem, settings=problem.settings.model_copy(update={"train": epochs})
    ), chosen.candidate


def _is_small(problem: Problem) -> bool:
    return problem.train.stored.n_rows <= incremental.ROWS_FOR_EPOCHS


def _learners(problem: Problem, candidate: Candidate) -> list[Candidate]:
    """The candidate as it applies to hashed columns, at each rate that is worth trying."""
    params, encoding = dict(candidate.params), problem.encoding
    if "alpha" in params and params.pop("standardize", True):
        params["alpha"] *= TOKEN_DEVIATION
    width = len(encoding.tokens) + len(encoding.bags) + 2 * len(encoding.numbers)
    usual = USUAL_RATE * math.sqrt(USUAL_WIDTH / width)
    multiples = RATE_MULTIPLES if _is_small(problem) and problem.validation is not None else (1.0,)
    rates = [float(f"{usual * multiple:.2g}") for multiple in multiples]
    if "learning_rate" in params:
        rates = [params["learning_rate"]]
    return [replace(candidate, params=params | {"learning_rate": rate}) for rate in rates]


def _residuals(rows: Rows, index: np.ndarray, exact: AmountScorer) -> tuple[Rows, np.ndarray]:
    rows, index = rows.take(index), np.arange(len(index))
    squashed = exact.squashed(rows)
    squashed.records["label"] -= exact.margins(rows, index)[:, 0]
    return squashed, index


def _on_chunks(chunks: Chunks, exact: AmountScorer, func: Any, *args: Any) -> Any:
    return func((_residuals(rows, index, exact) for rows, index in chunks), *args)


def _on_block(rows: Rows, index: np.ndarray, exact: AmountScorer, func: Any, *args: Any) -> Any:
    return func(*_residuals(rows, index, exact), *args)
