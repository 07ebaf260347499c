"""Setting up a training job: from data and settings to encoded, split and checked rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ctr_dask.cluster.session import Session
from ctr_dask.common.choice import Choice, as_overrides
from ctr_dask.common.jit import is_compiled
from ctr_dask.common.outputs import SKIPPED_FILE, result_files
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import Parts
from ctr_dask.dataset.source import EncodedLog, Filters
from ctr_dask.dataset.split import (
    TEST,
    TRAIN,
    VALIDATION,
    Splitter,
    find_column,
    scatter,
    split_columns,
)
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.dataset.times import TimeCounts
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.faults import NotANumberError
from ctr_dask.logs.finding import check_given_once
from ctr_dask.logs.log import Log
from ctr_dask.logs.names import listing
from ctr_dask.logs.schema import Column, Schema, Task
from ctr_dask.logs.text.lines import IrregularLinesError
from ctr_dask.report.terminal import print_roles
from ctr_dask.selection.search import Candidates
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.family import Streaming
from ctr_dask.training.memory import Extent
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for
from ctr_dask.workflow.checking import check_columns, refuse_copies
from ctr_dask.workflow.continuing import Earlier
from ctr_dask.workflow.joining import check_matching
from ctr_dask.workflow.logs import (
    check_skipped,
    check_task,
    check_writes,
    open_for_model,
    open_with,
    reaching,
    session_for,
    skipped_line,
)
from ctr_dask.workflow.retyping import with_late_codes
from ctr_dask.workflow.roles import choose_roles, doubted_columns
from ctr_dask.workflow.schedule import Schedule, Selection
from ctr_dask.workflow.sizing import sized
from ctr_dask.workflow.sources import encoded_log, needs_few_rows
from ctr_dask.workflow.updating import Summaries, calibrated, new_rows, score_unseen

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    """What the user asked to have trained.

    Attributes
    ----------
    validation
        A separate log of validation rows. Without one, `data` is split.
    tested
        Whether the split holds out test rows.
    earlier
        A run whose model is to learn on.
    schedule
        For a backtest: the job's rows are then those before the first period that is scored.
    direct
        Whether the training rows may be parsed as they are learned, and never stored.
    """

    data: Any
    settings: Settings
    candidates: Candidates
    out: Path | None = None
    validation: Any = None
    tested: bool = True
    resume: bool = False
    earlier: Earlier | None = None
    schedule: Schedule | None = None
    direct: bool = False

    @property
    def task(self) -> Task:
        return self.candidates[0].family.task

    @property
    def learns_all(self) -> bool:
        """A continued model holds out rows of its log only to choose among candidates."""
        return self.validation is not None or (bool(self.earlier) and len(self.candidates) == 1)


@dataclass(frozen=True)
class Job:
    """A request whose logs are encoded and split. The trainer sees only the `problem`.

    `next_day` is how any earlier model does on the log, before it learns it.
    """

    request: Request
    problem: Problem
    test: Dataset | None
    logs: list[EncodedLog]
    notes: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    next_day: Summaries = field(default_factory=dict)

    def all_rows(self) -> Dataset:
        """The training rows and the held-out ones together."""
        train, request = self.problem.train, self.request
        if request.validation is None:
            return train.without(Parts)
        sides = request.data, request.validation
        both = [path for side in sides for path in (side if isinstance(side, list) else [side])]
        log = _open(both, request.settings, train.source.encoding)
        return replace(train, source=StoredLog(self.problem.session, log, train.source.encoding))

    def check_clicks(self) -> None:
        """For a log that is learned as it is read: how any log of clicks has matched it."""
        if self.logs[0].log.clicks:
            logs = [log.as_read() for log in self.logs]
            matching = check_matching(self.problem.session, logs, self.problem.settings)
            self.notes.extend([matching.describe()] if matching else [])

    def check_copies(self) -> None:
        refuse_copies(self.problem, self.test, [log.sketch for log in self.logs])


class _NeedsStoreError(Exception):
    """The job must see all of its rows before it learns any."""


def do_job(request: Request, work: Callable[[Job], Result]) -> Result:
    """Do `work` on the request's job; from the start again if a row turns out to need the store."""
    if request.direct:
        with suppress(_NeedsStoreError, IrregularLinesError), open_job(request) as job:
            try:
                return work(job)
            except (IrregularLinesError, NotANumberError):
                job.problem.checkpoint.clear()
                job.problem.session.say("Some rows need a closer look. Starting again.")
            except InputError:
                if not job.logs[0].sketched:  # Clicks that match nothing would be the real cause.
                    job.check_clicks()
                raise
    with open_job(replace(request, direct=False)) as job:
        return work(job)


