"""Judging saved models on a log, in one pass and without a store."""

import os
from dataclasses import replace
from typing import Any

from ctr_dask.checks.shifts import RowSample
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.names import find_name
from ctr_dask.logs.schema import Schema
from ctr_dask.metrics.paired import PairedSummary
from ctr_dask.metrics.results import Evaluation
from ctr_dask.predictor import Predictor, as_predictor
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.values import FrequentValues
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.checking import refuse_broken, shifts_of
from ctr_dask.workflow.logs import check_task, open_for_model, summarise_log

Model = Predictor | str | os.PathLike[str]


def evaluate_predictor(
    predictor: Model, data: Any, thresholds: Any = None, config: Config = None, **options: Any
) -> Evaluation:
    """All metrics of a model on a labelled log, with `baselines` and the columns that `drift`.

    Parameters
    ----------
    predictor
        A `Predictor`, or the folder or file that holds one.
    thresholds
        A click is predicted at or above each; by default 0.5 and 0.2. The first gives the
        top-level `accuracy`, `precision`, `recall`, `f1` and `confusion`.
    data, config, **options
        As for `run`. ``evaluate={"by": "site"}`` adds metrics by that column's values.
    """
    model = as_predictor(predictor)
    thresholds = [thresholds] if isinstance(thresholds, int | float) else thresholds
    settings = load_settings(config, {**options, "thresholds": thresholds})
    check_task(settings, model.schema.task)
    by = settings.evaluate.by
    log = open_for_model(data, settings, model.schema, extra=[by] if by else [])
    group = by and find_name(by, [column.name for column in log.schema.columns])
    if not settings.evaluate.prices:
        settings = load_settings(settings, {"evaluate": model.prices})
    threshold = _threshold(model, settings.evaluate.prices)
    judge = _judge(model, settings).also_at(threshold)
    encoding = replace(model.encoding, group=group)
    found, skipped = summarise_log(log, settings, "evaluate", _summarise, model, encoding, judge)
    sample, values = found["sample"], found["values"].result() if group else []
    return Evaluation(
        task=model.schema.task,
        label=model.schema.label,
        **judge.reported(found["all"]),
        **judge.details(found, threshold, group, values),
        drift=shifts_of(model, sample.rows, sample.n_rows, judge.result(found["all"])),
        **skipped,
    )


Evaluate_predictor = evaluate_predictor


def compare(old: Model, new: Model, data: Any, config: Config = None, **options: Any) -> Evaluation:
    """Score two click models on the same rows, and say whether they really differ.

    `ship` is False if the new one is worse or miscalibrated, or the rows are too few to tell, and
    `verdict` says why. A log that is a broken feed to either model is refused.
    """
    models = as_predictor(old), as_predictor(new)
    if any(model.schema.task != "binary" for model in models):
        raise InputError("Only click models can be compared. Use `evaluate` on each.")
    settings = load_settings(config, options)
    log = open_for_model(data, settings, _both(*(model.schema for model in models)))
    judge = _judge(models[1], settings)
    (paired, *samples), skipped = summarise_log(log, settings, "evaluate", _pair, models, judge)
    shifts = [shifts_of(m, s.rows, s.n_rows, None) for m, s in zip(models, samples, strict=True)]
    for name, found in zip(("OLD", "NEW"), shifts, strict=True):
        refuse_broken(found, settings, log.name, name)
    label = models[1].schema.label
    comparison = Evaluation(task="binary", label=label, **paired.result(), drift=shifts[1])
    comparison["verdict"] = f"{comparison['verdict'].removesuffix('.')} (label: {label})."
    comparison.update(skipped)
    return comparison


def _threshold(model: Predictor, prices: dict[str, float]) -> float | None:
    """Where to bid from. It is never chosen on the rows that are being judged."""
    if prices == model.prices:
        return model.threshold
    if "budget" in prices:
        raise InputError(
            "A threshold that keeps to a budget is chosen on validation rows, and this model's "
            "was not chosen for these prices. Train with them, or leave out evaluate.budget."
        )
    # A calibrated model should bid wherever a bid breaks even.
    return prices["cost_per_impression"] / prices["value_per_click"]


def _judge(model: Predictor, settings: Settings) -> Judge:
    return Judge(model.schema, settings.evaluate, model.prior, settings.train.logged_nonclicks)


def _summarise(table: Any, model: Predictor, encoding: Encoding, judge: Judge) -> dict[str, Any]:
    rows = encoding.encode(table)
    return {
        **judge.summaries(judge.facts(rows, slice(None)), model.predict_encoded(rows)),
        "sample": RowSample.of(rows),
        **({"values": FrequentValues.of(table[encoding.group])} if encoding.group else {}),
    }


def _pair(table: Any, models: tuple[Predictor, Predictor], judge: Judge) -> list[Any]:
    rows = [model.encoding.encode(table) for model in models]
    old, new = (model.predict_encoded(each) for model, each in zip(models, rows, strict=True))
    facts = judge.facts(rows[1], slice(None))
    paired = PairedSummary.of(facts["label"], old, new, facts.get("weight"))
    return [paired, *map(RowSample.of, rows)]


def _both(old: Schema, new: Schema) -> Schema:
    """The columns that two models need between them."""
    columns = {column.name: column for column in new.columns}
    for column in old.columns:
        if column.role not in ("number", "category", "time"):
            continue
        theirs = columns.get(column.name, column)
        if replace(theirs, zero=column.zero) != column and theirs.role not in ("id", "ignored"):
            raise InputError(
                f"The old model reads {column.name!r} as a {column.role}, the new one otherwise."
            )
        columns[column.name] = column
    return replace(new, columns=tuple(columns.values()))
