"""The trainer of `linear` and `lasso`: an exact fit of the named columns, from merged sums."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ctr_dask.errors import InputError
from ctr_dask.features.design import Design, Survey
from ctr_dask.models.least_squares import LeastSquaresSums
from ctr_dask.models.least_squares_threads import one_blas_thread
from ctr_dask.models.registry import Candidate
from ctr_dask.scoring.amounts import AmountScorer
from ctr_dask.training.judging import search_table, validate
from ctr_dask.training.problem import Fitted, Problem
from ctr_dask.training.subset import Chunks, Subset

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
        return self._scan("train", self.problem.train)

    @cached_property
    def validation_sums(self) -> LeastSquaresSums | None:
        validation = self.problem.validation
        sums = validation and self._scan("validate", validation)
        return sums if sums and sums.weight else None

    def _scan(self, stage: str, subset: Subset) -> LeastSquaresSums:
        names = [*self.design.names, self.problem.encoding.schema.label]
        return subset.scan(stage, _sum, self.design, names)


def _sum(chunks: Chunks, design: Design, names: list[str]) -> LeastSquaresSums:
    def of(rows: Any, part: np.ndarray, matrix: np.ndarray) -> LeastSquaresSums:
        weights = rows.get("weight")
        weights = None if weights is None or not weights[part].size else weights[part]
        return LeastSquaresSums.of(matrix, rows["label"][part], weights, names=names)

    with one_blas_thread():
        parts = (of(rows, *part) for rows, index in chunks for part in design.matrices(rows, index))
        return reduce(LeastSquaresSums.merge, parts)


def _fit_one(evidence: _Evidence, candidate: Candidate, number: int) -> Fitted:
    problem, design, sums = evidence.problem, evidence.design, evidence.sums
    model, notes = candidate.build(evidence.rows), []
    with one_blas_thread(), warnings.catch_warnings():
        # Nearly equal columns slow the solver's last digits, which change no prediction.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if candidate.name == "lasso":
            model.standardize = candidate.params.get("standardize", True)
            if "alpha" not in candidate.params:
                model.alpha = _choose_strength(evidence, model)
                candidate = replace(candidate, params={**candidate.params, "alpha": model.alpha})
        w = model.fit_sums(sums).w
    hidden = np.zeros(len(problem.encoding.tokens) + len(design.means), np.bool_)
    if candidate.name == "lasso":
        notes.append(_lasso_note(model))
        if not problem.settings.features.crosses:
            # Or the hashed part would bring back a column that the penalty has removed.
            sources = design.sources(len(problem.encoding.tokens))
            hidden[np.setdiff1d(sources, sources[w[:-1] != 0])] = True
    if sums.r2(w) > SUSPICIOUS_R2 and sums.deviations[-1]:
        notes.append(
            f"The columns give {problem.encoding.schema.label!r} all but exactly. If some are "
            "known only afterwards, such as its parts or a total, list them in columns.ignore."
        )
    scorer = AmountScorer(design, w, hidden)
    named = [{"name": name, "coefficient": c} for name, c in scorer.coefficients().items()]
    record = {
        "training": {"rows_seen": evidence.rows, "r2": sums.r2(w)},
        "learned": {"coefficients": named},
        "notes": notes,
    }
    exact = Fitted(candidate, scorer, [float(sums.mean[-1])], record)
    if not evidence.wide:
        return exact

    from ctr_dask.training.residuals import add_hashed_part  # It loads dask-ml, which is slow.

    checkpoint = problem.checkpoint.named(f"{problem.checkpoint.name}-{number}")
    return add_hashed_part(replace(problem, checkpoint=checkpoint), exact, _some(evidence.wide))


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

    path = sums.lasso_path(alphas, int(model.max_iter), model.tol, model.standardize)
    return alphas[int(np.argmin([loss(w) for w, _ in path]))]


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
