"""Everything that rests on parts of Dask that it does not document.

Each is here because the public API cannot do it, or costs too much. `test_internals.py` tries
them one by one: run it before raising the bound on Dask's version in pyproject.toml.
"""

import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing import resource_tracker
from types import ModuleType
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, Worker
from distributed.comm import inproc
from distributed.protocol.pickle import dumps
from distributed.utils import LoopRunner
from distributed.utils import format_dashboard_link as dashboard_link
from tornado import web

from ctr_dask.cluster.process import silence_dask
from ctr_dask.common.threads import shared

__all__ = ["LoopRunner", "dashboard_link"]

LOOPBACK = "127.0.0.1"
PARENT_VARIABLES = "DASK_PARENT", "__DASK_PARENT_PID"  # A nanny leaves one in our environment.


def assume_loopback() -> None:
    """Otherwise Dask learns its own address by opening a socket towards a public one."""
    inproc.global_manager._ip = inproc.global_manager._ip or LOOPBACK


def send_at_once(client: Client, scheduler: Scheduler, worker: Worker) -> None:
    """Dask holds messages for up to 10 ms to batch them, which pays only on a network."""
    ends = client.scheduler_comm, worker.batched_stream
    for stream in (*ends, *scheduler.client_comms.values(), *scheduler.stream_comms.values()):
        stream.interval = 0


def running_tasks(worker: Worker) -> set[Any]:
    """The tasks in a worker's threads, cancelled ones included."""
    return set(worker.state.executing)


async def run_on_workers(scheduler: Scheduler, func: Callable[..., Any], *args: Any) -> None:
    """`Client.run` for when there is no client any more. Workers that fail are passed over."""
    call = {"op": "run", "function": dumps(func), "args": dumps(args)}
    await scheduler.broadcast(msg=call, on_error="ignore")


def add_pages(scheduler: Scheduler, routes: list[Any]) -> None:
    """Serve more of Tornado's routes from a scheduler that is already running."""
    scheduler.http_application.add_handlers(".*", routes)
    if "distributed.dashboard.components.scheduler" in sys.modules:
        _mend_groups_page()


def page_prefix(dask_scheduler: Scheduler) -> str:
    """What `dask scheduler --dashboard-prefix` put before the path of every page."""
    prefixes = (getattr(app, "prefix", "") for app in dask_scheduler.http_application.applications)
    return max(prefixes, default="").rstrip("/")


def _mend_groups_page() -> None:
    """Dask's layout of task groups fails unless their names sort in the order of the work, and on
    a group that is gone, as scattered data soon is.
    """
    from distributed.dashboard.components.scheduler import TaskGroupGraph

    TaskGroupGraph.update_layout = _group_layout  # type: ignore[method-assign]


def _group_layout(self: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each group lies to the right of the groups that it needs, as far as there is no cycle."""
    groups, nodes, heights = self.scheduler.task_groups, dict[str, Any](), Counter[int]()
    needs = {
        name: {other.name for other in group.dependencies} & groups.keys() - {name}
        for name, group in groups.items()
    }
    while waiting := [name for name in groups if name not in nodes]:
        for name in [name for name in waiting if needs[name] <= nodes.keys()] or waiting[:1]:
            x = max((nodes[other]["x"] + 1 for other in needs[name] & nodes.keys()), default=0)
            nodes[name] = {"x": x, "y": heights[x]}
            heights[x] += 1
    return nodes, {name: {"nstart": of, "nend": [name] * len(of)} for name, of in needs.items()}


def close_pages(server: Scheduler | Worker) -> None:
    """Dask insists on opening a port for pages, even where it has none."""
    server.http_server.stop()


async def close_scheduler(scheduler: Scheduler) -> None:
    """Also hang up on browsers, whose connections would outlive it."""
    await scheduler.close()
    await scheduler.http_server.close_all_connections()


class BokehOnDemand(web.Application):
    """Stands in for Dask's own dashboard until someone opens it, so no run waits for Bokeh."""

    def __init__(self, scheduler: Scheduler, private: bool) -> None:
        super().__init__()
        self.scheduler, self.private = scheduler, private

    def install(self) -> None:
        self.scheduler.http_application.add_application(self)

    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        from distributed.dashboard.scheduler import connect

        # Dask's default lets any site that is open in the browser read the dashboard.
        origins = [f"{host}:{self.scheduler.http_server.port}" for host in ("localhost", LOOPBACK)]
        # An SSH tunnel can have another port, and a link of the user's own means a proxy.
        proxied = not dashboard_link(LOOPBACK, 0).partition("//")[2].startswith(f"{LOOPBACK}:0/")
        if request.host_name in ("localhost", LOOPBACK) or proxied:
            origins += (
                [request.host]
                if ":" in request.host
                else [f"{request.host}:{p}" for p in (80, 443)]
            )
        site = self.scheduler.http_application
        site.applications.remove(self)
        key = "distributed.scheduler.dashboard.bokeh-application.allow_websocket_origin"
        with dask.config.set({key: origins} if self.private else {}):
            connect(site, self.scheduler.http_server, self.scheduler, prefix="/")
        _mend_groups_page()
        return site.find_handler(request, **kwargs)


class PagelessWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        super().start_http_server(*args, **kwargs)
        close_pages(self)


class ChildWorker(PagelessWorker):
    """Says nothing and leaves Ctrl-C to its parent, which stops it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._silence = ExitStack()
        silence_dask(self._silence)
        super().__init__(*args, **kwargs)


class QuietNanny(Nanny):
    """Starts a child that ignores Ctrl-C from the first, and does not run the caller's script."""

    async def instantiate(self) -> Any:
        if sys.platform != "win32":
            # The child inherits this thread's mask, which covers it while it is importing.
            # Starting the tracker clears the mask, so that goes first.
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        with _main_hidden():
            return await super().instantiate()


@shared
def _main_hidden() -> Iterator[None]:
    """Keep `multiprocessing` from running the caller's script again in each child."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
