"""The formats of logs.

To add one, write a `Piece` that reads it and a function that gives a `Source` of such pieces,
and put a line in `FORMATS`. Every command then reads it.
"""

import codecs
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd

from ctr_dask.errors import InputError, scrub
from ctr_dask.logs.files import File
from ctr_dask.logs.finding import find_files
from ctr_dask.logs.foreign import foreign
from ctr_dask.logs.frames import is_table
from ctr_dask.logs.keyed import grammars
from ctr_dask.logs.keyed.jsonl import JSON_LINES, is_json_lines
from ctr_dask.logs.parquet import open_parquet
from ctr_dask.logs.source import Hints, Source
from ctr_dask.logs.tables import open_dask_frame, open_table
from ctr_dask.logs.text.format import open_text_files
from ctr_dask.logs.text.layout import open_text, read_top
from ctr_dask.settings.input import InputSettings

START_BYTES = 4096


@dataclass(frozen=True)
class Format:
    """One way in which files hold rows.

    Attributes
    ----------
    recognises
        Whether a log is of this format, given its first file and that file's first bytes:
        unpacked, and if they are text, whole lines in UTF-8.
    open
        The log's pieces and columns, given its name for messages and all its files.
    name
        What `input.format` calls it.
    """

    recognises: Callable[[File, bytes], bool]
    open: Callable[[str, list[File], Hints], Source]
    name: str = ""


TEXT = Format(lambda _, start: True, open_text_files, "text")
# The first that recognises a log reads it. Delimited text has no signature, so it comes last.
FORMATS = [
    Format(lambda _, start: start.startswith(b"PAR1"), open_parquet),
    Format(is_json_lines, JSON_LINES.open, "jsonl"),
    Format(grammars.is_libffm, grammars.LIBFFM.open, "libffm"),
    Format(grammars.is_libsvm, grammars.LIBSVM.open, "libsvm"),
    Format(grammars.is_vowpal_wabbit, grammars.VOWPAL_WABBIT.open, "vw"),
    TEXT,
]


def open_source(data: Any, hints: Hints) -> Source:
    """Find and cut up `data`."""
    if isinstance(data, dd.DataFrame):
        return open_dask_frame(data)
    if is_table(data):
        return open_table(data, hints.settings.blocksize)
    given = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in given):
        raise InputError(
            f"Cannot read a log from {type(data).__name__}. Give a path, folder, pattern or URL, "
            "a list of those, a pandas, Polars or Dask DataFrame, or an Arrow table or stream."
        )
    locations = [os.fspath(item) for item in given]
    files = find_files(locations, hints.settings.storage_options)
    where = scrub(locations[0]) + (f" and {len(given) - 1} more" if len(given) > 1 else "")
    first = files[0]
    source = _format_of(files, hints.settings).open(where, files, hints)
    keys = [key for key, _ in first.folders if key not in source.names]
    own = tuple(key for key in keys if key in first.own_folders)
    outer = tuple(key for key in keys if key not in own)
    return replace(source, files=tuple(files), folders=own, outer_folders=outer)


def _format_of(files: list[File], settings: InputSettings) -> Format:
    starts = ((file, _start(file, settings.encoding)) for file in files)
    file, start = next((each for each in starts if each[1].strip()), (files[0], b""))
    found = next(form for form in FORMATS if form.recognises(file, start))
    if not found.name:
        return found
    if settings.format:
        return next(form for form in FORMATS if form.name == settings.format)
    if cause := foreign(start):
        raise InputError(f"{file.name} is {cause}")
    return TEXT if settings.separator or settings.header is not None else found


def _start(file: File, encoding: str) -> bytes:
    with file.open() as stream:
        start = stream.read(START_BYTES)
    if start.startswith(b"PAR1"):  # pandas' manual calls such a file `.parquet.gzip`.
        return start
    if file.codec:
        with open_text(file, "utf-8", START_BYTES) as (text, _):
            start = text.read(START_BYTES)
        if start.startswith(b"PAR1"):
            raise InputError(f"{file.name} is a Parquet file, compressed as a whole. Unpack it.")
    if foreign(start) or (b"\0" in start and encoding == "utf-8"):
        return start
    return read_top(file, encoding, 4 * START_BYTES).removeprefix(codecs.BOM_UTF8)
