"""An exact fit of the named columns, from merged sums."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ctr_dask.common.threads import one_blas_thread
from ctr_dask.dataset.dataset import Chunks, Dataset
from ctr_dask.errors import InputError
from ctr_dask.families.regression.residuals import add_hashed_part
from ctr_dask.features.design import Design, DesignStatistics
from ctr_dask.models.least_squares import LeastSquaresSums
from ctr_dask.scoring.regression import RegressionScorer
from ctr_dask.training.family import Candidate, Trial
from ctr_dask.training.memory import FIXED_BYTES, require_memory
from ctr_dask.training.problem import Problem

# The strengths to choose among, as shares of the weakest one that zeroes every coefficient.
STRENGTHS = np.geomspace(1, 1e-5, 31)
# Beside a hashed part, which shares the strength, in deviations of the label. Useless named
# columns would otherwise ask for a penalty that wipes out the wide categories too.
STRONGEST_IF_WIDE = 1e-3
SUSPICIOUS_R2 = 0.9999


def fit_exactly(
    problem: Problem, candidates: list[Candidate[Any]], penalised: bool
) -> Iterator[Trial]:
    kinds = {candidate.numbers_only for candidate in candidates}
    known = {numbers_only: _DesignSums.of(problem, numbers_only) for numbers_only in kinds}
    for number, candidate in enumerate(candidates):
        yield _fit_one(known[candidate.numbers_only], candidate, penalised, number)


@dataclass(frozen=True)
class _DesignSums:
    """All that exact fits need of the rows. `wide` names what only a hashed part can learn."""

    problem: Problem
    design: Design
    rows: int
    wide: list[str]

    @classmethod
    def of(cls, problem: Problem, numbers_only: bool) -> "_DesignSums":
        encoding, train = problem.encoding, problem.train
        statistics = train.scan("statistics", DesignStatistics.of, encoding)
        problem.check_labels(np.array([statistics.rows]))
        design = Design.of(statistics, encoding, train.encoded.values(), dummies=not numbers_only)
        # Squares are summed, merged and decomposed: eight matrices of float64 at the most.
        require_memory(
            problem.settings,
            FIXED_BYTES + 64 * len(design.names) ** 2,
            f"An exact fit of {len(design.names):,} columns",
            "Leave columns out with columns.ignore",
        )
        wide = [name for field, name in enumerate(encoding.tokens) if field not in design.fields]
        wide += encoding.bags + ["the crosses"] * bool(problem.settings.features.crosses)
        wide = [] if numbers_only else wide
        if wide and problem.settings.train.strategy == "parallel":
            raise InputError(
                f"A regression learns from {_some(wide)} block by block, so --strategy parallel "
                "cannot be used. Leave that option out: the exact fit uses all workers anyway."
            )
        return cls(problem, design, statistics.rows, wide)

    @cached_property
    def sums(self) -> LeastSquaresSums:
        return self.scan("train", self.problem.train)

    @cached_property
    def validation_sums(self) -> LeastSquaresSums | None:
        validation = self.problem.validation
        sums = validation and self.scan("validate", validation)
        return sums if sums and sums.weight else None

    def scan(
        self, stage: str, dataset: Dataset, less: RegressionScorer | None = None
    ) -> LeastSquaresSums:
        """The sums of the design's columns and the label, less what `less` predicts."""
        names = [*self.design.names, self.problem.encoding.schema.label]
        return dataset.scan(stage, _sum, self.design, names, less)


def _sum(
    chunks: Chunks, design: Design, names: list[str], less: RegressionScorer | None
) -> LeastSquaresSums:
    def of(rows: Any, part: np.ndarray, matrix: np.ndarray) -> LeastSquaresSums:
        labels, weights = rows["label"][part], rows.get("weight")
        if less is not None:
            labels -= less.margins(rows, part)[:, 0]
        weights = None if weights is None else weights[part]
        return LeastSquaresSums.of(matrix, labels, weights, names=names)

    with one_blas_thread():
        parts = (of(rows, *part) for rows, index in chunks for part in design.matrices(rows, index))
        return reduce(LeastSquaresSums.merge, parts)


