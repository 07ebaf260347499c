"""The main job beside Vowpal Wabbit, on generated rows: python -m benchmarks.main_job

At full size it needs 35 GB of disk. Each side's input is in the page cache before it starts,
except in the last round, where none is.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import peer
from benchmarks.common import (
    for_peer,
    gigabytes,
    header,
    median_run,
    parser,
    row,
    train,
    work_folder,
)
from ctr_dask import generate_log

CRITEO_ROWS = 45_840_617
PEER = "Vowpal Wabbit"


class Outcome(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    scratch_bytes: int
    log_loss: float
    details: str = ""


def set_cached(paths: Iterable[Path], cached: bool) -> None:
    """Read files into the page cache, or drop them from it."""
    os.sync()
    for path in paths:
        with path.open("rb", buffering=0) as file:
            if not cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cached and file.read(1 << 20):
                pass


def ours(log: Path, tree: Path, options: list[str], cached: bool) -> Outcome:
    """One run of the package in the folder `tree`."""
    (scratch := log.parent / "scratch").mkdir(exist_ok=True)
    sizes, over = [0], threading.Event()

    def watch() -> None:
        while not over.wait(1):
            with suppress(OSError):
                sizes.append(sum(path.stat().st_size for path in scratch.rglob("*")))

    set_cached([log], cached)
    threading.Thread(target=watch, daemon=True).start()
    with chdir(tree):
        cost, metrics = train(log, log.parent / "out", "--scratch", scratch, *options)
    over.set()
    stages, test = metrics["timings"], metrics["test"]
    stages["the rest"] = cost.wall_seconds - sum(stages.values())
    details = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in stages.items())
    details += f"; mean prediction / click rate {test['calibration_ratio']:.4f}"
    return Outcome(*cost[:3], max(sizes), test["log_loss"], details)


def theirs(files: peer.PeerFiles, cached: bool) -> Outcome:
    set_cached([files.train, files.held_out], cached)
    run = peer.run(files)
    return Outcome(run.wall_seconds, run.cpu_seconds, run.peak_bytes, 0, run.test_log_loss)


def report(title: str, runs: dict[str, list[Outcome]]) -> None:
    header(title, "Seconds", "Times as fast", "CPU seconds", "Peak GB", "Scratch GB", "Log loss")
    middle = {name: median_run(each) for name, each in runs.items()}
    for name, one in middle.items():
        every = ", ".join(f"{run.wall_seconds:.1f}" for run in runs[name])
        ratio = f"{middle[PEER].wall_seconds / one.wall_seconds:.2f}" if PEER in middle else ""
        room = gigabytes(one), f"{one.scratch_bytes / 1e9:.2f}"
        row(name, every, ratio, f"{one.cpu_seconds:.1f}", *room, f"{one.log_loss:.5f}")
    print("", *(f"{name}: {one.details}" for name, one in middle.items() if one.details), sep="\n")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[CRITEO_ROWS // 10, CRITEO_ROWS])
    arguments.add_argument("--repeats", type=int, default=3)
    arguments.add_argument("--before", type=Path, help="a checkout of another version, to time too")
    options = arguments.parse_args()
    sides: dict[str, Any] = {
        "ctr-dask": (Path.cwd(), []),
        "with no crosses": (Path.cwd(), ["--set", "features.crosses=[]"]),
    }
    if options.before:
        sides["the other version"] = options.before, []
    for n_rows in options.rows:
        with work_folder(options.work) as folder:
            log = generate_log(folder.resolve() / "log.tsv", n_rows)
            small = generate_log(log.path.with_name("small.tsv"), min(n_rows, 2_000_000))
            for side in sides.values():  # Kernels and bytecode get compiled.
                ours(small.path, *side, True)
            files, runs = for_peer(log.path, folder / "peer"), defaultdict(list)
            # In turns, so that a slow minute of the machine falls on all.
            for _ in range(options.repeats):
                runs[PEER].append(theirs(files, True))
                for name, side in sides.items():
                    runs[name].append(ours(log.path, *side, True))
            report(f"{n_rows:,} rows, {log.path.stat().st_size / 1e9:.1f} GB", runs)
            report("From disk", {n: [ours(log.path, *side, False)] for n, side in sides.items()})
        print(f"Planted log loss {log.log_loss:.4f}.")


if __name__ == "__main__":
    main()
