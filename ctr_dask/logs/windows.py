"""Partitions of a piece that can be read only from its start, such as a compressed file.

Were each to read up to its own rows, the time would grow with the square of the size. So those
in one process share a reader, and rows that it passes wait on disk for their partition.
"""

import atexit
import pickle
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from ctr_dask.logs.files import File
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.pieces import Batch, Piece

MOST_READERS = 32


@dataclass(frozen=True, kw_only=True)
class Window(Piece):
    """The batches of `whole` whose `offset` is in the `number`th run of `step`."""

    whole: Piece
    file: File
    number: int
    step: int
    token: str

    def batches(self, reading: Reading, raw: bool = False) -> Iterator[Batch]:
        with _guard:
            reader = _reader(f"{self.token} {reading} {raw}")
        batches = reader.take(self, reading, raw)
        with self.file.open():  # The reader would notice a change only at the file's end.
            pass
        return iter(batches)

    def count(self, most: int, reading: Reading) -> int:
        return sum(len(batch.table) + len(batch.skipped) for batch in self.batches(reading))


def windows_of(whole: Piece, file: File, length: int, step: int) -> list[Piece]:
    """`whole` in pieces of bounded size, given that its batches' offsets stay below `length`."""
    count, token = -(-length // step), uuid.uuid4().hex
    if not whole.streamed or count < 2:
        return [whole]
    size, rows = whole.size // count, whole.estimated_rows // count
    return [
        Window(
            size=size, estimated_rows=rows, whole=whole, file=file, number=n, step=step, token=token
        )
        for n in range(count)
    ]


class _Cursor:
    """Goes through a piece once, and again only for a window that it has already given."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.folder = TemporaryDirectory(prefix="ctr-dask-rows-")
        self.waiting: set[int] = set()
        self.batches: Iterator[Batch] | None = None
        self.coming: Batch | None = None
        self.at = 0

    def take(self, window: Window, reading: Reading, raw: bool) -> list[Batch]:
        with self.lock:
            if window.number in self.waiting:
                return self._load(window.number)
            # Let go meanwhile, so that the next call starts afresh if this one fails.
            batches, self.batches = self.batches, None
            if batches is None or window.number < self.at:
                batches, self.at = window.whole.batches(reading, raw), 0
                self.coming = next(batches, None)
            while True:
                own = []
                while self.coming and self.coming.offset // window.step <= self.at:
                    own.append(self.coming)
                    self.coming = next(batches, None)
                self.at += 1
                if self.at > window.number:
                    self.batches = batches
                    return own
                self._save(self.at - 1, own)

    def _save(self, number: int, batches: list[Batch]) -> None:
        if number not in self.waiting:
            with pa.output_stream(Path(self.folder.name, str(number)), "lz4") as stream:
                pickle.dump(batches, stream, pickle.HIGHEST_PROTOCOL)
            self.waiting.add(number)

    def _load(self, number: int) -> list[Batch]:
        self.waiting.remove(number)
        path = Path(self.folder.name, str(number))  # No other user can write there.
        with pa.input_stream(path, "lz4") as stream:
            batches: list[Batch] = pickle.loads(stream.read())
        path.unlink()
        return batches


_guard = threading.Lock()


@lru_cache(MOST_READERS)
def _reader(key: str) -> _Cursor:
    return _Cursor()


atexit.register(_reader.cache_clear)  # While a remote file can still be closed.
