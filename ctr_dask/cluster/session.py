"""One piece of work on a Dask cluster, which is started, joined or borrowed for it."""

import asyncio
import json
import os
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, Security, performance_report, rpc

from ctr_dask.cluster import checks, internals
from ctr_dask.cluster.dashboard import reporting
from ctr_dask.cluster.local import dashboard_address, local_cluster
from ctr_dask.cluster.process import quiet_dask, uninterrupted, unwinding_on_sigterm
from ctr_dask.cluster.progress import Outlook, Stage, choose_display
from ctr_dask.cluster.scratch import ScratchKeeper, end_everywhere, scratch_folder
from ctr_dask.common.atomic import replacing
from ctr_dask.errors import InputError
from ctr_dask.settings.cluster import ClusterSettings

__all__ = ["Session", "Stage", "open_session", "scratch_folder"]

CONNECT_SECONDS = 4
WORKER_SECONDS = 120  # A batch queue can be slow to deliver the first worker.
CLEAN_UP_SECONDS = 10

_own_clients: weakref.WeakSet[Client] = weakref.WeakSet()


class Session:
    """A client, and the progress of the work done through it. See `open_session`.

    Attributes
    ----------
    timings
        Seconds spent in each stage so far.
    scratch_name
        Unique to the session. Tasks give it to `scratch_folder`.
    started_here
        Whether the cluster is the session's own, on this machine.
    dashboard_url
        Our page in the dashboard, if there is one.
    """

    def __init__(
        self, client: Client, settings: ClusterSettings, started_here: bool = False
    ) -> None:
        self.client, self.settings, self.started_here = client, settings, started_here
        self.timings: dict[str, float] = {}
        self.scratch_name = f"ctr-dask-{uuid.uuid4().hex[:12]}"
        self.dashboard_url: str | None = None
        self.outlook = Outlook()
        self._display = choose_display(settings.progress)
        self._stages: list[Stage] = []
        self._checked: set[str] = set()
        self._must_see: list[tuple[list[Any], dict[str, Any], bool]] = []

    @contextmanager
    def stage(self, name: str, rows: int | None = None) -> Iterator[Stage]:
        """Time and show a step of about `rows` rows. A name used again adds to its time."""
        stage = Stage(name, int(rows) if rows else None, self._display.advanced)
        stage.detail = self.outlook.describe(name)
        self._stages.append(stage)
        self._display.started(stage)
        outcome = "failed"
        try:
            yield stage
            outcome = "done"
        finally:
            stage.end(outcome)
            self.timings[name] = self.timings.get(name, 0.0) + stage.seconds
            self._display.ended(stage)

    @contextmanager
    def listening(self, hear: Callable[..., None], topic: str = "") -> Iterator[str]:
        """A topic under which tasks can `log_event` lists of arguments for `hear`."""
        topic = topic or f"{self.scratch_name}-{uuid.uuid4().hex[:8]}"
        self.client.subscribe_topic(topic, lambda event: hear(*event[1]))
        try:
            yield topic
        finally:
            if self.client.status == "running":
                self.client.unsubscribe_topic(topic)

    def say(self, text: str) -> None:
        """Tell the user something, in the form that progress takes."""
        self._display.say(text)

    def workers(self) -> dict[str, int]:
        """The threads of each worker, by address. Waits a while if there is no worker."""
        while not (threads := self.client.nthreads()):
            self.say("Waiting for a worker to join the cluster.")
            try:
                self.client.wait_for_workers(1, timeout=WORKER_SECONDS)
            except TimeoutError:
                raise InputError(
                    f"The cluster at {self.client.scheduler.address} has had no worker for "
                    f"{WORKER_SECONDS} s. Start some with `dask worker`."
                ) from None
        if not self.started_here and (newcomers := threads.keys() - self._checked):
            checks.check_package(self.client, sorted(newcomers))
            for need in self._must_see:
                checks.check_visible(self.client, *need, workers=sorted(newcomers))
            self._checked |= newcomers
        return dict(sorted(threads.items()))

    def check_visible(
        self,
        paths_or_urls: Iterable[str | os.PathLike[str]],
        storage_options: Mapping[str, Any] | None = None,
        writable: bool = False,
    ) -> None:
        """Raise `InputError`, naming each worker that cannot see one of these.

        With `writable`, they need not exist yet: each worker must be able to write in the very
        folder where this process would. Workers that join later are asked too.
        """
        need = list(paths_or_urls), dict(storage_options or {}), writable
        checks.check_visible(self.client, *need)
        self._must_see.append(need)


@contextmanager
def open_session(settings: ClusterSettings | None = None) -> Iterator[Session]:
    """Work on `settings.scheduler`, else on the caller's `Client`, else on a new local cluster.

    However the block ends, its scratch folders are removed and what was started is stopped.
    """
    settings = settings or ClusterSettings()
    with quiet_dask(), unwinding_on_sigterm(), _closed_whole() as stack:
        client = _join(settings.scheduler, stack) if settings.scheduler else _callers_client()
        session = Session(client or _start(settings, stack), settings, client is None)
        session.workers()
        session.client.register_plugin(ScratchKeeper(session.scratch_name, session.client.id))
        stack.callback(_end_scratch, session)
        if settings.dashboard:
            stack.enter_context(
                reporting(session.client, session.scratch_name, session._stages, session.outlook)
            )
            session.dashboard_url = _page_url(session)
            session.say(f"Dashboard: {session.dashboard_url}")
        try:
            with _performance_report(settings.performance_report):
                yield session
        except Exception as error:
            _explain(error, session)
            raise


