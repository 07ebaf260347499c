"""Test log loss on real logs, beside tuned peers: python -m benchmarks.panel DATA

DATA is the folder of real logs. We are given the label and the known leaks, and nothing else. The
peers are also told which columns are categories, and tune on the same validation rows. They are
slow, so their results are kept in --cache. With --time, `auto` races CatBoost on the Criteo rows.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import tuned
from benchmarks.common import header, parser, row, train, warm_up, work_folder
from benchmarks.harness import measure
from ctr_dask import run

CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
PEERS = {"logistic": tuned.logistic, "catboost": tuned.catboost}
MODELS = ("sgd", "auto")


@dataclass(frozen=True)
class RealLog:
    """A log, and what a careful user knows of it.

    Attributes
    ----------
    numbers
        Matches the columns that are quantities. The rest are categories, but for `ids`.
    time_format
        Where the log leaves open whether the day or the month comes first.
    reading
        Options of `pandas.read_csv`.
    """

    path: str
    label: str
    numbers: str = ""
    leaks: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    time: str | None = None
    time_format: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)

    def prepared(self, data: Path) -> tuple[pd.DataFrame, np.ndarray]:
        """The peers' features, in which categories are text, and the labels."""
        path = data / self.path
        frame = (
            pd.read_parquet(path)
            if path.suffix == ".parquet"
            else pd.read_csv(path, **self.reading)
        )
        labels = frame.pop(self.label).isin([1, "yes"]).to_numpy()
        frame = frame.drop(columns=[*self.leaks, *self.ids])
        if self.time:
            times = pd.to_datetime(frame.pop(self.time), format=self.time_format or "ISO8601").dt
            frame = frame.assign(hour=times.hour, weekday=times.day_of_week)
        tokens = frame.columns[~frame.columns.str.fullmatch(self.numbers)]
        return frame.assign(**{c: frame[c].astype(str).fillna("") for c in tokens}), labels


def criteo(name: str) -> RealLog:
    return RealLog(f"criteo/{name}.tsv", "label", r"I\d+", reading={"sep": "\t", "names": CRITEO})


LOGS = {
    "Criteo": criteo("uniform_137k"),
    "Criteo, first rows": criteo("head_10k"),
    "Criteo Terabyte": criteo("terabyte_10k"),
    "Criteo attribution": RealLog("other_logs/criteo_attribution.parquet", "click"),
    "Avazu": RealLog("avazu/train.csv", "click", ids=("id",)),
    "Bank": RealLog(
        "uci/bank.csv",
        "y",
        "age|balance|day|duration|campaign|pdays|previous",
        reading={"sep": ";"},
    ),
    "TalkingData": RealLog(
        "other_logs/talkingdata.csv",
        "is_attributed",
        leaks=("attributed_time",),
        time="click_time",
        time_format="%m/%d/%Y %H:%M",
    ),
    "Open Bandit": RealLog(
        "other_logs/open_bandit.csv",
        "click",
        "propensity_score|user-item.*",
        time="timestamp",
        reading={"index_col": 0},
    ),
    "iPinYou": RealLog(
        "formats/ipinyou.libfm",
        "label",
        reading={"sep": " ", "names": ["label", *(f"f{n}" for n in range(16))]},
    ),
}


def ours(log: RealLog, data: Path, model: str, seed: int) -> float:
    columns = {"label": log.label, "ignore": log.leaks, "time_format": log.time_format}
    found = run(data / log.path, model=model, seed=seed, columns=columns, progress="none")
    return found.metrics["test"]["log_loss"]


def remembered(cache: Path, key: str, work: Callable[[], float]) -> float:
    known = json.loads(cache.read_text(encoding="utf-8")) if cache.exists() else {}
    if key not in known:
        known[key] = work()
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps(known, indent=1), encoding="utf-8")
    return known[key]


def peer_loss(name: str, log: RealLog, data: Path, seed: int, cache: Path) -> float:
    def work() -> float:
        frame, labels = log.prepared(data)
        return PEERS[name](*tuned.split(frame, labels, seed))

    return remembered(cache, f"{name} {log.path} {seed}", work)


def race(data: Path, work: Path | None) -> None:
    """Both sides as whole commands, from the raw file to a test log loss."""
    with work_folder(work) as folder:
        warm_up(folder, "--model", "auto")
        cost, _ = train(data / LOGS["Criteo"].path, folder / "auto", "--model", "auto")
        options = "--logs", "Criteo", "--splits", "1", "--columns", "catboost", "--cache"
        rival = measure([sys.executable, "-m", "benchmarks.panel", data, *options, folder / "new"])
    header("Side", "Seconds", "Processor seconds")
    for name, each in ("auto", cost), ("CatBoost", rival):
        row(name, f"{each.wall_seconds:.1f}", f"{each.cpu_seconds:.1f}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    arguments.add_argument("--columns", nargs="+", default=[*PEERS, *MODELS], help="peers, models")
    arguments.add_argument("--splits", type=int, default=3)
    arguments.add_argument("--cache", type=Path, default=Path.home() / ".cache/ctr-dask-panel.json")
    arguments.add_argument("--time", action="store_true")
    options = arguments.parse_args()
    if options.time:
        return race(options.data, options.work)

    def loss(log: RealLog, column: str, seed: int) -> float:
        if column in PEERS:
            return peer_loss(column, log, options.data, seed, options.cache)
        return ours(log, options.data, column, seed)

    header("Log", "Rows", "Clicks", *options.columns)
    for name in options.logs:
        log, seeds = LOGS[name], range(options.splits)
        _, labels = log.prepared(options.data)
        losses = (
            np.mean([loss(log, column, seed) for seed in seeds]) for column in options.columns
        )
        row(name, f"{len(labels):,}", f"{labels.sum():,}", *(f"{each:#.4g}" for each in losses))


if __name__ == "__main__":
    main()
