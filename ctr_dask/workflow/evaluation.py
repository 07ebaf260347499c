"""Judging a saved model on a log, in one pass and without a store."""

import os
from dataclasses import replace
from typing import Any

from ctr_dask.checks.copies import ContentSample
from ctr_dask.checks.shifts import RowSample
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.names import find_name
from ctr_dask.metrics.results import Evaluation
from ctr_dask.predictor import Predictor, as_predictor
from ctr_dask.scoring.judge import Judge
from ctr_dask.scoring.values import FrequentValues
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.checking import shifts_of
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
    judge = judge_of(model, settings).also_at(threshold)
    encoding = replace(model.encoding, group=group)
    args = model, encoding, judge, log.estimated_rows
    found, skipped = summarise_log(log, settings, "evaluate", _summarise, *args)
    sample, values = found["sample"], found["values"].result() if group else []
    return Evaluation(
        task=model.schema.task,
        label=model.schema.label,
        **judge.reported(found["all"]),
        **judge.details(found, threshold, group, values),
        drift=shifts_of(model, sample.rows, sample.n_rows, judge.result(found["all"])),
        learned_share=model.learned.overlap(found["contents"]).share,
        **skipped,
    )


Evaluate_predictor = evaluate_predictor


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


def judge_of(model: Predictor, settings: Settings) -> Judge:
    return Judge(model.schema, settings.evaluate, model.prior, settings.train.logged_nonclicks)


def _summarise(
    table: Any, model: Predictor, encoding: Encoding, judge: Judge, log_rows: int
) -> dict[str, Any]:
    rows = encoding.encode(table)
    return {
        **judge.summaries(judge.facts(rows, slice(None)), model.predict_encoded(rows)),
        "sample": RowSample.of(rows),
        "contents": ContentSample.of(rows, log_rows),
        **({"values": FrequentValues.of(table[encoding.group])} if encoding.group else {}),
    }
