"""A Dask cluster on this machine: quick to start and stop, on loopback, and closed to others.

`LocalCluster` is not used. With an in-process worker it listens on every interface and imports
Bokeh before any work starts, and its worker processes run an unguarded script again.
"""

import asyncio
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, Worker

from ctr_dask.cluster import internals
from ctr_dask.cluster.internals import LOOPBACK
from ctr_dask.cluster.scratch import TemporaryFolder, on_disk
from ctr_dask.common.threads import one_blas_thread, shared
from ctr_dask.errors import InputError
from ctr_dask.settings.cluster import ClusterSettings

CORES_PER_PROCESS = 8  # The threads of one process queue for the GIL between kernels.
CLOSE_SECONDS = 1.0  # How long abandoned tasks may delay the end.

_CONFIG = {
    # Each of these wakes many times a second, and takes the GIL from the tasks.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # A local worker that is silent is compiling, or its laptop is asleep. A dead one hangs up.
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.http.routes": [],
    # Pages that only show. Dask's proxy to the workers' pages is left out.
    "distributed.scheduler.http.routes": [
        *(f"distributed.http.scheduler.{name}" for name in ("prometheus", "info", "json")),
        *(f"distributed.http.{name}" for name in ("health", "statics")),
    ],
    # Dask's value makes every large array a fresh mapping, to be faulted in page by page.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_starting = threading.Lock()  # Dask's config is global.


def worker_layout(settings: ClusterSettings, cores: int = CPU_COUNT) -> tuple[int, int]:
    """Worker processes (0 for one worker inside this process), and the threads of each.

    >>> [worker_layout(ClusterSettings(), cores) for cores in (2, 12, 32)]
    [(0, 2), (0, 12), (4, 8)]
    """
    processes = settings.workers or 0
    if not processes and not settings.threads and cores >= 2 * CORES_PER_PROCESS:
        processes = cores // CORES_PER_PROCESS
    return processes, settings.threads or max(1, cores // max(1, processes))


@contextmanager
def local_cluster(settings: ClusterSettings) -> Iterator[Client]:
    """Start a scheduler and workers, give their client, and stop them all afterwards."""
    config = {**_CONFIG, "distributed.worker.profile.enabled": bool(settings.performance_report)}
    # Whoever can talk to a Dask port can run code, so processes share a key made for this run.
    security = Security.temporary() if worker_layout(settings)[0] else None
    with ExitStack() as stack:
        # Dask imports from its folder, so that must not be one that another user could make first.
        usual = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        home = TemporaryFolder(settings.scratch or on_disk(usual))
        stack.callback(home.remove)
        config["temporary-directory"] = str(home.path)
        stack.enter_context(one_blas_thread())
        runner = internals.LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        servers: list[Any] = []
        stack.callback(runner.run_sync, _stop, servers)
        stack.enter_context(_nanny_environment_restored())
        with _starting, dask.config.set(config):
            runner.run_sync(_start, settings, security, servers)
        scheduler, *workers = servers
        client = stack.enter_context(Client(scheduler.address, loop=runner.loop, security=security))
        if isinstance(workers[0], Worker):
            internals.send_at_once(client, scheduler, workers[0])
        yield client


def dashboard_address(settings: ClusterSettings) -> tuple[str, int]:
    """The host and port asked for. Unlike in Dask, a port alone means loopback."""
    if isinstance(settings.dashboard, bool):
        return LOOPBACK, 8787 if settings.dashboard else 0
    host, _, port = settings.dashboard.rpartition(":")
    return host or LOOPBACK, int(port)


async def _start(settings: ClusterSettings, security: Security | None, servers: list[Any]) -> None:
    processes, threads = worker_layout(settings)
    internals.assume_loopback()
    place: dict[str, Any] = {"protocol": "inproc"}
    if processes:
        place = {"protocol": "tls", "host": LOOPBACK, "security": security}
    host, port = dashboard_address(settings)
    try:
        scheduler = Scheduler(dashboard=False, dashboard_address=f"{host}:{port}", **place)
    except OSError as error:
        raise InputError(
            f"Cannot serve the dashboard at {host}:{port}: {error}. "
            "Set cluster.dashboard to an address of this machine, or to false."
        ) from error
    servers.append(scheduler)
    if settings.dashboard:
        internals.BokehOnDemand(scheduler, host == LOOPBACK).install()
    else:
        internals.close_pages(scheduler)
    await scheduler

    # No memory limit: Dask would count the caller's own data against it, and pause for ever.
    options = {**place, "nthreads": threads, "memory_limit": 0}
    options["dashboard_address"] = f"{LOOPBACK}:0"
    workers: list[Any] = [
        internals.QuietNanny(scheduler.address, worker_class=internals.ChildWorker, **options)
        for _ in range(processes)
    ] or [internals.PagelessWorker(scheduler.address, **options)]
    servers.extend(workers)
    await asyncio.gather(*workers)


async def _stop(servers: list[Any]) -> None:
    closing = (worker.close(timeout=CLOSE_SECONDS) for worker in servers[1:])
    await asyncio.gather(*closing, return_exceptions=True)
    for scheduler in servers[:1]:
        await internals.close_scheduler(scheduler)


@shared
def _nanny_environment_restored() -> Iterator[None]:
    """A nanny passes variables to its child by setting them in this process."""
    names = {*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"}
    unset = {*names, *internals.PARENT_VARIABLES} - set(os.environ)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