@contextmanager
def open_job(request: Request) -> Iterator[Job]:
    """Encode the request's logs on a cluster, where they stay until the block ends."""
    check_task(request.settings, request.task)

    def attempt(settings: Settings) -> tuple[Job, ExitStack]:
        with ExitStack() as stack:
            job = _start(replace(request, settings=settings), stack)
            job.notes.extend(
                f"{name} starts with whole numbers but later holds text, so it was read as a "
                "category."
                for name in settings.columns.categories[len(request.settings.columns.categories) :]
            )
            return job, stack.pop_all()

    if request.earlier is None:
        job, stack = with_late_codes(request.data, request.settings, request.task, attempt)
    else:
        job, stack = attempt(request.settings)
    with stack:
        yield job


def _start(request: Request, stack: ExitStack) -> Job:
    settings = request.settings
    encoding, logs, doubted = _open_logs(request)
    check_given_once(file for log in logs for file in log.files)
    check_writes(logs, settings, result_files(request.out))
    start = request.earlier and request.earlier.saved.state.featurizer
    n_rows = sum(piece.estimated_rows for piece in logs[0].pieces)
    extent = Extent.of(encoding, (start or settings.features).bits, n_rows)
    settings, fewer_bits = sized(settings, request.candidates, extent, continued=bool(start))
    loans = stack.enter_context(ExitStack())
    session = stack.enter_context(session_for(logs, settings))
    if session.started_here and not is_compiled(scatter):
        session.say("The first run after installing compiles its inner loops, so it takes longer.")
    first, *others = request.candidates
    alone = not (others or settings.train.refit or settings.train.numbers_baseline)
    session.outlook.one_training = alone and isinstance(first.family, Streaming)
    choices, direct = [], request.direct and needs_few_rows(logs[0], encoding, settings)
    if doubted:

        def training_rows(log: Log, texts: Encoding) -> Dataset:
            encode = partial(encoded_log, session, encoding=texts, settings=settings, direct=direct)
            rows = (
                request.schedule.for_pilot(log, encode) if request.schedule else (encode(log), ())
            )
            return _parts(request, *rows)[0]

        choices = choose_roles(logs[0], doubted, encoding, settings, training_rows)
        settings = load_settings(settings, as_overrides(choices, settings))
        encoding, logs, _ = _open_logs(replace(request, settings=settings))
        loans.enter_context(reaching(session, logs, settings))
    if settings.cluster.progress in ("auto", "bars"):
        print_roles(encoding.schema)
    if settings.train.strategy == "parallel" and not settings.train.shards:
        # Now, because the count decides the model, and workers may come and go.
        settings = load_settings(settings, {"train.shards": sum(session.workers().values())})
    request = replace(request, settings=settings)
    (encoded, filters), notes = _encoded(request, session, logs[0], encoding, direct)
    stored = [encoded, *(StoredLog(session, each, encoding) for each in logs[1:])]
    matching = check_matching(session, logs, settings) if encoded.sketched else None
    job = _split(request, stored, filters)
    job.notes.extend(each.describe() for each in (matching, logs[0].counts) if each)
    if encoded.sketched:
        job.check_copies()
    elif not job.problem.checkpoint.fits():
        raise _NeedsStoreError  # The run that saved it may have met rows that changed the job.
    earlier = request.earlier.predictor if request.earlier else None
    job.choices.extend(fewer_bits + choices)
    job.notes.extend(notes + check_columns(job.problem, earlier))
    if earlier:
        judge = judge_for(job.problem, earlier.prior).also_at(earlier.threshold)
        rows = replace(job.problem.train, filters=())
        job.next_day.update(score_unseen(rows, calibrated(earlier), judge))
    return job