def _fit_one(known: _DesignSums, candidate: Candidate[Any], penalised: bool, number: int) -> Trial:
    problem, sums, chosen = known.problem, known.sums, {}
    model = candidate.family.build(candidate.params, known.rows)
    if penalised:
        model.standardize = candidate.params.get("standardize", True)
        if "alpha" not in candidate.params:
            model.alpha = chosen["alpha"] = _choose_strength(known, model)
    with _solving():
        w = model.fit_sums(sums).w
    shown = scorer = RegressionScorer(known.design, w, _removed(known, penalised, w))
    training = {"rows_seen": known.rows, "r2": sums.r2(w)}
    trial = Trial(candidate, known.rows, scorer, [float(sums.mean[-1])], chosen, training=training)
    if known.wide:
        trial = add_hashed_part(problem.nested(str(number)), trial)
        shown = _with_wide_held_equal(known, model, cast(RegressionScorer, trial.scorer))
    notes = [_lasso_note(model)] if penalised else []
    notes += _notes(known, shown, sums.r2(w))
    return replace(trial, coefficients=shown.coefficients(), notes=notes)


@contextmanager
def _solving() -> Iterator[None]:
    with one_blas_thread(), warnings.catch_warnings():
        # Most strengths are tried and dropped. If the chosen one has not settled, a note says so.
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _removed(known: _DesignSums, penalised: bool, w: np.ndarray) -> np.ndarray:
    """The fields that the penalty has removed, and that the hashed part must not bring back."""
    problem, n_tokens = known.problem, len(known.problem.encoding.tokens)
    removed = np.zeros(n_tokens + len(known.design.means), np.bool_)
    # A column that is useless alone may still matter in a cross.
    if penalised and not problem.settings.features.crosses:
        sources = known.design.sources(n_tokens)
        removed[np.setdiff1d(sources, sources[w[:-1] != 0])] = True
    return removed


def _with_wide_held_equal(
    known: _DesignSums, model: Any, scorer: RegressionScorer
) -> RegressionScorer:
    """The scorer, with the coefficients to report: fitted to what the wide columns leave.

    The exact fit credits a named column with the effect of any wide one that goes with it. The
    hashed part makes up for that, so the first coefficients are not how the whole model behaves.
    """
    if scorer.hashed is None:
        return scorer
    named = np.zeros_like(scorer.hidden)
    named[scorer.design.sources(len(known.problem.encoding.tokens))] = True
    wide_only = replace(scorer, w=np.zeros_like(scorer.w), hidden=named)
    sums = known.scan("coefficients", known.problem.train, wide_only)
    with _solving():
        w = model.fit_sums(sums).w
    w[-1] += known.sums.mean[-1] - sums.mean[-1]  # For the average of the wide values.
    return replace(scorer, w=w)


def _choose_strength(known: _DesignSums, model: Any) -> float:
    """The best `alpha` on the validation rows, or without any, by generalised cross-validation."""
    sums, held_out = known.sums, known.validation_sums
    strongest = sums.largest_alpha(model.standardize)
    if known.wide:
        strongest = min(strongest or math.inf, STRONGEST_IF_WIDE * sums.deviations[-1])
    # Rounded, so that the order of summing leaves no trace and the settings stay readable.
    alphas = [float(f"{alpha:.3g}") for alpha in strongest * STRENGTHS]
    if not strongest:
        return 0.0

    def loss(w: np.ndarray) -> float:
        if held_out is not None:
            return held_out.squared_error(w)
        spare = known.rows - np.count_nonzero(w[:-1]) - 1
        return sums.squared_error(w) / spare**2 if spare > 0 else math.inf

    with _solving():
        path = list(sums.lasso_path(alphas, int(model.max_iter), model.tol, model.standardize))
    return alphas[int(np.argmin([loss(w) for w, _ in path]))]


def _notes(known: _DesignSums, scorer: RegressionScorer, r2: float) -> Iterator[str]:
    if scorer.hashed is not None:
        yield (
            f"There are too many values in {_some(known.wide)} to name, so a hashed part of the "
            "model learns them. The coefficients are the other columns' trends, with those "
            "held equal."
        )
    elif known.wide:
        yield f"The model does not use {_some(known.wide)}: on held-out rows, that did not help."
    if r2 > SUSPICIOUS_R2 and known.sums.deviations[-1]:
        yield (
            f"The columns give {known.problem.encoding.schema.label!r} all but exactly. If some "
            "are known only afterwards, such as its parts or a total, list them in columns.ignore."
        )


def _lasso_note(model: Any) -> str:
    columns = "standardised columns" if model.standardize else "the columns as they are"
    note = (
        f"LASSO, with alpha = {model.alpha:g} on {columns}, keeps "
        f"{np.count_nonzero(model.coef_)} of {len(model.coef_)} named coefficients."
    )
    if model.n_iter_ >= model.max_iter:
        note += " Its solver stopped before they had settled: raise model.max_iter."
    return note


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
