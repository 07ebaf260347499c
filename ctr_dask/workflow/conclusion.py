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
from ctr_dask.metrics.results import Results, Scores
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.explain import explain
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.selection.search import fit
from ctr_dask.training.family import Trial
from ctr_dask.training.problem import Problem, State
from ctr_dask.training.validation import judge_for, summarise
from ctr_dask.workflow.job import Job


def conclude(job: Job, trial: Trial) -> tuple[Predictor, State | None]:
    """The predictor, with its `results`, and the state that continued training needs."""
    job = replace(job, problem=job.problem.with_settings(trial.settings))
    problem, settings = job.problem, job.problem.settings
    if not job.logs[0].sketched:  # Only training has shown all of the rows.
        job.check_copies()
    link = trial.link(problem)
    earlier = job.request.earlier.predictor if job.request.earlier else None
    # A short log may lack a class, which the model has not forgotten.
    prior = earlier.prior if earlier and problem.n_classes and 0 in trial.prior else trial.prior
    judge, threshold = _with_best_threshold(problem, trial, link, prior)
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
    final, final_link = _refit(job, trial, link) if settings.train.refit else (trial, link)
    how: dict[str, Any] = {"refit": settings.train.refit}
    if schema.task == "binary":
        how["calibration"] = [link.slope, link.shift]
    if settings.train.refit:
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
        prices=settings.evaluate.prices,
        learned=_learned_logs(job, n_rows),
        results=results,
    )
    return predictor, final.state


def _learned_logs(job: Job, n_rows: int) -> LearnedLogs:
    """Those of any earlier model, and the job's own, of which `n_rows` are training rows."""
    earlier, refit = job.request.earlier, job.problem.settings.train.refit
    known = earlier.predictor.learned if earlier else LearnedLogs()
    for log in job.logs if refit else job.logs[:1]:
        sample = log.sketch.contents
        rows = sample.rows.take(picked(() if refit else job.problem.train.filters, sample.rows))
        known = known.adding(
            LearnedLog.of(sample, log.n_rows, rows, log.n_rows if refit else n_rows)
        )
    return known


def _with_best_threshold(
    problem: Problem, trial: Trial, link: Link, prior: list[float]
) -> tuple[Judge, float | None]:
    """If prices are given, the most profitable threshold, and a judge that counts at it too."""
    judge, settings = judge_for(problem, prior), problem.settings.evaluate
    if settings.value_per_click is None:
        return judge, None
    if problem.validation is None:
        raise InputError("Choosing a threshold for profit needs validation rows; there are none.")
    summaries = summarise({"validation": problem.validation}, trial.model, link, judge)
    threshold = judge.best_threshold(summaries["validation"]["all"])
    return judge.also_at(threshold), threshold


def _score(job: Job, trial: Trial, link: Link, judge: Judge, threshold: float | None) -> Scores:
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
    scores: Scores = {"rows": rows}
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
    if problem.settings.train.numbers_baseline:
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
