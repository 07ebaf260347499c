"""A week of nightly updates: how steady they are, how they compare with retraining, what they cost.

    python -m benchmarks.days [level] [small] [gate] [retraining] [time]

Exits with 1 if a figure misses its aim. Only `time` depends on the machine.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import common
from ctr_dask import (
    backtest,
    compare,
    evaluate_predictor,
    generate_ad_log,
    generate_log,
    history,
    out_of_core_training,
)

MOST_BEHIND, MOST_LEVEL_ERROR, MOST_SMALL_HARM, MOST_TIME = 0.001, 0.09, 0.002, 1.5
QUIET: dict[str, Any] = {"cluster": {"progress": "none", "dashboard": False}}


def next_day_losses(
    days: Sequence[Path], model: str, every_day: bool = True
) -> Iterator[tuple[int, float, float]]:
    """After each day but the first and last: the log loss of continuing, and of retraining."""
    found = backtest(list(days), model=model, retrain=len(days) if every_day else 1, **QUIET)
    for learned, period in enumerate(found.periods, start=len(days) - len(found.periods)):
        if rival := period.get("retrained"):
            yield learned, period["log_loss"], period["log_loss"] + rival["log_loss_difference"]


def level(folder: Path, given: Any) -> bool:
    """The clicks that each night's model predicts for the next day, against the truth."""
    common.header("model", "level error: against the truth", "against clicks seen", "range")
    errors = []
    for model in given.models:
        true, seen = [], []
        for seed in range(given.seeds):
            log = generate_ad_log(folder / "ads", given.rows or 70_000, seed)
            periods = backtest(log.path, model=model, retrain=0, **QUIET).periods
            for period, truth in zip(periods[::-1], log.truths[::-1], strict=False):
                true.append(period["mean_prediction"] / pd.read_csv(truth).probability.mean())
                seen.append(period["calibration_ratio"])
        errors += [np.abs(np.subtract(each, 1)).mean() for each in (true, seen)]
        shown = (f"{error:.1%}" for error in errors[-2:])
        common.row(model, *shown, f"{min(true):.2f} to {max(true):.2f}")
    return max(errors) < MOST_LEVEL_ERROR


def small(folder: Path, given: Any) -> bool:
    """Updates of 500 rows to a model of 200,000, judged on other rows of the same day."""
    common.header("model", "click rate", "log loss before", "after 20 updates", "worst", "level")
    harms, rows = [], given.rows or 200_000
    for model in given.models:
        for rate in 0.005, 0.25:
            (day,) = generate_ad_log(
                folder / "ads", 2 * rows + 10_000, days=1, click_rate=rate
            ).days
            frame, out = pd.read_csv(day).sample(frac=1, random_state=0), folder / f"{model}{rate}"
            models = [out_of_core_training(frame[:rows], out=out, model=model, **QUIET)]
            test, found = frame[rows + 10_000 :], []
            for start in range(rows, rows + 10_001, 500):
                found.append(evaluate_predictor(models.pop(), test, **QUIET))
                if len(found) <= 20:
                    update = frame[start : start + 500]
                    models.append(out_of_core_training(update, start=out, out=out, **QUIET))
            losses = [each.log_loss for each in found]
            harms.append(max(losses) / losses[0] - 1)
            levels = " to ".join(f"{found[at].calibration_ratio:.3f}" for at in (0, -1))
            shown = (f"{loss:.5f}" for loss in (losses[0], losses[-1], max(losses)))
            common.row(model, rate, *shown, levels)
    return max(harms) < MOST_SMALL_HARM


def gate(folder: Path, given: Any) -> bool:
    """Each night's model against the night before's, on the next day."""
    nights = shipped = wrong = 0
    for seed in range(given.seeds):
        days, out = (
            generate_ad_log(folder / "ads", given.rows or 70_000, seed).days,
            folder / f"{seed}",
        )
        out_of_core_training(days[0], out=out, **QUIET)
        for today, tomorrow in pairwise(days[1:]):
            out_of_core_training(today, start=out, out=out, **QUIET)
            found = compare(history(out)[-2]["path"], out, tomorrow, **QUIET)
            nights, shipped = nights + 1, shipped + found.ship
            wrong += not found.ship and found.log_loss_difference < 0
    common.header("nights", "shipped", "kept the model with the higher log loss")
    common.row(nights, shipped, wrong)
    return not wrong


def retraining(folder: Path, given: Any) -> bool:
    """Criteo-shaped days that drift: continuing, beside retraining on all of them."""
    rows, gaps = given.rows or 300_000, []
    days = [generate_log(folder / f"day_{day}.tsv", rows, day=day).path for day in range(8)]
    common.header("model", "days learned", "continued", "retrained", "difference")
    for model in given.models:
        for learned, *losses in next_day_losses(days, model, every_day=False):
            gaps.append(losses[0] - losses[1])
            common.row(model, learned, *(f"{loss:.5f}" for loss in losses), f"{gaps[-1]:+.5f}")
    return max(gaps) < MOST_BEHIND


def time(folder: Path, given: Any) -> bool:
    """`backtest` against `run`, as whole commands on eight days."""
    rows, ratios = given.rows or 1_000_000, []
    common.warm_up(folder)
    common.train(generate_ad_log(folder / "few", 3000, days=3).path, folder / "w", verb="backtest")
    for day in range(8):
        generate_log(folder / f"criteo/day_{day}.tsv", rows, day=day)
    logs = {"Ads": generate_ad_log(folder / "ads", rows).path, "Criteo-shaped": folder / "criteo"}
    common.header("log", "rows", "run", "backtest", "times", "with --retrain 0", "times")
    for name, log in logs.items():
        plain, cells = common.train(log, folder / name)[0].wall_seconds, []
        for retrain in 1, 0:
            options = "--last", 7, "--retrain", retrain
            seconds = common.train(log, folder / "out", *options, verb="backtest")[0].wall_seconds
            cells += [f"{seconds:.1f} s", f"{seconds / plain:.2f}"]
            ratios += [seconds / plain] * retrain
        common.row(name, f"{8 * rows:,}", f"{plain:.1f} s", *cells)
    return max(ratios) <= MOST_TIME


PARTS: list[Callable[[Path, Any], bool]] = [level, small, gate, retraining, time]


def main() -> int:
    parts = {part.__name__: part for part in PARTS}
    parser = common.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--rows", type=int, help="in each day")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="+", default=["sgd"])
    given, met = parser.parse_args(), []
    for name in given.parts or parts:
        with common.work_folder(given.work) as folder:
            met.append(parts[name](folder, given))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
