"""Opening a log whose columns show only in its lines."""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs.faults import SKIP
from ctr_dask.logs.files import File
from ctr_dask.logs.keyed.pieces import MANY, KeyedPiece, LateKeysError, Survey, Syntax, sound_text
from ctr_dask.logs.names import find_name, listing
from ctr_dask.logs.nested import is_within
from ctr_dask.logs.schema import Schema
from ctr_dask.logs.source import SAMPLE_ROWS, Hints, Source
from ctr_dask.logs.text.layout import Layout, read_top
from ctr_dask.logs.text.pieces import text_pieces
from ctr_dask.logs.text.records import MAX_COLUMNS, Dialect
from ctr_dask.logs.writing import TextFiles

FIRST_BYTES = 1 << 25  # The first rows are fewer if they are very long.
WHOLE_BYTES = 1 << 25  # A log of so much text is looked through at once,
PROBES, PROBE_ROWS = 12, 200  # and a larger one in so many places.
COMPRESSION = 8
FIRST_LINES = 50


@dataclass(frozen=True)
class KeyedFormat:
    """A format of such logs: its `syntax` before any line is seen, and how its files' names end.

    `one_hot` is the column for the features that are given none, whichever columns they came from.
    """

    syntax: Syntax
    suffix: str
    one_hot: str | None = None

    def open(self, where: str, files: list[File], hints: Hints) -> Source:
        settings, ignored = hints.settings, hints.columns.ignore
        watch = hints.choosing and hints.columns.others == "guess"
        found = self._survey(tuple(files), settings.encoding, settings.rows, hints.schema)
        keys = list(found.keys)
        late, whole = set(settings.keys), False
        if watch and settings.rows is None and _without_parents(keys, ignored) == keys:
            probed, whole = _probe(tuple(files), settings.encoding, found.syntax, tuple(keys))
            late |= probed
        every = keys + sorted(late.difference(keys))
        keys = _without_parents(every, ignored)
        # An ignored object may have other keys in each row, which are then best left unread.
        watch &= keys == every
        names = list(dict.fromkeys(key.removesuffix(MANY) for key in keys))
        lists = [key.removesuffix(MANY) for key in keys if key.endswith(MANY)]
        folders = list(dict(files[0].folders))
        if hints.choosing and not (whole or settings.keys):
            features = [name for name in hints.named if name != hints.columns.label]
            _check_named(where, features, names + folders)
        if hints.schema:
            names += _unseen(hints.schema, names, folders)
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{where} has {len(names):,} different keys; the limit is {MAX_COLUMNS:,}. If an "
                "object's keys are data, leave it out with --set columns.ignore=NAME."
            )
        pieces = _pieces(files, settings.encoding, settings.blocksize, found.syntax, keys, watch)
        first, roles = files[0], {name: found.syntax.role(name) for name in names}
        return Source(
            where,
            list(pieces),
            tuple(names),
            lists=tuple(lists),
            roles={name: role for name, role in roles.items() if role},
            one_hot=self.one_hot,
            copies=TextFiles((), b"", first.codec),
            suffix=self.suffix + (os.path.splitext(first.name)[1] if first.codec else ""),
            way=repr((found.syntax, settings.encoding)),
        )

    @lru_cache(4)  # noqa: B019  A job opens its log several times.
    def _survey(
        self, files: tuple[File, ...], encoding: str, rows: int | None, schema: Schema | None
    ) -> Survey:
        left, texts, places = min(rows or SAMPLE_ROWS, SAMPLE_ROWS), [], []
        room = FIRST_BYTES
        for file in files:
            (piece,) = _pieces([file], encoding, file.size, self.syntax, ())
            for records, above, _ in replace(piece.top(left) or piece, limit=left).records():
                text = sound_text(records)[0]
                sizes = np.cumsum(pc.binary_length(text).to_numpy())
                texts.append(text[: np.searchsorted(sizes, room) + 1])
                places += [(file.name, line) for line in above() + records.lines + 1]
                left, room = left - len(text), room - int(sizes[-1])
                if room < 0:
                    break
            if not left or room < 0:
                break
        if not texts:
            raise InputError(f"{files[0].name} is empty. Give a log with at least one row.")
        lines = pa.concat_arrays(texts)
        found = self.syntax.survey(lines, schema)
        for row, fault in sorted(found.faults.items()):
            if fault.remedy != SKIP or len(found.faults) == len(lines):
                raise fault.error("{}, line {}".format(*places[row]))
        return found


