"""Scoring in a service: the time to the first score, and one row at a time beside Vowpal Wabbit.

Vowpal Wabbit's Python binding is given its text lines ready-made, and ours a dict of raw cells.
Both models are trained on the same rows, and neither has seen those that are scored.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import vowpalwabbit

from benchmarks import common, peer
from benchmarks.harness import measure
from ctr_dask import generate_log, load_predictor
from ctr_dask.dataset.split import TRAIN, Splitter
from ctr_dask.settings import SplitSettings

NAMES = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
SCORED = 20_000
REPEATS = 5
START = """
import time
started = time.perf_counter()
from ctr_dask import load_predictor
load_predictor({folder!r}).predict_one({row!r})
print(time.perf_counter() - started)
"""


def held_out_cells(log: Path) -> list[list[str]]:
    """The cells of the rows that are in the peer's held-out file, less the label."""
    lines = log.read_text(encoding="utf-8").splitlines()
    parts = Splitter(SplitSettings(), 0).parts(np.arange(len(lines)))
    return [lines[at].split("\t")[1:] for at in np.flatnonzero(parts != TRAIN)[:SCORED]]


def typed(cells: list[str]) -> dict[str, Any]:
    """A row as parsed JSON has it: integers, strings and None."""
    pairs = zip(NAMES, cells, strict=True)
    return {n: (int(cell) if n[0] == "I" else cell) if cell else None for n, cell in pairs}


def microseconds(*sides: tuple[Callable[[Any], Any], Sequence[Any]]) -> list[float]:
    """The median time a row of each scorer on its rows. They take turns, and so share any noise."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(REPEATS):
        for taken, (score, rows) in zip(times, sides, strict=True):
            started = time.process_time()
            for row in rows:
                score(row)
            taken.append((time.process_time() - started) / len(rows) * 1e6)
    return [statistics.median(taken) for taken in times]


def seconds_to_first_score(folder: Path, row: dict[str, Any]) -> float:
    command = [sys.executable, "-c", START.format(folder=str(folder), row=row)]
    measure(command)  # Compiles the kernel, as the first start after installing does.
    return statistics.median(float(measure(command).stdout) for _ in range(REPEATS))


def main() -> None:
    arguments = common.parser(__doc__)
    arguments.add_argument("--rows", type=int, default=500_000, help="rows in the log")
    options = arguments.parse_args()
    with common.work_folder(options.work) as folder:
        log = generate_log(folder / "log.tsv", options.rows).path
        cells, files = held_out_cells(log), common.for_peer(log, folder / "vw")
        rows, texts = list(map(typed, cells)), [dict(zip(NAMES, c, strict=True)) for c in cells]
        labelled = files.held_out.read_text(encoding="utf-8").splitlines()[:SCORED]
        lines = [line[line.index("|") :] for line in labelled]
        saved = str(folder / "vw.model")
        measure([*peer.PROGRAM, "-b", "22", "-d", files.train, "-f", saved, "--predict_only_model"])
        theirs = vowpalwabbit.Workspace(arg_list=["--quiet", "-t", "-i", saved, "--link=logistic"])

        common.header(
            "Model",
            "First score (s)",
            "µs a row",
            "µs, all cells as text",
            "Vowpal Wabbit's linear model (µs)",
            "Times as fast",
        )
        for model in ("sgd", "fm"):
            common.train(log, folder / model, "--model", model)
            first = seconds_to_first_score(folder / model, rows[0])
            ours = load_predictor(folder / model).predict_one
            ours(rows[0])
            times = microseconds((ours, rows), (ours, texts), (theirs.predict, lines))
            shown = [first, *times, times[2] / times[0]]
            common.row(model, *(f"{figure:.2f}" for figure in shown))
        theirs.finish()


if __name__ == "__main__":
    main()
