"""What jobs that read a log have in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

from distributed import Future

from ctr_dask.cluster.session import Session, open_session
from ctr_dask.cluster.tasks import Tasks, merge_all
from ctr_dask.common.outputs import MODEL_FILE, SETTINGS_FILE, SKIPPED_FILE, check_outputs
from ctr_dask.dataset.dataset import Chunks, Dataset
from ctr_dask.errors import InputError
from ctr_dask.logs.faults import check_skipping, count_clicks
from ctr_dask.logs.log import Log
from ctr_dask.logs.opening import open_log
from ctr_dask.logs.pieces import BadRow, Batch, write_bad_rows
from ctr_dask.logs.schema import Schema, Task
from ctr_dask.logs.tables import lent
from ctr_dask.settings import Settings
from ctr_dask.workflow.joining import check_matching, sending_clicks


def check_task(settings: Settings, task: Task) -> None:
    """Refuse settings that make sense only for a label of clicks and non-clicks."""
    used = {
        "train.keep_nonclicks": settings.train.keep_nonclicks < 1,
        "train.logged_nonclicks": settings.train.logged_nonclicks < 1,
        "evaluate.by": settings.evaluate.by,
        "evaluate.value_per_click": settings.evaluate.value_per_click,
    }
    for name in used if task != "binary" else ():
        if used[name]:
            raise InputError(f"{name} is for click models, and this is a {task} model.")


def open_with(data: Any, settings: Settings, task: Task, **options: Any) -> Log:
    """Open a log as all the tables of `settings` describe it."""
    tables = settings.input, settings.columns
    return open_log(data, *tables, task=task, clicks=settings.clicks, **options)


def open_for_model(data: Any, settings: Settings, schema: Schema, **options: Any) -> Log:
    """Open a log whose columns are matched to those of `schema`, not guessed."""
    return open_with(data, settings, schema.task, schema=schema, **options)


def check_writes(logs: Sequence[Log], settings: Settings, paths: Sequence[Path] = ()) -> None:
    """Refuse to write `paths`, or the performance report, over anything that the job reads."""
    # The last link of a chained URL is the file on disk.
    read: list[Any] = [*logs, *(log.clicks for log in logs if log.clicks)]
    urls = (file.url.rpartition("::")[2] for log in read for file in log.files)
    inputs: list[str | Path] = [url.removeprefix("file://") for url in urls]
    for config in settings.read_from:
        # A run may be repeated from the settings that it wrote, and then writes them again.
        own = config.name == SETTINGS_FILE and config.with_name(MODEL_FILE).is_file()
        if not (own and any(path.name == MODEL_FILE for path in paths)):
            inputs.append(config)
    cluster = settings.cluster
    report = [cluster.performance_report] if cluster.performance_report else []
    check_outputs([*paths, *report], [*inputs, *filter(None, [cluster.scheduler])])


@contextmanager
def session_for(logs: Sequence[Log], settings: Settings) -> Iterator[Session]:
    """A session whose workers can all see `logs`."""
    check_writes(logs, settings)
    # The loans outlast the session, whose last tasks may still be running.
    with ExitStack() as loans, open_session(settings.cluster) as session:
        loans.enter_context(reaching(session, logs, settings))
        with sending_clicks(session, logs):
            yield session


def reaching(
    session: Session, logs: Sequence[Log], settings: Settings
) -> AbstractContextManager[None]:
    """While the session's workers can see `logs`."""
    if session.client.scheduler.address.startswith("inproc:"):
        return lent(piece for log in logs for piece in log.pieces)
    urls = sorted({file.url for log in logs for file in log.files})
    session.check_visible(urls, settings.input.storage_options)
    return nullcontext()


def summarise_log(
    log: Log,
    settings: Settings,
    stage: str,
    func: Callable[..., Any],
    *args: Any,
    in_order: Callable[[Any, list[BadRow]], Any] | None = None,
) -> tuple[Any, dict[str, Any]]:
    """Merge the summaries `func(table, *args)` of a log's batches, in one parallel pass.

    Also gives, if bad rows are to be skipped, their count and the side file that holds them;
    and if clicks were `joined`, how they matched.

    Parameters
    ----------
    in_order
        Gets each piece's summary and bad rows, in this process and in the log's order. What it
        gives is merged instead.
    """
    log = log.bundled()
    if log.reading.skip:
        check_writes([log], settings, [Path(SKIPPED_FILE)])
    with session_for([log], settings) as session:
        tasks = Tasks(session.client)
        summarise = tasks.keep(partial(_summarise_batch, log.reading.schema, func, args))
        delayed = log.tasks(_summarise_piece, summarise, name=stage)

        def leaves(progress: Any) -> Iterator[Future]:
            for piece, future in zip(log.pieces, tasks.in_order(delayed), strict=True):
                progress.advance(piece.estimated_rows)
                yield future

        with session.stage(stage, log.estimated_rows) as progress:
            if in_order is None:
                summary, tally = tasks.fetch(tasks.merge_tree(stage, leaves(progress)))
            else:
                pieces = map(tasks.fetch, leaves(progress))
                summary, tally = reduce(merge_all, ([in_order(s, t.skipped), t] for s, t in pieces))
        matching = check_matching(session, [log], settings)
    if not tally.rows:
        raise InputError(f"{log.name} has no rows that can be used.")
    check_skipping(log.name, (row.click for row in tally.skipped), tally.rows, tally.clicks)
    joined = {"joined": asdict(matching)} if matching else {}
    return summary, note_skipped(settings, tally.skipped, Path(SKIPPED_FILE)) | joined


def check_skipped(whole: Dataset) -> None:
    """Stop if the bad rows that were left out of an encoded log change its click rate."""
    log = whole.encoded
    if log.n_skipped and log.encoding.schema.task == "binary":
        kept = whole.scan("statistics", _tally)
        skipped = (BadRow(*row).click for row in log.skipped())
        check_skipping(log.log.name, skipped, kept.rows, kept.clicks)


def note_skipped(settings: Settings, rows: Sequence[BadRow], path: Path) -> dict[str, Any]:
    """Write skipped rows to `path`, and give the entries that tell of them in a result."""
    if not rows:
        return {"skipped": 0} if settings.input.bad_rows == "skip" else {}
    write_bad_rows(path, rows)
    return {"skipped": len(rows), "skipped_file": str(path)}


def skipped_line(count: int, path: Path | None, fate: str) -> str:
    """A line to add to a command's output, if any rows were skipped."""
    listed = f", listed in {path}" if path else ""
    return f"\nBad rows {fate}: {count:,}{listed}." if count else ""


@dataclass(frozen=True)
class _Tally:
    rows: int
    clicks: int
    skipped: list[BadRow]

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows, self.clicks + other.clicks, self.skipped + other.skipped
        )


def _tally(chunks: Chunks) -> _Tally:
    tallies = (_Tally(len(at), int(rows.records["label"][at].sum()), []) for rows, at in chunks)
    return reduce(_Tally.merge, tallies, _Tally(0, 0, []))


def _summarise_batch(
    schema: Schema, func: Callable[..., Any], args: tuple[Any, ...], batch: Batch
) -> list[Any]:
    table = batch.table
    return [func(table, *args), _Tally(len(table), count_clicks(table, schema), batch.skipped)]


def _summarise_piece(number: int, batches: Iterable[Batch], summarise: Callable[..., Any]) -> Any:
    return reduce(merge_all, map(summarise, batches))
