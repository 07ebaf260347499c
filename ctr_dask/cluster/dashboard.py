"""Our page in Dask's dashboard, at /ctr-dask, and the reports that keep it live."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from ctr_dask.cluster.internals import add_pages
from ctr_dask.cluster.progress import Outlook, Stage

TOPIC = "ctr-dask"
REPORT_SECONDS = 0.5
WAIT_SECONDS = 10
KEPT_RUNS = 5
KEPT_STAGES = 30
KEPT_POINTS = 400


class ProgressPage(SchedulerPlugin):
    """On the scheduler, keeps what the latest runs reported and serves it."""

    name = "ctr-dask-page"
    idempotent = True

    def __init__(self) -> None:
        self.runs: dict[str, dict[str, Any]] = {}
        self.version = 0
        self.waiting: set[asyncio.Event] = set()

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        routes = [(r".*/ctr-dask", _Page), (r".*/ctr-dask\.json", _Runs, {"page": self})]
        add_pages(scheduler, routes)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        run = self.runs.setdefault(msg["name"], {"losses": [], "stride": 1, "points": 0})
        run.update(msg, workers=len(self.scheduler.workers))
        scored = [stage for stage in msg["stages"] if stage["log_loss"] is not None]
        point = scored and [scored[-1][key] for key in ("log_loss", "baseline")]
        if point and point != run.get("latest"):
            run["latest"] = point
            if run["points"] % run["stride"] == 0:
                run["losses"].append([msg["seconds"], *point])
            run["points"] += 1
            if len(run["losses"]) > KEPT_POINTS:
                run.update(losses=run["losses"][::2], stride=2 * run["stride"])
        over = [name for name, other in self.runs.items() if other["state"] != "running"]
        for name in over[:-KEPT_RUNS]:
            del self.runs[name]
        self._changed()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for run in self.runs.values():
            if run["client"] == client and run["state"] == "running":
                run["state"] = "lost"
                self._changed()

    def _changed(self) -> None:
        self.version += 1
        while self.waiting:
            self.waiting.pop().set()


class _Page(web.RequestHandler):
    def get(self) -> None:
        self.write(files("ctr_dask.cluster").joinpath("dashboard.html").read_bytes())


class _Runs(web.RequestHandler):
    """Answers as soon as there is news, since a local cluster stops just after its last report."""

    def initialize(self, page: ProgressPage) -> None:
        self.page = page

    async def get(self) -> None:
        if self.get_argument("after", None) == str(self.page.version):
            self.page.waiting.add(news := asyncio.Event())
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), WAIT_SECONDS)
            self.page.waiting.discard(news)
        self.write({"version": self.page.version, "runs": list(self.page.runs.values())})


@contextmanager
def reporting(client: Client, name: str, stages: list[Stage], outlook: Outlook) -> Iterator[None]:
    """Report progress to the page from a thread, so that the work never waits for it."""
    client.register_plugin(ProgressPage())
    started, over, outcome = time.monotonic(), threading.Event(), "failed"

    def report(state: str) -> None:
        message = {
            "name": name,
            "client": client.id,
            "state": state,
            "seconds": round(time.monotonic() - started, 2),
            "stages": [stage.to_dict() for stage in stages[-KEPT_STAGES:]],
            "outlook": vars(outlook) | {"left": outlook.time_left(stages[-KEPT_STAGES:])},
        }
        with suppress(Exception):  # If the scheduler is gone, the work itself will say so.
            client.log_event(TOPIC, message)

    def keep_reporting() -> None:
        while not over.wait(REPORT_SECONDS):
            report("running")
        report(outcome)

    thread = threading.Thread(target=keep_reporting, name="ctr-dask-reports", daemon=True)
    thread.start()
    try:
        yield
        outcome = "done"
    except (KeyboardInterrupt, SystemExit):
        outcome = "interrupted"
        raise
    finally:
        over.set()
        thread.join(1)
