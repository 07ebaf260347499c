"""Opening a request's logs, and saying what is kept of their rows."""

from dataclasses import replace
from typing import Any

from ctr_dask.dataset.split import (
    find_column,
    split_columns,
)
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.log import Log
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.settings import Settings
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.workflow.logs import (
    open_for_model,
    open_with,
)
from ctr_dask.workflow.request import Request
from ctr_dask.workflow.roles import doubted_columns


def open_logs(request: Request) -> tuple[Encoding, list[Log], list[Column]]:
    """How to encode, the training log and any of validation, and the columns still in doubt."""
    data, settings = request.data, request.settings
    schema = request.earlier.predictor.schema if request.earlier else None
    log = open_with(data, settings, request.task, schema=schema)
    if request.resume and Checkpoint(request.out).is_verbatim():
        columns = tuple(replace(column, verbatim=True) for column in log.schema.columns)
        log = open_for_model(data, settings, replace(log.schema, columns=columns))
    encoding = _encoding(request, log.schema)
    doubted = doubted_columns(log, encoding, settings)
    ids = [column.name for column in doubted if column.role == "id"]
    if extra := [*_extra(encoding), *ids]:
        log = open_for_model(data, settings, log.schema, extra=extra, choosing=schema is None)
    logs = [log]
    if request.validation is not None:
        logs.append(open_encoded(request.validation, settings, encoding))
    return encoding, logs, doubted


def _encoding(request: Request, schema: Schema) -> Encoding:
    settings = request.settings
    keys, moment = ((), None) if request.learns_all else split_columns(settings.split, schema)
    if request.schedule:
        moment = request.schedule.find_column(schema)
    if any(c.verbatim for c in schema.columns) and not (request.earlier or settings.split.column):
        moment = None  # A job that 0.1.0 began has already learned from the file's first rows.
    by = settings.evaluate.by
    group = find_column(schema, by, "evaluate.by") if by else None
    encoding = Encoding(schema, schema.task == "regression", keys, moment, group)
    # Regression names a coefficient for each value of a small category.
    listed = encoding.categories if encoding.raw else [group] if group else []
    return replace(encoding, listed=tuple(listed))


def _extra(encoding: Encoding) -> list[str]:
    """The columns that must be read although they are no features."""
    unread = encoding.schema.named("id", "ignored")
    return [name for name in unread if name in (*encoding.keys, encoding.group)]


def open_encoded(data: Any, settings: Settings, encoding: Encoding) -> Log:
    return open_for_model(data, settings, encoding.schema, extra=_extra(encoding))
