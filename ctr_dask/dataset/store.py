"""Encoded pieces of a log as files on one worker's disk.

A piece is up to four files that share a name: `.rows` (the records, back to back), `.bag` (the
tokens of multi-valued cells), `.bad` (skipped rows) and `.json` (its `Manifest`). Each appears by
an atomic rename from a scratch folder, the manifest last, and a piece counts only if the
sizes, and in the cache the checksum, match its manifest.
"""

import errno
import json
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ctr_dask.checks.sketch import Sketch
from ctr_dask.common import outputs
from ctr_dask.common.atomic import replacing_all
from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows, pooled

STORE_VERSION = 3
SUFFIXES = (".rows", ".bag", ".bad", ".json")
MAKE_ROOM = "Make room, or name another disk with --scratch, or with --cache if that is set."
OWN_NAME = re.compile(r"piece-[0-9a-f]{32}")


class PieceMissingError(Exception):
    """A piece is not on this worker's disk, so it must be encoded again."""


@dataclass
class Manifest:
    """What a stored piece holds. `sketch` is a saved `Sketch`, if it has rows."""

    rows: int = 0
    skipped: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    sketch: dict[str, Any] | None = None
    checksum: int | None = None


class Span(NamedTuple):
    """Rows `start` to `stop` of the piece `name`, whose first row is row `first` of the log."""

    name: str
    first: int
    start: int
    stop: int


def write_piece(
    folder: Path,
    name: str,
    batches: Iterable[Any],
    encoding: Encoding,
    log_rows: int,
    drafts: Path | None = None,
) -> Manifest:
    """Encode the reader's batches into a piece of a log that has about `log_rows`.

    Until it is whole, it lies in `drafts`, which must be on the same disk as `folder`. Only a piece
    that leaves `drafts` outlives the session, so only it gets a checksum and a private folder.
    """
    with writing_in(folder):
        paths = [folder / (name + suffix) for suffix in SUFFIXES]
        with replacing_all(paths, within=drafts or folder) as (*_, draft):
            manifest = _write_files(draft, batches, encoding, log_rows)
            if drafts != folder:
                manifest.checksum = _checksum(draft, manifest)
                with suppress(PermissionError):  # The folder is another user's.
                    folder.chmod(0o700)
            with _create(draft) as file:
                file.write(json.dumps(vars(manifest)).encode())
    return manifest


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Put a full disk into words."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"Cannot write in {folder}: {error.strerror}. {MAKE_ROOM}") from None


def _write_files(stem: Path, batches: Iterable[Any], encoding: Encoding, log_rows: int) -> Manifest:
    manifest, bag_size = Manifest(), 0
    sketch: Sketch | None = None
    with ExitStack() as stack:
        files: dict[str, Any] = {}

        def append(suffix: str, content: Any) -> None:
            if suffix not in files:
                files[suffix] = stack.enter_context(_create(stem.with_suffix(suffix)))
            files[suffix].write(content)
            manifest.sizes[suffix] = files[suffix].tell()

        for batch in batches:
            # In slices, so that the records are still in the cache when they are written.
            for first in range(0, len(batch.table), 1 << 15):
                table = batch.table.slice(first, 1 << 15)
                rows = encoding.encode(table)
                part = Sketch.of(table, rows, encoding, log_rows).after(manifest.rows + first)
                sketch = sketch.merge(part) if sketch else part
                if encoding.bags:
                    rows.records["bag_start"] += bag_size
                    bag_size += len(rows.bag)
                    append(".bag", rows.bag)
                append(".rows", rows.words())
            for bad in batch.skipped:
                append(".bad", json.dumps(list(bad)).encode() + b"\n")
            manifest.rows += len(batch.table)
            manifest.skipped += len(batch.skipped)
    manifest.sketch = sketch.saved() if sketch else None
    return manifest


def _create(path: Path) -> IO[bytes]:
    """A file that only its owner can read, whatever the folder allows."""
    return open(path, "wb", opener=partial(os.open, mode=0o600))


def _checksum(stem: Path, manifest: Manifest) -> int:
    """Of a piece's name, its files and the rest of its manifest."""
    value = zlib.crc32(json.dumps([stem.name, vars(replace(manifest, checksum=None))]).encode())
    for suffix in manifest.sizes:
        with stem.with_suffix(suffix).open("rb") as file:
            while chunk := file.read(1 << 20):
                value = zlib.crc32(chunk, value)
    return value


def read_spans(folder: Path, spans: Sequence[Span], dtype: np.dtype) -> Rows:
    """The rows of `spans`, one after another."""
    sizes = [span.stop - span.start for span in spans]
    records = pooled(sum(sizes), dtype)
    bags, filled = [np.empty(0, np.uint32)], 0
    for span, size in zip(spans, sizes, strict=True):
        part = records[filled : filled + size]
        _read_into(part, f"{folder}/{span.name}.rows", span.start)
        if "bag_size" in (dtype.names or ()):
            bags.append(np.empty(part["bag_size"].sum(), np.uint32))
            _read_into(bags[-1], f"{folder}/{span.name}.bag", int(part["bag_start"][0]))
        filled += size
    positions = [np.arange(span.first + span.start, span.first + span.stop) for span in spans]
    return Rows(records, np.concatenate(positions or [np.arange(0)]), np.concatenate(bags))


def _read_into(array: np.ndarray, path: str, start: int) -> None:
    # Not a memory map, whose pages would count as this process's memory.
    try:
        with open(path, "rb") as file:
            file.seek(start * array.itemsize)
            complete = file.readinto(array.view(np.uint8).data) == array.nbytes
    except FileNotFoundError:
        complete = False
    if not complete:
        raise PieceMissingError(path)


def read_skipped(folder: Path, name: str) -> list[list[Any]]:
    try:
        return [json.loads(line) for line in (folder / f"{name}.bad").read_bytes().splitlines()]
    except FileNotFoundError:
        raise PieceMissingError(name) from None


def find_pieces(folder: Path, names: Iterable[str]) -> dict[str, Manifest]:
    """The manifests of the named pieces that are whole, which now count as recently used."""

    def whole(name: str) -> Manifest | None:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            path = folder / f"{name}.json"
            manifest = Manifest(**json.loads(path.read_bytes()))
            sizes = {suffix: path.with_suffix(suffix).stat().st_size for suffix in manifest.sizes}
            sound = manifest.checksum is None or manifest.checksum == _checksum(path, manifest)
            if sizes == manifest.sizes and sound:
                os.utime(path)
                return manifest
        return None

    names = list(names)
    with ThreadPoolExecutor(4) as pool:
        return {n: found for n, found in zip(names, pool.map(whole, names), strict=True) if found}


def trim(folder: Path, limit: int, spare: Container[str] = ()) -> None:
    """Delete the least recently used pieces beyond `limit` bytes, but none named in `spare`."""
    pieces: dict[str, tuple[float, int]] = {}
    for path in folder.glob("*"):
        if path.suffix in SUFFIXES and OWN_NAME.fullmatch(path.stem):
            with suppress(FileNotFoundError):  # Another run may be trimming too.
                status = path.stat()
                used, size = pieces.get(path.stem, (0.0, 0))
                pieces[path.stem] = max(used, status.st_mtime), size + status.st_size
    for name in sorted(pieces, key=lambda name: (name in spare, pieces[name]), reverse=True):
        limit -= pieces[name][1]
        for suffix in reversed(SUFFIXES) if limit < 0 and name not in spare else ():
            with suppress(OSError):
                (folder / (name + suffix)).unlink()


def check_room(folder: Path, needed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    outputs.check_room(folder, needed, "The encoded log", MAKE_ROOM)
