"""The formats of logs.

To add one, write a `Piece` that reads it and a function that gives a `Source` of such pieces,
and put a line in `FORMATS`. Every command then reads it.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from ctr_dask.errors import InputError, scrub
from ctr_dask.logs.files import File
from ctr_dask.logs.finding import find_files
from ctr_dask.logs.parquet import open_parquet
from ctr_dask.logs.source import Hints, Source
from ctr_dask.logs.tables import open_dask_frame, open_table
from ctr_dask.logs.text.format import open_text_files

START_BYTES = 4096


@dataclass(frozen=True)
class Format:
    """One way in which files hold rows.

    Attributes
    ----------
    recognises
        Whether a log is of this format, given its first file and the first bytes stored there.
    open
        The log's pieces and columns, given its name for messages and all its files.
    """

    recognises: Callable[[File, bytes], bool]
    open: Callable[[str, list[File], Hints], Source]


# The first that recognises a log reads it. Text has no signature, so it comes last.
FORMATS = [
    Format(lambda _, start: start.startswith(b"PAR1"), open_parquet),
    Format(lambda _, start: True, open_text_files),
]


def open_source(data: Any, hints: Hints) -> Source:
    """Find and cut up `data`."""
    if isinstance(data, dd.DataFrame):
        return open_dask_frame(data)
    if isinstance(data, pd.DataFrame | pa.Table):
        return open_table(data, hints.settings.blocksize)
    given = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) for item in given):
        raise InputError(
            f"Cannot read a log from {type(data).__name__}. Give a path, folder, pattern or URL, "
            "a list of those, a pandas or Dask DataFrame, or an Arrow table."
        )
    locations = [os.fspath(item) for item in given]
    files = find_files(locations, hints.settings.storage_options)
    where = scrub(locations[0]) + (f" and {len(given) - 1} more" if len(given) > 1 else "")
    first = files[0]
    with first.open() as stream:
        start = stream.read(START_BYTES)
    source = next(form for form in FORMATS if form.recognises(first, start)).open(
        where, files, hints
    )
    keys = [key for key, _ in first.folders if key not in source.names]
    own = tuple(key for key in keys if key in first.own_folders)
    outer = tuple(key for key in keys if key not in own)
    return replace(source, files=tuple(files), folders=own, outer_folders=outer)
