"""A log encoded onto the workers' disks, and how work reaches its rows."""

import json
import threading
import uuid
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise, zip_longest
from typing import Any

import numpy as np
from distributed import Future, get_worker

from ctr_dask.checks.sketch import Sketch
from ctr_dask.cluster.checks import VERSION
from ctr_dask.cluster.session import Session, Stage
from ctr_dask.dataset import store
from ctr_dask.dataset.filters import picked
from ctr_dask.dataset.folder import StoreFolder
from ctr_dask.dataset.source import EncodedLog, Filters, Loader, OnChunks, Plan, digest
from ctr_dask.dataset.store import Manifest, Span
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.files import File
from ctr_dask.logs.log import Log

SMALLEST_TASK, LARGEST_TASK = 1 << 16, 1 << 21
LARGEST_TRAVELLING = 1 << 19
CHUNK_BYTES = 4 << 20
PIECE_ROWS = 1 << 40  # More than any piece has.


@dataclass(frozen=True)
class WorkerRanges:
    """Spans of stored rows that lie on one worker."""

    worker: str
    place: StoreFolder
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

    def cut(self, size: int) -> Iterator["WorkerRanges"]:
        """Parts of `size` rows, and one of the rest."""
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


class StoredLog(EncodedLog):
    """Encodes `log` at once, and again wherever a piece of it is lost.

    Dask knows nothing of the files, so this keeps track of which worker has which.
    """

    def __init__(self, session: Session, log: Log, encoding: Encoding) -> None:
        super().__init__(session, log, encoding)
        cache = session.settings.cache if self.identity else None
        self.log = log if cache else log.bundled()  # A cache is kept by file.
        self.place = StoreFolder.of(session, cache)
        how = json.dumps([VERSION, store.STORE_VERSION, asdict(encoding)])
        marks = (piece.fingerprint or uuid.uuid4().hex for piece in self.log.pieces)
        self.names = [f"piece-{digest(how + mark)}" for mark in marks]
        self.manifests: dict[int, Manifest] = {}
        self.homes: dict[int, str] = {}
        self._sketch: Sketch | None = None
        self.recovering(lambda: None, rebuild=True)
        counts = (self.manifests[number].rows for number in range(len(self.names)))
        self.firsts = list(accumulate(counts, initial=0))
        self.n_rows = self.firsts[-1]
        self.n_skipped = sum(manifest.skipped for manifest in self.manifests.values())
        if self._sketch is None:
            raise InputError(f"{log.name} has no rows that can be used.")
        positions = self.sketch.contents.rows.positions
        positions[:] = np.take(self.firsts, positions // PIECE_ROWS) + positions % PIECE_ROWS

    @property
    def sketch(self) -> Sketch:
        assert self._sketch is not None
        return self._sketch

    def blocks(self, plan: Plan, task: Callable[..., Any], filters: Filters, shared: Any) -> Loader:
        def load(number: int, on: str) -> Future:
            parts = [
                part
                if part.worker == on
                else self.tasks.submit("load", _pick, part, filters, on=part.worker)
                for part in self._locate(plan[number])
            ]
            return self.tasks.submit("load", _on_block, parts, task, shared, on=on)

        return load

    def rows_by_worker(self, ranges: np.ndarray) -> dict[str, int]:
        return {part.worker: len(part) for part in self._locate(ranges)}

    def _portions(
        self, stage: str, task: Future, filters: Filters, ranges: np.ndarray, cost: int
    ) -> Iterator[tuple[Future, int]]:
        size = int(
            np.clip(np.diff(ranges).sum() // 8, SMALLEST_TASK, LARGEST_TASK // min(cost, 32))
        )
        for portion in self._cut(ranges, size):
            own, *others = sorted(portion, key=len, reverse=True)
            sent = [
                self.tasks.submit("load", WorkerRanges.read, part, on=part.worker)
                for part in others
            ]
            yield (
                self.tasks.submit(stage, _scan, own, sent, task, on=own.worker),
                sum(map(len, portion)),
            )

    def _cut(self, ranges: np.ndarray, size: int) -> Iterator[list[WorkerRanges]]:
        """The rows of each task of a scan."""
        parts = self._locate(ranges)
        if not self.encoding.raw:
            # Taking the workers in turn keeps all of them busy.
            for turn in zip_longest(*(part.cut(size) for part in parts)):
                yield from ([part] for part in turn if part)
            return
        # A regression keeps its sums to the last bit, so they must not be grouped by worker.
        whole = replace(parts[0], spans=[Span("", 0, *each) for each in ranges.tolist()])
        for part in whole.cut(min(size, LARGEST_TRAVELLING)):
            yield self._locate(np.array([(span.start, span.stop) for span in part.spans]))

    def _locate(self, ranges: np.ndarray) -> list[WorkerRanges]:
        """Where the rows in these (start, stop) ranges of the log are, worker by worker."""
        spans = defaultdict(list)
        for start, stop in ranges.tolist():
            while start < stop:
                number = bisect_right(self.firsts, start) - 1
                first, end = self.firsts[number], min(stop, self.firsts[number + 1])
                span = Span(self.names[number], first, start - first, end - first)
                spans[self.homes[number]].append(span)
                start = end
        return [WorkerRanges(home, self.place, self.encoding.dtype, spans[home]) for home in spans]

    def files(self) -> dict[File, tuple[int, int]]:
        """The (start, stop) of each file that has rows; nothing, if pieces join several files."""
        found: dict[Any, tuple[int, int]] = {}
        for piece, (start, stop) in zip(self.log.pieces, pairwise(self.firsts), strict=True):
            if start < stop:
                found[piece.origin] = found.get(piece.origin, (start,))[0], stop
        return {} if None in found else found

    def values(self) -> dict[str, list[str]]:
        return self.sketch.tokens()

    def skipped(self) -> Iterator[list[Any]]:
        for number in sorted(n for n, manifest in self.manifests.items() if manifest.skipped):

            def fetch(number: int = number) -> list[list[Any]]:
                call = self.place.call, store.read_skipped, self.names[number]
                return self.tasks.fetch(self.tasks.submit("read", *call, on=self.homes[number]))

            yield from self.recovering(fetch)

    def _built(self) -> int:
        return len(self.manifests)

    def _rebuild(self) -> None:
        self.homes, first = {}, not self.manifests
        if self.place.cache or not first:
            found = self.place.on_each_worker(self, store.find_pieces, frozenset(self.names))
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
            self.place.on_each_worker(self, store.trim, room, frozenset(self.names))
        self.place.on_each_worker(self, store.check_room, share)
        with self.session.stage("encode", rows=rows) as stage, self._counting(stage) as count:
            streamed = frozenset(n for n in missing if self.log.pieces[n].streamed)
            # Shared, since every task would otherwise carry the name of every piece.
            total = self.log.estimated_rows
            plan = self.tasks.keep(_Writing(self.place, self.encoding, self.names, streamed, total))
            done = self.tasks.in_order(self.log.tasks(_encode, plan, name="encode", only=missing))
            for number, future in zip(missing, done, strict=True):
                self._note(number, *self.tasks.fetch(future))
                count(number, self.manifests[number].rows)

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

        with self.session.listening(count, self.place.scratch_name):
            yield count

    def _note(self, number: int, home: str, manifest: Manifest) -> None:
        if number not in self.manifests:
            self.manifests[number] = replace(manifest, sketch=None)
            if manifest.sketch:
                # Where a piece starts in the log is known only when all are counted.
                part = Sketch.restore(manifest.sketch).after(number * PIECE_ROWS)
                self._sketch = self._sketch.merge(part) if self._sketch else part
        if self.manifests[number].rows != manifest.rows:
            raise InputError(f"{self.log.name} changed while it was being used. Run again.")
        self.homes[number] = home


def _scan(own: WorkerRanges, sent: list[Rows], task: OnChunks) -> Any:
    if not sent:
        return task(own.chunks())
    joined = Rows.join([own.read(), *sent])
    order, size = np.argsort(joined.positions, kind="stable"), own.chunk_rows
    return task(joined.take(order[at : at + size]) for at in range(0, len(order), size))


def _pick(part: WorkerRanges, filters: Filters) -> Rows:
    rows = part.read()
    return rows.take(picked(filters, rows))


def _on_block(parts: list[WorkerRanges | Rows], task: Callable[..., Any], shared: Any) -> Any:
    return task(Rows.join([p.read() if isinstance(p, WorkerRanges) else p for p in parts]), shared)


@dataclass(frozen=True)
class _Writing:
    place: StoreFolder
    encoding: Encoding
    names: Sequence[str]
    streamed: frozenset[int]
    log_rows: int


def _encode(number: int, batches: Iterable[Any], plan: _Writing) -> tuple[str, Manifest]:
    place, name = plan.place, plan.names[number]
    batches = _followed(number, batches, place) if number in plan.streamed else batches
    manifest = store.write_piece(
        place.folder(), name, batches, plan.encoding, plan.log_rows, place.drafts()
    )
    return get_worker().address, manifest


def _followed(number: int, batches: Iterable[Any], place: StoreFolder) -> Iterator[Any]:
    """The batches of a long task, which tells the client of each."""
    rows = 0
    for batch in batches:
        place.drafts()  # Fails once the session has ended, and Dask cannot stop a task.
        yield batch
        rows += len(batch.table)
        get_worker().log_event(place.scratch_name, [number, rows])
