"""Numba's options, in one place."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from llvmlite import ir
from numba import njit, types
from numba.core import caching, cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(func: Function, **options: Any) -> Function:
    """Compile `func` on first use, without the GIL, and keep the result on disk."""
    usual: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    compiled: Any = njit(**usual | options)(func)
    with suppress(RuntimeError):  # No writable cache folder: a slow start beats a failed import.
        compiled.enable_caching()
    with suppress(RuntimeError):  # There is no folder to read from either.
        built = _ReadFirst(func, compiled._cache)
        if built.cache_path != compiled.stats.cache_path and _holds(built.cache_path, func):
            compiled._cache = built
    return compiled


class _Readable:
    """Numba passes over a cache folder that it cannot write to, even one that is full."""

    def ensure_cache_path(self: Any) -> None:
        os.stat(self.get_cache_path())


class _NamedFolder(_Readable, caching.UserProvidedCacheLocator): ...


class _BesideSource(_Readable, caching.InTreeCacheLocator): ...


class _ReadFirst(caching.FunctionCache):
    """Loads what was compiled as an image was built, and leaves the rest to the `usual` cache."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [_NamedFolder, _BesideSource]  # noqa: RUF012

    def __init__(self, func: Any, usual: Any) -> None:
        super().__init__(func)
        self.usual = usual

    def load_overload(self, *what: Any) -> Any:
        with suppress(OSError):
            if found := super().load_overload(*what):
                return found
        return self.usual.load_overload(*what)

    def save_overload(self, *what: Any) -> None:
        self.usual.save_overload(*what)


def is_compiled(func: Any) -> bool:
    """Whether a `kernel` has been compiled, in this process or by an earlier one."""
    folder = func.stats.cache_path
    return bool(func.signatures or (folder and _holds(folder, func)))


def _holds(folder: str, func: Any) -> bool:
    return any(Path(folder).glob(f"*.{func.__name__}-*.nbi"))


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
