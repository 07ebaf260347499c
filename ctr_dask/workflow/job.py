"""Setting up a training job: from data and settings to encoded, split and checked rows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ctr_dask.cluster.session import Session
from ctr_dask.common.choice import Choice, as_overrides
from ctr_dask.common.jit import is_compiled
from ctr_dask.common.outputs import SKIPPED_FILE, result_files
from ctr_dask.dataset.dataset import Dataset
from ctr_dask.dataset.filters import Parts
from ctr_dask.dataset.source import EncodedLog, Filters
from ctr_dask.dataset.split import (
    scatter,
)
from ctr_dask.dataset.stored import StoredLog
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.faults import NotANumberError
from ctr_dask.logs.finding import check_given_once
from ctr_dask.logs.log import Log
from ctr_dask.logs.names import listing
from ctr_dask.logs.text.lines import IrregularLinesError
from ctr_dask.report.terminal import print_roles
from ctr_dask.settings import Settings
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.checkpoint import CannotResumeError, Checkpoint
from ctr_dask.training.family import Streaming
from ctr_dask.training.memory import Extent
from ctr_dask.training.problem import Problem
from ctr_dask.training.validation import judge_for
from ctr_dask.workflow.checking import check_columns, refuse_copies
from ctr_dask.workflow.joining import check_matching
from ctr_dask.workflow.logs import (
    check_skipped,
    check_task,
    check_writes,
    reaching,
    session_for,
    skipped_line,
)
from ctr_dask.workflow.opening import open_encoded, open_logs
from ctr_dask.workflow.parts import parts_of, split_notes
from ctr_dask.workflow.request import Request
from ctr_dask.workflow.retyping import with_late_codes
from ctr_dask.workflow.roles import choose_roles
from ctr_dask.workflow.schedule import Selection
from ctr_dask.workflow.sizing import sized
from ctr_dask.workflow.sources import encoded_log, needs_few_rows
from ctr_dask.workflow.updating import Summaries, calibrated, new_rows, score_unseen

Result = TypeVar("Result")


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
        log = open_encoded(both, request.settings, train.source.encoding)
        return replace(train, source=StoredLog(self.problem.session, log, train.source.encoding))

    def check_clicks(self) -> None:
        """For a log that is learned as it is read: how any log of clicks has matched it."""
        if self.logs[0].log.clicks:
            logs = [log.as_read() for log in self.logs]
            matching = check_matching(self.problem.session, logs, self.problem.settings)
            self.notes.extend([matching.describe()] if matching else [])

    def check_copies(self) -> None:
        refuse_copies(self.problem, self.test, [log.sketch for log in self.logs])


def do_job(request: Request, work: Callable[[Job], Result]) -> Result:
    """Do `work` on the request's job; from the start again if a row turns out to need the store."""
    if request.direct:
        with suppress(IrregularLinesError), open_job(request) as job:
            try:
                return work(job)
            except (IrregularLinesError, NotANumberError):
                job.problem.checkpoint.clear()
                job.problem.session.say("Some rows need a closer look. Starting again.")
            except CannotResumeError:
                # The run that saved it may have met rows that changed the job.
                if job.logs[0].sketched:
                    raise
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
    encoding, logs, doubted = open_logs(request)
    check_given_once(file for log in logs for file in log.files)
    check_writes(logs, settings, result_files(request.out))
    start = request.earlier and request.earlier.saved.state.featurizer
    n_rows = logs[0].estimated_rows
    extent = Extent.of(encoding, (start or settings.features).bits, n_rows)
    settings, fewer_bits = sized(settings, request.candidates, extent, continued=bool(start))
    loans = stack.enter_context(ExitStack())
    session = stack.enter_context(session_for(logs, settings))
    if session.started_here and not is_compiled(scatter):
        session.say("The first run after installing compiles its inner loops, so it takes longer.")
    first, *others = request.candidates
    alone = not (others or settings.train.refit or settings.train.numbers_baseline)
    session.outlook.one_training = alone and isinstance(first.family, Streaming)
    choices, large = [], needs_few_rows(logs[0], encoding, settings)
    if doubted:
        choose = partial(choose_roles, logs[0], doubted, encoding, settings)
        try:
            choices = choose(partial(_rows_as_text, request, session, large))
        except IrregularLinesError:
            choices, large = choose(partial(_rows_as_text, request, session, False)), False
        settings = load_settings(settings, as_overrides(choices, settings))
        encoding, logs, _ = open_logs(replace(request, settings=settings))
        loans.enter_context(reaching(session, logs, settings))
    if settings.cluster.progress in ("auto", "bars"):
        print_roles(encoding.schema)
    if settings.train.strategy == "parallel" and not settings.train.shards:
        # Now, because the count decides the model, and workers may come and go.
        settings = load_settings(settings, {"train.shards": sum(session.workers().values())})
    request = replace(request, settings=settings)
    (encoded, filters), notes = _encoded(request, session, logs[0], encoding, large)
    stored = [encoded, *(StoredLog(session, each, encoding) for each in logs[1:])]
    matching = check_matching(session, logs, settings) if encoded.sketched else None
    job = _split(request, stored, filters)
    job.notes.extend(each.describe() for each in (matching, logs[0].counts) if each)
    if encoded.sketched:
        job.check_copies()
    earlier = request.earlier.predictor if request.earlier else None
    job.choices.extend(fewer_bits + choices)
    job.notes.extend(notes + check_columns(job.problem, earlier))
    if earlier:
        judge = judge_for(job.problem, earlier.prior).also_at(earlier.threshold)
        rows = replace(job.problem.train, filters=())
        job.next_day.update(score_unseen(rows, calibrated(earlier), judge))
    return job


