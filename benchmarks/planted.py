"""The defaults on generated logs whose truth is known: python -m benchmarks.planted

Each small log has one awkward trait. We get its file and no settings; converged logistic
regression gets the features that a careful user would prepare. Then come pure noise, Criteo-shaped
rows with planted pairs, and a long log with few columns and rare clicks.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks import tuned
from benchmarks.common import header, parser, row, work_folder
from ctr_dask import generate_log, run
from ctr_dask.report.verdict import Judged, verdict

FIRST_ROWS = 5500  # More than roles are guessed from.


class World:
    """Draws rows, and effects that are the same for every `seed`."""

    def __init__(self, n_rows: int, seed: int) -> None:
        self.n, self.rng = n_rows, np.random.default_rng(seed)
        self._effects, self.odds = np.random.default_rng(12345), np.zeros(n_rows)

    def code(self, values: int, effect: float = 0.7) -> np.ndarray:
        return self.matters(self.rng.integers(0, values, self.n), values, effect)

    def matters(self, codes: np.ndarray, values: int, effect: float) -> np.ndarray:
        effects = self._effects.normal(0, effect, values)
        self.odds += (effects - effects.mean())[codes].reshape(self.n, -1).sum(axis=1)
        return codes

    def clicks(self, level: float) -> np.ndarray:
        return (self.rng.random(self.n) < 1 / (1 + np.exp(-level - self.odds))).astype(int)


def tokens(codes: np.ndarray) -> np.ndarray:
    return np.char.add("k", codes.astype(str))


Logs = tuple[pd.DataFrame, pd.DataFrame]  # As logged, and as prepared.


def ordinary(world: World, **changed: Callable[[pd.DataFrame], Any]) -> Logs:
    depth = world.rng.normal(size=world.n)
    world.odds += depth
    log = pd.DataFrame({"shop": tokens(world.code(40)), "slot": tokens(world.code(80))})
    log = log.assign(depth=depth.round(3), click=world.clicks(-2))
    return log.assign(**changed), log


def late(world: World, name: str, early: Callable[[pd.Index], Any]) -> Logs:
    log, _ = ordinary(world)
    log[name] = log[name].mask(log.index < FIRST_ROWS, early(log.index))
    return log, log


def sentinel(world: World) -> Logs:
    log, _ = ordinary(world)
    log["depth"] = log.depth.mask(world.rng.random(world.n) < 0.25)
    return log.assign(depth=(2 + log.depth / 8).fillna(-999)), log


def lists(world: World, each: int, values: int) -> Logs:
    codes = world.matters(world.rng.integers(0, values, (world.n, each)), values, 1.5 / each**0.5)
    log = pd.DataFrame({"words": [" ".join(cell) for cell in tokens(codes)]})
    log["click"] = world.clicks(-1.2)
    return log.assign(words=log.words.str.replace(" ", ";")), log


def pair(world: World) -> Logs:
    codes = {name: world.code(14, 0) for name in "uvwxyz"}
    both = world.matters(codes["v"] * 14 + codes["y"], 14 * 14, 0.9)
    log = pd.DataFrame({name: tokens(each) for name, each in codes.items()})
    log["click"] = world.clicks(-1.7)
    return log, log.assign(both=tokens(both))


def rare(world: World, level: float = -7.6) -> Logs:
    skewed = (1000 ** world.rng.random(world.n)).astype(int)
    codes = {"app": world.matters(skewed, 1000, 1.3), "channel": world.code(150, 0.9)}
    log = pd.DataFrame(codes | {"system": world.code(30, 0.5), "click": world.clicks(level)})
    return log, log.astype(dict.fromkeys(["app", "channel", "system"], "category"))


def merged(world: World) -> Logs:
    log = pd.DataFrame({"shop": tokens(world.code(40)), "slot": tokens(world.code(150))})
    log["click"] = world.clicks(-4)
    return log.value_counts(sort=False).rename("sample_weight").reset_index(), log


def _slot_numbers(log: pd.DataFrame) -> pd.Series:
    return 700 + log.slot.str[1:].astype(int)


TRAITS: dict[str, tuple[int, Callable[[World], Logs]]] = {
    "none": (25_000, ordinary),
    "rare clicks": (100_000, lambda w: rare(w, -6.5)),
    "lists of 5": (25_000, lambda w: lists(w, 5, 80)),
    "lists of 40": (25_000, lambda w: lists(w, 40, 800)),
    "integer codes": (25_000, lambda w: ordinary(w, slot=_slot_numbers)),
    "codes as floats": (25_000, lambda w: ordinary(w, slot=lambda log: _slot_numbers(log) * 1.0)),
    "a number that starts empty": (25_000, lambda w: late(w, "depth", lambda index: np.nan)),
    "a category that starts unique": (25_000, lambda w: late(w, "shop", lambda i: i.astype(str))),
    "-999 for missing": (25_000, sentinel),
    "unique URLs": (
        25_000,
        lambda w: ordinary(
            w, shop=lambda log: "http://" + log.shop + ".test/x/" + log.index.astype(str)
        ),
    ),
    "one pair": (50_000, pair),
    "merged rows with weights": (250_000, merged),
}


def against_logistic(
    name: str, make: Callable[[World], Logs], n_rows: int, folder: Path, seed: int
) -> None:
    """Both sides are scored on new rows, without the first, which may be odd."""
    logged, prepared = make(World(n_rows, seed))
    logged.to_csv(folder / "log.csv", index=False)
    model = run(folder / "log.csv", progress="none").predictor
    later, truth = make(World(max(n_rows // 5, 100_000), seed + 1))
    ours = model.predict(truth if "sample_weight" in later else later)[FIRST_ROWS:]
    truth = truth[FIRST_ROWS:]
    train, validation, _ = tuned.split(prepared.drop(columns="click"), prepared.click.values, 0)
    unseen = tuned.Part(truth.drop(columns="click"), truth.click.values)
    losses = log_loss(truth.click, ours), tuned.logistic(train, validation, unseen)
    row(name, f"{n_rows:,}", *(f"{x:#.4g}" for x in losses), f"{losses[0] / losses[1] - 1:+.1%}")


def noise(n_rows: int, seed: int) -> tuple[int, str]:
    """The crosses that are kept, and the verdict's tone."""
    world = World(n_rows, seed)
    log = pd.DataFrame({f"x{n}": tokens(world.code(2 + n**2, 0)) for n in range(20)})
    log = log.assign(**{f"n{n}": world.code(5**n, 0) for n in range(1, 5)}, click=world.clicks(-2))
    results = run(log, progress="none").metrics
    tone = verdict(Judged.of_results(results), None).tone
    return len(results["settings"]["features"]["crosses"]), tone


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--long-rows", type=int, default=10_000_000)
    arguments.add_argument("--paired-rows", type=int, default=1_000_000)
    parts = ["traits", "long", "noise", "pairs"]
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = arguments.parse_args()
    logs = dict(TRAITS) if "traits" in options.only else {}
    logs |= {"long, 0.2% clicks": (options.long_rows, rare)} if "long" in options.only else {}
    with work_folder(options.work) as folder:
        header("Trait", "Rows", "Default", "Logistic", "Difference")
        for name, (n_rows, make) in logs.items():
            against_logistic(name, make, n_rows, folder, options.seed)
        if "noise" in options.only:
            found = [noise(n, options.seed + s) for n in (2000, 20_000, 100_000) for s in range(4)]
            crossed, claims = sum(n > 0 for n, _ in found), sum(t == "good" for _, t in found)
            print(f"\nOf {len(found)} logs of noise, {crossed} got crosses and {claims} praise.")
        if "pairs" in options.only:
            log = generate_log(folder / "pairs.tsv", options.paired_rows, seed=options.seed).path
            header("Model", "Pilot", "Crosses", "Test log loss")
            for model, pilot in ("sgd", False), ("ffm", False), ("sgd", True), ("ffm", True):
                results = run(log, model=model, pilot={"enabled": pilot}, progress="none").metrics
                crosses = len(results["settings"]["features"]["crosses"])
                row(model, "yes" if pilot else "no", crosses, f"{results['test']['log_loss']:.4f}")


if __name__ == "__main__":
    main()
