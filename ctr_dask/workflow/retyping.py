"""Mending what the first rows got wrong: numbers that later hold codes, and keys they lack."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pyarrow.compute as pc
from dask.delayed import delayed

from ctr_dask.cluster.session import open_session
from ctr_dask.cluster.tasks import Tasks
from ctr_dask.logs import cells
from ctr_dask.logs.criteo import COUNTS, TOKENS
from ctr_dask.logs.faults import NotANumberError
from ctr_dask.logs.formats import open_source
from ctr_dask.logs.keyed.pieces import KeyedPiece, LateKeysError
from ctr_dask.logs.names import find_name
from ctr_dask.logs.opening import first_rows
from ctr_dask.logs.roles import FEW_VALUES
from ctr_dask.logs.samples import filled
from ctr_dask.logs.schema import Task
from ctr_dask.logs.source import SAMPLE_ROWS, Hints
from ctr_dask.scoring.values import FrequentValues
from ctr_dask.settings import Settings
from ctr_dask.settings.input import ColumnSettings
from ctr_dask.settings.loading import load_settings
from ctr_dask.workflow.logs import open_with, summarise_log

Result = TypeVar("Result")

# Codes vary. One or two words among many numbers are more likely damage, and stay bad rows.
FEWEST_WORDS = 3


def with_late_codes(
    data: Any, settings: Settings, task: Task, job: Callable[[Settings], Result]
) -> Result:
    """Do `job`, and again with a column as a category, or with more keys, if later rows say so."""
    while True:
        try:
            return job(settings)
        except NotANumberError as error:
            if not _holds_codes(data, settings, task, error.column):
                raise
            settings = _as_category(settings, error.column)
        except LateKeysError:
            if not (keys := _late_keys(data, settings)):
                raise
            settings = load_settings(settings, {"input.keys": [*settings.input.keys, *keys]})


def _late_keys(data: Any, settings: Settings) -> list[str]:
    """All keys of the log that opening it does not find, in one parallel pass."""
    source = open_source(data, Hints(settings.input, ColumnSettings()))
    every = first_rows(source.pieces, settings.input.rows, source.as_text(()))
    pieces = [piece for piece in every if isinstance(piece, KeyedPiece)]
    found, rows = set[str](), sum(piece.estimated_rows for piece in pieces)
    with open_session(settings.cluster) as session, session.stage("read", rows) as progress:
        tasks = Tasks(session.client)
        work = [delayed(partial(KeyedPiece.new_keys, piece), name="read")() for piece in pieces]
        for piece, future in zip(pieces, tasks.in_order(work), strict=True):
            found |= tasks.fetch(future)
            progress.advance(piece.estimated_rows)
    return sorted(found)


def _as_category(settings: Settings, name: str) -> Settings:
    return load_settings(settings, {"columns.categories": [*settings.columns.categories, name]})


def _holds_codes(data: Any, settings: Settings, task: Task, name: str) -> bool:
    if find_name(name, settings.columns.numbers + settings.columns.categories):
        return False
    log = open_with(data, settings, task, need_label=None)
    if log.schema[name].role == "category":
        # Only the pilot took it for numbers. If the first rows had values, their guess stands.
        return len(filled(log.head(SAMPLE_ROWS)[name])) > 0
    changed = _as_category(settings, name)
    log = open_with(data, changed, task, need_label=None)
    if {*COUNTS, *TOKENS} <= {column.name for column in log.schema.columns}:
        return False
    first = cells.to_numbers(log.head(SAMPLE_ROWS)[name], log.reading.decimal, None).drop_null()
    if not pc.all(pc.equal(first, pc.floor(first))).as_py():
        return False
    words, _ = summarise_log(log, changed, "read", _words, name, log.reading.decimal)
    return len(words.counts) >= (1 if len(first.unique()) <= FEW_VALUES else FEWEST_WORDS)


def _words(table: Any, name: str, decimal: str) -> FrequentValues:
    text = table[name]
    wordy = pc.and_not(cells.to_numbers(text, decimal, None).is_null(), cells.is_missing(text))
    return FrequentValues.of(text.filter(wordy))
