"""A log of clicks, as the hashes of their keys."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.common.jit import kernel
from ctr_dask.errors import InputError
from ctr_dask.logs import labels
from ctr_dask.logs.classes import CLICK_NAMES
from ctr_dask.logs.files import File
from ctr_dask.logs.formats import open_source
from ctr_dask.logs.frames import Reading
from ctr_dask.logs.names import find_name, listing, require_name, words
from ctr_dask.logs.pieces import Piece
from ctr_dask.logs.samples import any_match, filled
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.logs.source import Hints, Source
from ctr_dask.logs.times import choose_time_format
from ctr_dask.settings.clicks import ClickSettings
from ctr_dask.settings.input import ColumnSettings, InputSettings

MOST_CLICKS = 20_000_000
NO_KEY = 0
u64 = np.uint64


@dataclass(eq=False)
class Clicks:
    """Each distinct key's hash, in rising order, and the time of its first click, or NaN.

    Attributes
    ----------
    token
        A digest of them, by which a task finds them in its own process.
    span
        The times of the log's first and last click.
    tallies
        What the pieces that were read in this process have found, until it is collected.
    """

    keys: np.ndarray
    times: np.ndarray
    directory: np.ndarray
    token: str
    span: tuple[float, float]
    tallies: dict[str, Any] = field(default_factory=dict)

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """The place of each hash among the `keys`, or -1."""
        return _find(hashes, self.keys, self.directory)

    def held(self) -> "Clicks":
        """These clicks, or the like, for `clicks_for` to find as long as the result is kept."""
        with _guard:
            return _HELD.setdefault(self.token, self)


_HELD: WeakValueDictionary[str, Clicks] = WeakValueDictionary()
_guard = threading.Lock()


def clicks_for(token: str) -> Clicks:
    return _HELD[token]


@dataclass(frozen=True)
class ClickLog:
    """A log of clicks that has been read. It is `timed` if they have times."""

    name: str
    files: tuple[File, ...]
    clicks: Clicks
    timed: bool


def open_clicks(settings: ClickSettings, input: InputSettings, columns: ColumnSettings) -> ClickLog:
    """Read the log of clicks. Of the `input` settings, which describe another log, few apply."""
    own = InputSettings(storage_options=input.storage_options, encoding=input.encoding)
    theirs = [name.rpartition("=")[2] for name in settings.on]
    source = _open(settings.data, own, theirs)
    sample = source.leaving_out(lambda name: not find_name(name, theirs), False).sample(None)
    keys = [Column(require_name(name, sample.column_names, source.name), "id") for name in theirs]
    _refuse_nonclicks(sample, source.name)
    time = _time_column(
        sample.drop_columns([key.name for key in keys]), settings, columns, source.name
    )
    read = (*keys, *filter(None, [time]))
    reading = Reading(Schema(read), tuple(column.name for column in read))
    if source.files:
        clicks = _read_files(_Files(source.files, source.pieces), reading, source.name)
    else:
        clicks = _read(source.pieces, reading, source.name)
    return ClickLog(source.name, source.files, clicks.held(), time is not None)


def _open(data: Any, settings: InputSettings, keys: list[str]) -> Source:
    try:
        return open_source(data, Hints(settings, ColumnSettings(), keys))
    except InputError as error:  # It may be a bare list of keys.
        bare = settings.model_copy(update={"separator": "\t", "header": False})
        with suppress(InputError):
            source = open_source(data, Hints(bare, ColumnSettings(names=tuple(keys))))
            if not any_match(source.sample(None)[keys[0]], "[,;|]"):
                return source
        raise error from None


def _refuse_nonclicks(sample: pa.Table, where: str) -> None:
    for name in filter(None, (find_name(usual, sample.column_names) for usual in CLICK_NAMES)):
        values = labels.commonest(sample[name])
        if (pair := labels.usual_pair(values)) and pair[0] in map(labels.spelling, values):
            raise InputError(
                f"{where}: column {name!r} holds {pair[0]!r}, but every row of a log of clicks "
                "counts as a click. Keep only the rows that are clicks."
            )


def _time_column(
    sample: pa.Table, settings: ClickSettings, columns: ColumnSettings, where: str
) -> Column | None:
    given = settings.time and require_name(settings.time, sample.column_names, where)
    found = []
    for name in [given] if given else sample.column_names:
        values = filled(sample[name])
        written = len(values) and choose_time_format(name, values, columns, where, bool(given))
        found += [Column(name, "time", time_format=written)] if written else []
    return only_time(
        [c for c in found if "click" in words(c.name)] or found, settings, "time", where
    )


def only_time(
    found: Sequence[Column], settings: ClickSettings, setting: str, where: str
) -> Column | None:
    """The one column of times. A window cannot do without."""
    if len(found) != 1 and settings.window:
        seen = f"several, {listing(c.name for c in found)}" if found else "none that is known"
        more = "" if found or setting == "time" else ", and in columns.times"
        raise InputError(
            f"clicks.window needs one column of times in each log, and {where} has {seen}. "
            f"Name it with --set clicks.{setting}=NAME{more}."
        )
    return found[0] if len(found) == 1 else None


@dataclass(frozen=True)
class _Files:
    files: tuple[File, ...]
    pieces: list[Piece] = field(compare=False)


@lru_cache(1)  # A job opens its log several times.
def _read_files(files: _Files, reading: Reading, where: str) -> Clicks:
    return _read(files.pieces, reading, where)


def _read(pieces: Iterable[Piece], reading: Reading, where: str) -> Clicks:
    schema, hashed, timed, rows = reading.schema, [], [], 0
    for table in (batch.table for piece in pieces for batch in piece.batches(reading)):
        if (rows := rows + len(table)) > MOST_CLICKS:
            raise InputError(
                f"{where} has over {MOST_CLICKS:,} clicks, which is the limit, since every worker "
                "holds their keys. Take fewer days at a time, or join the logs beforehand."
            )
        hashed.append(hash_keys([table[name] for name in schema.named("id")]))
        own = [seconds(table[name]) for name in schema.named("time")]
        timed.append(own[0] if own else np.full(len(table), np.nan))
    hashes, times = np.concatenate(hashed), np.concatenate(timed)
    del hashed, timed
    span = float(np.fmin.reduce(times)), float(np.fmax.reduce(times))
    order = np.argsort(hashes)
    hashes = hashes[order]
    firsts = np.flatnonzero(hashes != np.append(u64(NO_KEY), hashes[:-1]))
    if not len(firsts):
        raise InputError(f"{where}: {listing(schema.named('id'))} is empty in every row.")
    keys, times = hashes[firsts], np.fmin.reduceat(times[order], firsts)
    slots = 1 << len(keys).bit_length()
    sizes = np.bincount((keys // u64(2**64 // slots)).astype(np.int64), minlength=slots)
    directory = np.append(0, np.cumsum(sizes)).astype(np.int32)
    digest = hashlib.sha256(keys.data)
    digest.update(times.data)
    digest.update(repr(span).encode())
    return Clicks(keys, times, directory, digest.hexdigest()[:32], span)


def seconds(times: pa.ChunkedArray) -> np.ndarray:
    """Since 1970; NaN where missing."""
    return times.cast(pa.int64()).cast(pa.float64()).to_numpy()


def hash_keys(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """A 64-bit hash of each row's keys, or `NO_KEY` if one is empty. 7.0 is the key 7."""
    hashes = np.ones(len(columns[0]), u64)
    for column in columns:
        text = pc.ascii_trim_whitespace(column).combine_chunks()
        if pc.any(pc.ends_with(text, ".0")).as_py():
            text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
        _, ends, data = text.buffers()
        _absorb(
            np.frombuffer(data or b"", np.uint8),
            np.frombuffer(ends, np.int32)[text.offset :],
            hashes,
        )
    return hashes


@kernel
def _absorb(text: np.ndarray, ends: np.ndarray, hashes: np.ndarray) -> None:
    """Eight bytes at a time, each followed by the output function of SplitMix64."""
    for row in range(len(hashes)):
        start, stop = ends[row], ends[row + 1]
        state = hashes[row] + u64(stop - start) * u64(0x9E3779B97F4A7C15)
        for first in range(start, stop, 8):
            for at in range(first, min(first + 8, stop)):
                state ^= u64(text[u64(at)]) << u64(8 * (at - first))
            state = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> u64(27))) * u64(0x94D049BB133111EB)
            state ^= state >> u64(31)
        hashes[row] = state if start < stop and hashes[row] != NO_KEY else u64(NO_KEY)


@kernel
def _find(hashes: np.ndarray, keys: np.ndarray, directory: np.ndarray) -> np.ndarray:
    """`directory` says where the keys with each value of their first bits start."""
    places, shift = np.full(len(hashes), -1, np.int32), u64(64 - round(np.log2(len(directory) - 1)))
    for row in range(len(hashes)):
        slot = hashes[row] >> shift
        for place in range(directory[slot], directory[slot + u64(1)]):
            if keys[place] == hashes[row]:
                places[row] = place
    return places
