"""Sending a log's clicks to the workers, and collecting how they matched."""

import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from distributed import WorkerPlugin

from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks
from ctr_dask.logs.bundles import Bundle
from ctr_dask.logs.derived.clicks import Clicks, clicks_for
from ctr_dask.logs.derived.join import Matching, judge_matching
from ctr_dask.logs.derived.pieces import DerivedPiece
from ctr_dask.logs.log import Log
from ctr_dask.settings import Settings


class _Holder(WorkerPlugin):
    """Keeps the clicks in each worker's process, also in one that joins later."""

    def __init__(self, clicks: Clicks) -> None:
        self.clicks = replace(clicks, tallies={})

    def setup(self, worker: Any) -> None:
        self.clicks = self.clicks.held()


@contextmanager
def sending_clicks(session: Session, logs: Sequence[Log]) -> Iterator[None]:
    """While the session's workers have the clicks that label `logs`."""
    client, joined, name = session.client, logs[0].clicks, f"ctr-dask-clicks-{uuid.uuid4().hex}"
    if joined is None or client.scheduler.address.startswith("inproc:"):
        yield
        return
    client.register_plugin(_Holder(joined.clicks), name=name)
    try:
        yield
    finally:
        if client.status == "running":
            client.unregister_worker_plugin(name)


def check_matching(session: Session, logs: Sequence[Log], settings: Settings) -> Matching | None:
    """Once `logs` have been read: say how their clicks matched, or stop if they did so badly."""
    joined, labelled = logs[0].clicks, logs[0].reading.schema.label
    if not (joined and labelled):
        return None
    tasks, token, tallies = Tasks(session.client), joined.clicks.token, dict[str, Any]()

    def collect() -> None:
        futures = [tasks.submit("read", _handed_in, token, on=w) for w in session.workers()]
        for future in futures:
            tallies.update(tasks.fetch(future))

    collect()
    keys = []
    for log in map(_unbundled, logs):
        own = [piece.key for piece in log.pieces if isinstance(piece, DerivedPiece)]
        # A piece that came from the cache, or whose worker has gone, has left no tally.
        while unread := [number for number, key in enumerate(own) if key not in tallies]:
            bare = replace(log, reading=log.reading.only(log.schema.named("label")))
            for future in tasks.in_order(bare.tasks(_read_through, name="read", only=unread)):
                tasks.finish(future)
            collect()
        keys += own
    every = [tally for key in keys for tally in tallies[key]]
    found = judge_matching(joined, every, settings.clicks, settings.input.rows is not None)
    session.say(found.describe())
    return found


def _unbundled(log: Log) -> Log:
    runs = (piece.members if isinstance(piece, Bundle) else [piece] for piece in log.pieces)
    return replace(log, pieces=[piece for run in runs for piece in run])


def _handed_in(token: str) -> dict[str, Any]:
    clicks = clicks_for(token)
    tallies, clicks.tallies = clicks.tallies, {}
    return tallies


def _read_through(number: int, batches: Iterable[Any]) -> None:
    deque(batches, 0)
