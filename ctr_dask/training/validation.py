"""Scoring held-out rows to choose, to calibrate and to report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ctr_dask.dataset.dataset import Chunks, Dataset
from ctr_dask.dataset.filters import AnyOf, picked
from ctr_dask.dataset.source import Filters
from ctr_dask.metrics.calibration import MarginHistogram
from ctr_dask.metrics.results import Section
from ctr_dask.scoring.judge import Facts, Judge, join_facts
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.problem import Problem

# Rows of the rarest class that fix its rate to 0.2%. More would change no choice.
ENOUGH_OF_A_CLASS = 250_000


@dataclass(frozen=True)
class Validation:
    """How a model does on validation rows.

    Attributes
    ----------
    loss
        The log loss after calibration, or for regression the RMSE. None if there were no rows.
    metrics
        All metrics, before calibration.
    link
        The calibrated link.
    """

    loss: float | None
    metrics: Section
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


def telling_share(problem: Problem, prior: Sequence[float]) -> float:
    """The share of the validation rows that is enough to choose by."""
    assert problem.validation is not None
    expected = problem.validation.expected_rows * (min(prior) if problem.n_classes else 0.25)
    # In powers of two, so that rounding in the prior cannot change which rows are used.
    return 2.0 ** np.ceil(np.log2(ENOUGH_OF_A_CLASS / max(expected, 1)))


def validate(
    problem: Problem, scorers: Sequence[Scorer], prior: Sequence[float]
) -> list[Validation]:
    """Calibrate and score several models in one pass over the problem's validation rows."""
    if problem.validation is None:
        return [Validation(None, {}, problem.link)] * len(scorers)
    judge, validation = judge_for(problem, prior), problem.validation
    calibrate = problem.settings.train.calibrate and judge.schema.task == "binary"
    share = telling_share(problem, prior)
    args = list(scorers), problem.link, judge, calibrate
    cost = len(scorers) * max(1, problem.n_classes - 1)
    scored = []
    for found in validation.scan("validate", _try_out, *args, share=share, cost=cost):
        metrics, link = judge.result(found["all"]), problem.link
        loss = metrics["rmse" if link.task == "regression" else "log_loss"]
        if calibrate:
            line = found["margins"].fit()
            loss, link = found["margins"].log_loss(*line), link.then(*line)
        scored.append(Validation(loss, metrics, link))
    return scored


def summarise(
    datasets: Mapping[str, Dataset], scorer: Scorer, link: Link, judge: Judge
) -> dict[str, dict[str, Any]]:
    """The `Judge.summaries` of each named dataset of one log, in one pass."""
    filters = {name: dataset.filters for name, dataset in datasets.items()}
    first, *others = datasets.values()
    either = replace(first, filters=(AnyOf(tuple(filters.values())),)) if others else first
    args = filters, scorer, link, judge
    return either.scan("evaluate", _summarise, *args, cost=max(1, len(judge.prior) - 1))


def _try_out(
    chunks: Chunks, scorers: list[Scorer], link: Link, judge: Judge, calibrate: bool
) -> list[dict[str, Any]]:
    scored = [
        (judge.facts(rows, index), [scorer.margins(rows, index) for scorer in scorers])
        for rows, index in chunks
    ]
    facts, found = join_facts(facts for facts, _ in scored), []
    for parts in zip(*(margins for _, margins in scored), strict=True):
        margins = np.concatenate(parts)
        found.append({"all": judge.summary(facts, link(margins))})
        if calibrate:
            judged = facts["label"], link.line(margins[:, 0]), facts.get("weight")
            found[-1]["margins"] = MarginHistogram.of(*judged)
    return found


def _summarise(
    chunks: Chunks, filters: dict[str, Filters], scorer: Scorer, link: Link, judge: Judge
) -> dict[str, dict[str, Any]]:
    facts: dict[str, list[Facts]] = {name: [] for name in filters}
    predictions: dict[str, list[np.ndarray]] = {name: [] for name in filters}
    for rows, _ in chunks:
        for name, own in filters.items():
            index = picked(own, rows)
            facts[name].append(judge.facts(rows, index))
            predictions[name].append(link(scorer.margins(rows, index)))
    return {n: judge.summaries(join_facts(facts[n]), np.concatenate(predictions[n])) for n in facts}
