"""A backtest's figures: scoring one period, and adding the periods up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ctr_dask.checks.novelty import SeenTokens
from ctr_dask.common.summaries import merge_all
from ctr_dask.dataset.dataset import Chunks, Dataset
from ctr_dask.dataset.periods import Period
from ctr_dask.dataset.split import THINNING, scatter
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.metrics.groups import GroupSummary
from ctr_dask.metrics.results import Shift
from ctr_dask.metrics.sums import Z_95, Floats, Mean, Result, click_losses, ratio
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.judge import Judge, join_facts
from ctr_dask.scoring.recalibration import Calibrated
from ctr_dask.scoring.values import token_names
from ctr_dask.workflow.updating import Summaries, calibrated, headline, summaries_of

FIRST_MODEL, RETRAINED = "first_model", "retrained"
# Of each class in a period: rival models and new values are judged on about so many rows.
ENOUGH_ROWS = 50_000
GROUPS_A_PERIOD = 25


def score_period(
    rows: Dataset,
    period: Period,
    model: Predictor,
    rivals: Mapping[str, Calibrated],
    seen: SeenTokens,
    judge: Judge,
) -> Summaries:
    """In one pass: `summaries_of` the model, the `rivals`' excess loss, and what is `new`."""
    shares = ENOUGH_ROWS / np.array([period.rows - period.clicks, period.clicks]).clip(ENOUGH_ROWS)
    scoring = _Scoring(calibrated(model), rivals, seen, judge, shares)
    return rows.scan("evaluate", _score, scoring)


class Scores:
    """The periods so far. `values` are each column's frequent ones."""

    def __init__(self, encoding: Encoding, like: SeenTokens, values: dict[str, list[str]]) -> None:
        self.columns = dict(enumerate(encoding.categories[field] for field in like.fields))
        self.group, self.periods = encoding.group, list[Result]()
        self.names = token_names(self.group, values.get(self.group, [])) if self.group else {}
        self.totals: Summaries = {}
        self.rivals: dict[str, Mean] = {}
        self.constant = Mean()

    def add(self, start: str | float, found: Summaries, judge: Judge, shifts: list[Shift]) -> None:
        summary, figures = found["all"], headline(judge, found["all"])
        weight, rate = summary.loss.weight, figures["click_rate"]
        noise = Z_95 * summary.rate_error / rate if rate else None
        period = {"start": start, **figures, "clicks": float(summary.totals[1])}
        period["click_rate_margin"] = noise
        for name, excess in found["rivals"].items():
            period[name] = _excess(excess)
            self.rivals[name] = self.rivals.get(name, Mean()).merge(excess)
        self.judge = judge
        period["new_values"] = self._new_values(found)
        if self.group:
            period["by"] = self._judged(found["by"].result(self.names, GROUPS_A_PERIOD))
        self.periods.append(period | {"drift": shifts})
        kept = {name: found[name] for name in ("all", "by", "new", "new_rows") if name in found}
        self.totals = merge_all(*filter(None, [self.totals, kept]))
        self.constant = self.constant.merge(
            Mean(weight, weight * (figures["baseline_log_loss"] or 0))
        )

    def result(self) -> Result:
        summary = self.totals["all"]
        overall = {**self.judge.reported(summary), "baseline_log_loss": self.constant.result()}
        ratios = [each["calibration_ratio"] for each in self.periods if each["calibration_ratio"]]
        result = {
            "periods": self.periods,
            "overall": overall,
            "baselines": self.judge.baselines(summary),
            "level_error": ratio(sum(abs(each - 1) for each in ratios), len(ratios)),
            "new_values": self._new_values(self.totals),
            "staleness": self._staleness(),
            "retraining": _excess(self.rivals[RETRAINED]) if RETRAINED in self.rivals else None,
        }
        if self.group:
            groups = self._judged(self.totals["by"].result(self.names))
            result["by"] = {"column": self.group, "groups": groups}
        return result

    def _new_values(self, found: Summaries) -> list[Result]:
        """By column, the rows whose value is new; the columns with most of them first."""
        rows = dict(zip(self.columns.values(), found["new_rows"].counts.tolist(), strict=True))
        entries = [
            {"column": each["value"], "rows": rows[each["value"]]}
            | {key: each[key] for key in ("click_rate", "mean_prediction", "log_loss", "roc_auc")}
            for each in found["new"].result(self.columns)
        ]
        return self._judged(sorted(entries, key=lambda entry: -entry["rows"]))

    def _judged(self, entries: list[Result]) -> list[Result]:
        """With the loss of the latest period's constant, which follows from their click rates."""
        losses = click_losses(np.array([False, True]), np.full(2, self.judge.prior[1]))
        for entry in entries:
            rate = entry["click_rate"]
            entry["baseline_log_loss"] = None if rate is None else float(losses @ [1 - rate, rate])
        return entries

    def _staleness(self) -> Result | None:
        """The excess loss that the first model gathers in a period without updates."""
        aged = [
            (age, each[FIRST_MODEL])
            for age, each in enumerate(self.periods)
            if each.get(FIRST_MODEL, {}).get("interval")
        ]
        if not aged:
            return None
        # A line through the origin, on which each period counts by its rows.
        ages = np.array([age for age, _ in aged])
        weights = ages * [self.periods[age]["rows"] for age in ages]
        weights = weights / (weights @ ages)
        slope = float(weights @ [each["log_loss_difference"] for _, each in aged])
        half = math.hypot(*(weights * [np.ptp(each["interval"]) / 2 for _, each in aged]))
        return {"log_loss_difference": slope, "interval": [slope - half, slope + half]}


