"""Delimited text as a format of logs."""

import os
import re

from ctr_dask.errors import InputError
from ctr_dask.logs.files import File
from ctr_dask.logs.source import Hints, Source
from ctr_dask.logs.text.layout import sniff
from ctr_dask.logs.text.parser import folder_cells
from ctr_dask.logs.text.pieces import text_pieces
from ctr_dask.logs.writing import TextFiles


def open_text_files(where: str, files: list[File], hints: Hints) -> Source:
    for first in files:
        if layout := sniff(first, hints.settings, hints.columns.names, hints.known):
            break
    else:
        raise InputError(f"{where} is empty. Give a log with at least one row.")
    header = layout.top
    if prefix := folder_cells(first, layout, {}):
        start = re.search(rb"(\xef\xbb\xbf)?([^\r\n]*)[\r\n]*\Z", header)
        assert start is not None
        header = header[: start.start(2)] + prefix + header[start.start(2) :]
    if layout.encoding != "utf-8":
        header = header.decode().encode(layout.encoding)
    stem, packed = os.path.splitext(first.name) if first.codec else (first.name, "")
    kind = os.path.splitext(stem)[1]
    if not re.fullmatch(r"\.[A-Za-z]+", kind):
        kind = ".tsv" if layout.dialect.separator == "\t" else ".csv"
    pieces = text_pieces(files, first, layout, hints.settings.blocksize)
    copies = TextFiles((), header, first.codec)
    return Source(
        where, pieces, layout.names, copies=copies, suffix=kind + packed, way=repr(layout)
    )
