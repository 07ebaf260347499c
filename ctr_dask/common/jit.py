"""Numba's options, in one place."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(func: Function, **options: Any) -> Function:
    """Compile `func` on first use, without the GIL, and keep the result on disk."""
    compile_with: Any = partial(njit, **{"nogil": True, "error_model": "numpy"} | options)
    try:
        return compile_with(cache=True)(func)
    except RuntimeError:
        # No writable cache folder: a slow start beats a failed import.
        return compile_with()(func)


def is_compiled(func: Any) -> bool:
    """Whether a `kernel` has been compiled, in this process or by an earlier one."""
    folder = func.stats.cache_path
    return bool(func.signatures or (folder and any(Path(folder).glob(f"*.{func.__name__}-*.nbi"))))


def vector_kernel(func: Function) -> Function:
    """A `kernel` whose sums may be reordered, so that its loops vectorise. NaN still spreads."""
    return kernel(func, fastmath={"reassoc", "contract", "nsz", "arcp"})


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start fetching element `index` of a contiguous array, counted flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