def _explain(error: Exception, session: Session) -> None:
    """Raise an `InputError` in place of `error`, if the cluster is to blame."""
    lost = getattr(error, "reason", None) == "scheduler-connection-lost"
    if lost or session.client.status != "running":
        if isinstance(error, CancelledError | OSError):
            raise InputError(
                "The connection to the Dask scheduler was lost. Run again when it is back."
            ) from error
        return
    # Dask hands work to a worker as soon as it joins, before it could be checked.
    with suppress(OSError):
        if session.client.nthreads():
            session.workers()
    if isinstance(error, KilledWorker):
        raise InputError(
            f"One task was running on {error.allowed_failures + 1} workers as each of them died. "
            "If they ran out of memory, give them more, or lower --blocksize."
        ) from error


@contextmanager
def _closed_whole() -> Iterator[ExitStack]:
    """An `ExitStack` whose unwinding a second Ctrl-C cannot cut short."""
    with ExitStack() as shield, ExitStack() as stack:
        try:
            yield stack
        finally:
            shield.enter_context(uninterrupted())


def _start(settings: ClusterSettings, stack: ExitStack) -> Client:
    with uninterrupted():
        client = stack.enter_context(local_cluster(settings))
    _own_clients.add(client)
    return client


def _callers_client() -> Client | None:
    try:
        client = Client.current()
        if client in _own_clients:  # If it is another thread's session, it may close at any time.
            Client.current(allow_global=False)
    except ValueError:
        return None
    if client.asynchronous:
        raise InputError("The current Dask client is asynchronous. Use an ordinary `Client`.")
    return client if client.status == "running" else None


def _join(scheduler: str, stack: ExitStack) -> Client:
    try:
        is_file = os.path.exists(scheduler) or ":" not in scheduler or scheduler.endswith(".json")
        address = json.loads(Path(scheduler).read_bytes())["address"] if is_file else scheduler
        with ThreadPoolExecutor(1) as pool:  # A notebook's thread has an event loop already.
            pool.submit(asyncio.run, _greet(address)).result()
    except Exception as error:  # Whatever listens there may answer anything.
        raise InputError(
            f"Cannot reach a Dask scheduler through {scheduler!r}: {str(error) or 'no answer'}. "
            "Give the address (tcp://host:8786) or scheduler file of a running one, and check "
            "Dask's TLS settings."
        ) from error
    client = stack.enter_context(Client(address))
    _own_clients.add(client)
    return client


async def _greet(address: str) -> None:
    """`Client` would retry a closed port for 30 s, and wait for ever on a silent one."""
    # A timeout that the user chose is kept.
    key, defaults = "distributed.comm.timeouts.connect", dask.config.merge(*dask.config.defaults)
    chosen = dask.config.get(key) != dask.config.get(key, config=defaults)
    seconds = parse_timedelta(dask.config.get(key)) if chosen else CONNECT_SECONDS
    tls = Security().get_connection_args("client")
    async with rpc(address, timeout=seconds, connection_args=tls) as server:
        identity = await asyncio.wait_for(server.identity(), 1.2 * seconds)
    if "workers" not in identity:
        raise ValueError(f"a {identity['type']} is listening there")


def _page_url(session: Session) -> str:
    """By Dask's setting distributed.dashboard.link, and under the scheduler's prefix."""
    client = session.client
    if session.started_here:
        port = client.scheduler_info()["services"]["dashboard"]
        link, prefix = internals.dashboard_link(dashboard_address(session.settings)[0], port), ""
    else:
        link, prefix = client.dashboard_link or "", client.run_on_scheduler(internals.page_prefix)
    site = link.rstrip("/").removesuffix("/status").removesuffix(prefix)
    return f"{site}{prefix}/ctr-dask"


def _end_scratch(session: Session) -> None:
    client = session.client
    # If the scheduler is gone, each worker removes its own folder as it closes.
    if client.status == "running":
        with suppress(OSError):
            client.run_on_scheduler(
                end_everywhere, session.scratch_name, callback_timeout=CLEAN_UP_SECONDS
            )


@contextmanager
def _performance_report(path: Path | None) -> Iterator[None]:
    if path is None:
        yield
        return
    with ExitStack() as stack:
        try:  # Now, not after the work.
            draft = stack.enter_context(replacing(path))
            draft.touch()
        except OSError as error:
            raise InputError(
                f"Cannot write the performance report {path}: {error.strerror}. "
                "Choose another place."
            ) from error
        report = performance_report(
            str(draft), mode="inline", storage_options={"encoding": "utf-8"}
        )
        report.__enter__()
        yield
        report.__exit__(None, None, None)  # Not `with`: a failure should not wait for Bokeh.
