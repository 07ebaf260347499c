"""Each worker's temporary folder for a session, and the ways it gets removed.

The session's end removes it; the scheduler does if the client vanishes; a closing worker removes
its own; and the next run in the same place removes those whose process was killed.
"""

import asyncio
import shutil
import socket
import threading
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker
from distributed.protocol.pickle import dumps
from filelock import FileLock

from ctr_dask.errors import InputError

# Names carry the host, because on a shared disk one host may not see another's locks.
_PREFIX = f"ctr-dask-scratch-{zlib.crc32(socket.gethostname().encode()):08x}-"
_guard = threading.Lock()
_folders: dict[tuple[str, str, Path], "_Folder"] = {}  # By worker, session and parent.
_ended: set[str] = set()


def scratch_folder(
    scratch_name: str,
    scratch_setting: str | Path | None,
    afterwards: Callable[[], None] = lambda: None,
) -> Path:
    """Inside a task, this worker's own folder for the session called `scratch_name`.

    The first caller's `afterwards` runs once the folder is removed, however the session ended.
    """
    worker = get_worker()
    with _guard:
        if scratch_name in _ended:
            raise RuntimeError(f"Session {scratch_name} has ended, and its scratch folder is gone.")
        parent = Path(scratch_setting or worker.local_directory)
        key = worker.id, scratch_name, parent
        if key not in _folders:
            _folders[key] = _Folder(parent, afterwards)
            worker.loop.add_callback(worker.plugin_add, _RemoveAtClose(), name="ctr-dask-scratch")
        return _folders[key].path


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders in `parent` that no living process holds."""
    for path in parent.expanduser().glob(f"{_PREFIX}*/"):
        with suppress(OSError):  # Held, or another user's.
            _remove(path, _hold(path))


def _hold(path: Path) -> Any:
    lock = FileLock(f"{path}.lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(path: Path, lock: Any) -> None:
    shutil.rmtree(path, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


class _Folder:
    """Locked before it exists, so that it never looks abandoned."""

    def __init__(self, parent: Path, afterwards: Callable[[], None]) -> None:
        self.afterwards = afterwards
        self.path = parent.expanduser().absolute() / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned(parent)
            self.lock = _hold(self.path)
            self.path.mkdir(mode=0o700)
        except OSError as error:
            raise InputError(
                f"Cannot make a scratch folder in {parent} on {socket.gethostname()}: "
                f"{error.strerror}. Choose another with --scratch, or with --cache if that is set."
            ) from error

    def remove(self) -> None:
        _remove(self.path, self.lock)
        remove_abandoned(self.path.parent)
        self.afterwards()


def _take_folders(*whose: str) -> list[_Folder]:
    """Give up the folders of a worker, or of one of its sessions."""
    with _guard:
        return [_folders.pop(key) for key in list(_folders) if key[: len(whose)] == whose]


def _remove_all(folders: list[_Folder]) -> None:
    for folder in folders:
        folder.remove()


async def end_scratch(scratch_name: str, dask_worker: Worker) -> None:
    """On a worker, remove a session's folders and refuse to make them again."""
    with _guard:
        _ended.add(scratch_name)
    if not (folders := _take_folders(dask_worker.id, scratch_name)):
        return
    running = set(dask_worker.state.executing)

    async def sweep_after_stragglers() -> None:
        # Dask cannot stop a running task, and one may write again.
        while running & dask_worker.state.executing:
            await asyncio.sleep(0.1)
        await asyncio.to_thread(_remove_all, folders)

    await asyncio.to_thread(_remove_all, folders)
    if running:
        dask_worker.loop.add_callback(sweep_after_stragglers)


class _RemoveAtClose(WorkerPlugin):
    def teardown(self, worker: Worker) -> None:
        if worker.status.name != "closing":  # Dask also tears down a plugin that it replaces.
            return
        _remove_all(_take_folders(worker.id))


class ScratchKeeper(SchedulerPlugin):
    """On the scheduler, ends a session's scratch when its client leaves without doing so."""

    def __init__(self, scratch_name: str, client: str) -> None:
        self.name, self.client = scratch_name, client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            scheduler.loop.add_callback(end_everywhere, self.name, scheduler)


async def end_everywhere(scratch_name: str, dask_scheduler: Scheduler) -> None:
    """On the scheduler, end a session's scratch on every worker that answers."""
    dask_scheduler.plugins.pop(scratch_name, None)
    call = {"op": "run", "function": dumps(end_scratch), "args": dumps((scratch_name,))}
    await dask_scheduler.broadcast(msg=call, on_error="ignore")
