"""Writing a log shaped like Criteo's, from a seed."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ctr_dask.common.atomic import replacing
from ctr_dask.common.jit import kernel
from ctr_dask.errors import InputError
from ctr_dask.generate.planted import PlantedModel
from ctr_dask.generate.shape import COLUMNS, FIRST_TOKEN, MISSING, draw_values

CHUNK_ROWS = 8192  # Each chunk has its own random stream, so threads cannot change the bytes.
MAX_THREADS = 8  # More would only wait for the one that writes.
MAX_CLASSES = 100
_CELL_BYTES = 12
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_TAB, _NEWLINE, _MINUS, _ZERO = b"\t\n-0"

Chunk = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Generated:
    """A generated log, and how well its own model scores its rows.

    Attributes
    ----------
    click_rate
        The share of rows whose label is not 0.
    log_loss
        Of the planted model: no model can expect less.
    single_log_loss
        Of its single effects alone: about the best that a linear model can reach.
    """

    path: Path
    rows: int
    click_rate: float
    log_loss: float
    single_log_loss: float


def generate_log(
    path: str | os.PathLike[str],
    rows: int,
    seed: int = 0,
    *,
    click_rate: float = 0.256,
    day: int = 0,
    classes: int = 2,
) -> Generated:
    """Write a headerless TSV of a label, 13 counts and 26 tokens.

    Parameters
    ----------
    seed
        Fixes the planted model and the rows. A shorter log is the start of a longer one.
    click_rate
        The expected share of labels other than 0.
    day
        Each day has fresh rows from the seed's model, with effects that drift a little and
        some tokens not seen before.
    classes
        Labels run from 0 to `classes` - 1.
    """
    check_arguments(click_rate, rows=(rows, 1), seed=(seed, 0), day=(day, 0))
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(f"classes is {classes}. Give a number from 2 to {MAX_CLASSES}.")
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write the log to.")

    make = partial(_chunk, PlantedModel(seed, click_rate, day, classes), seed, day, rows)
    totals = np.zeros(3)
    with writing(path), replacing(path) as draft, draft.open("wb") as file:
        for text, sums in _in_order(make, range(0, rows, CHUNK_ROWS)):
            file.write(text.data)
            totals += sums
    return Generated(Path(path), rows, *(totals / rows).tolist())


def check_arguments(click_rate: float, **counts: tuple[int, int]) -> None:
    """Refuse a rate that is no share, or one of the `counts`, each a value and its least."""
    for name, (value, least) in counts.items():
        if value < least:
            raise InputError(f"{name} is {value}. Give a whole number of at least {least}.")
    if not 0 < click_rate < 1:
        raise InputError(f"click_rate is {click_rate}. Give a share between 0 and 1, such as 0.03.")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _in_order(make: Callable[[int], Chunk], starts: range) -> Iterator[Chunk]:
    """Map on threads. `Executor.map` would run ahead of a slow disk without bound."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[Chunk]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in starts:
            pending.append(pool.submit(make, start))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _chunk(model: PlantedModel, seed: int, day: int, total_rows: int, start: int) -> Chunk:
    """A chunk's text, and its sums of clicks and of the two log losses."""
    rows = min(CHUNK_ROWS, total_rows - start)
    source = np.random.PCG64([seed, 1, day, start])
    chance = source.random_raw(CHUNK_ROWS)[:rows] / 2.0**64
    values = draw_values(source, rows, day)
    whole, alone = model.probabilities(values)
    labels = (whole[:-1].cumsum(axis=0) <= chance).sum(axis=0, dtype=np.int64)
    losses = [-np.log(each[labels, np.arange(rows)]).sum() for each in (whole, alone)]
    salts = np.random.SeedSequence(seed).generate_state(COLUMNS)
    text = np.empty(rows * (COLUMNS + 1) * _CELL_BYTES, np.uint8)
    return text[: _spell(labels, values, salts, text)], np.array([(labels > 0).sum(), *losses])


@kernel
def _spell_number(number: int, text: np.ndarray, at: int) -> int:
    text[at] = _MINUS
    at += number < 0
    number = abs(number)
    end, bound = at + 1, 10
    while number >= bound:
        end, bound = end + 1, bound * 10
    for place in range(end - 1, at - 1, -1):
        text[place] = _ZERO + number % 10
        number //= 10
    return end


@kernel
def _spell(labels: np.ndarray, values: np.ndarray, salts: np.ndarray, text: np.ndarray) -> int:
    """Write the rows into `text`; return its length."""
    at = 0
    for row in range(len(labels)):
        at = _spell_number(labels[row], text, at)
        for column in range(COLUMNS):
            text[at] = _TAB
            at += 1
            value = values[row, column]
            if value == MISSING:
                continue
            if column < FIRST_TOKEN:
                at = _spell_number(value, text, at)
                continue
            # One-to-one on 32 bits, so two tokens of a column never share a name.
            name = (value ^ salts[column]) * 0x2C1B3C6D & 0xFFFFFFFF
            name = (name ^ name >> 15) * 0x297A2D39 & 0xFFFFFFFF
            name ^= name >> 15
            for digit in range(8):
                text[np.uint64(at + digit)] = _HEX[name >> 4 * digit & 15]
            at += 8
        text[at] = _NEWLINE
        at += 1
    return at
