"""The compiled call that scores one row, given as a tuple of Python objects.

Looking at forty cells in Python takes longer than all the rest together, so the kernel reads them
itself, through CPython's stable C API. It therefore keeps the GIL. An object is its address here,
and the caller's tuple keeps them all alive.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import register_jitable

from ctr_dask.common import jit
from ctr_dask.features import hashing, matrix_kernels
from ctr_dask.features.hashing import _at, hash_token, signed_log
from ctr_dask.features.matrix_kernels import (
    LAYOUT,
    N_NUMBERS,
    N_TOKENS,
    fill_rows,
    multiply,
    row_width,
)
from ctr_dask.features.parts import LARGEST_CODE
from ctr_dask.models.factorization import kernels as factor_kernels
from ctr_dask.models.factorization.kernels import Factors, pairwise_margins
from ctr_dask.models.online import kernels as adaptive_kernels
from ctr_dask.models.online.kernels import CsrRows, linear_margins

# Places in `layout` after the featurizer's own. It holds all integers, as each argument costs time.
N_FIELDS, STRIDE, N_LISTS, N_CODES, KINDS = range(LAYOUT, LAYOUT + 5)
STR, INT, FLOAT, NONE = range(4)
# Then for each number: its zero, its token field or -1, its count of sentinels, and their bits.
NUMBERS = KINDS + 4
TYPES = [id(kind) for kind in (str, int, float, type(None))]
TYPE_WORD = object.__basicsize__ // np.dtype(np.intp).itemsize - 1  # A header ends with the type.
UNREAD = -1
PLUS, MINUS, POINT, ZERO, NINE, SMALL_E, CAPITAL_E = b"+-.09eE"


def _api(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


_address = types.intp
_length = _api("PyTuple_Size", types.intp, _address)
_item = _api("PyTuple_GetItem", _address, _address, types.intp)
_new_str = _api("PyObject_Str", _address, _address)
_new_int = _api("PyLong_FromDouble", _address, types.float64)
_new_float = _api("PyFloat_FromString", _address, _address)
_utf8 = _api("PyUnicode_AsUTF8AndSize", _address, _address, _address)
_of_float = _api("PyFloat_AsDouble", types.float64, _address)
_of_int = _api("PyLong_AsDouble", types.float64, _address)
_release = _api("Py_DecRef", types.void, _address)
_error = _api("PyErr_Occurred", _address)
_clear_error = _api("PyErr_Clear", types.void)


@register_jitable
def _type(cell: int) -> int:
    return _at(cell, np.intp)[TYPE_WORD]


@register_jitable
def _text(string: int, prefix: Any, size: int) -> int:
    """The hash of a str, or `UNREAD`. At `size` there is room for one integer."""
    start = _utf8(string, size) if string else 0
    if not start:
        return UNREAD
    stop = np.uint64(_at(size, np.intp)[0])
    return int(hash_token(prefix, _at(start, np.uint8), np.uint64(0), stop))


@register_jitable
def _digits(integer: int, prefix: Any, size: int) -> int:
    digits = _new_str(integer) if integer else 0
    code = _text(digits, prefix, size)
    _release(digits)
    return code


@register_jitable
def _whole(value: float, prefix: Any, size: int) -> int:
    """The hash of a whole number's digits, and for any other that of a missing token."""
    if not (abs(value) < LARGEST_CODE and value % 1 == 0):
        return int(hash_token(prefix, _at(size, np.uint8), np.uint64(0), np.uint64(0)))
    integer = _new_int(value)
    code = _digits(integer, prefix, size)
    _release(integer)
    return code


@register_jitable
def _token(cell: int, prefix: Any, kinds: Any, size: int) -> int:
    """The hash of a category's cell, or `UNREAD`."""
    kind = _type(cell)
    if kind == kinds[STR]:
        return _text(cell, prefix, size)
    if kind == kinds[INT]:
        return _digits(cell, prefix, size)
    value = _of_float(cell) if kind == kinds[FLOAT] else math.nan if kind == kinds[NONE] else 0.5
    plain = math.isnan(value) or (abs(value) < LARGEST_CODE and value % 1 == 0)
    return _whole(value, prefix, size) if plain else UNREAD


