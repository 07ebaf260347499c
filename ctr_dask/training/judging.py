"""Scoring held-out rows of a stored log: to choose, to calibrate and to report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctr_dask.dataset.dataset import Chunks, Subset
from ctr_dask.dataset.split import Selection
from ctr_dask.families.registry import Candidate
from ctr_dask.metrics.calibration import MarginHistogram
from ctr_dask.scoring.judge import Facts, Judge
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.problem import Problem

# Rows of the rarest class that fix its rate to 0.2%. More would change no choice.
ENOUGH_OF_A_CLASS = 250_000


@dataclass(frozen=True)
class Verdict:
    """How a model does on validation rows.

    Attributes
    ----------
    loss
        The log loss after calibration, or for amounts the RMSE. None if there were no rows.
    metrics
        All metrics, before calibration.
    link
        The calibrated link.
    """

    loss: float | None
    metrics: dict[str, Any]
    link: Link

    @property
    def order(self) -> tuple[float, float]:
        """Sorts the best first: by loss, then by AUC."""
        return self.loss or 0.0, -(self.metrics.get("roc_auc") or 0.0)

    def scores(self) -> dict[str, float | None]:
        """The figures for a table of candidates or of epochs."""
        if self.link.task == "regression":
            return {"rmse": self.loss, "r2": self.metrics["r2"]}
        return {"log_loss": self.loss, "roc_auc": self.metrics.get("roc_auc")}


def judge_for(problem: Problem, prior: Sequence[float]) -> Judge:
    settings = problem.settings
    return Judge(problem.encoding.schema, settings.evaluate, prior, settings.train.logged_nonclicks)


def validate(problem: Problem, scorers: Sequence[Scorer], prior: Sequence[float]) -> list[Verdict]:
    """Calibrate and score several models in one pass over the problem's validation rows."""
    if problem.validation is None:
        return [Verdict(None, {}, problem.link)] * len(scorers)
    judge, validation = judge_for(problem, prior), problem.validation
    calibrate = problem.settings.train.calibrate and judge.schema.task == "binary"
    rarest = min(prior) if problem.n_classes else 0.25
    expected = validation.expected_rows * rarest
    # In powers of two, so that rounding in the prior cannot change which rows are used.
    share = 2.0 ** np.ceil(np.log2(ENOUGH_OF_A_CLASS / max(expected, 1)))
    args = list(scorers), problem.link, judge, calibrate
    cost = len(scorers) * max(1, problem.n_classes - 1)
    verdicts = []
    for found in validation.scan("validate", _try_out, *args, share=share, cost=cost):
        metrics, link = judge.result(found["all"]), problem.link
        loss = metrics["rmse" if link.task == "regression" else "log_loss"]
        if calibrate:
            line = found["margins"].fit()
            loss, link = found["margins"].log_loss(*line), link.then(*line)
        verdicts.append(Verdict(loss, metrics, link))
    return verdicts


def search_table(ranked: Sequence[tuple[Candidate, Mapping[str, Any], int]]) -> dict[str, Any]:
    """The `search` section, from each candidate, its scores and the rows it saw, best first."""
    rows = [
        {"rank": rank, "model": candidate.name, "params": dict(candidate.params), **scores}
        | {"rows_seen": rows_seen, "dropped": False}
        for rank, (candidate, scores, rows_seen) in enumerate(ranked, start=1)
    ]
    return {"score": "rmse" if "rmse" in rows[0] else "log_loss", "candidates": rows}


def summarise(
    subsets: Mapping[str, Subset], scorer: Scorer, link: Link, judge: Judge
) -> dict[str, dict[str, Any]]:
    """The `Judge.summaries` of each named subset of one stored log, in one pass."""
    selections = {name: subset.selection for name, subset in subsets.items()}
    everything = next(iter(subsets.values())).where(parts=None, n_folds=0)
    args = selections, scorer, link, judge
    return everything.scan("evaluate", _summarise, *args, cost=max(1, len(judge.prior) - 1))


def _try_out(
    chunks: Chunks, scorers: list[Scorer], link: Link, judge: Judge, calibrate: bool
) -> list[dict[str, Any]]:
    scored = [
        (judge.facts(rows, index), [scorer.margins(rows, index) for scorer in scorers])
        for rows, index in chunks
    ]
    facts, found = _join(facts for facts, _ in scored), []
    for parts in zip(*(margins for _, margins in scored), strict=True):
        margins = np.concatenate(parts)
        found.append({"all": judge.summary(facts, link(margins))})
        if calibrate:
            judged = facts["label"], link.line(margins[:, 0]), facts.get("weight")
            found[-1]["margins"] = MarginHistogram.of(*judged)
    return found


def _summarise(
    chunks: Chunks, selections: dict[str, Selection], scorer: Scorer, link: Link, judge: Judge
) -> dict[str, dict[str, Any]]:
    facts: dict[str, list[Facts]] = {name: [] for name in selections}
    predictions: dict[str, list[np.ndarray]] = {name: [] for name in selections}
    for rows, _ in chunks:
        for name, selection in selections.items():
            index = selection.index(rows)
            facts[name].append(judge.facts(rows, index))
            predictions[name].append(link(scorer.margins(rows, index)))
    return {n: judge.summaries(_join(facts[n]), np.concatenate(predictions[n])) for n in facts}


def _join(parts: Iterable[Facts]) -> Facts:
    first, *rest = parts
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}
