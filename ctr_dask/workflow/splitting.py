"""Writing a log's training, validation and test rows to three files."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import delayed

from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks
from ctr_dask.common.outputs import SKIPPED_FILE, check_room
from ctr_dask.dataset.split import PART_NAMES, Splitter, split_columns
from ctr_dask.dataset.times import TimeCounts
from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.features.encoding import key_hashes, moments
from ctr_dask.logs.faults import count_clicks
from ctr_dask.logs.files import CODECS
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import BadRow, Batch, Piece
from ctr_dask.logs.schema import Schema, Task
from ctr_dask.logs.source import SAMPLE_ROWS
from ctr_dask.logs.writing import Files, TextFiles
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.joining import check_matching
from ctr_dask.workflow.logs import (
    check_writes,
    open_for_model,
    open_with,
    session_for,
    skipped_line,
)
from ctr_dask.workflow.retyping import with_late_codes
from ctr_dask.workflow.writing import Share, drafts_of, local_path, write_in_order

LOG_SUFFIX = re.compile(
    rf"\.(txt|tsv|csv|parquet|jsonl|vw|libsvm|ffm)({'|'.join(map(re.escape, CODECS))})?"
)
NO_TIMES = TimeCounts.of(np.empty(0))


@dataclass(frozen=True)
class SplitFiles:
    """The three files, and the number of `rows` in each by its name."""

    train: Path
    validation: Path
    test: Path
    rows: dict[str, int]
    skipped: int = 0
    skipped_file: Path | None = None

    def __iter__(self) -> Iterator[Path]:
        return iter((self.train, self.validation, self.test))

    def describe(self) -> str:
        width = len(f"{max(self.rows.values()):,}")
        lines = [f"{n:>{width},} rows in {getattr(self, name)}" for name, n in self.rows.items()]
        return "\n".join(lines) + skipped_line(self.skipped, self.skipped_file, "left out")


def create_split(
    data: Any, out: str | os.PathLike[str], config: Config = None, **options: Any
) -> SplitFiles:
    """Write the split that `run` makes as three files, with the rows unchanged and in order.

    Parameters
    ----------
    out
        The folder for train.*, validation.* and test.*, in the log's format. A DataFrame gives
        Parquet. An earlier split of the same format is replaced, and no other file.
    data, config, **options
        As for `run`. The log need not have a label.
    """
    settings, folder = load_settings(config, options), local_path(out)
    task = family_named(settings.model.name).task
    return with_late_codes(data, settings, task, partial(_write_split, data, folder, task))


def _write_split(data: Any, folder: Path, task: Task, settings: Settings) -> SplitFiles:
    log, keys, moment = _open(data, task, settings)
    paths = [folder / (name + log.suffix) for name in PART_NAMES]
    side_file = folder / SKIPPED_FILE
    check_writes([log], settings, [*paths, side_file])
    _check_folder(folder, log.suffix)
    with drafts_of([*paths, side_file]) as drafts, session_for([log], settings) as session:
        needed = sum(piece.size for piece in log.pieces) if log.files else 0
        check_room(folder, needed, "The split", "Make room, or name another disk with --out.")
        session.check_visible([drafts[0].parent], writable=True)
        files = replace(log.copies, paths=drafts[:-1])
        plain = isinstance(files, TextFiles) and not any(piece.streamed for piece in log.pieces)
        log = log.bundled() if plain else log
        divider = _Divider(
            Splitter(settings.split, settings.seed), keys, moment, files, log.reading.schema
        )
        work, finish = _plan(session, log, divider, plain)
        rows, skipped = write_in_order(session, "split", log, work, files, drafts[-1], finish)
        check_matching(session, [log], settings)
    counts = dict(zip(PART_NAMES, rows, strict=True))
    return SplitFiles(paths[0], paths[1], paths[2], counts, skipped, side_file if skipped else None)


def _open(data: Any, task: Task, settings: Settings) -> tuple[Log, tuple[str, ...], str | None]:
    """The log, and its key and time columns. It finds the same rows bad as `run` does."""
    opened = partial(open_with, data, settings, task)
    log = opened(need_label=None)
    if log.schema.label is None:
        with suppress(InputError):  # The label that `run` would guess, if it bears reading as one.
            guessed = opened(need_label=True)
            guessed.head(SAMPLE_ROWS)
            log = guessed
    keys, moment = split_columns(settings.split, log.schema)
    if set(keys) & set(log.schema.named("id", "ignored")):
        log = open_for_model(data, settings, log.schema, need_label=None, extra=keys)
    # Any text is a token, so categories need not be converted to be checked.
    needed = [c.name for c in log.columns if c.role != "category" or c.name in keys]
    reading = log.reading.only(needed or [log.columns[0].name])
    return replace(log, reading=reading), keys, moment


def _check_folder(folder: Path, suffix: str) -> None:
    """Files named like a split's would mislead beside it, and may be someone's only copy."""
    found: dict[str, list[str]] = {}
    for name in PART_NAMES:
        for path in folder.glob(f"{name}.*"):
            found.setdefault(path.name.removeprefix(name), []).append(path.name)
    for other, names in found.items():
        whole = len(names) == len(PART_NAMES)
        if not whole if other == suffix else whole or LOG_SUFFIX.fullmatch(other):
            danger = "be replaced by" if other == suffix else "be mistaken for part of"
            raise InputError(
                f"{folder} holds {', '.join(names)}, which would {danger} this split. "
                "Move or delete what is there, or choose another --out."
            )


class _Checked(NamedTuple):
    """Sound rows as they came, and what the split looks at."""

    raw: Any
    keys: np.ndarray | None
    moments: np.ndarray | None
    skipped: list[BadRow]
    clicks: int


@dataclass(frozen=True)
class _Divider:
    splitter: Splitter
    keys: tuple[str, ...]
    moment: str | None
    files: Files
    schema: Schema

    def check(self, batch: Batch) -> _Checked:
        keys = key_hashes(batch.table, self.keys) if self.keys else None
        times = moments(batch.table, self.moment) if self.moment else None
        return _Checked(
            batch.raw, keys, times, batch.skipped, count_clicks(batch.table, self.schema)
        )

    def divide(self, batches: Iterable[_Checked], first: int, spool: bool = False) -> Share:
        """Share out rows of which the first is row number `first` of the log."""
        rows, skipped, clicks = np.zeros(len(PART_NAMES), np.int64), list[BadRow](), list[int]()

        def by_part(batch: _Checked) -> list[Any]:
            positions = np.arange(len(batch.raw)) + (first + rows.sum())
            parts = self.splitter.parts(positions, batch.keys, batch.moments)
            rows[:] += np.bincount(parts, minlength=len(rows))
            skipped.extend(batch.skipped)
            clicks.append(batch.clicks)
            return [batch.raw.filter(parts == part) for part in range(len(rows))]

        return Share(self.files.segments(map(by_part, batches), spool), rows, skipped, sum(clicks))


def _plan(session: Session, log: Log, divider: _Divider, plain: bool) -> tuple[list[Any], Any]:
    """The tasks and the `finish` of `write_in_order`.

    A row's part depends on how many come before it. A block of plain text waits in memory until
    that is known, so it is read only once. Other logs have their rows counted first.
    """
    splitter, pieces = divider.splitter, log.pieces
    if plain and not splitter.needs_times:
        return log.raw_tasks(partial(_check_piece, divider), name="read"), divider.divide
    counts, moment = [0] * len(pieces), divider.moment if splitter.needs_times else None
    if not splitter.settings.keys and splitter.settings.validation_after is None:
        counted = len(pieces) if splitter.needs_times else len(pieces) - 1
        counts[:counted], times = _count_rows(session, log, range(counted), moment)
        splitter = replace(splitter, total=sum(counts)).at_times(times)
    plan = Tasks(session.client).keep(
        (replace(divider, splitter=splitter), np.cumsum([0, *counts]))
    )
    return log.raw_tasks(_divide_piece, plan, name="split"), None


def _count_rows(
    session: Session, log: Log, numbers: Sequence[int], moment: str | None
) -> tuple[list[int], TimeCounts]:
    """The rows of each piece, and of each time in the column `moment`."""
    tasks, pieces, counts, times = Tasks(session.client), log.pieces, list[int](), NO_TIMES
    if not numbers:
        return counts, times
    # Only parsing tells which rows will be skipped.
    if moment or log.reading.skip or not log.files:
        work = log.tasks(partial(_count_batches, moment), name="count", only=numbers)
    else:
        work = [delayed(partial(_count, pieces[n], log.reading), name="count")() for n in numbers]
    with session.stage("count", sum(pieces[n].estimated_rows for n in numbers)) as progress:
        for future in tasks.in_order(work):
            rows, more = tasks.fetch(future)
            counts.append(rows)
            times = times.merge(more)
            progress.advance(rows)
    return counts, times


def _count(piece: Piece, reading: Reading) -> tuple[int, TimeCounts]:
    return piece.limit or piece.count(sys.maxsize, reading), NO_TIMES


def _count_batches(
    moment: str | None, number: int, batches: Iterable[Batch]
) -> tuple[int, TimeCounts]:
    rows, times = 0, NO_TIMES
    for batch in batches:
        rows += len(batch.table)
        times = times.merge(TimeCounts.of(moments(batch.table, moment))) if moment else times
    return rows, times


def _check_piece(divider: _Divider, number: int, batches: Iterable[Batch]) -> list[_Checked]:
    return [divider.check(batch) for batch in batches]


def _divide_piece(
    number: int, batches: Iterable[Batch], plan: tuple[_Divider, np.ndarray]
) -> Share:
    divider, firsts = plan
    return divider.divide(map(divider.check, batches), int(firsts[number]), spool=True)
