"""Feeding tasks to Dask a few at a time, so that memory does not grow with the log."""

import asyncio
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from typing import Any, TypeVar

import dask
from distributed import Client, Future

from ctr_dask.common.summaries import merge_all
from ctr_dask.errors import InputError

Item = TypeVar("Item")

ROLL_CALL_SECONDS = 0.5
STALL_SECONDS = 120


class WorkLostError(Exception):
    """Work in progress went with a worker, and must start again from what the client holds."""


class Tasks:
    """Submits named tasks and waits for them.

    A task that needs one worker's disk is pinned to it strictly, since Dask lets idle workers
    steal loosely pinned ones. It would wait for a dead worker for ever, so every wait keeps watch.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self.relied_on: set[str] = set()

    def submit(
        self, name: str, func: Callable[..., Any], *args: Any, on: str | None = None, rank: int = 0
    ) -> Future:
        """Run `func(*args)` under a stage's `name`, on the worker `on`, high `rank` first."""
        if on:
            self.relied_on.add(on)
        key = f"{name}-{uuid.uuid4().hex}"
        return self.client.submit(func, *args, key=key, priority=rank, workers=on and [on])

    def compute(self, task: Any, on: str) -> Future:
        """Run a `Delayed`, such as a DataFrame's partition, on the worker `on`."""
        self.relied_on.add(on)
        return self.client.compute(task, optimize_graph=False, workers=[on])

    def share(self, value: Any, on: str | None = None) -> Future:
        """Send a large value to the cluster once, for many tasks to use."""
        if on:
            self.relied_on.add(on)
        options = {"hash": False, "workers": on and [on], "direct": False}
        try:
            return self._watched(self.client.scatter, [value], **options)[0]
        except (KeyError, OSError) as error:  # The worker is unknown, or hung up.
            raise WorkLostError(f"no worker took the value: {error!r}") from error

    def keep(self, value: Any) -> Future:
        """Like `share`, but the scheduler keeps a copy, so that it outlives any worker."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.submit("share", pickle.loads, pickle.dumps(value, protocol=5))

    def finish(self, future: Future) -> None:
        """Wait for a task, and raise its error if it failed, without fetching its result."""
        while future.status in ("pending", "lost"):
            self._watched(future.exception)
        if future.status == "cancelled":
            raise CancelledError(future.key)
        if future.status == "error":
            future.result()

    def fetch(self, future: Future) -> Any:
        """A task's result."""
        self.finish(future)
        return self._watched(future.result)  # It can be lost after it has finished.

    def _watched(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call a method of Dask's that may wait for ever, and look at the workers meanwhile.

        Its own timeout would not do: that abandons a large transfer, which then never ends.
        """

        async def call() -> Any:
            return await method(*args, **options)

        loop: Any = self.client.loop
        pending = asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)
        healthy = time.monotonic()
        try:
            while not wait([pending], ROLL_CALL_SECONDS).done:
                if not (trouble := self._roll_call()):
                    healthy = time.monotonic()
                elif time.monotonic() - healthy > STALL_SECONDS:
                    raise InputError(f"No work could be done for {STALL_SECONDS} s: {trouble}.")
            return pending.result()
        finally:
            pending.cancel()

    def _roll_call(self) -> str | None:
        """What keeps the cluster from working, if it may yet pass."""
        if self.client.status != "running":
            raise CancelledError("the client has lost its scheduler")
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        if gone := self.relied_on - workers.keys():
            self.relied_on -= gone
            raise WorkLostError(f"worker {min(gone)} has gone")
        if not workers:
            return "the cluster has no worker left. Start some with `dask worker`"
        paused = {address for address, about in workers.items() if about["status"] == "paused"}
        if needed := paused if len(paused) == len(workers) else paused & self.relied_on:
            return f"worker {min(needed)} has paused for lack of memory. Give it more"
        return None

    def merge_tree(self, name: str, leaves: Iterable[Future]) -> Future:
        """Merge the summaries of `leaves` on the cluster, in a tree fixed by their order alone."""

        def merged(futures: Sequence[Future]) -> Future:
            return self.submit(name, merge_all, *futures, rank=1)

        subtrees: list[Future] = []
        for count, leaf in enumerate(leaves, start=1):
            subtrees.append(leaf)
            # As in binary counting, each trailing zero of the count completes one subtree.
            for _ in range((count & -count).bit_length() - 1):
                subtrees[-2:] = [merged(subtrees[-2:])]
        return merged(subtrees) if len(subtrees) > 1 else subtrees[0]

    def in_order(self, delayed: Sequence[Any]) -> Iterator[Future]:
        """Compute all of `delayed`, and yield each one's future once it is done, keeping none."""
        futures = deque(self.client.compute(list(delayed), optimize_graph=False))
        while futures:
            self.finish(futures[0])
            yield futures.popleft()


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield `items` in order, having drawn `count` more. Drawing one is what submits it.

    Dask's own queue holds back only tasks that may run anywhere, and these have a place.

    Examples
    --------
    >>> drawn = []
    >>> next(ahead((drawn.append(n) for n in range(9)), 2)), drawn
    (None, [0, 1, 2])
    """
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        del item  # Or the name would keep its result in memory for another turn.
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