def _rows_as_text(
    request: Request, session: Session, large: bool, log: Log, texts: Encoding
) -> Dataset:
    """The training rows for the pilot, which takes only a sample, and so needs no store."""
    direct = large and not request.schedule
    encode = partial(encoded_log, session, encoding=texts, settings=request.settings, direct=direct)
    rows = request.schedule.for_pilot(log, encode) if request.schedule else (encode(log), ())
    return parts_of(request, *rows)[0]


def _encoded(
    request: Request, session: Session, log: Log, encoding: Encoding, large: bool
) -> tuple[Selection, list[str]]:
    """The rows that the job is about, and notes on them."""
    if request.schedule:
        return request.schedule.cut(session, log, encoding), request.schedule.notes
    if request.earlier is None:
        direct = large and request.direct and not request.settings.cluster.cache
        return (encoded_log(session, log, encoding, request.settings, direct), ()), []
    stored = StoredLog(session, log.by_file(), encoding)
    new, notes = new_rows(stored, request.earlier.predictor.learned, request.settings)
    if log.unknown:
        notes.append(
            f"The model does not use {listing(log.unknown)}. To add columns, train afresh."
        )
    return (new, ()), notes


def _split(request: Request, stored: list[EncodedLog], filters: Filters) -> Job:
    settings, log, notes = request.settings, stored[0], []
    train, validation, test = parts_of(request, log, filters)
    for each in stored:
        check_skipped(Dataset(each.entire(), train.splitter))
    if skipped := sum(each.n_skipped for each in stored):
        notes.append(skipped_line(skipped, request.out and Path(SKIPPED_FILE), "left out").strip())
    if len(stored) > 1:
        validation = replace(train, source=stored[1])
    elif not (request.learns_all or request.schedule):
        notes += split_notes(train.splitter, log.encoding)
    train = train.downsampled(settings.train.keep_nonclicks)
    start = request.earlier.saved.start(log.encoding) if request.earlier else None
    problem = Problem(settings, train, validation, _checkpoint(request, stored), start)
    return Job(request, problem, test, stored, notes)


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
