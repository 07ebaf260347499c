"""Kernels that turn Arrow's buffers into token hashes and signed logs.

A token's hash is MurmurHash3 (x86, 32 bits, seed 0) of the UTF-8 text ``column=token``, which
is what scikit-learn's `FeatureHasher` computes. The ``column=`` part is hashed once, into a
*prefix*, and each token carries on from there. A token is its cell's `_canonical` part.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import carray, types
from numba.extending import intrinsic, register_jitable

from ctr_dask.common.jit import kernel

u32, u64 = np.uint32, np.uint64

# Word offsets in `struct ArrowArray`, which Arrow's C data interface freezes.
OFFSET, BUFFERS, CHILDREN = 2, 5, 6
UNBOUNDED = 1 << 40
SPACE, MINUS, POINT, ZERO, NINE = b" -.09"
EACH_BYTE = 0x0101010101010101

# Most counts are small whole numbers, and a look-up is several times faster than a logarithm.
SMALL_LOGS = np.log1p(np.arange(4096)).astype(np.float32)

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@register_jitable
def _at(address: int, dtype: Any) -> np.ndarray:
    return carray(_pointer(address), UNBOUNDED, dtype)  # type: ignore[call-arg]


@register_jitable
def _scramble(word: Any) -> Any:
    word = u32(word * u32(0xCC9E2D51))
    return u32(u32((word << u32(15)) | (word >> u32(17))) * u32(0x1B873593))


@register_jitable
def _absorb(state: Any, word: Any) -> Any:
    state = u32(state ^ _scramble(word))
    return u32(u32((state << u32(13)) | (state >> u32(19))) * u32(5) + u32(0xE6546B64))


@register_jitable(inline="always")
def _feed(state: Any, carry: Any, bits: Any, text: np.ndarray, start: Any, stop: Any) -> Any:
    """Hash `text[start:stop]`. `carry` holds the `bits` bits that do not yet fill a word."""
    while start + u64(4) <= stop:
        word = (
            u64(text[start])
            | u64(text[start + u64(1)]) << u64(8)
            | u64(text[start + u64(2)]) << u64(16)
            | u64(text[start + u64(3)]) << u64(24)
        )
        carry |= word << bits
        state = _absorb(state, u32(carry))
        carry >>= u64(32)
        start += u64(4)
    while start < stop:
        carry |= u64(text[start]) << bits
        bits += u64(8)
        start += u64(1)
    if bits >= u64(32):
        state = _absorb(state, u32(carry))
        carry >>= u64(32)
    return state, carry


@register_jitable
def _finish(state: Any, carry: Any, length: Any) -> Any:
    state = u32(state ^ _scramble(u32(carry)) ^ u32(length))
    state = u32((state ^ (state >> u32(16))) * u32(0x85EBCA6B))
    state = u32((state ^ (state >> u32(13))) * u32(0xC2B2AE35))
    return u32(state ^ (state >> u32(16)))


@register_jitable
def _canonical(text: np.ndarray, start: Any, stop: Any) -> tuple[Any, Any]:
    """The span without spaces around it, and a whole number without its ".0"."""
    one = u64(1)
    while start < stop and text[stop - one] <= SPACE:
        stop -= one
    while start < stop and text[start] <= SPACE:
        start += one
    point = stop
    while point > start and text[point - one] == ZERO:
        point -= one
    if point == stop or point <= start + one or text[point - one] != POINT:
        return start, stop
    point -= one
    first = at = start + u64(text[start] == MINUS)
    while at < point and ZERO <= text[at] <= NINE:
        at += one
    if at < point or first == point:
        return start, stop
    return first if first + one == point and text[first] == ZERO else start, point


@register_jitable(inline="always")
def hash_token(prefix: Any, text: np.ndarray, start: Any, stop: Any) -> Any:
    """In a kernel, the hash of the token `text[start:stop]` in the column with this prefix."""
    state, carry, length, verbatim = prefix
    if not verbatim:
        start, stop = _canonical(text, start, stop)
    state, carry = _feed(u32(state), carry, (length & u64(3)) * u64(8), text, start, stop)
    return _finish(state, carry, length + stop - start)


@register_jitable
def _hash_column(prefix: Any, ends: np.ndarray, address: int, hashes: np.ndarray) -> None:
    text, n, one = _at(address, np.uint8), u64(len(hashes)), u64(1)
    sizes = u32(0)
    for i in range(n):
        sizes |= ends[i + one] - ends[i]
    if sizes != 8 or not _hash_words(prefix, ends, address, hashes):
        for i in range(n):
            hashes[i] = hash_token(prefix, text, u64(ends[i]), u64(ends[i + one]))


@register_jitable
def _hash_words(prefix: Any, ends: np.ndarray, address: int, hashes: np.ndarray) -> bool:
    """Hash tokens of eight bytes or none; False if one may hold a space or a point.

    Ad logs are mostly ids of eight hex digits. Back to back, those are an array of 64-bit
    words, and the loop over them vectorises.
    """
    n, one, first = u64(len(hashes)), u64(1), u64(ends[0])
    tokens, count = _at(address + ends[0], u64), u64(ends[n] - ends[0]) >> u64(3)
    state, carry, length, _ = prefix
    bits, dense, borrows = (length & u64(3)) * u64(8), np.empty(len(hashes) + 1, u32), u64(0)
    for k in range(count):
        low, high = carry | tokens[k] << bits, (tokens[k] >> u64(32)) >> (u64(32) - bits)
        mixed = _absorb(_absorb(u32(state), u32(low)), u32(low >> u64(32)))
        dense[k] = _finish(mixed, high, length + u64(8))
        # A byte below "0" borrows, which sets its top bit.
        borrows |= (tokens[k] - u64(ZERO * EACH_BYTE)) & ~tokens[k]
    dense[count] = _finish(u32(state), carry, length)
    for i in range(n):
        hashes[i] = dense[(u64(ends[i]) - first) >> u64(3) if ends[i] != ends[i + one] else count]
    return not borrows & (u64(EACH_BYTE) << u64(7))


@register_jitable(inline="always")
def signed_log(value: float) -> Any:
    """In a kernel, sign(x) * log(1 + |x|) as float32."""
    if 0 <= value < len(SMALL_LOGS) and int(value) == value:
        return SMALL_LOGS[u64(value)]
    return np.float32(math.copysign(math.log1p(abs(value)), value))


@kernel
def _prefix(text: np.ndarray) -> tuple[Any, Any]:
    return _feed(u32(0), u64(0), u64(0), text, u64(0), u64(len(text)))


@kernel
def _encode_batch(batch: int, prefixes: np.ndarray, n_numbers: int, words: np.ndarray) -> None:
    children = _at(_at(batch, np.int64)[CHILDREN], np.int64)
    for j in range(len(prefixes)):
        column = _at(children[j], np.int64)
        buffers = _at(column[BUFFERS], np.int64)
        ends = _at(buffers[1] + 4 * column[OFFSET], np.uint32)
        prefix = prefixes[j, 0], prefixes[j, 1], prefixes[j, 2], prefixes[j, 3]
        _hash_column(prefix, ends, buffers[2], words[:, j])
    floats = words.view(np.float32)
    # A table, since a branch on cells that are missing at random is mispredicted.
    blank = np.array([np.nan, 0.0], np.float32)
    for j in range(u64(len(prefixes)), u64(len(prefixes) + n_numbers)):
        column = _at(children[j], np.int64)
        buffers = _at(column[BUFFERS], np.int64)
        values, valid = _at(buffers[1], np.float64), _at(buffers[0], np.uint8)
        first, has_nulls = column[OFFSET], buffers[0] != 0
        for i in range(len(words)):
            at = u64(first + i)
            known = (valid[at >> u64(3)] >> (at & u64(7))) & u64(1) if has_nulls else u64(1)
            floats[i, j] = signed_log(values[at]) + blank[known]


@kernel
def _canonical_spans(text: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept, new_ends = np.empty(ends[-1] - ends[0], np.uint8), np.zeros(len(ends), np.int32)
    for i in range(len(ends) - 1):
        start, stop = _canonical(text, u64(ends[i]), u64(ends[i + 1]))
        new_ends[i + 1] = new_ends[i] + np.int32(stop - start)
        kept[new_ends[i] : new_ends[i + 1]] = text[start:stop]
    return new_ends, kept


def text_buffers(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a column of strings, and where each cell starts and the last one ends."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    array = pa.concat_arrays([pa.array([], pa.string()), *chunks])
    _, ends, text = array.buffers()
    return np.frombuffer(text, np.uint8), np.frombuffer(ends, np.int32, len(array) + 1)


def canonical(cells: Any) -> pa.Array:
    """Strings as the tokens that are hashed for them.

    Examples
    --------
    >>> canonical(pa.array([" a b ", "1005.0", "007", "1.10"])).to_pylist()
    ['a b', '1005', '007', '1.10']
    """
    spans = _canonical_spans(*text_buffers(cells))
    return pa.StringArray.from_buffers(len(cells), *map(pa.py_buffer, spans))


def prefixes_of(names: Sequence[str], verbatim: bool = False) -> np.ndarray:
    """For each column, the hash's state, spare bytes and length after ``name=``, and `verbatim`."""
    texts = [np.frombuffer(f"{name}=".encode(), np.uint8) for name in names]
    return np.array([(*_prefix(text), len(text), verbatim) for text in texts], u64).reshape(-1, 4)


