"""Whether a new model is fit to replace an old one, or the tool that a team runs today."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ctr_dask.checks.copies import HARMLESS_SHARE, ContentSample
from ctr_dask.checks.shifts import RowSample
from ctr_dask.common.summaries import merge_all
from ctr_dask.errors import InputError
from ctr_dask.logs.cells import to_text
from ctr_dask.logs.derived.pieces import OWN, Derivation
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import BadRow
from ctr_dask.logs.schema import Schema
from ctr_dask.logs.scores import ScoreFile
from ctr_dask.metrics.paired import PairedSummary
from ctr_dask.metrics.results import Comparison, Evaluation
from ctr_dask.predictor import Predictor, as_predictor
from ctr_dask.report.verdict import label_note
from ctr_dask.scoring.judge import Facts, Judge
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.checking import refuse_broken, shifts_of
from ctr_dask.workflow.evaluation import Model, judge_of
from ctr_dask.workflow.logs import open_for_model, summarise_log

ROW = OWN + "row"


def compare(
    old: Model | None,
    new: Model,
    data: Any,
    config: Config = None,
    *,
    scores: Any = None,
    **options: Any,
) -> Evaluation:
    """Score two click models on the same rows, and say whether they really differ.

    `ship` is False if the new one is really worse, in loss or in calibration, or the rows are too
    few to tell, and `verdict` says why. Rows that either model has learned are refused, and so is
    a broken feed.

    Parameters
    ----------
    scores
        In place of `old`, which is then None: a file or DataFrame with another tool's probability
        for each row of `data`, in order.
    """
    if (old is None) == (scores is None):
        raise InputError("Give either an old model or another tool's scores to compare with.")
    sides = {"OLD": old, "NEW": new}
    models = {name: as_predictor(each) for name, each in sides.items() if each is not None}
    if any(model.schema.task != "binary" for model in models.values()):
        raise InputError("Only click models can be compared. Use `evaluate` on each.")
    settings, schemas = load_settings(config, options), [m.schema for m in models.values()]
    log = open_for_model(data, settings, reduce(_both, schemas), ids=old is None)
    scoring = _PairScoring(
        list(models.values()), judge_of(models["NEW"], settings), log.estimated_rows
    )
    if old is None:
        (paired, samples), skipped = _against_scores(log, scoring, scores, settings)
    else:
        (paired, samples), skipped = summarise_log(log, settings, "evaluate", scoring.pair)
    for (name, model), (sample, contents) in zip(models.items(), samples, strict=True):
        learned = model.learned.overlap(contents)
        if learned.share >= HARMLESS_SHARE and settings.input.copies != "allow":
            raise InputError(
                f"{log.name}: {name} has learned {learned}, so it would look better on them than "
                "it is. Compare on a later log, or go ahead with --set input.copies=allow."
            )
        drift = shifts_of(model, sample.rows, sample.n_rows, None)
        refuse_broken(drift, settings, log.name, name)
    label, result = schemas[-1].label, paired.result()
    result["verdict"] = f"{result['verdict'].removesuffix('.')}{label_note(label)}."
    if old is None and _looks_shuffled(paired, result):
        result["verdict"] += " The scores rank no better than chance: are they in the log's order?"
    return Evaluation(task="binary", label=label, **result, drift=drift, **skipped)


@dataclass(frozen=True)
class _Scored:
    """NEW's side of some of the log's rows as they are stored.

    Attributes
    ----------
    impressions
        Batch by batch: what judging needs, the predictions, and the row that each comes from.
    """

    rows: int = 0
    ids: tuple[pa.Table, ...] = ()
    impressions: tuple[tuple[Facts, np.ndarray, np.ndarray], ...] = ()

    def merge(self, other: Self) -> Self:
        later = ((facts, ours, rows + self.rows) for facts, ours, rows in other.impressions)
        return type(self)(self.rows + other.rows, self.ids + other.ids, (*self.impressions, *later))


@dataclass(frozen=True)
class _PairScoring:
    models: Sequence[Predictor]
    judge: Judge
    log_rows: int

    def pair(self, table: pa.Table) -> list[Any]:
        facts, (old, new), samples = self.score(table)
        return [PairedSummary.of(facts["label"], old, new, facts.get("weight")), samples]

    def alone(self, table: pa.Table, ids: list[str], derivation: Derivation | None) -> list[Any]:
        numbered, found = table.append_column(ROW, pa.array(np.arange(len(table)))), list[Any]()
        for part in derivation.rows(numbered, []) if derivation else [numbered]:
            facts, (predictions,), samples = self.score(part)
            facts = {name: each.copy() for name, each in facts.items()}  # Not the rows behind them.
            found.append([_Scored(0, (), ((facts, predictions, part[ROW].to_numpy()),)), samples])
        scored, samples = reduce(merge_all, found)
        cells = pa.table({name: to_text(table[name]) for name in ids})
        return [replace(scored, rows=len(table), ids=(cells,)), samples]

    def score(self, table: pa.Table) -> tuple[Facts, list[np.ndarray], list[Any]]:
        """What judging needs, each model's predictions, and its samples for the checks."""
        rows = [model.encoding.encode(table) for model in self.models]
        predictions = [m.predict_encoded(each) for m, each in zip(self.models, rows, strict=True)]
        samples = [[RowSample.of(each), ContentSample.of(each, self.log_rows)] for each in rows]
        return self.judge.facts(rows[-1], slice(None)), predictions, samples


def _against_scores(
    log: Log, scoring: _PairScoring, scores: Any, settings: Settings
) -> tuple[Any, dict[str, Any]]:
    """Workers give NEW's predictions, and they meet the file's here, where rows are in order."""
    ids = [column.name for column in log.columns if column.role == "id"]
    file = ScoreFile(scores, settings.input, ids)

    def meet(piece: list[Any], skipped: list[BadRow]) -> list[Any]:
        scored, samples = piece
        usable = np.ones(scored.rows + len(skipped), np.bool_)
        usable[[row.place for row in skipped]] = False
        theirs, paired = (
            file.take(usable, pa.concat_tables(scored.ids)),
            PairedSummary.of([], [], []),
        )
        for facts, ours, rows in scored.impressions:
            part = PairedSummary.of(facts["label"], theirs[rows], ours, facts.get("weight"))
            paired = paired.merge(part)
        return [paired, samples]

    # The file has a score for each row as it is stored, whatever impressions are made of those.
    joined = summarise_log(log, settings, "read", _nothing)[1] if log.clicks else {}
    stored, derivation = log.stored()
    args = scoring.alone, file.ids, derivation
    found, skipped = summarise_log(stored, settings, "evaluate", *args, in_order=meet)
    file.check_ended()
    return found, joined | skipped


def _nothing(table: pa.Table) -> _Scored:
    return _Scored()


def _looks_shuffled(paired: PairedSummary, result: Comparison) -> bool:
    old, new = (result["old"]["roc_auc_interval"], result["new"]["roc_auc_interval"])
    return bool(old and new and old[0] <= 0.5 < new[0] and len(paired.old.ranking.scores) > 1)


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
