"""From a fitted model to a calibrated predictor and its results. Only this sees test rows."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctr_dask.checks.baseline import Baseline
from ctr_dask.checks.learned import LearnedLog, LearnedLogs
from ctr_dask.checks.shifts import baseline_after
from ctr_dask.dataset.filters import picked
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.files import natural_order, short_names
from ctr_dask.logs.log import Log
from ctr_dask.metrics.results import HeldOutScores, Results
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.explain import explain
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.recalibration import Calibrated, Evidence
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.selection.search import fit
from ctr_dask.training.family import Trial
from ctr_dask.training.validation import judge_for, summarise
from ctr_dask.workflow.continuing import SavedState
from ctr_dask.workflow.job import Job
from ctr_dask.workflow.pooling import pooled_link
from ctr_dask.workflow.updating import headline, recalibrate

MOST_NAMED_FILES = 100


def conclude(job: Job, trial: Trial) -> tuple[Predictor, SavedState | None]:
    """The predictor, with its `results`, and the state that continued training needs."""
    job = replace(job, problem=job.problem.with_settings(trial.settings))
    problem, settings = job.problem, job.problem.settings
    if not job.logs[0].sketched:  # Only training has shown all of the rows.
        job.check_clicks()
        job.check_copies()
    start, prior = job.request.earlier, trial.prior
    earlier, evidence, pooled = start.predictor if start else None, None, None
    if start:
        link, evidence = recalibrate(problem, trial.model, start, job.next_day)
    else:
        pooled = None if job.request.tested else pooled_link(problem, trial)
        link = pooled or trial.link(problem)
    judge, threshold = _with_best_threshold(job, trial, link)
    scores = _score(job, trial, link, judge, threshold)
    n_rows = scores["rows"]["train"]
    tokens = problem.train.encoded.values()
    args = (
        trial.model,
        link,
        problem.encoding,
        tokens,
        n_rows,
        earlier and earlier.baseline,
    )
    learned, baseline = problem.train.downsampled(1).on_sample("explain", _describe, *args)

    schema, missing = problem.encoding.schema, baseline.missing
    chosen = trial.settled
    if named := trial.coefficients.items():
        learned["coefficients"] = [{"name": name, "coefficient": value} for name, value in named]
    refit = _refits(job)
    final, final_link = _refit(job, trial, link) if refit else (trial, link)
    how: dict[str, Any] = {"refit": refit}
    if earlier and problem.validation is None:
        how["progressive"] = True
    if schema.task == "binary":
        how["calibration"] = [link.slope, link.shift]
    if refit:
        job.notes.append(
            "These scores are of a model that had not seen the held-out rows. The saved model "
            "was then trained again on all rows."
        )
    results: Results = {
        "task": schema.task,
        "label": schema.label,
        "model": chosen.name,
        "params": dict(chosen.params),
        "data": Path(problem.train.source.log.name).name,
        "logs": _file_names(problem.train.source.log),
        **scores,
        "training": trial.training | how,
        "learned": learned,
        "epochs": trial.epochs,
        "learning_curve": trial.learning_curve,
        "columns": [
            {"name": c.name, "role": c.role, "missing": missing.get(c.name)} for c in schema.columns
        ],
        "pilot": [choice._asdict() for choice in job.choices + trial.choices],
        "notes": job.notes + trial.notes,
        "settings": settings.portable(),
        "timings": problem.session.timings,
    }
    if earlier:
        results["next_day"] = headline(judge_for(problem, earlier.prior), job.next_day["all"])
    if trial.search:
        results["search"] = trial.search
    predictor = Predictor(
        name=chosen.name,
        params=dict(chosen.params),
        schema=schema,
        raw=problem.encoding.raw,
        scorer=final.model,
        link=final_link,
        prior=prior,
        baseline=baseline,
        threshold=threshold,
        prices=settings.evaluate.prices or (earlier.prices if earlier else {}),
        learned=_learned_logs(job, n_rows),
        results=results,
    )
    if final.state is None:
        return predictor, None
    if evidence is None and schema.task == "binary":
        held_out = scores["rows"]["validation"] if settings.train.calibrate else 0
        known = Calibrated(trial.model, link), judge, held_out, held_out + bool(pooled) * n_rows
        evidence = problem.train.downsampled(1).on_sample("validate", Evidence.of, *known)
    return predictor, SavedState.of(final.state, predictor, settings, evidence)


def _refits(job: Job) -> bool:
    """A continued model ends up with all rows of its log, even those that it was chosen by."""
    if job.request.earlier and job.request.validation is None:
        return job.problem.validation is not None
    return job.problem.settings.train.refit


def _file_names(log: Log) -> list[str]:
    """The files by what tells them apart, or for very many the log's own name."""
    if not 0 < len(log.files) <= MOST_NAMED_FILES:
        return [Path(log.name).name]
    return short_names(sorted((file.name for file in log.files), key=natural_order))


