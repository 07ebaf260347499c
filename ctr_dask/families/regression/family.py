"""The trainer of `linear` and `lasso`: an exact fit of the named columns, from merged sums."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ctr_dask.dataset.dataset import Chunks, Subset
from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.features.design import Design, Survey
from ctr_dask.models.least_squares import LeastSquaresSums
from ctr_dask.models.least_squares.threads import one_blas_thread
from ctr_dask.scoring.regression import AmountScorer
from ctr_dask.training.judging import search_table, validate
from ctr_dask.training.problem import Fitted, Problem

# The strengths to choose among, as shares of the weakest one that zeroes every coefficient.
STRENGTHS = np.geomspace(1, 1e-5, 31)
# Beside a hashed part, which shares the strength, in deviations of the amount. Useless named
# columns would otherwise ask for a penalty that wipes out the wide categories too.
STRONGEST_IF_WIDE = 1e-3
SUSPICIOUS_R2 = 0.9999


def fit(problem: Problem, candidates: list[Candidate]) -> Fitted:
    if problem.start is not None:
        raise InputError(
            f"A {candidates[0].name} model cannot learn on from an earlier one. Train afresh, on "
            "the old and the new rows together."
        )
    plain = {c.numbers_only for c in candidates}
    evidence = {numbers_only: _Evidence.of(problem, numbers_only) for numbers_only in plain}
    fitted = [_fit_one(evidence[c.numbers_only], c, n) for n, c in enumerate(candidates)]
    if len(fitted) == 1:
        return fitted[0]

    verdicts = validate(problem, [each.scorer for each in fitted], fitted[0].prior)
    ranked = sorted(range(len(fitted)), key=lambda number: verdicts[number].order)
    search = search_table(
        [
            (candidates[n], verdicts[n].scores(), fitted[n].record["training"]["rows_seen"])
            for n in ranked
        ]
    )
    winner = fitted[ranked[0]]
    return replace(winner, record=winner.record | {"search": search})


@dataclass(frozen=True)
class _Evidence:
    """All that exact fits need of the rows. `wide` names what only a hashed part can learn."""

    problem: Problem
    design: Design
    rows: int
    wide: list[str]

    @classmethod
    def of(cls, problem: Problem, numbers_only: bool) -> "_Evidence":
        encoding, train = problem.encoding, problem.train
        survey = train.scan("statistics", Survey.of, encoding)
        problem.check_labels(np.array([survey.rows]))
        design = Design.of(survey, encoding, train.stored.values(), dummies=not numbers_only)
        wide = [name for field, name in enumerate(encoding.tokens) if field not in design.fields]
        wide += encoding.bags + ["the crosses"] * bool(problem.settings.features.crosses)
        wide = [] if numbers_only else wide
        if wide and problem.settings.train.strategy == "parallel":
            raise InputError(
                f"An amount is learned from {_some(wide)} block by block, so --strategy parallel "
                "cannot be used. Leave that option out: the exact fit uses all workers anyway."
            )
        return cls(problem, design, survey.rows, wide)

    @cached_property
    def sums(self) -> LeastSquaresSums:
        return self.scan("train", self.problem.train)

    @cached_property
    def validation_sums(self) -> LeastSquaresSums | None:
        validation = self.problem.validation
        sums = validation and self.scan("validate", validation)
        return sums if sums and sums.weight else None

    def scan(
        self, stage: str, subset: Subset, less: AmountScorer | None = None
    ) -> LeastSquaresSums:
        """The sums of the design's columns and the amount, less what `less` predicts."""
        names = [*self.design.names, self.problem.encoding.schema.label]
        return subset.scan(stage, _sum, self.design, names, less)


def _sum(
    chunks: Chunks, design: Design, names: list[str], less: AmountScorer | None
) -> LeastSquaresSums:
    def of(rows: Any, part: np.ndarray, matrix: np.ndarray) -> LeastSquaresSums:
        amounts, weights = rows["label"][part], rows.get("weight")
        if less is not None:
            amounts -= less.margins(rows, part)[:, 0]
        weights = None if weights is None else weights[part]
        return LeastSquaresSums.of(matrix, amounts, weights, names=names)

    with one_blas_thread():
        parts = (of(rows, *part) for rows, index in chunks for part in design.matrices(rows, index))
        return reduce(LeastSquaresSums.merge, parts)


