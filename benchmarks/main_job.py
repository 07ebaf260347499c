"""The main job beside Vowpal Wabbit, on generated rows: python -m benchmarks.main_job

At full size it needs 35 GB of disk.
"""

from benchmarks import peer
from benchmarks.common import (
    for_peer,
    gigabytes,
    header,
    median_run,
    parser,
    row,
    train,
    warm_up,
    work_folder,
)
from ctr_dask import generate_log

CRITEO_ROWS = 45_840_617


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[CRITEO_ROWS // 10, CRITEO_ROWS])
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    for n_rows in options.rows:
        with work_folder(options.work) as folder:
            warm_up(folder)
            log = generate_log(folder / "log.tsv", n_rows)
            files = for_peer(log.path, folder / "peer")
            theirs, ours = [], {}
            # In turns, so that a slow minute of the machine falls on both.
            for _ in range(options.repeats):
                theirs.append(peer.run(files))
                cost, metrics = train(log.path, folder / "out")
                ours[cost] = metrics
        rival, cost = median_run(theirs), median_run(list(ours))
        test = ours[cost]["test"]
        header(f"{n_rows:,} rows", "Seconds", "All runs", "CPU seconds", "Peak GB", "Test log loss")
        for name, one, runs, loss in (
            ("Vowpal Wabbit", rival, theirs, rival.test_log_loss),
            ("ctr-dask", cost, ours, test["log_loss"]),
        ):
            every = ", ".join(f"{run.wall_seconds:.1f}" for run in runs)
            times = f"{one.wall_seconds:.1f}", every, f"{one.cpu_seconds:.1f}"
            row(name, *times, gigabytes(one), f"{loss:.4f}")
        stages = ours[cost]["timings"]
        stages["the rest"] = cost.wall_seconds - sum(stages.values())
        print(f"\n{rival.wall_seconds / cost.wall_seconds:.2f} times as fast.")
        print(f"Planted log loss {log.log_loss:.4f}.")
        print(f"Mean prediction / click rate {test['calibration_ratio']:.4f}.")
        print(", ".join(f"{name} {seconds:.1f} s" for name, seconds in stages.items()))


if __name__ == "__main__":
    main()
