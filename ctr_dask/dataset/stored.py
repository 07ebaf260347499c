"""A log encoded onto the workers' disks, and how work reaches its rows."""

import gc
import hashlib
import json
import threading
import uuid
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from distributed import KilledWorker, get_worker
from distributed.comm import CommClosedError

from ctr_dask.cluster.checks import VERSION
from ctr_dask.cluster.session import Session, Stage, scratch_folder
from ctr_dask.cluster.tasks import Tasks, WorkLostError
from ctr_dask.dataset import store
from ctr_dask.dataset.store import PieceMissingError, Receipt, Span
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.log import Log
from ctr_dask.settings.cluster import ClusterSettings

Result = TypeVar("Result")

LOSSES = (PieceMissingError, WorkLostError, CancelledError, KilledWorker, CommClosedError)
MOST_LOSSES = 8
CHUNK_BYTES = 4 << 20
NAMED_PIECES = 12


@dataclass(frozen=True)
class Place:
    """Where each worker keeps its pieces."""

    scratch_name: str
    scratch: Path | None
    cache: Path | None
    cache_size: int

    def folder(self) -> Path:
        """This worker's folder. Only a task can ask."""
        return self.drafts().parent if self.cache else self.drafts()

    def drafts(self) -> Path:
        """A folder on the same disk that goes with the session, as does the cache's excess."""
        if not self.cache:
            return scratch_folder(self.scratch_name, self.scratch)
        pieces = self.cache.expanduser() / "pieces"
        trim = partial(store.trim, pieces, self.cache_size)
        return scratch_folder(self.scratch_name, pieces, afterwards=trim)


