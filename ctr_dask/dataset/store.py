"""Encoded pieces of a log as files on one worker's disk.

A piece is up to four files that share a name: `.rows` (the records, back to back), `.bag` (the
tokens of many-valued cells), `.bad` (skipped rows) and `.json` (its `Receipt`). Each appears by
an atomic rename from a scratch folder, the receipt last, and a piece counts only if the
sizes match its receipt.
"""

import errno
import json
import os
import re
import shutil
from collections.abc import Container, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding, as_text
from ctr_dask.features.rows import Rows, pooled

STORE_VERSION = 1
SUFFIXES = (".json", ".rows", ".bag", ".bad")
MAKE_ROOM = "Make room, or name another disk with --scratch, or with --cache if that is set."
MOST_LISTED = 2000  # Distinct values recorded for a listed column, in each piece.
NAMING_ROWS, NAMED_TOKENS = 4000, 60
OWN_NAME = re.compile(r"piece-[0-9a-f]{32}")


class PieceMissingError(Exception):
    """A piece is not on this worker's disk, so it must be encoded again."""


@dataclass
class Receipt:
    """What a stored piece holds. `values` has tokens by column, to put names to hashes."""

    rows: int = 0
    skipped: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    values: dict[str, list[str]] = field(default_factory=dict)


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
    name_tokens: bool,
    drafts: Path | None = None,
) -> Receipt:
    """Encode the reader's batches into a piece, noting its frequent tokens if `name_tokens`.

    Until it is whole, it lies in `drafts`, which must be on the same disk as `folder`.
    """
    try:
        with TemporaryDirectory(dir=drafts or folder, ignore_cleanup_errors=True) as draft:
            receipt = _write_files(Path(draft, name), batches, encoding, name_tokens)
            for suffix in (*receipt.sizes, ".json"):
                os.replace(Path(draft, name + suffix), folder / (name + suffix))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"Cannot write in {folder}: {error.strerror}. {MAKE_ROOM}") from None
    return receipt


def _write_files(
    stem: Path, batches: Iterable[Any], encoding: Encoding, name_tokens: bool
) -> Receipt:
    receipt, bag_size = Receipt(), 0
    values: dict[str, set[str]] = {}
    with ExitStack() as stack:
        files: dict[str, Any] = {}

        def append(suffix: str, content: Any) -> None:
            if suffix not in files:
                files[suffix] = stack.enter_context(open(stem.with_suffix(suffix), "wb"))
            files[suffix].write(content)
            receipt.sizes[suffix] = files[suffix].tell()

        for batch in batches:
            _note_values(values, batch.table, encoding, name_tokens and not receipt.rows)
            # In slices, so that the records are still in the cache when they are written.
            for first in range(0, len(batch.table), 1 << 15):
                rows = encoding.encode(batch.table.slice(first, 1 << 15))
                if encoding.bags:
                    rows.records["bag_start"] += bag_size
                    bag_size += len(rows.bag)
                    append(".bag", rows.bag)
                append(".rows", rows.words())
            for bad in batch.skipped:
                append(".bad", json.dumps(list(bad)).encode() + b"\n")
            receipt.rows += len(batch.table)
            receipt.skipped += len(batch.skipped)
    receipt.values = {column: sorted(found) for column, found in values.items()}
    stem.with_suffix(".json").write_text(json.dumps(asdict(receipt)), encoding="ascii")
    return receipt


def _note_values(
    values: dict[str, set[str]], table: pa.Table, encoding: Encoding, frequent: bool
) -> None:
    for name in encoding.listed:
        found = values.setdefault(name, set())
        if len(found) < MOST_LISTED:
            found.update(as_text(table[name]).unique()[:MOST_LISTED].to_pylist())
    if frequent and len(table):
        columns = encoding.token_columns(table.slice(0, NAMING_ROWS))
        for name, column in zip(encoding.tokens, columns, strict=True):
            tokens, counts = column.value_counts().flatten()
            top = np.argsort(-counts.to_numpy(), kind="stable")[:NAMED_TOKENS]
            values.setdefault(name, set()).update(tokens.take(top).to_pylist())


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


def find_pieces(folder: Path, names: Iterable[str]) -> dict[str, Receipt]:
    """The receipts of the named pieces that are whole, which now count as recently used."""
    found = {}
    for name in names:
        with suppress(OSError, ValueError, TypeError):
            path = folder / f"{name}.json"
            receipt = Receipt(**json.loads(path.read_bytes()))
            if all(path.with_suffix(s).stat().st_size == n for s, n in receipt.sizes.items()):
                found[name] = receipt
                os.utime(path)
    return found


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
        for suffix in SUFFIXES if limit < 0 and name not in spare else ():
            with suppress(OSError):
                (folder / (name + suffix)).unlink()


def check_room(folder: Path, needed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The encoded log needs about {needed / 1e6:,.1f} MB in {folder}, and "
            f"{free / 1e6:,.1f} MB are free. {MAKE_ROOM}"
        )
