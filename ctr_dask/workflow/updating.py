"""The steps of continuing from an earlier model, which `train --from` and `backtest` share."""

from typing import Any

import numpy as np

from ctr_dask.checks.copies import HARMLESS_SHARE
from ctr_dask.checks.learned import LearnedLogs
from ctr_dask.dataset.dataset import Chunks, Dataset
from ctr_dask.dataset.excerpt import Excerpt
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.errors import InputError
from ctr_dask.features.rows import Rows
from ctr_dask.logs.names import listing
from ctr_dask.metrics.calibration import MarginHistogram
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.judge import Facts, Judge, join_facts
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.recalibration import Calibrated, Evidence
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.settings import Settings
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for
from ctr_dask.workflow.continuing import Earlier

MOST_RELEARNED = 0.2  # Of a log's rows. Exports that overlap by an hour or so go ahead.
LEVEL_ROWS = 1 << 14  # Enough to compare two models' levels on.
USUALLY_HELD_OUT = 15 / 85  # For each training row, where a state of 0.1.0 does not say.
HEADLINE = {"rows", "log_loss", "roc_auc", "roc_auc_interval", "calibrated"}
HEADLINE |= {"click_rate", "mean_prediction", "calibration_ratio"}

Summaries = dict[str, Any]


class AlreadyLearnedError(Exception):
    """The model has learned all of the log, so there is nothing to do."""


def new_rows(log: StoredLog, known: LearnedLogs, settings: Settings) -> tuple[Excerpt, list[str]]:
    """The log without the files that a model has learned, and notes on what it had."""
    files, notes = Excerpt.of_files(log), list[str]()
    if settings.input.copies == "allow":
        return Excerpt.joining(files), notes
    if log.sketch.contents.checksum in known:
        raise AlreadyLearnedError
    old = [file for file in files if known.overlap(file.sketch.contents).whole]
    fresh = [file for file in files if file not in old]
    # Small files may have too few clicks to be known one by one.
    if not fresh or (overlap := known.overlap(Excerpt.joining(fresh).sketch.contents)).share > 0.99:
        raise AlreadyLearnedError
    if overlap.share >= MOST_RELEARNED:
        raise InputError(
            f"{log.log.name}: the model has already learned {overlap}, which would count double. "
            "Give only the new rows, or go ahead with --set input.copies=allow."
        )
    if old:
        notes.append(f"Left out, as already learned: {listing(file.log.name for file in old)}.")
    if overlap.share >= HARMLESS_SHARE:
        notes.append(f"The model had already learned {overlap}.")
    return Excerpt.joining(fresh), notes


def score_unseen(rows: Dataset, model: Calibrated, judge: Judge) -> Summaries:
    """The `summaries_of` rows that the model has not learned."""
    return rows.scan("evaluate", _score, model, judge, cost=max(1, len(judge.prior) - 1))


def summaries_of(facts: Facts, margins: np.ndarray, link: Link, judge: Judge) -> Summaries:
    """The `Judge.summaries`, and for a click model the `margins` that calibration learns from."""
    found = judge.summaries(facts, link(margins))
    if link.task == "binary":
        log_odds = link.line(margins[:, 0])
        found["margins"] = MarginHistogram.of(facts["label"], log_odds, facts.get("weight"))
    return found


def headline(judge: Judge, summary: Any) -> dict[str, Any]:
    """The few figures by which one period, or one version's next day, is listed."""
    figures = {name: value for name, value in judge.reported(summary).items() if name in HEADLINE}
    constant = "click_rate" if judge.schema.task == "binary" else "class_shares"
    return figures | {"baseline_log_loss": judge.baselines(summary)[constant]["log_loss"]}


def recalibrate(
    problem: Problem, scorer: Scorer, earlier: Earlier, next_day: Summaries
) -> tuple[Link, Evidence | None]:
    """The link of a model that has learned on, and the evidence to carry to the next update.

    `next_day` is the earlier model on the new rows. Validation rows, if any, take their place.
    """
    if not (problem.settings.train.calibrate and problem.link.task == "binary"):
        return problem.link, None
    judged, judge = calibrated(earlier.predictor), judge_for(problem, earlier.predictor.prior)
    rows = problem.train.downsampled(1)
    if problem.validation is not None:
        own = Calibrated(scorer, judged.link)
        if (held_out := score_unseen(problem.validation, own, judge))["all"].rows:
            rows, judged, next_day = problem.validation, own, held_out
    evidence = earlier.saved.evidence or earlier.saved.state.rows * USUALLY_HELD_OUT
    old = calibrated(earlier.predictor)
    args = evidence, old, scorer, judged, next_day["margins"], next_day["all"].rows, judge
    return rows.on_sample("validate", _after, *args, rows=int(LEVEL_ROWS / (rows.share or 0.1)))


def calibrated(predictor: Predictor) -> Calibrated:
    return Calibrated(predictor.scorer, predictor.link)


def _after(sample: Rows, evidence: Evidence | float, earlier: Calibrated, *args: Any) -> Any:
    if not isinstance(evidence, Evidence):
        evidence = Evidence.of(sample, earlier, args[-1], evidence, evidence)
    return evidence.after(sample, earlier, *args)


def _score(chunks: Chunks, model: Calibrated, judge: Judge) -> Summaries:
    parts = ((judge.facts(rows, at), model.scorer.margins(rows, at)) for rows, at in chunks)
    facts, margins = zip(*parts, strict=True)
    return summaries_of(join_facts(facts), np.concatenate(margins), model.link, judge)
