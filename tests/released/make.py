"""Save what a release writes, for the tests beside this file. Run it with that release installed:

python tests/released/make.py tests/released/0.1.0
"""

import json
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd

from ctr_dask import export, load_predictor, out_of_core_training, run
from ctr_dask.training.checkpoint import Checkpoint

QUIET = {"progress": "none", "cluster.dashboard": False}
COLUMNS = {"multi_valued": {"tags": "|"}, "label": "click", "ignore": ["kind", "spend"]}
SMALL = {"features.bits": 10, "columns": COLUMNS}
KIND = {"columns": COLUMNS | {"label": "kind", "ignore": ["click", "spend"]}}
SPEND = {"columns": COLUMNS | {"label": "spend", "ignore": ["click", "kind"]}}
COURSE = {"label": "click", "ignore": ["kind", "spend", "tags"]}
PRICES = {"value_per_click": 2.0, "cost_per_impression": 0.5}
MODELS = {
    "sgd": {"evaluate": PRICES},
    "sgd_crossed": {"features.crosses": ["site:price"], "features.min_count": 3},
    "sgd_averaged": {"model": {"average": True}, "train.keep_nonclicks": 0.5},
    "sgd_course": {"features.recipe": "course", "columns": COURSE, "model": {"alpha": 0.1}},
    **{name: {"model": name} for name in ("adagrad", "ftrl", "tree")},
    **{name: {"model": name, "features.factor_slots": 50} for name in ("fm", "ffm")},
    **{name: {"model": {"name": name, "n_estimators": 4}} for name in ("forest", "boosted")},
    "multinomial": {"model": "multinomial", **KIND},
    **{name: {"model": name, **SPEND} for name in ("linear", "lasso")},
}
CHECKPOINTED = {"sgd": {}, "ffm": {}, "ftrl": {"strategy": "parallel", "train.shards": 2}}
OFTEN = {"train.checkpoint_seconds": 0, "train.epochs": 2, "features.factor_slots": 50}


def ad_log(day: int, n: int) -> pd.DataFrame:
    """Every kind of column, with tokens typed in the ways that tools differ on."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, day])
    site, ad, x = rng.integers(0, 8, n), rng.integers(0, 90, n), rng.normal(size=n)
    tags = rng.integers(0, 6, (n, 2))
    odds = world.normal(size=8)[site] + world.normal(size=90)[ad] + x - 1
    odds += world.normal(size=6)[tags].mean(axis=1)
    seconds = pd.to_timedelta(day * 86400 + np.sort(rng.integers(0, 86400, n)), "s")
    return pd.DataFrame(
        {
            "click": (rng.random(n) < 1 / (1 + np.exp(-odds))).astype(int),
            "kind": np.array(list("abc"))[np.digitize(odds + rng.normal(size=n), [-2, 0])],
            "spend": (odds + rng.normal(size=n)).round(2),
            "time": pd.Timestamp("2026-03-02") + seconds,
            "site": [f"s{i}" + " " * int(i % 3 == 0) for i in site],
            "ad_id": np.where(rng.random(n) < 0.05, np.nan, 1000 + ad),
            "price": np.where(rng.random(n) < 0.1, np.nan, np.exp(x).round(2)),
            "mobile": rng.random(n) < 0.5,
            "tags": [f"t{a}|t{b}" for a, b in tags],
        }
    )


def in_memory(path: Path) -> str:
    """The file under a name and a time that are the same on every machine, as resuming needs."""
    files = fsspec.filesystem("memory")
    files.pipe_file(f"/released/{path.name}", path.read_bytes())
    files.store[f"/released/{path.name}"].created = pd.Timestamp(0, tz="UTC").to_pydatetime()
    return f"memory://released/{path.name}"


def interrupt(log: str, out: Path, **options: object) -> None:
    save, left = Checkpoint.save, iter(range(1))

    def counted(self: Checkpoint, progress: object) -> None:
        save(self, progress)
        if next(left, None) is None:
            raise KeyboardInterrupt

    Checkpoint.save = counted
    try:
        run(log, out, **options)
    except KeyboardInterrupt:
        pass
    finally:
        Checkpoint.save = save


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, day, n in (("first", 0, 2400), ("second", 1, 1200), ("scored", 2, 40)):
        ad_log(day, n).to_csv(folder / f"{name}.csv.gz", index=False)
    rows = pd.read_csv(folder / "scored.csv.gz", dtype=str, keep_default_na=False)
    scores: dict[str, dict[str, object]] = {"saved": {}, "continued": {}, "resumed": {}}
    for name, options in MODELS.items():
        out = folder / name
        run(folder / "first.csv.gz", out, **SMALL | options, **QUIET)
        for unwanted in ("report.html", "metrics.json"):
            (out / unwanted).unlink()
        scores["saved"][name] = load_predictor(out).predict(rows).tolist()
        if (out / "state.ctr").exists():
            later = out_of_core_training(folder / "second.csv.gz", start=out, **QUIET)
            scores["continued"][name] = later.predict(rows).tolist()
    for name in ("sgd_crossed", "ffm"):
        export(folder / name, folder / name / "export.json")
    log = in_memory(folder / "first.csv.gz")
    for name, more in CHECKPOINTED.items():
        options = {"model": name, **SMALL, **OFTEN, **more, **QUIET}
        interrupt(log, folder / f"interrupted_{name}", **options)
        with tempfile.TemporaryDirectory() as calm:
            scores["resumed"][name] = run(log, calm, **options).predictor.predict(rows).tolist()
    (folder / "scores.json").write_text(json.dumps(scores) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
