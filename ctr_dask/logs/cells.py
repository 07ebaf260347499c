"""Turning one column, of whatever type it came in, into the type of its role.

Each function gives null for a cell that it cannot read; `is_missing` tells those from cells
that were left empty.
"""

import contextlib
import re
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
EPOCH_UNITS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
CURRENCY = r"^(\s*[+-]?)\p{Sc}\p{Zs}*|\p{Zs}*\p{Sc}\s*$"
SECONDS = pa.timestamp("s")
LISTS = pa.list_(pa.string())


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def looks_numeric(value: str) -> bool:
    """Whether `value` is a number as some country writes it."""
    return bool(re.fullmatch(r"[+-]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?", value.strip()))


def to_text(cells: Cells) -> Cells:
    """Cells as a text file would hold them, "" where missing.

    Examples
    --------
    >>> to_text(pa.chunked_array([[1005.0, 0.5, None]])).to_pylist()
    ['1005', '0.5', '']
    """
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return to_text(cells.cast(kind.value_type))
    if is_list(kind):
        return pc.binary_join(to_lists(cells, None), ",")
    if pa.types.is_floating(kind):
        # pandas turns a column of integer codes into floats as soon as one is missing.
        wide = cells.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        digits = pc.if_else(whole, wide, 0.0).cast(pa.int64()).cast(pa.string())
        others = pc.if_else(pc.is_nan(wide), "", cells.cast(pa.string()))
        cells = pc.if_else(whole, digits, others)
    elif pa.types.is_timestamp(kind):
        naive = cells.cast(pa.timestamp(kind.unit)).cast(pa.string())
        cells = pc.replace_substring_regex(naive, r"\.0+$", "")
    elif isinstance(kind, pa.UuidType):
        cells = pa.chunked_array([[str(uuid or "") for uuid in cells.to_pylist()]], pa.string())
    elif kind != pa.string():
        cells = cells.cast(pa.string())
    return cells.fill_null("") if cells.null_count else cells


def in_seconds(cells: Cells) -> Cells:
    """Durations as float seconds, whatever their unit, and other cells as they are."""
    if not pa.types.is_duration(cells.type):
        return cells
    counts = cells.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(counts, float(EPOCH_UNITS[f"epoch_{cells.type.unit}"]))


def to_tokens(cells: Cells) -> Cells:
    """As `to_text`, but the same whatever the scale of a decimal or the unit of a time.

    Examples
    --------
    >>> to_tokens(pa.chunked_array([[1005, 0]], pa.decimal128(38, 9))).to_pylist()
    ['1005', '0']
    """
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return to_tokens(cells.cast(kind.value_type))
    text = to_text(in_seconds(cells))
    if types.is_decimal(kind) or types.is_time(kind) or types.is_timestamp(kind):
        return pc.replace_substring_regex(text, r"^(0)E.*|(\.\d*[1-9])0+$|\.0+$", r"\1\2")
    return text


def rounded_id(cells: Cells) -> float | None:
    """A float so large that the whole numbers next to it are rounded to it, if there is one."""
    if is_list(cells.type):
        return rounded_id(pc.list_flatten(cells))
    if pa.types.is_dictionary(cells.type) and pa.types.is_floating(cells.type.value_type):
        cells = cells.cast(cells.type.value_type)
    if not pa.types.is_floating(cells.type):
        return None
    sizes = pc.abs(cells.cast(pa.float64()))
    largest = pc.max(sizes.filter(pc.is_finite(sizes))).as_py() or 0
    return largest if largest >= 2 ** {16: 11, 32: 24, 64: 53}[cells.type.bit_width] else None