def _fit_one(evidence: _Evidence, candidate: Candidate, number: int) -> Fitted:
    problem, sums = evidence.problem, evidence.sums
    model = candidate.build(evidence.rows)
    if candidate.name == "lasso":
        model.standardize = candidate.params.get("standardize", True)
        if "alpha" not in candidate.params:
            model.alpha = _choose_strength(evidence, model)
            candidate = replace(candidate, params={**candidate.params, "alpha": model.alpha})
    with _solving():
        w = model.fit_sums(sums).w
    scorer = AmountScorer(evidence.design, w, _removed(evidence, candidate, w))
    record: dict[str, Any] = {"training": {"rows_seen": evidence.rows, "r2": sums.r2(w)}}
    fitted, shown = Fitted(candidate, scorer, [float(sums.mean[-1])], record), scorer
    if evidence.wide:
        from ctr_dask.families.regression.residuals import (
            add_hashed_part,  # It loads dask-ml, which is slow.
        )

        checkpoint = problem.checkpoint.named(f"{problem.checkpoint.name}-{number}")
        fitted = add_hashed_part(replace(problem, checkpoint=checkpoint), fitted)
        shown = _with_wide_held_equal(evidence, model, cast(AmountScorer, fitted.scorer))
    named = [{"name": name, "coefficient": c} for name, c in shown.coefficients().items()]
    notes = list(_notes(evidence, model, scorer=shown, r2=sums.r2(w)))
    return replace(
        fitted, record=fitted.record | {"learned": {"coefficients": named}, "notes": notes}
    )


@contextmanager
def _solving() -> Iterator[None]:
    with one_blas_thread(), warnings.catch_warnings():
        # Most strengths are tried and dropped. If the chosen one has not settled, a note says so.
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _removed(evidence: _Evidence, candidate: Candidate, w: np.ndarray) -> np.ndarray:
    """The fields that the penalty has removed, and that the hashed part must not bring back."""
    problem, n_tokens = evidence.problem, len(evidence.problem.encoding.tokens)
    removed = np.zeros(n_tokens + len(evidence.design.means), np.bool_)
    # A column that is useless alone may still matter in a cross.
    if candidate.name == "lasso" and not problem.settings.features.crosses:
        sources = evidence.design.sources(n_tokens)
        removed[np.setdiff1d(sources, sources[w[:-1] != 0])] = True
    return removed


def _with_wide_held_equal(evidence: _Evidence, model: Any, scorer: AmountScorer) -> AmountScorer:
    """The scorer, with the coefficients to report: fitted to what the wide columns leave.

    The exact fit credits a named column with the effect of any wide one that goes with it. The
    hashed part makes up for that, so the first coefficients are not how the whole model behaves.
    """
    if scorer.hashed is None:
        return scorer
    named = np.zeros_like(scorer.hidden)
    named[scorer.design.sources(len(evidence.problem.encoding.tokens))] = True
    wide_only = replace(scorer, w=np.zeros_like(scorer.w), hidden=named)
    sums = evidence.scan("coefficients", evidence.problem.train, wide_only)
    with _solving():
        w = model.fit_sums(sums).w
    w[-1] += evidence.sums.mean[-1] - sums.mean[-1]  # For the average of the wide values.
    return replace(scorer, w=w)


def _choose_strength(evidence: _Evidence, model: Any) -> float:
    """The best `alpha` on the validation rows, or without any, by generalised cross-validation."""
    sums, held_out = evidence.sums, evidence.validation_sums
    strongest = sums.largest_alpha(model.standardize)
    if evidence.wide:
        strongest = min(strongest or math.inf, STRONGEST_IF_WIDE * sums.deviations[-1])
    # Rounded, so that the order of summing leaves no trace and the settings stay readable.
    alphas = [float(f"{alpha:.3g}") for alpha in strongest * STRENGTHS]
    if not strongest:
        return 0.0

    def loss(w: np.ndarray) -> float:
        if held_out is not None:
            return held_out.squared_error(w)
        spare = evidence.rows - np.count_nonzero(w[:-1]) - 1
        return sums.squared_error(w) / spare**2 if spare > 0 else math.inf

    with _solving():
        path = list(sums.lasso_path(alphas, int(model.max_iter), model.tol, model.standardize))
    return alphas[int(np.argmin([loss(w) for w, _ in path]))]


def _notes(evidence: _Evidence, model: Any, scorer: AmountScorer, r2: float) -> Iterator[str]:
    if hasattr(model, "alpha"):
        yield _lasso_note(model)
    if scorer.hashed is not None:
        yield (
            f"There are too many values in {_some(evidence.wide)} to name, so a hashed part of the "
            "model learns them. The coefficients are the other columns' trends, with those "
            "held equal."
        )
    elif evidence.wide:
        yield f"The model does not use {_some(evidence.wide)}: on held-out rows, that did not help."
    if r2 > SUSPICIOUS_R2 and evidence.sums.deviations[-1]:
        yield (
            f"The columns give {evidence.problem.encoding.schema.label!r} all but exactly. If some "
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
