"""From a fitted model to a calibrated predictor and its results. Only this sees test rows."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ctr_dask.checks.shifts import Baseline
from ctr_dask.errors import InputError
from ctr_dask.features.rows import Rows
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.explain import explain
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.link import Link
from ctr_dask.scoring.scorers import Scorer
from ctr_dask.training.judging import judge_for, summarise, validate
from ctr_dask.training.problem import Fitted, Problem, fit
from ctr_dask.workflow.job import Job


def conclude(job: Job, fitted: Fitted) -> tuple[Predictor, dict[str, Any] | None]:
    """The predictor, with its `results`, and the state that continued training needs."""
    problem, settings = job.problem, job.problem.settings
    link = _calibrated(problem, fitted)
    judge, threshold = _with_best_threshold(problem, fitted, link)
    scores = _score(job, fitted, link, judge, threshold)
    n_rows = scores["rows"]["train"]
    tokens = problem.train.stored.values()
    args = fitted.scorer, link, problem.encoding, tokens, n_rows
    learned, baseline = problem.train.where(nonclicks=1.0).on_sample("explain", _describe, *args)

    schema, missing = problem.encoding.schema, baseline.missing_shares(problem.encoding)
    record = dict(fitted.record)
    final, final_link = _refit(job, fitted, link) if settings.train.refit else (fitted, link)
    how: dict[str, Any] = {"refit": settings.train.refit}
    if schema.task == "binary":
        how["calibration"] = [link.slope, link.shift]
    if settings.train.refit:
        job.notes.append(
            "These scores are of a model that had not seen the held-out rows. The saved model "
            "was then trained again on all rows."
        )
    results = {
        "task": schema.task,
        "model": fitted.candidate.name,
        "params": dict(fitted.candidate.params),
        "data": Path(problem.train.stored.log.name).name,
        **scores,
        "training": record.pop("training") | how,
        "learned": learned | record.pop("learned", {}),
        **record,
        "columns": [
            {"name": c.name, "role": c.role, "missing": missing.get(c.name)} for c in schema.columns
        ],
        "notes": job.notes + record.get("notes", []),
        "settings": settings.portable(),
        "timings": problem.session.timings,
    }
    predictor = Predictor(
        name=fitted.candidate.name,
        params=dict(fitted.candidate.params),
        schema=schema,
        raw=problem.encoding.raw,
        scorer=final.scorer,
        link=final_link,
        prior=fitted.prior,
        baseline=baseline,
        threshold=threshold,
        prices=settings.evaluate.prices,
        results=results,
    )
    return predictor, final.state


def _calibrated(problem: Problem, fitted: Fitted) -> Link:
    if not problem.settings.train.calibrate or problem.link.task != "binary":
        return problem.link
    return validate(problem, [fitted.scorer], fitted.prior)[0].link


def _with_best_threshold(
    problem: Problem, fitted: Fitted, link: Link
) -> tuple[Judge, float | None]:
    """If prices are given, the most profitable threshold, and a judge that counts at it too."""
    judge, settings = judge_for(problem, fitted.prior), problem.settings.evaluate
    if settings.value_per_click is None:
        return judge, None
    if problem.validation is None:
        raise InputError("Choosing a threshold for profit needs validation rows; there are none.")
    summaries = summarise({"validation": problem.validation}, fitted.scorer, link, judge)
    threshold = judge.best_threshold(summaries["validation"]["all"])
    return judge.also_at(threshold), threshold


def _score(
    job: Job, fitted: Fitted, link: Link, judge: Judge, threshold: float | None
) -> dict[str, Any]:
    problem = job.problem
    parts = {"validation": problem.validation, "test": job.test}
    held_out = {name: subset for name, subset in parts.items() if subset is not None}
    summaries = summarise(held_out, fitted.scorer, link, judge) if held_out else {}
    rows = dict.fromkeys(parts, 0) | {name: s["all"].rows for name, s in summaries.items()}
    rows = {"train": sum(log.n_rows for log in job.logs) - sum(rows.values()), **rows}
    if problem.settings.input.bad_rows == "skip":
        rows["skipped"] = sum(log.n_skipped for log in job.logs)
    for name in [name for name in summaries if not rows[name]]:
        if problem.settings.split.column:
            raise InputError(f"The split's cut-offs leave no {name} rows. Move them.")
        job.notes.append(f"The log is too small for the split to give any {name} rows.")
        del summaries[name]
    scores = {"rows": rows} | {name: judge.result(s["all"]) for name, s in summaries.items()}
    if not summaries:
        return scores
    name = "test" if "test" in summaries else "validation"
    group = problem.encoding.group
    values = held_out[name].stored.values().get(group or "", [])
    scores |= judge.details(summaries[name], threshold, group, values)
    if judge.schema.task != "multiclass":
        scores["curves"] = summaries[name]["all"].curves()
    if problem.settings.train.numbers_baseline:
        rival = replace(problem, checkpoint=problem.checkpoint.named("numbers"), start=None)
        plain = fit(rival, [replace(fitted.candidate, numbers_only=True)])
        found = summarise({name: held_out[name]}, plain.scorer, _calibrated(rival, plain), judge)
        scores["baselines"]["numbers_only"] = judge.result(found[name]["all"])
    return scores


def _describe(sample: Rows, scorer: Scorer, link: Link, encoding: Any, *rest: Any) -> Any:
    return explain(sample, scorer, link, encoding, *rest), Baseline.of(sample, encoding)


def _refit(job: Job, fitted: Fitted, link: Link) -> tuple[Fitted, Link]:
    """Train the chosen model afresh on all rows, for as many epochs as were chosen."""
    problem = job.problem
    epochs = {"epochs": fitted.record["training"].get("epochs")}
    settings = problem.settings
    settings = settings.model_copy(update={"train": settings.train.model_copy(update=epochs)})
    checkpoint = problem.checkpoint.named("refit")
    final = fit(
        Problem(settings, job.all_rows(), None, checkpoint, problem.start), [fitted.candidate]
    )
    if link == problem.link:
        return final, link
    # No rows are left to calibrate on. The slope carries over, and the level is matched on
    # rows that both models have learned.
    args = fitted.scorer, final.scorer, link
    return final, problem.train.where(nonclicks=1.0).on_sample("validate", _same_level, *args)


def _same_level(sample: Rows, old: Scorer, new: Scorer, link: Link) -> Link:
    index = np.arange(len(sample))
    wanted, margins = link(old.margins(sample, index)).mean(), new.margins(sample, index)
    for _ in range(8):
        level = link(margins).mean()
        link = link.then(1.0, math.log(wanted / (1 - wanted) * (1 - level) / level))
    return link
