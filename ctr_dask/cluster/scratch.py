"""Each worker's temporary folder for a session, and the ways it gets removed.

The session's end removes it; the scheduler does if the client vanishes; a closing worker removes
its own; a watcher does if the worker is killed; and after a power cut, the next run does.
"""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from distributed import Scheduler, SchedulerPlugin, Worker, get_worker
from filelock import FileLock

from ctr_dask.cluster.internals import run_on_workers, running_tasks
from ctr_dask.errors import InputError

DISK_FOLDERS = ("/var/tmp", "~", ".")  # Tried in turn where the temporary folder is in memory.
# A killed process can tidy nothing, but its end of a pipe is closed for it.
_WATCHER = """import os, sys
sys.stdin.read()
import shutil
shutil.rmtree(sys.argv[1], ignore_errors=True)
os.remove(sys.argv[2])"""
# Names carry the host, because on a shared disk one host may not see another's locks.
_PREFIX = f"ctr-dask-scratch-{zlib.crc32(socket.gethostname().encode()):08x}-"
_guard = threading.Lock()
_folders: dict[tuple[str, str, Path], "TemporaryFolder"] = {}  # By worker, session and parent.
_ended: set[str] = set()
_workers: set[str] = set()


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
        parent = Path(scratch_setting or on_disk(worker.local_directory))
        key = worker.id, scratch_name, parent
        if key not in _folders:
            _folders[key] = TemporaryFolder(parent, afterwards)
        if worker.id not in _workers:
            _workers.add(worker.id)
            worker.loop.add_callback(_remove_at_close, worker)
        return _folders[key].path


def in_memory(folder: Path) -> bool:
    """Whether files in `folder` take up RAM, as those in /tmp do on many systems."""
    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    mount = next((path for path in (folder, *folder.parents) if path in kinds), folder)
    return kinds.get(mount) in ("tmpfs", "ramfs")


@cache
def on_disk(usual: str) -> Path:
    """The folder `usual`, unless it is in memory and a disk can be written to."""
    others = (Path(os.path.expanduser(name)) for name in DISK_FOLDERS)
    folders = Path(usual), *(folder for folder in others if os.access(folder, os.W_OK))
    return next((folder for folder in folders if not in_memory(folder)), folders[0])


def _remove_abandoned(parent: Path) -> None:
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


class TemporaryFolder:
    """Private to its user, and locked before it exists, so that it never looks abandoned."""

    def __init__(self, parent: Path, afterwards: Callable[[], None] = lambda: None) -> None:
        self.afterwards = afterwards
        self.path = parent.expanduser().absolute() / f"{_PREFIX}{uuid.uuid4().hex[:12]}"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(parent)
            self.lock = _hold(self.path)
            self.path.mkdir(mode=0o700)
        except OSError as error:
            raise InputError(
                f"Cannot make a scratch folder in {parent} on {socket.gethostname()}: "
                f"{error.strerror}. Choose another with --scratch, or with --cache if that is set."
            ) from error
        self.watcher = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHER, self.path, self.lock.lock_file],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Out of reach of what is sent to the whole group.
        )

    def remove(self) -> None:
        _remove(self.path, self.lock)
        with self.watcher:
            self.watcher.kill()
        _remove_abandoned(self.path.parent)
        self.afterwards()


def _take_folders(*whose: str) -> list[TemporaryFolder]:
    """Give up the folders of a worker, or of one of its sessions."""
    with _guard:
        return [_folders.pop(key) for key in list(_folders) if key[: len(whose)] == whose]


def _remove_all(folders: list[TemporaryFolder]) -> None:
    for folder in folders:
        folder.remove()


async def end_scratch(scratch_name: str, dask_worker: Worker) -> None:
    """On a worker, remove a session's folders and refuse to make them again."""
    with _guard:
        _ended.add(scratch_name)
    if not (folders := _take_folders(dask_worker.id, scratch_name)):
        return
    running = running_tasks(dask_worker)

    async def sweep_after_stragglers() -> None:
        # Dask cannot stop a running task, and one may write again.
        while running & running_tasks(dask_worker):
            await asyncio.sleep(0.1)
        await asyncio.to_thread(_remove_all, folders)

    await asyncio.to_thread(_remove_all, folders)
    if running:
        dask_worker.loop.add_callback(sweep_after_stragglers)


async def _remove_at_close(worker: Worker) -> None:
    await worker.finished()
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
    with suppress(ValueError):  # The session's end and its client's can cross.
        dask_scheduler.remove_plugin(scratch_name)
    await run_on_workers(dask_scheduler, end_scratch, scratch_name)