@dataclass(frozen=True)
class Shelf:
    """Spans of stored rows that lie on one worker."""

    worker: str
    place: Place
    dtype: np.dtype
    spans: list[Span]

    def __len__(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    def read(self) -> Rows:
        return store.read_spans(self.place.folder(), self.spans, self.dtype)

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_BYTES // self.dtype.itemsize)

    def chunks(self) -> Iterator[Rows]:
        """The same rows, a few megabytes at a time."""
        return (part.read() for part in self.cut(self.chunk_rows))

    def cut(self, size: int) -> Iterator["Shelf"]:
        """Shelves of `size` rows, and one of the rest."""
        spans, room = [], size
        for name, first, start, stop in self.spans:
            while start < stop:
                taken = min(room, stop - start)
                spans.append(Span(name, first, start, start + taken))
                start, room = start + taken, room - taken
                if not room:
                    yield replace(self, spans=spans)
                    spans, room = [], size
        if spans:
            yield replace(self, spans=spans)


class StoredLog:
    """Encodes `log` at once, and again wherever a piece of it is lost.

    Dask knows nothing of the files, so this keeps track of which worker has which.
    """

    def __init__(
        self, session: Session, log: Log, encoding: Encoding, cluster: ClusterSettings
    ) -> None:
        self.session, self.encoding = session, encoding
        self.tasks = Tasks(session.client)
        sources = [piece.fingerprint or "" for piece in log.pieces]
        self.identity = _digest("".join(sources)) if all(sources) else None
        cache = cluster.cache if self.identity else None
        self.log = log if cache else log.bundled()  # A cache is kept by file.
        folders = _anchored(cluster.scratch), _anchored(cache)
        self.place = Place(session.scratch_name, *folders, int(cluster.cache_size))
        how = json.dumps([VERSION, store.STORE_VERSION, asdict(encoding)])
        marks = (piece.fingerprint or uuid.uuid4().hex for piece in self.log.pieces)
        self.names = [f"piece-{_digest(how + mark)}" for mark in marks]
        self.receipts: dict[int, Receipt] = {}
        self.homes: dict[int, str] = {}
        self._values: dict[str, set[str]] = defaultdict(set)
        self.recovering(lambda: None, rebuild=True)
        counts = (self.receipts[number].rows for number in range(len(self.names)))
        self.firsts = list(accumulate(counts, initial=0))
        self.n_rows = self.firsts[-1]
        self.n_skipped = sum(receipt.skipped for receipt in self.receipts.values())
        if not self.n_rows:
            raise InputError(f"{log.name} has no rows that can be used.")

    def recovering(self, work: Callable[[], Result], rebuild: bool = False) -> Result:
        """Do `work`, and start it afresh each time that it loses a worker or a piece."""
        losses = 0
        while losses < MOST_LOSSES:
            known = len(self.receipts)
            try:
                if rebuild:
                    self._encode_missing()
                return work()
            except LOSSES as error:
                if self.session.client.status != "running":
                    raise CancelledError from error  # The session puts it into words.
                rebuild, cause = True, type(error).__name__
            # A long read may lose many workers, as long as it gets on.
            losses = 0 if len(self.receipts) > known else losses + 1
            gc.collect()  # The error's frames hold futures, whose tasks Dask would go on with.
            self.session.say("A worker or its files went away. Rebuilding what was lost.")
        raise InputError(
            f"The same work was lost {MOST_LOSSES} times ({cause}). If workers run out of "
            "memory, give them more, or lower --blocksize."
        )

    def shelves(self, ranges: np.ndarray) -> list[Shelf]:
        """Where the rows in these (start, stop) ranges of the log are: a shelf for each worker."""
        spans = defaultdict(list)
        for start, stop in ranges.tolist():
            while start < stop:
                number = bisect_right(self.firsts, start) - 1
                first, end = self.firsts[number], min(stop, self.firsts[number + 1])
                span = Span(self.names[number], first, start - first, end - first)
                spans[self.homes[number]].append(span)
                start = end
        return [Shelf(home, self.place, self.encoding.dtype, spans[home]) for home in spans]

    def values(self) -> dict[str, list[str]]:
        """By column: the distinct tokens if it is listed, or else some frequent ones."""
        return {column: sorted(tokens) for column, tokens in sorted(self._values.items())}

    def skipped(self) -> Iterator[list[Any]]:
        """The malformed rows that were left out, in the log's order."""
        for number in sorted(n for n, receipt in self.receipts.items() if receipt.skipped):

            def fetch(number: int = number) -> list[list[Any]]:
                call = _in_folder, self.place, store.read_skipped, self.names[number]
                return self.tasks.fetch(self.tasks.submit("read", *call, on=self.homes[number]))

            yield from self.recovering(fetch)

    def _on_each_worker(self, func: Callable[..., Any], *args: Any) -> dict[str, Any]:
        call = partial(_in_folder, self.place, func, *args)
        futures = {w: self.tasks.submit("store", call, on=w) for w in self.session.workers()}
        return {worker: self.tasks.fetch(future) for worker, future in sorted(futures.items())}

    def _encode_missing(self) -> None:
        self.tasks.relied_on.clear()
        self.homes, first = {}, not self.receipts
        if self.place.cache or not first:
            found = self._on_each_worker(store.find_pieces, frozenset(self.names))
            for number, name in enumerate(self.names):
                if holders := [worker for worker, pieces in found.items() if name in pieces]:
                    home = holders[number % len(holders)]
                    self._note(number, home, found[home][name])
        missing = [number for number in range(len(self.names)) if number not in self.homes]
        if not missing:
            return
        rows = sum(self.log.pieces[number].estimated_rows for number in missing)
        share = rows * self.encoding.dtype.itemsize // len(self.session.workers())
        if self.place.cache and first:  # Only once, or two runs could evict each other for ever.
            room = self.place.cache_size - share
            self._on_each_worker(store.trim, room, frozenset(self.names))
        self._on_each_worker(store.check_room, share)
        with self.session.stage("encode", rows=rows) as stage, self._counting(stage) as count:
            streamed = frozenset(n for n in missing if self.log.pieces[n].streamed)
            # Shared, since every task would otherwise carry the name of every piece.
            plan = self.tasks.keep(_Plan(self.place, self.encoding, self.names, streamed))
            done = self.tasks.in_order(self.log.tasks(_encode, plan, name="encode", only=missing))
            for number, future in zip(missing, done, strict=True):
                self._note(number, *self.tasks.fetch(future))
                count(number, self.receipts[number].rows)

    @contextmanager
    def _counting(self, stage: Stage) -> Iterator[Callable[[int, int], None]]:
        """A way to say how many rows of a piece are read. Streamed pieces use it as they go."""
        shown: Counter[int] = Counter()
        lock = threading.Lock()

        def count(number: int, rows: int) -> None:
            with lock:
                if stage.state == "running" and rows > shown[number]:
                    stage.advance(rows - shown[number])
                    shown[number] = rows

        client, topic = self.session.client, self.place.scratch_name
        client.subscribe_topic(topic, lambda event: count(*event[1]))
        try:
            yield count
        finally:
            if client.status == "running":
                client.unsubscribe_topic(topic)

    def _note(self, number: int, home: str, receipt: Receipt) -> None:
        if number not in self.receipts:
            self.receipts[number] = replace(receipt, values={})
            for column, tokens in receipt.values.items():
                self._values[column].update(tokens)
        if self.receipts[number].rows != receipt.rows:
            raise InputError(f"{self.log.name} changed while it was being used. Run again.")
        self.homes[number] = home


@dataclass(frozen=True)
class _Plan:
    place: Place
    encoding: Encoding
    names: Sequence[str]
    streamed: frozenset[int]


def _encode(number: int, batches: Iterable[Any], plan: _Plan) -> tuple[str, Receipt]:
    named = number % -(-len(plan.names) // NAMED_PIECES) == 0
    place, name = plan.place, plan.names[number]
    batches = _followed(number, batches, place) if number in plan.streamed else batches
    receipt = store.write_piece(place.folder(), name, batches, plan.encoding, named, place.drafts())
    return get_worker().address, receipt


def _followed(number: int, batches: Iterable[Any], place: Place) -> Iterator[Any]:
    """The batches of a long task, which tells the client of each."""
    rows = 0
    for batch in batches:
        place.drafts()  # Fails once the session has ended, and Dask cannot stop a task.
        yield batch
        rows += len(batch.table)
        get_worker().log_event(place.scratch_name, [number, rows])


def _anchored(folder: Path | None) -> Path | None:
    """A path that does not depend on a worker's working directory. `~` is the worker's home."""
    return folder.absolute() if folder and not str(folder).startswith("~") else folder


def _in_folder(place: Place, func: Callable[..., Result], *args: Any) -> Result:
    return func(place.folder(), *args)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
