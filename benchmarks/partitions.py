"""What the scheduler and the client spend on a log of very many small partitions.

    python -m benchmarks.partitions

Criteo's Terabyte log has 35,000. Exits with 1 if a cost grows clearly faster than the count.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import common
from benchmarks.faults import Watched, cluster

ROWS_EACH = 128
NOISE = 1.25
COSTS = "client CPU s", "client MB", "scheduler CPU s", "scheduler MB"


def narrow_log(path: Path, rows: int) -> Path:
    """Three columns, so that the workers' own share of the time stays small."""
    draw = np.random.default_rng(0)
    sites, prices = draw.integers(10, 99, (2, rows))
    clicks = draw.random(rows) < sites / 200
    table = np.column_stack([clicks, prices, sites])
    np.savetxt(path, table, "%d,%d,s%d", header="click,price,site", comments="")
    return path


def costs(folder: Path, partitions: int) -> tuple[float, list[float]]:
    """The wall time of one `run` on a new cluster, and its `COSTS`."""
    log = narrow_log(folder / "log.csv", partitions * ROWS_EACH)
    options = "--blocksize", -(-log.stat().st_size // partitions), "--set", "train.epochs=1"
    with cluster(folder / str(partitions)) as on:
        started, found = time.perf_counter(), [0.0] * len(COSTS)
        run = Watched("run", log, "--out", folder / "out", "--scheduler", on.file, *options)
        processes = [psutil.Process(each.pid) for each in (run.process, on.processes[0])]
        while run.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                now = [figure for process in processes for figure in _used(process)]
                found = list(map(max, found, now))
            time.sleep(0.05)
        run.succeed()
        return time.perf_counter() - started, found


def _used(process: psutil.Process) -> tuple[float, float]:
    return sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6


def main() -> int:
    parser = common.parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[3_500, 35_000])
    given = parser.parse_args()
    found = []
    with common.work_folder(given.work) as folder:
        common.header("partitions", "wall s", *COSTS)
        for count in given.counts:
            seconds, spent = costs(folder, count)
            found.append(spent)
            common.row(f"{count:,}", *(f"{figure:,.1f}" for figure in (seconds, *spent)))
    growth = [last / first for first, last in zip(found[0], found[-1], strict=True)]
    allowed = given.counts[-1] / given.counts[0]
    common.row(f"{allowed:.1f} times", "", *(f"{times:.1f} times" for times in growth))
    return int(max(growth) > NOISE * allowed)


if __name__ == "__main__":
    sys.exit(main())