def _learned_logs(job: Job, n_rows: int) -> LearnedLogs:
    """Those of any earlier model, and the job's own, of which `n_rows` are training rows."""
    earlier, refit = job.request.earlier, _refits(job)
    known = earlier.predictor.learned if earlier else LearnedLogs()
    for log in job.logs if refit else job.logs[:1]:
        sample = log.sketch.contents
        rows = sample.rows.take(picked(() if refit else job.problem.train.filters, sample.rows))
        new = LearnedLog.of(sample, log.n_rows, rows, log.n_rows if refit else n_rows)
        files = [each for each in log.checksums if each not in new.checksums]
        known = known.adding(replace(new, checksums=new.checksums + files))
    return known


def _with_best_threshold(job: Job, trial: Trial, link: Link) -> tuple[Judge, float | None]:
    """If prices are given, the most profitable threshold, and a judge that counts at it too."""
    problem, earlier = job.problem, job.request.earlier.predictor if job.request.earlier else None
    judge, prices = judge_for(problem, trial.prior), problem.settings.evaluate.prices
    if earlier and problem.validation is None:
        # The scores are then the earlier model's. One day is no reason to move its threshold.
        judge = judge_for(problem, earlier.prior)
        kept = prices in ({}, earlier.prices)
        return judge, earlier.threshold if kept else judge.best_threshold(job.next_day["all"])
    if not prices:
        return judge, earlier.threshold if earlier else None
    if problem.validation is None:
        raise InputError("Choosing a threshold for profit needs validation rows; there are none.")
    summaries = summarise({"validation": problem.validation}, trial.model, link, judge)
    threshold = judge.best_threshold(summaries["validation"]["all"])
    return judge.also_at(threshold), threshold


def _score(
    job: Job, trial: Trial, link: Link, judge: Judge, threshold: float | None
) -> HeldOutScores:
    problem = job.problem
    parts = {"validation": problem.validation, "test": job.test}
    held_out = {name: rows for name, rows in parts.items() if rows is not None}
    summaries = summarise(held_out, trial.model, link, judge) if held_out else {}
    rows = dict.fromkeys(parts, 0) | {name: s["all"].rows for name, s in summaries.items()}
    rows = {"train": sum(log.n_rows for log in job.logs) - sum(rows.values()), **rows}
    if problem.settings.input.bad_rows == "skip":
        rows["skipped"] = sum(log.n_skipped for log in job.logs)
    for name in [name for name in summaries if not rows[name]]:
        if problem.settings.split.test_after is not None:
            raise InputError(f"The split's cut-offs leave no {name} rows. Move them.")
        job.notes.append(f"The log is too small for the split to give any {name} rows.")
        del summaries[name]
    if job.next_day and not held_out:  # Progressive validation: rows are scored, then learned.
        summaries, held_out = {"validation": job.next_day}, {"validation": problem.train}
    scores: HeldOutScores = {"rows": rows}
    if "validation" in summaries:
        scores["validation"] = judge.reported(summaries["validation"]["all"])
    if "test" in summaries:
        scores["test"] = judge.reported(summaries["test"]["all"])
    if not summaries:
        return scores
    name = "test" if "test" in summaries else "validation"
    group = problem.encoding.group
    values = held_out[name].encoded.values().get(group or "", [])
    scores = {**scores, **judge.details(summaries[name], threshold, group, values)}
    if judge.schema.task != "multiclass":
        scores["curves"] = summaries[name]["all"].curves()
    if problem.settings.train.numbers_baseline and held_out[name] is not problem.train:
        rival = replace(problem, checkpoint=problem.checkpoint.named("numbers"), start=None)
        plain = fit(rival, [replace(trial.settled, numbers_only=True)])
        found = summarise({name: held_out[name]}, plain.model, plain.link(rival), judge)
        scores["baselines"]["numbers_only"] = judge.reported(found[name]["all"])
    return scores


def _describe(
    sample: Rows,
    scorer: Scorer,
    link: Link,
    encoding: Encoding,
    tokens: dict[str, list[str]],
    n_rows: int,
    earlier: Baseline | None,
) -> tuple[dict[str, Any], Baseline]:
    learned = explain(sample, scorer, link, encoding, tokens, n_rows)
    if earlier:
        return learned, baseline_after(earlier, sample, encoding, n_rows)
    return learned, Baseline.of(sample, encoding)


def _refit(job: Job, trial: Trial, link: Link) -> tuple[Trial, Link]:
    """Train the chosen model afresh on all rows, for as many epochs as were chosen."""
    problem = job.problem
    again = replace(
        problem, train=job.all_rows(), validation=None, checkpoint=problem.checkpoint.named("refit")
    )
    final = fit(again.with_epochs(trial.training.get("epochs")), [trial.settled])
    if link == problem.link:
        return final, link
    # No rows are left to calibrate on. The slope carries over, and the level is matched on
    # rows that both models have learned.
    args = trial.model, final.model, link
    return final, problem.train.downsampled(1).on_sample("validate", _same_level, *args)


def _same_level(sample: Rows, old: Scorer, new: Scorer, link: Link) -> Link:
    index = np.arange(len(sample))
    wanted, margins = link(old.margins(sample, index)).mean(), new.margins(sample, index)
    for _ in range(8):
        level = link(margins).mean()
        link = link.then(1.0, math.log(wanted / (1 - wanted) * (1 - level) / level))
    return link