@register_jitable
def _number(cell: int, kinds: Any, size: int) -> float:
    """The value of a number's cell: NaN if it is missing, and infinite if it cannot be read."""
    kind = _type(cell)
    if kind == kinds[FLOAT]:
        return _of_float(cell)
    if kind == kinds[INT]:
        value = _of_int(cell)
        return math.inf if value == -1 and _error() else value
    if kind == kinds[NONE]:
        return math.nan
    start = _utf8(cell, size) if kind == kinds[STR] else 0
    if not start:
        return math.inf
    text = _at(start, np.uint8)[: _at(size, np.intp)[0]]
    if not len(text):
        return math.nan
    # Python would also read "1_000", "inf" and other scripts' digits, which a log may not hold.
    for byte in text:
        if not (ZERO <= byte <= NINE or byte in (PLUS, MINUS, POINT, SMALL_E, CAPITAL_E)):
            return math.inf
    number = _new_float(cell)
    value = _of_float(number) if number else math.inf
    _release(number)
    return value


@register_jitable
def _encode(
    cells: int,
    layout: np.ndarray,
    prefixes: np.ndarray,
    n_fields: int,
    words: np.ndarray,
    room: np.ndarray,
) -> bool:
    """Fill `words` with the fields, then the tokens of multi-valued cells; False if it cannot."""
    kinds = layout[KINDS], layout[KINDS + INT], layout[KINDS + FLOAT], layout[KINDS + NONE]
    n_tokens, size = layout[N_TOKENS], int(np.intp(room.ctypes.data))
    floats, at = words.view(np.float32), n_fields
    for j in range(len(prefixes)):
        if n_tokens - layout[N_CODES] <= j < n_tokens:
            continue
        prefix, many = (
            (prefixes[j, 0], prefixes[j, 1], prefixes[j, 2], prefixes[j, 3]),
            j >= n_tokens,
        )
        cell = _item(cells, j - n_tokens + n_fields if many else j)
        for k in range(_length(cell) if many else 1):
            code = _token(_item(cell, k) if many else cell, prefix, kinds, size)
            if code == UNREAD:
                return False
            words[at if many else j] = code
            at += many
    at = NUMBERS
    for j in range(n_tokens, n_fields):
        value = _number(_item(cells, j), kinds, size)
        if math.isinf(value):
            return False
        zero, k, n_sentinels = layout[at], layout[at + 1], layout[at + 2]
        for sentinel in range(at + 3, at + 3 + n_sentinels):
            value = math.nan if value == np.int64(layout[sentinel]).view(np.float64) else value
        floats[j], at = signed_log(value - zero), at + 3 + n_sentinels
        if k >= 0:
            prefix = prefixes[k, 0], prefixes[k, 1], prefixes[k, 2], prefixes[k, 3]
            words[k] = _whole(value, prefix, size)
    return True


