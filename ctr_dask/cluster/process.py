"""What a session changes in the caller's process, and puts back: logging and signals."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask

from ctr_dask.common.threads import shared

_NOISY = ("distributed", "bokeh", "tornado")


def silence_dask(undo: ExitStack) -> None:
    """Stop Dask's logs and warnings. A task's error still reaches whoever awaits its result."""
    below = [name for name in list(logging.root.manager.loggerDict) if name.startswith(_NOISY)]
    for logger in map(logging.getLogger, {*_NOISY, *below}):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
    undo.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"distributed\b")


@shared
def quiet_dask() -> Iterator[None]:
    """Silence Dask, and afterwards restore the default scheduler, which clients overwrite."""
    with ExitStack() as undo, dask.config.set(scheduler=dask.config.get("scheduler", None)):
        silence_dask(undo)
        yield


@contextmanager
def _handling(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    earlier = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or earlier is None:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM run `finally` blocks, unless the program has its own plan for it."""

    def leave(number: int, frame: Any) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.enter_context(_handling(signal.SIGTERM, leave))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM until the block ends. A half-started cluster cannot be stopped."""
    held: list[int] = []

    def hold(number: int, frame: Any) -> None:
        held.append(number)

    try:
        with _handling(signal.SIGINT, hold), _handling(signal.SIGTERM, hold):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
