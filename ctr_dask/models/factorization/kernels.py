"""Compiled loops of the factorization machines. Imports only NumPy and Numba.

`vectors` is float32, with a row for each field, shared by the columns that own none, then a
row for each column that does. `owners` gives each column's row, or -1. A row holds one vector
(FM) or one per field (FFM), padded with zeros that stay zero.

Both models work through each field's *partner*: the derivative of the margin by the field's row
of `vectors`. The pairwise term is half the sum of rows times partners, and a row's gradient is
its partner times the loss's slope. Only the making of partners differs.
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model
from numpy import float32, ndarray

from ctr_dask.common.jit import prefetch, vector_kernel
from ctr_dask.errors import InputError
from ctr_dask.models.online.kernels import (
    ONE,
    ROWS_AHEAD,
    ZERO,
    CsrRows,
    adagrad_margin,
    adagrad_update,
    checked_rows,
    linear_margins,
    logistic,
    span,
)

WIDE = 8
NARROW = 4
LINE = 16  # Of the processor's cache.

# Numba's annotations of this decorator keep an argument that callers do not pass.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """A few float32 in one SIMD register. Numba leaves loops this short unvectorised."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.llvm = ir.VectorType(ir.FloatType(), count)
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def _address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), lanes.llvm.as_pointer())


def _shuffle(builder: Any, value: Any, order: Any) -> Any:
    mask = ir.VectorType(ir.IntType(32), len(order))(list(order))
    return builder.shuffle_vector(value, value, mask)


@intrinsic(prefer_literal=True)
def _load(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` values from a contiguous array, from the flat `index` on."""
    lanes = Lanes(count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes), align=4)

    return lanes(array, types.intp, count), generate


@intrinsic
def _store(typing_context: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of `_load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, lanes), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), generate


@intrinsic(prefer_literal=True)
def _spread(typing_context: Any, value: Any, count: Any) -> Any:
    """`value` in each of `count` lanes."""
    lanes = Lanes(count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(lanes.llvm(None), args[0], ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * lanes.count)

    return lanes(types.float32, count), generate


@intrinsic
def _total(typing_context: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, count = args[0], lanes.count
        while count > 1:
            halves = range(count // 2), range(count // 2, count)
            value = builder.fadd(*(_shuffle(builder, value, half) for half in halves))
            count //= 2
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float32(lanes), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, right), generate

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if isinstance(left, Lanes) and left == right:
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def padded(count: int, multiple: int) -> int:
    """`count` rounded up to a multiple."""
    return -(-count // multiple) * multiple


class Factors(NamedTuple):
    """The pairwise term. `stride` is the distance between a row's vectors in FFM, and 0 in FM.

    The last `n_lists` of the `n_fields` have any number of values, each list up to and including
    one in the last `n_lists` columns.
    """

    owners: ndarray
    vectors: ndarray
    n_fields: int
    stride: int
    n_lists: int


class _Work(NamedTuple):
    """Per value of the current row: its row of `vectors`, size, partner, norm² and field.

    `sums` has each field's rows times their values, and then the total.
    """

    chosen: ndarray
    values: ndarray
    partners: ndarray
    norms: ndarray
    fields: ndarray
    sums: ndarray


@vector_kernel
def _workspace(rows: CsrRows, factors: Factors) -> _Work:
    n, width = factors.n_fields, factors.vectors.shape[1]
    for row in range(len(rows.indptr) - 1 if factors.n_lists else 0):
        n = max(n, int(np.int64(rows.indptr[row + 1] - rows.indptr[row])))
    chosen, fields = np.zeros((2, n), np.uint32)
    values, norms = np.zeros((2, n), float32)
    table = np.zeros((n + (factors.n_fields + 1) * (factors.n_lists > 0), width), float32)
    return _Work(chosen, values, table[:n], norms, fields, table[n:])


@vector_kernel
def _choose(rows: CsrRows, row: int, factors: Factors, work: _Work) -> int:
    """Note the vectors and sizes of the values in a row's fields, and count those."""
    owners, vectors, n_fields, _, n_lists = factors
    width = vectors.shape[1]
    start, stop = span(rows.indptr, row + ROWS_AHEAD)
    for at in range(start, min(stop, start + np.uint64(n_fields))):
        prefetch(owners, rows.indices[at])
    start, stop = span(rows.indptr, row + 1)
    for at in range(start, min(stop, start + np.uint64(n_fields))):
        for lane in range(0, width, LINE):
            prefetch(vectors, owners[rows.indices[at]] * width + lane)
    start, stop = span(rows.indptr, row)
    count = min(int(np.int64(stop - start)), n_fields - n_lists)
    for field in range(count):
        stored = start + np.uint64(field)
        owner = owners[rows.indices[stored]]
        work.chosen[field] = field if owner < 0 else owner
        work.values[field], work.fields[field] = rows.data[stored], field
    field = count
    for at in range(start + np.uint64(count), stop):
        if field == n_fields:
            break
        if rows.data[at]:
            owner = owners[rows.indices[at]]
            work.chosen[count] = field if owner < 0 else owner
            work.values[count], work.fields[count] = rows.data[at], field
            count += 1
        field += rows.indices[at] >= len(owners) - n_lists
    return count


@vector_kernel
def _plain_partners(vectors: ndarray, count: int, work: _Work) -> None:
    # Rendle (2010), "Factorization machines", equation 4.
    chosen, values, partners = work[:3]
    width = vectors.shape[1]
    for lane in range(0, width, WIDE):
        total = _spread(ZERO, WIDE)
        for i in range(count):
            total = total + _spread(values[i], WIDE) * _load(
                vectors, chosen[i] * width + lane, WIDE
            )
        for i in range(count):
            value = _spread(values[i], WIDE)
            own = value * _load(vectors, chosen[i] * width + lane, WIDE)
            _store(partners, i * width + lane, value * (total - own))


@vector_kernel
def _field_partners(vectors: ndarray, stride: int, count: int, work: _Work) -> None:
    # Juan et al. (2016), "Field-aware factorization machines for CTR prediction", equation 4.
    chosen, values, partners = work[:3]
    width = vectors.shape[1]
    if count < len(chosen):
        partners[:] = 0
    for i in range(count):
        value = _spread(values[i], NARROW)
        for lane in range(0, stride, NARROW):
            source, target = chosen[i] * width + lane, i * stride + lane
            for j in range(count):
                vector = _load(vectors, source + j * stride, NARROW)
                _store(partners, target + j * width, value * _spread(values[j], NARROW) * vector)
            _store(partners, target + i * width, _spread(ZERO, NARROW))


@vector_kernel
def _list_partners(factors: Factors, count: int, work: _Work) -> None:
    """For either model: a value meets the sum of each other field's rows."""
    chosen, values, partners, _, fields, sums = work
    vectors, n_fields, stride = factors.vectors, factors.n_fields, factors.stride
    width = vectors.shape[1]
    sums[:] = 0
    for i in range(count):
        for lane in range(0, width, WIDE):
            own = _spread(values[i], WIDE) * _load(vectors, chosen[i] * width + lane, WIDE)
            for at in fields[i] * width + lane, n_fields * width + lane:
                _store(sums, at, _load(sums, at, WIDE) + own)
    for i in range(count):
        value, field = _spread(values[i], NARROW), fields[i]
        for lane in range(0, 0 if stride else width, NARROW):
            total = _load(sums, n_fields * width + lane, NARROW)
            others = total - _load(sums, field * width + lane, NARROW)
            _store(partners, i * width + lane, value * others)
        for lane in range(0, stride, NARROW):
            for other in range(n_fields):
                vector = _load(sums, other * width + field * stride + lane, NARROW)
                _store(partners, i * width + other * stride + lane, value * vector)
            _store(partners, i * width + field * stride + lane, _spread(ZERO, NARROW))


@vector_kernel
def _pairwise(factors: Factors, count: int, work: _Work) -> float32:
    """The pairwise term of the chosen row. Leaves the partners and their norms in `work`."""
    vectors, width = factors.vectors, factors.vectors.shape[1]
    if factors.n_lists:
        _list_partners(factors, count, work)
    elif factors.stride:
        _field_partners(vectors, factors.stride, count, work)
    else:
        _plain_partners(vectors, count, work)
    total = _spread(ZERO, WIDE)
    for i in range(count):
        product = norm = _spread(ZERO, WIDE)
        for lane in range(0, width, WIDE):
            partner = _load(work.partners, i * width + lane, WIDE)
            product = product + partner * _load(vectors, work.chosen[i] * width + lane, WIDE)
            norm = norm + partner * partner
        total = total + product
        work.norms[i] = _total(norm)
    return float32(0.5) * _total(total)


@vector_kernel
def _field_pairs(vectors: ndarray, stride: int, count: int, work: _Work) -> float32:
    """FFM's pairwise term alone. Without partners it takes each pair once, and stores nothing."""
    chosen, values, width, total = work.chosen, work.values, vectors.shape[1], _spread(ZERO, NARROW)
    for i in range(count):
        products = _spread(ZERO, NARROW)
        for lane in range(0, stride, NARROW):
            own, theirs = chosen[i] * width + lane, i * stride + lane
            for j in range(np.uint64(i)):
                other = _load(vectors, chosen[j] * width + theirs, NARROW)
                vector = _load(vectors, own + np.int64(j) * stride, NARROW)
                products = products + _spread(values[j], NARROW) * other * vector
        total = total + _spread(values[i], NARROW) * products
    return _total(total)


@vector_kernel
def _update(
    vectors: ndarray,
    squares: ndarray,
    count: int,
    work: _Work,
    slope: float32,
    rate: float32,
    alpha: float32,
) -> float32:
    """AdaGrad with one accumulator per row. Returns 0, or NaN if an accumulator overflowed."""
    chosen, _, partners, norms = work[:4]
    width = vectors.shape[1]
    steps = norms
    for i in range(count):
        squares[chosen[i]] += slope * slope * norms[i]
        steps[i] = squares[chosen[i]]
    written = ZERO
    for i in range(count):  # A loop of their own lets the roots vectorise.
        written += steps[i]
        steps[i] = rate / np.sqrt(ONE + steps[i])
    for i in range(count):
        step = steps[i]
        # The penalty is not in the accumulator, so its step needs a bound of its own.
        keep, pull = _spread(max(ZERO, ONE - step * alpha), WIDE), _spread(step * slope, WIDE)
        for lane in range(0, width, WIDE):
            at = chosen[i] * width + lane
            partner = _load(partners, i * width + lane, WIDE)
            _store(vectors, at, keep * _load(vectors, at, WIDE) - pull * partner)
    return written * ZERO


class Steps(NamedTuple):
    """The learning rates and L2 penalties, all float32."""

    rate: float32
    alpha: float32
    factor_rate: float32
    factor_alpha: float32


@vector_kernel
def factor_pass(
    rows: CsrRows,
    clicked: ndarray,
    weight: ndarray,
    table: ndarray,
    factors: Factors,
    squares: ndarray,
    steps: Steps,
) -> float:
    """Train on every row in order. Returns the weighted sum of the losses before each step."""
    rate, alpha, factor_rate, factor_alpha = steps
    work = _workspace(rows, factors)
    total = 0.0
    for row in range(len(clicked)):
        if weight[row] > 0:
            count = _choose(rows, row, factors, work)
            margin = adagrad_margin(rows, row, table) + _pairwise(factors, count, work)
            loss, slope = logistic(margin, clicked[row])
            slope *= weight[row]
            total += weight[row] * loss
            total += adagrad_update(rows, row, table, slope, rate, alpha)
            total += _update(
                factors.vectors, squares, count, work, slope, factor_rate, factor_alpha
            )
    return total


@vector_kernel
def pairwise_margins(rows: CsrRows, factors: Factors) -> ndarray:
    """The pairwise term of every row."""
    work = _workspace(rows, factors)
    margins = np.empty(len(rows.indptr) - 1)
    for row in range(len(margins)):
        count = _choose(rows, row, factors, work)
        if factors.stride and not factors.n_lists:
            margins[row] = _field_pairs(factors.vectors, factors.stride, count, work)
        else:
            margins[row] = _pairwise(factors, count, work)
    return margins


def factor_margins(
    indptr: ndarray,
    indices: ndarray,
    data: ndarray,
    *,
    coef: ndarray,
    intercept: ndarray,
    owners: ndarray,
    vectors: ndarray,
    layout: ndarray,
) -> ndarray:
    """The log odds of CSR rows. The keywords are an estimator's `scoring_arrays()`."""
    n_fields, stride, n_lists = map(int, layout)
    vectors = np.ascontiguousarray(vectors, float32)
    n_vectors, width = vectors.shape
    rows = checked_rows(indptr, indices, data, len(coef))
    if not (
        len(owners) == len(coef)
        and 0 < n_fields <= n_vectors
        and 0 <= n_lists <= n_fields
        and 0 <= n_fields * stride <= width
        and width % WIDE == stride % NARROW == 0
        and _owners_below(rows.indices, owners, n_vectors)
    ):
        raise InputError("The model's factor arrays do not fit each other. Train it again.")
    factors = Factors(owners, vectors, n_fields, stride, n_lists)
    return linear_margins(rows, coef, float(intercept[0])) + pairwise_margins(rows, factors)


@vector_kernel
def _owners_below(columns: ndarray, owners: ndarray, limit: int) -> bool:
    # Whichever is shorter: scoring one row must not cost a pass over all columns.
    checked = owners[columns] if len(columns) < len(owners) else owners
    return len(checked) == 0 or checked.max() < limit