def _kernel(callees: tuple[tuple[float, int], ...]) -> Any:
    def margin(
        cells: int,
        layout: np.ndarray,
        prefixes: np.ndarray,
        crosses: np.ndarray,
        scaling: np.ndarray,
        rare: np.ndarray,
        weights: np.ndarray,
        owners: Any,
        vectors: np.ndarray | None,
        margins: np.ndarray | None,
    ) -> float:
        """A row's first margin less the intercept, or NaN if a cell is not of a plain kind.

        `cells` is the address of a tuple: the tokens, the numbers, then a tuple of tokens for
        each multi-valued cell. `margins`, if given, receives the margins of all classes.
        """
        len(callees)  # Numba's cache goes by what a function closes over.
        n_fields, n_bagged = layout[N_TOKENS] + layout[N_NUMBERS], 0
        n_bags = _length(cells) - n_fields
        sizes = np.empty((1, n_bags), np.int64) if n_bags else layout[:0].reshape(1, 0)
        for j in range(n_bags):
            sizes[0, j] = _length(_item(cells, n_fields + j))
            n_bagged += sizes[0, j]
        width = row_width(layout, crosses, sizes[0])
        if width >= 2**31:
            return math.nan
        # One allocation for all the arrays, each of which would cost as much as several cells.
        bounds = np.zeros(6 + 2 * width, np.int64)
        short = bounds[5:].view(np.int32)
        indptr, indices = short[:2], short[2 : 2 + width]
        data = short[2 + width : 2 + 2 * width].view(np.float32)
        words = short[len(short) - n_fields - n_bagged :].view(np.uint32)
        if not _encode(cells, layout, prefixes, n_fields, words, bounds[4:]):
            _clear_error()
            return math.nan

        bounds[1], bounds[3], indptr[1] = n_bagged, width, width
        encoded = (
            words.reshape(1, -1),
            bounds[:1],
            words[n_fields:],
            bounds[: 2 * (n_bags > 0)],
            sizes,
        )
        fill_rows(*encoded, layout, crosses, scaling, rare, indptr, indices, data)
        if vectors is not None:
            rows = CsrRows(bounds[2:4].view(np.uint64), indices.view(np.uint32), data)
            factors = Factors(owners, vectors, layout[N_FIELDS], layout[STRIDE], layout[N_LISTS])
            linear = linear_margins(rows, weights.reshape(-1), 0.0)
            return linear[0] + pairwise_margins(rows, factors)[0]
        product = multiply(indptr, indices, data, weights)
        if margins is not None:
            for output in range(product.shape[1]):
                margins[0, output] = product[0, output]
        return product[0, 0]

    return jit.kernel(margin, nogil=False)


def _rows_kernel(callees: tuple[tuple[float, int], ...]) -> Any:
    def encode_rows(
        rows: int, layout: np.ndarray, prefixes: np.ndarray, places: np.ndarray, words: np.ndarray
    ) -> tuple[bool, np.ndarray]:
        """Whether all cells are of a plain kind, and the tokens of the multi-valued ones.

        `rows` is the address of a tuple of `margin`'s cells: for each of `words`, or one for all.
        Each field, and then each list's size, is written to its word among `places`.
        """
        len(callees)
        n_fields, n_rows, n_bagged = layout[N_TOKENS] + layout[N_NUMBERS], _length(rows), 0
        for i in range(n_rows):
            for j in range(n_fields, len(places)):
                size = _length(_item(_item(rows, i), j))
                words[i, places[j]], n_bagged = size, n_bagged + size
        own, room = np.empty(n_fields + n_bagged, np.uint32), np.empty(1, np.int64)
        bag, at = np.empty(n_bagged, np.uint32), 0
        for i in range(n_rows):
            if not _encode(_item(rows, i), layout, prefixes, n_fields, own, room):
                _clear_error()
                return False, bag
            for j in range(n_fields):
                words[i, places[j]] = own[j]
            taken = n_fields
            for j in range(n_fields, len(places)):
                for _ in range(words[i, places[j]]):
                    bag[at], at, taken = own[taken], at + 1, taken + 1
        for i in range(n_rows, len(words)):
            for place in places:
                words[i, place] = words[0, place]
        return True, bag

    return jit.kernel(encode_rows, nogil=False)


# Numba sees edits to a kernel's own file only, and this one is mostly calls into other files.
_files = (jit, hashing, matrix_kernels, adaptive_kernels, factor_kernels)
_stats = [os.stat(str(module.__file__)) for module in _files]
_callees = tuple((stat.st_mtime, stat.st_size) for stat in _stats)
_margin, encode_rows = _kernel(_callees), _rows_kernel(_callees)


def row_kernel(*arrays: np.ndarray | None) -> Callable[..., float]:
    """The kernel for arguments like these after its first. It does not check their types again."""
    return _margin.compile((types.intp, *map(typeof, arrays)))