def _encoded(
    request: Request, session: Session, log: Log, encoding: Encoding, direct: bool
) -> tuple[Selection, list[str]]:
    """The rows that the job is about, and notes on them."""
    if request.schedule:
        return request.schedule.cut(session, log, encoding), request.schedule.notes
    if request.earlier is None:
        return (encoded_log(session, log, encoding, request.settings, direct), ()), []
    stored = StoredLog(session, log.by_file(), encoding)
    new, notes = new_rows(stored, request.earlier.predictor.learned, request.settings)
    if log.unknown:
        notes.append(
            f"The model does not use {listing(log.unknown)}. To add columns, train afresh."
        )
    return (new, ()), notes


def _open_logs(request: Request) -> tuple[Encoding, list[Log], list[Column]]:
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
        logs.append(_open(request.validation, settings, encoding))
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


def _open(data: Any, settings: Settings, encoding: Encoding) -> Log:
    return open_for_model(data, settings, encoding.schema, extra=_extra(encoding))


def _parts(
    request: Request, log: EncodedLog, filters: Filters
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """The log's training, validation and test rows."""
    split = request.settings.split
    if not request.tested:
        train_share, validation_share, test_share = split.ratios
        split = split.model_copy(update={"ratios": (train_share + test_share, validation_share, 0)})
    whole = Dataset(log, Splitter(split, request.settings.seed, log.n_rows), tuple(filters))
    if request.learns_all:
        return whole, None, None
    if log.encoding.moment and whole.splitter.needs_times:
        whole = Dataset(log, whole.splitter.at_times(whole.scan("split", TimeCounts.of_chunks)))
    log.hold_out(Parts(whole.splitter, (VALIDATION, TEST)))
    validation = test = None
    if split.ratios[VALIDATION] or split.validation_after is not None:
        validation = whole.parts(*(VALIDATION,) if request.tested else (VALIDATION, TEST))
    if request.tested and (split.ratios[TEST] or split.test_after is not None):
        test = whole.parts(TEST)
    return whole.parts(TRAIN), validation, test


def _split(request: Request, stored: list[EncodedLog], filters: Filters) -> Job:
    settings, log, notes = request.settings, stored[0], []
    train, validation, test = _parts(request, log, filters)
    for each in stored:
        check_skipped(Dataset(each.entire(), train.splitter))
    if skipped := sum(each.n_skipped for each in stored):
        notes.append(skipped_line(skipped, request.out and Path(SKIPPED_FILE), "left out").strip())
    if len(stored) > 1:
        validation = replace(train, source=stored[1])
    elif not (request.learns_all or request.schedule):
        notes += _split_notes(train.splitter, log.encoding)
    train = train.downsampled(settings.train.keep_nonclicks)
    start = request.earlier.saved.start(log.encoding) if request.earlier else None
    problem = Problem(settings, train, validation, _checkpoint(request, stored), start)
    return Job(request, problem, test, stored, notes)


def _split_notes(splitter: Splitter, encoding: Encoding) -> list[str]:
    if splitter.needs_times:
        return [_time_note(splitter, encoding)]
    return [
        f"The log has a time column, {name}, but was split at random. A model is used on later "
        "rows, so a split by time is the honest test: --set split.by=time."
        for name in encoding.schema.named("time")[:1]
        if splitter.settings.by != "time"
    ]


def _time_note(splitter: Splitter, encoding: Encoding) -> str:
    if splitter.found is None or encoding.moment is None:
        return "The log has no times that tell its rows apart, so its last rows were held out."
    as_time = encoding.schema[encoding.moment].role == "time"
    cuts = (each for each in splitter.found if each is not None and math.isfinite(each))
    shown = (str(datetime.fromtimestamp(c, UTC)) if as_time else f"{c:g}" for c in cuts)
    return f"The rows were split by {encoding.moment}, after {' and after '.join(shown)}."


def _checkpoint(request: Request, stored: list[EncodedLog]) -> Checkpoint:
    """The job's checkpoint, which knows all that must be the same for a run to resume."""
    data = {
        role: {"name": each.log.name, "rows": each.n_rows, "identity": each.identity}
        for role, each in zip(("training", "validation"), stored, strict=False)
    }
    job = {
        "settings": request.settings.portable(),
        "data": data,
        "start": request.earlier and request.earlier.identity,
        "tested": request.tested,
        "verbatim": stored[0].encoding.verbatim and request.earlier is None,
    }
    # Rows in memory cannot be recognised again, and only pickle could save a user's estimator.
    resumable = all(each.identity for each in stored) and request.candidates[0].family.saves
    return Checkpoint(
        request.out if resumable and not request.schedule else None, job, request.resume
    )
