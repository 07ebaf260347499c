"""What the benchmarks share: our side of a comparison, work folders and tables."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peer
from benchmarks.harness import Measurement, measure
from ctr_dask import generate_log
from ctr_dask.dataset.split import Splitter
from ctr_dask.settings import SplitSettings


def command(*arguments: Any) -> Measurement:
    """Measure one ctr-dask command."""
    statuses = (0, 1) if arguments[0] == "compare" else (0,)  # 1 is a verdict.
    return measure([sys.executable, "-m", "ctr_dask", *map(str, arguments)], statuses=statuses)


def train(log: Path, out: Path, *options: Any, verb: str = "run") -> tuple[Measurement, Any]:
    """Measure a command that trains, and read its metrics."""
    cost = command(verb, log, "--out", out, *options)
    return cost, json.loads((out / "metrics.json").read_text(encoding="utf-8"))


def warm_up(folder: Path, *options: Any, classes: int = 2) -> None:
    """Have kernels and bytecode compiled, as they are after a user's first run."""
    log = generate_log(folder / "warm.tsv", 20_000, classes=classes).path
    train(log, folder / "warm", *options)


def for_peer(log: Path, folder: Path, seed: int = 0, **form: Any) -> peer.PeerFiles:
    """The log in Vowpal Wabbit's format, split exactly as `ctr-dask run` splits it."""
    splitter = Splitter(SplitSettings(), seed)
    return peer.convert(log, folder, lambda at, n: splitter.parts(np.arange(at, at + n)), **form)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--work", type=Path, help="where to put the generated files")
    return arguments


@contextmanager
def work_folder(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ctr-dask-benchmark-", dir=parent) as folder:
        yield Path(folder)


def header(*names: str) -> None:
    """Start a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def gigabytes(cost: Any) -> str:
    return f"{cost.peak_bytes / 1e9:.2f}"


def median_run(runs: Sequence[Any]) -> Any:
    return sorted(runs, key=lambda run: run.wall_seconds)[(len(runs) - 1) // 2]
