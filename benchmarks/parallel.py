"""Parallel training against sequential: the log loss it costs, and the time it saves.

python -m benchmarks.parallel LOG [--models sgd fm] [--shards 2 8 32] [--repeats 3]
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks import common


def run(log: Path, folder: Path, model: str, shards: int = 0, *options: str) -> dict[str, Any]:
    """The metrics of one run, which is sequential if there are no `shards`."""
    if shards:
        options += "--strategy", "parallel", "--set", f"train.shards={shards}"
    options += "--model", model, "--cache", str(folder / "cache")
    return common.train(log, folder / "out", *options)[1]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confine this process, and those it starts, to some cores."""
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:count])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


def print_gaps(train: Any, models: list[str], shard_counts: list[int]) -> None:
    common.header("Model", "Shards", "Test log loss", "Gap", "Passes")
    for model in models:
        for shards in (0, *shard_counts):
            metrics = train(model, shards)
            loss = metrics["test"]["log_loss"]
            if not shards:
                sequential = loss
            passes = metrics["training"].get("passes") or len(metrics["epochs"]) or 1
            gap = f"{loss - sequential:+.5f}"
            common.row(model, shards or "sequential", f"{loss:.5f}", gap, passes)


def print_speed(train: Any, model: str, repeats: int) -> None:
    setups = {"sequential, 1 core": (0, 1), "2 shards, 1 core": (2, 1)}
    setups |= {"sequential, 2 cores": (0, 2), "2 shards, 2 cores": (2, 2)}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in setups}
    for _ in range(repeats):  # In turns, so that a slow spell of the machine hits all alike.
        for name, (shards, cores) in setups.items():
            with on_cores(cores):
                runs[name].append(train(model, shards, "--set", f"cluster.threads={cores}"))
    seconds = {name: median(each["timings"]["train"] for each in runs[name]) for name in runs}
    common.header(model, "Test log loss", "Training stage", "Against the last")
    for name, taken in seconds.items():
        loss, ratio = runs[name][0]["test"]["log_loss"], taken / seconds["2 shards, 2 cores"]
        common.row(name, f"{loss:.5f}", f"{taken:.2f} s", f"{ratio:.2f}")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--models", nargs="*", default=["sgd", "fm"])
    parser.add_argument("--shards", nargs="+", type=int, default=[2, 8, 32])
    parser.add_argument("--repeats", type=int, default=3, help="of the timing; 0 leaves it out")
    parser.add_argument("--timed", default="ffm", help="the model to time")
    arguments = parser.parse_args()
    with common.work_folder(arguments.work) as folder:
        train = partial(run, arguments.log, folder)
        common.warm_up(folder, "--model", arguments.timed, "--strategy", "parallel")
        print_gaps(train, arguments.models, arguments.shards)
        if arguments.repeats and hasattr(psutil.Process, "cpu_affinity"):
            print_speed(train, arguments.timed, arguments.repeats)
        elif arguments.repeats:
            print("\nThis system cannot confine a process to one core, so nothing is timed.")


if __name__ == "__main__":
    main()