def encode_cells(
    tokens: Sequence[Any], numbers: Sequence[Any], prefixes: np.ndarray, words: np.ndarray
) -> None:
    """Start each row of `words` with the hashes of `tokens`, then the signed logs of `numbers`.

    Both are lists of Arrow columns. The numbers are written as float32, NaN where missing.
    """
    # The kernel reads bare memory, so the types are made certain here.
    kinds = [pa.string()] * len(prefixes) + [pa.float64()] * len(numbers)
    typed = zip([*tokens, *numbers], kinds, strict=True)
    cells = [column if column.type == kind else column.cast(kind) for column, kind in typed]
    first = 0
    # A batch is filled column by column, so its rows must fit in the cache.
    for batch in pa.table(cells, names=[""] * len(cells)).to_batches(max_chunksize=5000):
        _, capsule = batch.__arrow_c_array__()
        address = _capsule_address(capsule, b"arrow_array")
        _encode_batch(address, prefixes, len(numbers), words[first : first + len(batch)])
        first += len(batch)


def hash_tokens(name: str, tokens: Any, verbatim: bool = False) -> np.ndarray:
    """The hashes of an Arrow array or a list of tokens of the column `name`.

    Examples
    --------
    >>> from sklearn.utils import murmurhash3_32
    >>> int(hash_tokens("site", ["news"])[0]) == murmurhash3_32("site=news", positive=True)
    True
    """
    column = pa.array(tokens, pa.string()) if isinstance(tokens, list) else tokens
    hashes = np.empty((len(column), 1), u32)
    encode_cells([column], [], prefixes_of([name], verbatim), hashes)
    return hashes.reshape(-1)
