"""Writing a log's rows, or something for each of them, to files: in order, and all or nothing."""

import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Future

from ctr_dask.cluster.process import uninterrupted, unwinding_on_sigterm
from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks, ahead
from ctr_dask.errors import InputError
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import BadRow, write_bad_rows
from ctr_dask.logs.writing import Files, ParquetFiles, Segment, TextFiles
from ctr_dask.workflow.outputs import output_folder

DRAFTS = ".ctr-dask-drafts-"
ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Share:
    """What one piece of the log adds to each file."""

    segments: Sequence[Sequence[Segment]]
    rows: np.ndarray
    skipped: list[BadRow]


def local_path(out: str | os.PathLike[str]) -> Path:
    if re.match(r"\w{2,}:/", os.fspath(out)):
        raise InputError("The output must be a path, not a URL. Write it to a disk, then copy it.")
    return Path(out)


def check_outputs(log: Log, paths: Sequence[Path]) -> None:
    """Refuse to replace a folder, or a file of the log under any of its names."""
    inputs = log.files
    local = [file.path for file in inputs if "file" in file.system.protocol]
    for path in filter(Path.exists, paths):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Move it, or choose another --out.")
        if any(os.path.exists(other) and path.samefile(other) for other in local):
            raise InputError(f"{path} is the input, and would be replaced. Choose another --out.")


@contextmanager
def drafts_of(paths: Sequence[Path]) -> Iterator[tuple[Path, ...]]:
    """Hidden stand-ins for files of one folder, which replace them if the block ends well.

    A file whose stand-in was not written is removed, since it belongs to an earlier result.
    """
    home = paths[0].parent
    folder = home.absolute() / f"{DRAFTS}{uuid.uuid4().hex[:12]}"
    with unwinding_on_sigterm(), output_folder(home):
        _remove_abandoned(home)
        try:
            folder.mkdir()
            yield tuple(folder / path.name for path in paths)
            with uninterrupted():
                for path in paths:
                    if (folder / path.name).exists():
                        os.replace(folder / path.name, path)
                    else:
                        path.unlink(missing_ok=True)
        finally:
            with uninterrupted():
                with suppress(OSError):  # Under another name, tasks still running cannot add to it.
                    folder = folder.rename(f"{folder}-ended")
                shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(home: Path) -> None:
    """Only a process that was killed outright leaves drafts behind."""
    for folder in home.glob(f"{DRAFTS}*"):
        with suppress(OSError):
            touched = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
            if time.time() - touched > ABANDONED_SECONDS:
                shutil.rmtree(folder)


def write_in_order(
    session: Session,
    stage: str,
    log: Log,
    delayed: Sequence[Any],
    files: Files,
    side_file: Path,
    finish: Callable[[Any, int], Share] | None = None,
) -> tuple[list[int], int]:
    """Put each piece's `Share` in `files`. Gives each file's rows, and the count of skipped ones.

    Text is added by one task at a time, which is safe on network disks too. Each is told where
    to write, so one that runs twice does no harm.

    Parameters
    ----------
    finish
        For text: makes the share from a task's result and the number of rows before the piece.
    """
    tasks, rows, skipped = Tasks(session.client), np.zeros(len(files.paths), np.int64), []
    spooled: list[list[Segment]] = [[] for _ in files.paths]
    ends = files.start() if isinstance(files, TextFiles) else []
    with session.stage(stage, sum(piece.estimated_rows for piece in log.pieces)) as progress:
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
            progress.advance(int(share.rows.sum()))
    if not rows.any():
        raise InputError(f"{log.name} has no rows that can be used.")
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
    return Share(paths, share.rows, share.skipped), ends
