"""The held-out rows of one block, and the block's sketch, as a file on a worker's disk."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from ctr_dask.checks.sketch import Sketch
from ctr_dask.common.atomic import replacing
from ctr_dask.dataset.store import PieceMissingError, writing_in
from ctr_dask.features.rows import Rows


def write_held_out(path: Path, rows: Rows, sketch: Sketch) -> None:
    # Positions rise in small steps, and as they are would add a twentieth to the scratch.
    steps = np.diff(rows.positions, prepend=0)
    jumps = np.flatnonzero(steps > 255)
    text = np.frombuffer(json.dumps(sketch.saved()).encode(), np.uint8)
    with writing_in(path.parent), replacing(path) as draft, draft.open("wb") as file:
        for array in text, steps.astype(np.uint8), jumps, steps[jumps], rows.words(), rows.bag:
            np.save(file, array)


def read_sketch(path: Path) -> Sketch:
    with _opened(path) as file:
        return Sketch.restore(json.loads(np.load(file).tobytes()))


def read_held_out(path: Path, dtype: np.dtype) -> Rows:
    with _opened(path) as file:
        _, small, jumps, large, words, bag = (np.load(file) for _ in range(6))
    steps = small.astype(np.int64)
    steps[jumps] = large
    return Rows(words.view(dtype).reshape(-1), np.cumsum(steps), bag)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except (FileNotFoundError, EOFError, ValueError):
        raise PieceMissingError(path) from None
