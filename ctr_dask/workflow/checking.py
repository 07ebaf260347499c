"""Stopping a job whose log has copies, a leak or a broken feed. docs/checks.md has the rules."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.checks.copies import common_share, find_copies
from ctr_dask.checks.leaks import Leak, find_leaks
from ctr_dask.checks.shifts import find_lost_clicks, find_shifts
from ctr_dask.checks.sketch import Sketch
from ctr_dask.checks.totals import find_totals
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import picked
from ctr_dask.errors import InputError
from ctr_dask.features.rows import Rows
from ctr_dask.logs.cells import to_numbers
from ctr_dask.logs.log import Log
from ctr_dask.logs.names import find_name
from ctr_dask.metrics.results import Metrics, Shift
from ctr_dask.predictor import Predictor
from ctr_dask.scoring.judge import Judge
from ctr_dask.settings import Settings
from ctr_dask.training.problem import Problem

MOST_NAMED = 6
COUNTED_ROWS = 50_000


def check_columns(problem: Problem, earlier: Predictor | None) -> list[str]:
    """Stop at a leak, or at a feed that would ruin the `earlier` model. Gives notes."""
    if earlier is None:
        _refuse_leaks(problem)
        return []
    notes = []
    sides = filter(None, (problem.train, problem.validation))
    for rows in {id(side.source): replace(side, filters=()) for side in sides}.values():
        args = earlier, problem.settings, rows.source.n_rows
        shifts = rows.on_sample("statistics", _scored_shifts, *args)
        refuse_broken(shifts, problem.settings, rows.source.log.name)
        notes += [f"Since the earlier training: {_sentence(shift)}" for shift in shifts]
    return notes


def refuse_copies(problem: Problem, test: Dataset | None, sketches: Sequence[Sketch]) -> None:
    """Stop if copies of held-out rows are trained on.

    `sketches` are of the whole training log, and of the validation log if that is another.
    """
    held_out = [rows for rows in (problem.validation, test) if rows is not None]
    if not held_out or problem.settings.input.copies == "allow":
        return
    sides = [problem.train.downsampled(1), *held_out]
    rate = min(sketch.contents.rate for sketch in sketches)
    first, last = (sketches[i].contents.at(rate).rows for i in (0, -1))
    samples = [first, *(last for _ in held_out)]
    training, *others = (
        rows.take(picked(side.filters, rows)) for side, rows in zip(sides, samples, strict=True)
    )
    # Few columns can only excuse copies, so they are looked into only if there are suspects.
    if not find_copies(training, others, common=0.0):
        return
    common = sides[0].on_sample("statistics", common_share, sides[0].source.n_rows)
    if copies := find_copies(training, others, common):
        cause = (
            "The validation log overlaps the training log. Take the shared rows out of one"
            if len(sketches) > 1
            else "Give each row once: look for a file beside its own .gz or its split parts, or "
            "for rows that a join or an export repeated. To keep the copies on one side, split "
            "by a column that they share, with --set split.keys=COLUMN"
        )
        raise InputError(
            f"At least {copies.share:.0%} of the held-out {copies.rows} are copies of training "
            f"rows, so their score would be better than new rows get. {copies.evidence}. {cause}. "
            "If new rows will be duplicates of these too, go ahead with --set input.copies=allow."
        )


def _refuse_leaks(problem: Problem) -> None:
    settings, train = problem.settings, problem.train.downsampled(1)
    args = problem.encoding, train.encoded.values(), settings.train.logged_nonclicks
    kept = settings.columns.keep
    totals = {leak.column: leak for leak in _totals(train.source.log)}
    others = train.on_sample("statistics", find_leaks, *args)
    found = [*totals.values(), *(leak for leak in others if leak.column not in totals)]
    if not (leaks := [leak for leak in found if not find_name(leak.column, kept)]):
        return
    names = ",".join(leak.column for leak in leaks)
    weights = [leak.column for leak in leaks if "weight" in leak.column.casefold()]
    raise InputError(
        "".join(f"{leak.evidence}. " for leak in leaks[:MOST_NAMED])
        + "A column that is filled in after the click makes a model look better than it is, and "
        f"fail in use. Leave it out with --set columns.ignore={names}, or if it really is known "
        f"beforehand, say so with --set columns.keep={names}."
        + "".join(f" If it holds row weights, use --set columns.weight={w}." for w in weights[:1])
    )


def _totals(log: Log) -> list[Leak]:
    """The leaks that show only in rows of counts, as they are stored."""
    if log.counts is None:
        return []
    stored, plain = [piece.stored() for piece in log.pieces], log.schema.named("number", "category")
    first = log.counts.first_rows(stored, log.reading.only(plain), COUNTED_ROWS)
    columns = {}
    for name in plain:
        cells = first[name]
        if cells.type == pa.string():  # A rate may be written as 0.52%.
            cells = to_numbers(pc.utf8_rtrim(cells, "% "), log.reading.decimal)
        if cells.type == pa.float64():
            columns[name] = cells.to_numpy()
    return list(find_totals(columns, *(first[name].to_numpy() for name in log.counts.names)))


def refuse_broken(
    shifts: Sequence[Shift], settings: Settings, log: str, model: str = "the model"
) -> None:
    """Stop at the findings that mean a broken feed, unless the settings allow them."""
    broken = list(dict.fromkeys(_sentence(shift) for shift in shifts if shift["broken"]))
    if not broken or settings.input.shifted == "allow":
        return
    if len(broken) > MOST_NAMED:
        others = [repr(shift["column"]) for shift in shifts if shift["broken"]][MOST_NAMED:]
        broken[MOST_NAMED:] = [f"So it is with {', '.join(dict.fromkeys(others))}."]
    raise InputError(
        f"{log} is unlike the rows that {model} was trained on. {' '.join(broken)} Nothing was "
        "written. Fix the feed, and if the file has no header, check the order of its columns. "
        "If the change is meant, train afresh, or go ahead with --set input.shifted=allow."
    )


def shifts_of(model: Predictor, sample: Rows, n_rows: int, metrics: Metrics | None) -> list[Shift]:
    """How a log differs from the model's training rows; with its `metrics`, in its clicks too."""
    shifts = find_shifts(model.baseline, sample, model.encoding, n_rows)
    # Broken columns spoil the predictions, which would then put the blame on the label.
    if not metrics or model.schema.task != "binary" or any(each["broken"] for each in shifts):
        return shifts
    return find_lost_clicks(model.schema.label or "", metrics, model.prior[-1]) + shifts


def _sentence(shift: Shift) -> str:
    return f"{shift['column']!r} {shift['finding']}."


def _scored_shifts(sample: Rows, model: Predictor, settings: Settings, n_rows: int) -> list[Shift]:
    judge = Judge(model.schema, settings.evaluate, model.prior, settings.train.logged_nonclicks)
    summary = judge.summary(judge.facts(sample, slice(None)), model.predict_encoded(sample))
    return shifts_of(model, sample, n_rows, judge.result(summary))
