"""Choosing the format of a column's times."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.errors import InputError
from ctr_dask.logs import cells
from ctr_dask.logs.cells import Cells
from ctr_dask.logs.names import words
from ctr_dask.logs.samples import filled
from ctr_dask.logs.schema import Column, Schema
from ctr_dask.settings.input import ColumnSettings

NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
NAMED_MONTH = r"\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?, "
CLOCK = r"( \d\d?:\d\d(:\d\d)?( .M)?)?"
TIME = r"(.*_)?(time|timestamp|ts|date|datetime|dt|hour|day|epoch|at)(_(s|ms|us|ns|utc))?"
TIME_DIGITS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("epoch_s", "%Y%m%d%H"), 13: ("epoch_ms",)}
TIME_DIGITS |= {
    9: ("epoch_s",),
    12: ("epoch_ms",),
    14: ("%Y%m%d%H%M%S",),
    16: ("epoch_us",),
    19: ("epoch_ns",),
}


def choose_time_format(
    name: str, values: Cells, settings: ColumnSettings, where: str, sure: bool
) -> str | None:
    """How `values` are written, if they are times. With `sure`, they are known to be."""
    if not len(values):
        return settings.time_format or "iso"
    first = values[0].as_py()
    hinted = sure or re.fullmatch(TIME, words(name))
    formats = []
    if re.match(r"\d{4}[-/]\d\d?[-/]\d\d?($|[T ]\d)", first):
        formats = ["iso"]
    elif first.isdigit() and hinted:
        formats = list(TIME_DIGITS.get(len(first), ()))
    elif re.fullmatch(r"\d{10}\.\d+", first) and hinted:
        formats = ["epoch_s"]
    elif date := re.fullmatch(rf"(?:{NAMED_MONTH})\d{{4}}{CLOCK}", first):
        dates = (form + _clock(*date.groups()) for form in NAMED_MONTHS)
        formats = [form for form in dates if _fits(values, form, False)][:1]
    elif date := re.fullmatch(rf"\d\d?([./-])\d\d?\1(\d{{4}}|\d\d){CLOCK}", first):
        mark, year, *clock = date.groups()
        tail = (f"{mark}%Y" if len(year) == 4 else f"{mark}%y") + _clock(*clock)
        if hinted or any(clock) or len(year) == 4:
            formats = [f"%d{mark}%m{tail}", f"%m{mark}%d{tail}"][: 1 if mark == "." else 2]
    if settings.time_format and (hinted or formats):
        if _fits(values, settings.time_format, False):
            return settings.time_format
        if sure and not formats:
            return settings.time_format
    fitting = [form for form in formats if _fits(values, form, first.isdigit())]
    if len(fitting) == 1 or (fitting and first.isdigit()):
        return fitting[-1] if len(first) == 10 else fitting[0]
    if fitting or sure:
        ways = (f"--set columns.time_format='{form}'" for form in fitting or ["%d/%m/%Y"])
        raise InputError(
            f"{where}: cannot tell how the times in column {name!r}, such as {first!r}, are "
            f"written. Say how, as in {' or '.join(ways)}."
        )
    return None


def _clock(clock: str | None, seconds: str | None, noon: str | None) -> str:
    hours = " %I:%M" if noon else " %H:%M"
    return hours + ":%S" * bool(seconds) + " %p" * bool(noon) if clock else ""


def with_time_format(schema: Schema, sample: pa.Table, time_format: str | None) -> Schema:
    """`schema`, reading as `time_format` those times that this log writes so."""

    def written(column: Column) -> Column:
        if not (time_format and column.role == "time" and column.name in sample.column_names):
            return column
        values = filled(cells.to_text(sample[column.name]))
        fits = len(values) and _fits(values, time_format, False)
        return replace(column, time_format=time_format) if fits else column

    return replace(schema, columns=tuple(map(written, schema.columns)))


def _fits(values: Cells, time_format: str, recent: bool) -> bool:
    try:
        times = cells.to_times(values, time_format)
    except ValueError as error:
        raise InputError(f"columns.time_format={time_format!r} is no pattern: {error}") from None
    if 100 * times.null_count > len(times):
        return False
    years = pc.min_max(pc.year(times)).as_py()
    return not recent or 1990 <= years["min"] <= years["max"] <= 2060
