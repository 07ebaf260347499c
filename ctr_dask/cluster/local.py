"""A Dask cluster on this machine: quick to start and stop, and on loopback only.

`LocalCluster` is not used. With an in-process worker it listens on every interface and imports
Bokeh before any work starts, and its worker processes run an unguarded script again.
"""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from types import ModuleType
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Worker
from distributed.comm import inproc
from distributed.utils import LoopRunner
from threadpoolctl import threadpool_limits
from tornado import web

from ctr_dask.cluster.process import shared, silence_dask
from ctr_dask.errors import InputError
from ctr_dask.settings.cluster import ClusterSettings

LOOPBACK = "127.0.0.1"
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
    with ExitStack() as stack:
        # Dask's threads use every core already, and BLAS's would only spin beside them.
        stack.enter_context(_one_blas_thread())
        runner = LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        servers: list[Any] = []
        stack.callback(runner.run_sync, _stop, servers)
        stack.enter_context(_nanny_environment_restored())
        with _starting, dask.config.set(config):
            runner.run_sync(_start, settings, servers)
        scheduler, *workers = servers
        client = stack.enter_context(Client(scheduler.address, loop=runner.loop))
        if isinstance(workers[0], Worker):
            # Dask holds messages for up to 10 ms to batch them, which pays only on a network.
            for stream in (
                client.scheduler_comm,
                workers[0].batched_stream,
                *scheduler.client_comms.values(),
                *scheduler.stream_comms.values(),
            ):
                stream.interval = 0
        yield client


def dashboard_address(settings: ClusterSettings) -> tuple[str, int]:
    """The host and port asked for. Unlike in Dask, a port alone means loopback."""
    if isinstance(settings.dashboard, bool):
        return LOOPBACK, 8787 if settings.dashboard else 0
    host, _, port = settings.dashboard.rpartition(":")
    return host or LOOPBACK, int(port)


async def _start(settings: ClusterSettings, servers: list[Any]) -> None:
    processes, threads = worker_layout(settings)
    # Otherwise Dask learns its own address by opening a socket towards a public one.
    inproc.global_manager._ip = inproc.global_manager._ip or LOOPBACK
    place: dict[str, Any] = {"host": LOOPBACK} if processes else {"protocol": "inproc"}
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
        scheduler.http_application.add_application(_BokehOnDemand(scheduler, host == LOOPBACK))
    else:
        scheduler.http_server.stop()
    await scheduler

    # No memory limit: Dask would count the caller's own data against it, and pause for ever.
    options = {**place, "nthreads": threads, "memory_limit": 0}
    options["dashboard_address"] = f"{LOOPBACK}:0"
    workers: list[Any] = [
        _Nanny(scheduler.address, worker_class=_ChildWorker, **options) for _ in range(processes)
    ] or [_Worker(scheduler.address, **options)]
    servers.extend(workers)
    await asyncio.gather(*workers)


async def _stop(servers: list[Any]) -> None:
    closing = (worker.close(timeout=CLOSE_SECONDS) for worker in servers[1:])
    await asyncio.gather(*closing, return_exceptions=True)
    for scheduler in servers[:1]:
        await scheduler.close()
        await scheduler.http_server.close_all_connections()


class _BokehOnDemand(web.Application):
    """Stands in for Dask's own dashboard until someone opens it, so no run waits for Bokeh."""

    def __init__(self, scheduler: Scheduler, private: bool) -> None:
        super().__init__()
        self.scheduler, self.private = scheduler, private

    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        from distributed.dashboard.scheduler import connect

        # Dask's default lets any site that is open in the browser read the dashboard.
        origins = [f"{host}:{self.scheduler.http_server.port}" for host in ("localhost", LOOPBACK)]
        if request.host_name in ("localhost", LOOPBACK):
            origins.append(request.host)  # An SSH tunnel can have another port.
        site = self.scheduler.http_application
        site.applications.remove(self)
        key = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"
        with dask.config.set({key: origins} if self.private else {}):
            connect(site, self.scheduler.http_server, self.scheduler, prefix="/")
        return site.find_handler(request, **kwargs)


class _Worker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        super().start_http_server(*args, **kwargs)
        self.http_server.stop()  # Dask insists on opening a port, though it has no pages.


class _ChildWorker(_Worker):
    """Says nothing and leaves Ctrl-C to its parent, which stops it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._silence = ExitStack()
        silence_dask(self._silence)
        super().__init__(*args, **kwargs)


class _Nanny(Nanny):
    async def instantiate(self) -> Any:
        if sys.platform != "win32":
            # The child inherits this thread's mask, which covers it while it is importing.
            # Starting the tracker clears the mask, so that goes first.
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        with _main_hidden():
            return await super().instantiate()


@shared
def _one_blas_thread() -> Iterator[None]:
    with threadpool_limits(1, "blas"):
        yield


@shared
def _main_hidden() -> Iterator[None]:
    """Keep `multiprocessing` from running the caller's script again in each child."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@shared
def _nanny_environment_restored() -> Iterator[None]:
    """A nanny passes variables to its child by setting them in this process."""
    names = {*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"}
    unset = {*names, "__DASK_PARENT_PID"} - set(os.environ)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