def first_lines(start: bytes) -> list[bytes]:
    return [line for line in start.splitlines() if line.strip()][:FIRST_LINES]


def mostly(lines: list[bytes], pattern: bytes) -> bool:
    """A few damaged lines must not hide a format: they are its bad rows."""
    return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)


def _pieces(
    files: Sequence[File],
    encoding: str,
    blocksize: int,
    syntax: Syntax,
    keys: Iterable[str],
    watch: bool = False,
) -> list[KeyedPiece]:
    marked = read_top(files[0], encoding, 1).startswith(codecs.BOM_UTF8)
    layout = Layout(
        dialect=Dialect(" ", quotes=False),
        names=(),
        written=(),
        top=codecs.BOM_UTF8 * marked,
        encoding=encoding,
        skip_lines=None,
        multiline=False,
        padded=False,
        short_widths=None,
        cell_lengths=(),
    )
    known, texts = frozenset(keys), text_pieces(list(files), files[0], layout, blocksize)
    return [KeyedPiece.of(text, syntax, known, watch) for text in texts]  # type: ignore[arg-type]


@lru_cache(4)
def _probe(
    files: tuple[File, ...], encoding: str, syntax: Syntax, keys: tuple[str, ...]
) -> tuple[frozenset[str], bool]:
    """Further keys that a quick look finds, and whether it took in the whole log."""
    size = sum(file.size * (COMPRESSION if file.codec else 1) for file in files)
    whole = size <= WHOLE_BYTES and len(files) <= 10 * PROBES
    pieces = _pieces(files, encoding, max(size // (PROBES * 8), WHOLE_BYTES // 8), syntax, keys)
    if not whole:
        spread = np.unique(np.linspace(0, len(pieces) - 1, PROBES, dtype=int))
        pieces = [_glimpse(pieces[number]) for number in spread]
    return frozenset().union(*(piece.new_keys() for piece in pieces)), whole


def _glimpse(piece: KeyedPiece) -> KeyedPiece:
    """A few lines: the last if the file can be entered anywhere, since new keys tend to stay."""
    text, size = piece.text, PROBE_ROWS * piece.size // max(piece.estimated_rows, 1)
    if text.streamed:
        return replace(piece.top(PROBE_ROWS) or piece, limit=PROBE_ROWS)
    return replace(piece, text=replace(text, start=max(text.start, text.stop - size)))


def _without_parents(keys: list[str], ignored: Sequence[str]) -> list[str]:
    """`keys`, with one for the whole of each nested value that is `ignored`."""
    return [next((name for name in ignored if is_within(key, name)), key) for key in keys]


def _check_named(where: str, named: Iterable[str], names: list[str]) -> None:
    if absent := [name for name in named if not find_name(name, names)]:
        raise LateKeysError(
            f"{where} shows no column {listing(absent)}, which the settings name. Its columns "
            f"are {listing(names, 50)}. Keys that come only later can be named in input.keys."
        )


def _unseen(schema: Schema, names: list[str], folders: list[str]) -> list[str]:
    """The model's features that the first rows happen to lack. Lacking all, this is another log."""
    features = [name for name in schema.named("number", "category", "time") if name not in folders]
    own = {column.name for column in schema.columns}
    others, exact = [name for name in names if name not in own], set(names)
    absent = [name for name in features if name not in exact and not find_name(name, others)]
    return absent if len(absent) < len(features) else []
