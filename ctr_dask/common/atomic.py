"""Writing files so that a failure leaves the earlier version whole."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

DRAFTS = ".ctr-dask-drafts-"
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a hidden path beside `path`, which takes its place if the block ends without error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:12]}.draft")
    try:
        yield draft
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing_all(
    paths: Sequence[Path],
    within: Path | None = None,
    shield: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Iterator[tuple[Path, ...]]:
    """Like `replacing`, for files that belong together. They are put in place in order.

    A file whose draft was not written is removed, since it belongs to an earlier result.

    Parameters
    ----------
    within
        Where to keep the drafts, if not beside the files. It must be on the same disk.
    shield
        Keeps interruptions off the renaming and the tidying.
    """
    home = (within or paths[0].parent).absolute()
    if within is None:
        _remove_abandoned(home)
    folder = home / f"{DRAFTS}{uuid.uuid4().hex[:12]}"
    try:
        folder.mkdir()
        yield tuple(folder / path.name for path in paths)
        with shield():
            written = set(os.listdir(folder))
            for path in paths:
                if path.name in written:
                    os.replace(folder / path.name, path)
                else:
                    path.unlink(missing_ok=True)
    finally:
        with shield():
            with suppress(OSError):  # Under another name, tasks still running cannot add to it.
                folder = folder.rename(f"{folder}-ended")
            shutil.rmtree(folder, ignore_errors=True)


def remove_drafts(folder: Path, names: str) -> None:
    """Remove what a killed process left of the files that match the pattern `names`."""
    for draft in folder.glob(f".{names}.*.draft"):
        draft.unlink(missing_ok=True)
    for draft in [*folder.glob(f"{DRAFTS}*/{names}"), *folder.glob(f"{DRAFTS}*/.{names}.*")]:
        shutil.rmtree(draft.parent, ignore_errors=True)


def _remove_abandoned(home: Path) -> None:
    """Only a process that was killed outright leaves drafts behind."""
    for folder in home.glob(f"{DRAFTS}*"):
        with suppress(OSError):
            touched = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
            if time.time() - touched > ABANDONED_SECONDS:
                shutil.rmtree(folder)
