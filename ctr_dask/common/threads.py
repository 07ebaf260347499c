"""Changes to the whole process that several threads may want at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


def shared(change: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, for users that overlap: the first in enters, the last out exits."""
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return use


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds. SciPy has a BLAS of its own, which must be loaded first."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@shared
def one_blas_thread() -> Iterator[None]:
    """Dask's threads use every core already, and BLAS's would only spin beside them."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield
