"""The tasks of each training block as workers are added: python -m benchmarks.workers

The workers share this process and its cores, so only counts are shown, and no times.
"""

from collections import Counter
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster, SchedulerPlugin

from benchmarks import common
from ctr_dask import generate_log, run


class Tally(SchedulerPlugin):
    """Counts finished tasks, from the first of training to the last."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def transition(self, key: Any, start: str, finish: str, *args: Any, **more: Any) -> None:
        if (start, finish) == ("processing", "memory"):
            self.names.append(str(key))

    def counts(self) -> Counter[str]:
        training = [at for at, name in enumerate(self.names) if name.startswith("train")]
        names = self.names[training[0] : training[-1] + 1]
        return Counter("train" if name.startswith("train") else "other" for name in names)


def tasks_a_block(log: Path, workers: int, **options: Any) -> float:
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, processes=False, memory_limit=0, **loopback
        ) as cluster,
        Client(cluster),
    ):
        cluster.scheduler.add_plugin(tally := Tally())
        run(log, blocksize="8MB", progress="none", train={"checkpoint_seconds": 1e6}, **options)
    counts = tally.counts()
    return counts.total() / (counts["train"] // 2)  # A block is learned, and then reported on.


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 8, 32])
    given = parser.parse_args()
    with common.work_folder(given.work) as folder:
        log = generate_log(folder / "log.tsv", given.rows).path
        common.header("Workers", "From the text", "From the store")
        for count in given.workers:
            stored = tasks_a_block(log, count, cache=folder / f"cache-{count}")
            common.row(count, f"{tasks_a_block(log, count):.1f}", f"{stored:.1f}")


if __name__ == "__main__":
    main()
