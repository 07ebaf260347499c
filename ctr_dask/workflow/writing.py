"""Writing a log's rows, or something for each of them, to files: in order, and all or nothing."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Future

from ctr_dask.checks.shifts import RowSample
from ctr_dask.cluster.process import uninterrupted, unwinding_on_sigterm
from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks, ahead
from ctr_dask.common.atomic import replacing_all
from ctr_dask.errors import InputError
from ctr_dask.logs.faults import check_skipping
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.logs.writing import Files, ParquetFiles, Segment, TextFiles
from ctr_dask.workflow.outputs import output_folder


@dataclass(frozen=True)
class Share:
    """What one piece of the log adds to each file."""

    segments: Sequence[Sequence[Segment]]
    rows: np.ndarray
    skipped: list[BadRow]
    clicks: int = 0
    sample: RowSample | None = None


def local_path(out: str | os.PathLike[str]) -> Path:
    if re.match(r"\w{2,}:/", os.fspath(out)):
        raise InputError("The output must be a path, not a URL. Write it to a disk, then copy it.")
    return Path(out)


@contextmanager
def drafts_of(paths: Sequence[Path]) -> Iterator[tuple[Path, ...]]:
    """Hidden stand-ins for files of one folder, which replace them if the block ends well."""
    with (
        unwinding_on_sigterm(),
        output_folder(paths[0].parent),
        replacing_all(paths, shield=uninterrupted) as drafts,
    ):
        yield drafts


def write_in_order(
    session: Session,
    stage: str,
    log: Log,
    delayed: Sequence[Any],
    files: Files,
    side_file: Path,
    finish: Callable[[Any, int], Share] | None = None,
    check: Callable[[RowSample], None] | None = None,
) -> tuple[list[int], int]:
    """Put each piece's `Share` in `files`. Gives each file's rows, and the count of skipped ones.

    Text is added by one task at a time, which is safe on network disks too. Each is told where
    to write, so one that runs twice does no harm.

    Parameters
    ----------
    finish
        For text: makes the share from a task's result and the number of rows before the piece.
    check
        Is given the shares' merged samples once all are in, and may raise.
    """
    tasks, rows, skipped = Tasks(session.client), np.zeros(len(files.paths), np.int64), []
    clicks, sample = 0, None
    spooled: list[list[Segment]] = [[] for _ in files.paths]
    ends = files.start() if isinstance(files, TextFiles) else []
    with session.stage(stage, log.estimated_rows) as progress:
        for future in _a_few_at_a_time(session, log, delayed):
            if isinstance(files, TextFiles):
                arguments = files, future, ends, finish, int(rows.sum())
                share, ends = tasks.fetch(tasks.submit("write", _append, *arguments, rank=1))
                for path in (path for paths in share.segments for path in paths):
                    path.unlink(missing_ok=True)
            else:
                share = tasks.fetch(future)
                for segments, more in zip(spooled, share.segments, strict=True):
                    segments += more
            rows += share.rows
            skipped += share.skipped
            clicks += share.clicks
            if share.sample:
                sample = sample.merge(share.sample) if sample else share.sample
            progress.advance(int(share.rows.sum()))
    if not rows.any():
        raise InputError(f"{log.name} has no rows that can be used.")
    check_skipping(log.name, (row.click for row in skipped), int(rows.sum()), clicks)
    if check and sample:
        check(sample)
    if isinstance(files, ParquetFiles):
        with session.stage("write", int(rows.sum())) as progress:
            writers = [tasks.submit("write", files.assemble, *each) for each in enumerate(spooled)]
            for writer, count in zip(writers, rows.tolist(), strict=True):
                tasks.finish(writer)
                progress.advance(count)
    if skipped:
        write_bad_rows(side_file, skipped)
    return rows.tolist(), len(skipped)


def _a_few_at_a_time(session: Session, log: Log, delayed: Sequence[Any]) -> Iterator[Future]:
    if not log.files:  # A DataFrame's partitions may share their work.
        return Tasks(session.client).in_order(delayed)
    started = (
        session.client.compute(task, optimize_graph=False, priority=-number)
        for number, task in enumerate(delayed)
    )
    return ahead(started, sum(session.workers().values()) + 1)


def _append(
    files: TextFiles,
    result: Any,
    ends: list[int],
    finish: Callable[[Any, int], Share] | None,
    rows_before: int,
) -> tuple[Share, list[int]]:
    share = finish(result, rows_before) if finish else result
    ends = files.append(share.segments, ends)
    # Only paths go back to the client, which deletes them once no retry can need them.
    paths = [[part for part in parts if isinstance(part, Path)] for parts in share.segments]
    return replace(share, segments=paths), ends