@dataclass(frozen=True)
class _Scoring:
    """`shares` are those of the non-clicks and of the clicks that make up the sample."""

    model: Calibrated
    rivals: Mapping[str, Calibrated]
    seen: SeenTokens
    judge: Judge
    shares: Floats

    def sample(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        """The places in `index` of the sampled rows."""
        if self.shares.min() == 1:
            return np.arange(len(index))
        draws = scatter(rows.positions[index], 0, THINNING)
        return np.flatnonzero(draws < (self.shares * 2.0**64)[rows["label"][index]])


@dataclass(frozen=True)
class _RowCounts:
    counts: np.ndarray

    def merge(self, other: "_RowCounts") -> "_RowCounts":
        return _RowCounts(self.counts + other.counts)


def _score(chunks: Chunks, scoring: _Scoring) -> Summaries:
    model, judge, found = scoring.model, scoring.judge, scoring.seen.emptied()
    parts, sampled, new_rows = [], [], np.zeros(len(found.fields), np.int64)
    for rows, index in chunks:
        facts, margins = judge.facts(rows, index), model.scorer.margins(rows, index)
        parts.append(facts | {"margins": margins})
        new, some = scoring.seen.find_new(rows, index, found), scoring.sample(rows, index)
        new_rows += np.count_nonzero(new, axis=0)
        labels = facts["label"][some]
        weights = (facts["weight"][some] if "weight" in facts else 1) / scoring.shares[labels]
        sampled.append(
            {"label": labels, "weight": weights, "new": new[some], "own": model.link(margins[some])}
            | {n: r.link(r.scorer.margins(rows, index[some])) for n, r in scoring.rivals.items()}
        )
    facts, sample = join_facts(parts), join_facts(sampled)
    clicked, weights = sample["label"] == 1, sample["weight"]
    own = click_losses(clicked, sample["own"])
    at, columns = np.nonzero(sample["new"])
    return summaries_of(facts, facts["margins"], model.link, judge) | {
        "rivals": {
            n: Mean.of(click_losses(clicked, sample[n]) - own, weights) for n in scoring.rivals
        },
        "new": GroupSummary.of(columns, clicked[at], sample["own"][at], weights[at]),
        "new_rows": _RowCounts(new_rows),
        "seen": found,
    }


def _excess(excess: Mean) -> Result:
    """A rival's log loss less that of the continued model."""
    return {"log_loss_difference": excess.result(), "interval": excess.interval()}
