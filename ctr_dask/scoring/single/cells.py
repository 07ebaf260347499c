"""Bringing one row's less plain cells to the kinds that the kernel reads.

Nothing here refuses a cell: what is not understood raises `UnusualError`, and the batch path
then reads the row or says what is wrong with it.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from ctr_dask.errors import InputError
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.parts import CODES, TIMES, URL
from ctr_dask.logs.schema import Column, Schema

Cells = tuple[Any, ...]

HOURS_KEPT = 4096
URL_PARTS: Any = re.compile(URL)
ISO_TIME = re.compile(
    r"(2\d{3}-\d\d-\d\d[T ]\d\d):([0-5]\d):[0-5]\d(?:\.\d{1,6})?(Z|[+-]\d\d(?::?(00|30|45))?|)",
    re.ASCII,
)


class UnusualError(Exception):
    """A cell that only the batch path can judge."""


def arranger(encoding: Encoding) -> tuple[list[str], Callable[[Cells], Cells] | None]:
    """The columns to fetch from a row, and what turns their cells into the kernel's, if needed."""
    derived = encoding.derived
    names = encoding.categories + [name for name, _ in derived] + encoding.numbers + encoding.bags
    columns = [encoding.schema[name] for name in names]
    flags = [at for at, column in enumerate(columns) if column.flag and not column.many]
    bags = [(at, column.value_separator) for at, column in enumerate(columns) if column.many]
    # Last first, since each becomes several cells. The kernel itself makes a number's code.
    splitters = [
        (at, _clock(columns[at]) if parts is TIMES else _url)
        for at, (_, parts) in enumerate(derived, len(encoding.categories))
        if parts is not CODES
    ][::-1]

    def arrange(given: Cells) -> Cells:
        cells = list(given)
        for at in flags:
            cells[at] = _flag(cells[at])
        for at, separator in bags:
            cells[at] = _bag(cells[at], separator)
        for at, split in splitters:
            cells[at : at + 1] = split(cells[at])
        return tuple(cells)

    return names, arrange if flags or bags or splitters else None


def unboxed(cells: Cells, n_tokens: int) -> Cells:
    """The kernel's cells, with NumPy's scalars and booleans as strings and numbers."""
    plain = [_python(cell) for cell in cells]
    return tuple(
        cell if type(cell) is not bool else _flag(cell) if at < n_tokens else int(cell)
        for at, cell in enumerate(plain)
    )


def _python(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.generic) and cell.dtype.kind in "biufU" else cell


def _flag(cell: Any) -> Any:
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if not isinstance(cell, str):
        return cell
    if not cell.isascii():
        raise UnusualError
    return cell.lower()


def _bag(cell: Any, separator: str | None) -> Cells:
    if type(cell) is str:
        return tuple(filter(None, cell.split(separator or "\0")))
    if cell is None:
        return ()
    if type(cell) is list or type(cell) is tuple:
        kinds = set(map(type, cell))
        if kinds <= {str}:
            return tuple(filter(None, cell))
        if kinds == {int} and max(map(abs, cell)) < 2**63:
            return tuple(cell)
    raise UnusualError


def _url(cell: Any) -> Cells:
    if cell is not None and type(cell) is not str:
        raise UnusualError
    host, path = URL_PARTS.match(cell or "").groups()
    return _flag(host), path


def _clock(column: Column) -> Callable[[Any], Cells]:
    """What gives a time's tokens. The batch path reads each hour once, and is remembered."""
    from ctr_dask.logs.cells import EPOCH_UNITS
    from ctr_dask.logs.frames import conform

    encoding = Encoding(Schema((column,)))
    unit, iso = EPOCH_UNITS.get(column.time_format or ""), column.time_format in (None, "iso")

    @lru_cache(HOURS_KEPT, typed=True)
    def tokens(cell: Any) -> Cells:
        try:
            table = conform([{column.name: cell}], encoding.schema)
        except InputError:
            raise UnusualError from None
        return tuple(part[0].as_py() for part in encoding.token_columns(table))

    def clock(cell: Any) -> Cells:
        kind = type(cell)
        if unit and (kind is int or kind is float) and 0 <= cell < 10**10 * unit:
            cell = int(cell / float(unit)) // 3600 * 3600 * unit
        elif kind is str:
            if iso and (parts := ISO_TIME.fullmatch(cell)):
                hour, minute, zone, odd = parts.groups("00")
                # In a zone such as +05:30, the hour of UTC turns at some other quarter.
                quarter = "00" if odd == "00" else f"{int(minute) // 15 * 15:02}"
                cell = f"{hour}:{quarter}:00{zone}"
        elif isinstance(cell, datetime) and cell.year >= 1970:
            moment = cell.astimezone(UTC) if cell.tzinfo else cell
            cell = datetime(moment.year, moment.month, moment.day, moment.hour)
        elif cell is not None and not isinstance(cell, int | float | np.integer):
            raise UnusualError
        return tokens(cell if cell == cell else None)  # No NaN would be found again.

    return clock