def to_lists(
    cells: Cells, separator: str | None, written: Callable[[Cells], Cells] = to_text
) -> Cells:
    """A list of tokens for each row: empty where missing, and with no empty token."""
    if not is_list(cells.type):
        # Without a separator, a cell is one token: no text holds a NUL.
        cells = pc.split_pattern(written(cells), separator or "\0")
    chunks = []
    for chunk in cells.chunks:
        plain = chunk.type == LISTS and not (chunk.null_count or chunk.values.null_count)
        if plain and pc.min(pc.binary_length(chunk.values)).as_py():
            chunks.append(chunk)
            continue
        tokens = written(pa.chunked_array([chunk.flatten()])).combine_chunks()
        kept = pc.not_equal(tokens, "")
        zero = pa.array([0], pa.int32())
        ends = pc.cumulative_sum(pc.list_value_length(chunk).fill_null(0).cast(pa.int32()))
        kept_before = pa.concat_arrays([zero, pc.cumulative_sum(kept.cast(pa.int32()))])
        offsets = kept_before.take(pa.concat_arrays([zero, ends]))
        chunks.append(pa.ListArray.from_arrays(offsets, tokens.filter(kept)))
    return pa.chunked_array(chunks, LISTS)


def is_missing(cells: Cells) -> Cells:
    """Which cells of a column of numbers or times say that there is no value."""
    if pa.types.is_floating(cells.type) or pa.types.is_temporal(cells.type):
        return pc.is_null(cells, nan_is_null=True)
    words = pc.ascii_lower(pc.utf8_trim_whitespace(to_text(cells)))
    return pc.is_in(words, pa.array(MISSING))


def to_numbers(cells: Cells, decimal: str = ".", thousands: str | None = None) -> Cells:
    """Finite float64."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return cells.cast(pa.float64(), safe=False)
    if pa.types.is_floating(kind):
        numbers = cells.cast(pa.float64())
    else:
        if pa.types.is_decimal(kind):
            decimal, thousands = ".", None
        text = cells if kind == pa.string() else unless_empty(to_text(cells))
        numbers = _parse_numbers(text, decimal, thousands)
    finite = pc.is_finite(numbers)
    return numbers if pc.all(finite, min_count=0).as_py() else pc.if_else(finite, numbers, None)


def without_currency(text: Cells) -> Cells:
    return pc.replace_substring_regex(text, CURRENCY, r"\1")


def _parse_numbers(
    written: Cells, decimal: str, thousands: str | None, signs: bool = True
) -> Cells:
    text = written
    if thousands == " ":
        text = pc.replace_substring_regex(text, r"\p{Zs}", " ")
    if thousands:
        grouped = rf"^\s*[+-]?\d{{1,3}}([{thousands}]\d{{3}})+([{decimal}]\d*)?\s*$"
        plain = pc.replace_substring(text, thousands, "")
        text = pc.if_else(pc.match_substring_regex(text, grouped), plain, text)
    if decimal != ".":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), decimal, ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        if signs and pc.any(pc.match_substring_regex(written, CURRENCY)).as_py():
            return _parse_numbers(without_currency(written), decimal, thousands, signs=False)
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
        return pc.if_else(pc.match_substring_regex(text, NUMBER), text, None).cast(pa.float64())


def unless_empty(text: Cells) -> Cells:
    """Mark empty cells as null without copying any text."""
    chunks = []
    for chunk in text.chunks:
        chunk = pa.concat_arrays([chunk]) if chunk.offset else chunk
        filled = pc.binary_length(chunk).cast(pa.bool_()).buffers()[1]
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), [filled, *chunk.buffers()[1:]]))
    return pa.chunked_array(chunks, text.type)


def to_times(cells: Cells, time_format: str | None) -> Cells:
    """Timestamps to the second. Those that state a time zone are given in UTC."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return cells.cast(SECONDS, safe=False)
    if time_format in EPOCH_UNITS:
        seconds = pc.floor(pc.divide(to_numbers(cells), float(EPOCH_UNITS[time_format])))
        seconds = pc.if_else(pc.less(pc.abs(seconds), 1e11), seconds, None)
        return seconds.cast(pa.int64()).cast(SECONDS)
    text = unless_empty(pc.utf8_trim_whitespace(to_text(cells)))
    iso = time_format in (None, "iso")
    for zone in (None, "UTC") if iso else ():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.timestamp("us", zone)).cast(SECONDS, safe=False)

    import pandas as pd

    distinct = pc.unique(text)
    pattern = "ISO8601" if iso else time_format
    times = pd.to_datetime(distinct.to_pandas(), format=pattern, utc=True, errors="coerce")
    return pc.take(pa.array(times).cast(SECONDS, safe=False), pc.index_in(text, distinct))
