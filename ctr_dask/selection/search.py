"""Choosing among candidates, on the validation rows or across folds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctr_dask.errors import InputError
from ctr_dask.families.registry import Candidate
from ctr_dask.selection.folds import folds_of, measure, spread
from ctr_dask.selection.halving import Entry, Race, Row, row_of
from ctr_dask.selection.ranking import SCORES, order, score_for
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.judging import validate
from ctr_dask.training.problem import Fitted, Problem, fit

# Scores that training's own validation gives, since calibration does not change them.
ALWAYS_KNOWN = ("log_loss", "roc_auc", "rmse", "r2")


def search(problem: Problem, candidates: list[Candidate]) -> Fitted:
    """The best candidate's model, with the ranked table as its record's `search`."""
    problem, tune = replace(problem, checkpoint=Checkpoint()), problem.settings.tune
    score = score_for(problem.link.task, tune.score)
    problem.session.say(f"Searching {len(candidates)} candidates, by {score}.")
    if tune.folds:
        rows, winner = _across_folds(problem, candidates, score, tune.folds)
    else:
        rows, winner = _on_validation(problem, candidates, score)
    rows.sort(key=lambda row: order(row, score))
    if winner is None:
        raise InputError("Every candidate diverged. Search lower learning rates.")
    if rows[0].get(score) is None:
        raise InputError(
            f"The rows that are held out are too few to give a {score}. "
            "Use more rows, or give validation a greater share in split.ratios."
        )
    ranked = [row | {"rank": rank} for rank, row in enumerate(rows, start=1)]
    table = {"score": score, "folds": tune.folds, "candidates": ranked}
    notes = winner.record.get("notes", []) + [
        f"{row['model']} diverged with {row['params']}." for row in rows if row.get("diverged")
    ]
    return replace(winner, record=winner.record | {"search": table, "notes": notes})


def _on_validation(
    problem: Problem, candidates: list[Candidate], score: str
) -> tuple[list[Row], Fitted | None]:
    if problem.validation is None:
        raise InputError(
            "A search needs validation rows, and the split has none. "
            "Give them a share in split.ratios, or set tune.folds."
        )
    known = score in ALWAYS_KNOWN
    halve_by = score if known and problem.settings.tune.halving else None
    together = score == SCORES[problem.link.task][0]
    rows, winner, best = [], None, None
    for _, row, fitted in _entries(problem, candidates, halve_by, together):
        rows.append(row)
        if fitted is not None:
            if not known:
                row[score] = measure(problem, fitted, problem.validation)[score]
            if best is None or order(row, score) < best:
                winner, best = fitted, order(row, score)
    return rows, winner


def _across_folds(
    problem: Problem, candidates: list[Candidate], score: str, n_folds: int
) -> tuple[list[Row], Fitted | None]:
    """Every candidate runs to the end of every fold. The winner then trains as in `run`."""
    results: list[list[dict[str, Any]]] = [[] for _ in candidates]
    seen = [0] * len(candidates)
    for rest, scored in folds_of(problem, n_folds):
        for candidate, row, fitted in _entries(rest, candidates, halve_by=None, together=False):
            if fitted is not None:
                number = candidates.index(candidate)
                results[number].append(measure(rest, fitted, scored))
                seen[number] += row["rows_seen"]
    rows = []
    for candidate, folds, rows_seen in zip(candidates, results, seen, strict=True):
        if len(folds) < n_folds:
            rows.append(row_of(candidate, {"diverged": True}, rows_seen) | {"dropped": True})
            continue
        metrics = spread(folds)
        means = {name: metrics[name]["mean"] for name in (*ALWAYS_KNOWN, score) if name in metrics}
        rows.append(row_of(candidate, means | {"spread": metrics}, rows_seen))
    best = min(range(len(rows)), key=lambda number: order(rows[number], score))
    return rows, None if rows[best]["dropped"] else fit(problem, [candidates[best]])


def _entries(
    problem: Problem, candidates: list[Candidate], halve_by: str | None, together: bool
) -> Iterator[Entry]:
    """Train all candidates. Models with trainers of their own give, if `together`, their best."""
    sequential = problem.settings.train.strategy == "sequential"
    racing = [each for each in candidates if sequential and each.family.trainer == "incremental"]
    if racing:
        yield from Race(problem).entries(racing, halve_by)
    others = [each for each in candidates if each not in racing]
    for _, group in groupby(others, key=lambda each: each.name if together else id(each)):
        same = list(group)
        fitted = fit(problem, same)
        if len(same) == 1:
            yield Entry(same[0], _row(problem, fitted), fitted)
            continue
        for row in fitted.record["search"]["candidates"]:
            candidate = next(each for each in same if each.params == row["params"])
            yield Entry(candidate, row, fitted if row["rank"] == 1 else None)


def _row(problem: Problem, fitted: Fitted) -> Row:
    scores = {}
    if problem.validation is not None:
        scores = validate(problem, [fitted.scorer], fitted.prior)[0].scores()
    return row_of(fitted.candidate, scores, fitted.record["training"]["rows_seen"])
