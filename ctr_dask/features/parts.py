"""The tokens that are derived from a cell: of a time, a URL or a number that is a code too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from ctr_dask.logs.schema import Column

# It matches any text, and means the same to Arrow, Python and JavaScript.
URL = (
    r"^ *(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//)?(?:[^/?#@]*@)?"
    r"(?P<host>[^/?#:]*)[^/?#]*/?(?P<path>[^/?#]*)"
)
LARGEST_CODE = 2.0**53


class DerivedFields(NamedTuple):
    """The fields ``column.name`` of each column that `has` them, and what gives their tokens."""

    names: tuple[str, ...]
    has: Callable[[Column], bool]
    tokens: Callable[[Any], list[Any]]


def _of_times(times: Any) -> list[Any]:
    import pyarrow.compute as pc  # Slow to import, and a service may never need it.

    return [part(times).cast(pa.string()).fill_null("") for part in (pc.hour, pc.day_of_week)]


def _of_urls(urls: Any) -> list[Any]:
    import pyarrow.compute as pc

    host, path = pc.extract_regex(urls, URL).flatten()
    return [pc.ascii_lower(host), path]


def _of_codes(numbers: Any) -> list[Any]:
    import pyarrow.compute as pc

    whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), LARGEST_CODE))
    return [pc.if_else(whole, numbers, None).cast(pa.int64()).cast(pa.string()).fill_null("")]


TIMES = DerivedFields(("hour", "weekday"), lambda column: column.role == "time", _of_times)
URLS = DerivedFields(("host", "path"), lambda column: column.url, _of_urls)
CODES = DerivedFields(("code",), lambda column: column.coded, _of_codes)
PARTS = (TIMES, URLS, CODES)
