"""Writing an ad log of several days, with the true probability of every click."""

import math
import os
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ctr_dask.common.atomic import replacing
from ctr_dask.errors import InputError
from ctr_dask.generate.log import check_arguments, writing

FIRST_DAY = date(2026, 1, 5)
TRUTH_FOLDER = "_truth"  # Readers of logs pass over a name that starts so.
CHUNK_ROWS, PILOT_ROWS, DAY_SECONDS = 1 << 17, 1 << 16, 86_400

# Each column's values, the exponent by which their traffic falls off, and their effects' deviation.
LASTING = {
    "site": (400, 1.0, 0.5),
    "country": (30, 1.2, 0.25),
    "device": (4, 0.8, 0.3),
    "position": (5, 0.7, 0.35),
    "user": (50_000, 0.6, 0.3),
}
NEW_CAMPAIGNS, LONGEST_CAMPAIGN, CREATIVES, ADVERTISERS = 6, 12, 4, 20
CAMPAIGN_DEVIATION, CREATIVE_DEVIATION, ADVERTISER_DEVIATION = 0.55, 0.2, 0.3
DRIFT = 0.1  # Radians a day by which the lasting effects turn.
LEVEL_DRIFT = 0.02  # The deviation of a day's step in the log odds of all rows.


@dataclass(frozen=True)
class AdLog:
    """A generated ad log.

    Attributes
    ----------
    days, truths
        A CSV file for each day, and one with the true `probability` of each of its rows.
    log_loss
        Of those probabilities: no model can expect less.
    """

    path: Path
    days: list[Path]
    truths: list[Path]
    rows: int
    click_rate: float
    log_loss: float


def generate_ad_log(
    path: str | os.PathLike[str],
    rows: int,
    seed: int = 0,
    *,
    days: int = 8,
    click_rate: float = 0.005,
    day: int = 0,
) -> AdLog:
    """Write a folder with a CSV file a day, in which campaigns start and end and effects drift.

    Parameters
    ----------
    rows
        In each day.
    click_rate
        The expected rate on day 0. It then moves with the campaigns.
    day
        The first day to write. A day's rows are the same whichever others are written.
    """
    check_arguments(click_rate, rows=(rows, 1), seed=(seed, 0), days=(days, 1), day=(day, 0))
    folder = Path(path)
    if folder.is_file():
        raise InputError(f"{path} is a file. Name a folder for the days' files.")
    market, totals = _Market(seed, click_rate, day + days), np.zeros(2)
    names = [f"{FIRST_DAY + timedelta(day + n)}.csv" for n in range(days)]
    logs, truths = [folder / n for n in names], [folder / TRUTH_FOLDER / n for n in names]
    for number, paths in enumerate(zip(logs, truths, strict=True), start=day):
        with writing(folder), replacing(paths[0]) as log, replacing(paths[1]) as truth:
            for start in range(0, rows, CHUNK_ROWS):
                table, p = market.draw(number, start, min(start + CHUNK_ROWS, rows), rows)
                _append(table, log)
                _append(pa.table({"probability": p}), truth)
                clicked = table["click"].to_numpy()
                totals += clicked.sum(), -np.log(np.where(clicked, p, 1 - p)).sum()
    return AdLog(folder, logs, truths, rows * days, *(totals / (rows * days)).tolist())


def _append(table: pa.Table, path: Path) -> None:
    with path.open("ab") as file:
        if not file.tell():
            file.write(f"{','.join(table.column_names)}\n".encode())
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


class _Market:
    """The planted logistic model, and the campaigns that run on each day."""

    def __init__(self, seed: int, click_rate: float, days: int) -> None:
        self.seed, random = seed, _random(seed, 0)
        self.effects = {
            name: deviation * random.standard_normal((2, values))
            for name, (values, _, deviation) in LASTING.items()
        }
        by_advertiser = ADVERTISER_DEVIATION * random.standard_normal(ADVERTISERS)
        self.levels = np.append(0, LEVEL_DRIFT * _random(seed, 1).standard_normal(days).cumsum())

        # Campaigns start before day 0 too, so that it is a day like any other.
        count = (days + LONGEST_CAMPAIGN) * NEW_CAMPAIGNS
        start, life, owner = _random(seed, 2).random_sample((count, 3)).T
        normal = _random(seed, 3).standard_normal((count, 2 + CREATIVES))
        self.starts = np.arange(count) // NEW_CAMPAIGNS - LONGEST_CAMPAIGN + (start > 0.5)
        self.ends = self.starts + 2 + life * (LONGEST_CAMPAIGN - 2)
        self.advertisers = (owner * ADVERTISERS).astype(np.intp)
        self.budgets = np.exp(0.6 * normal[:, 0])
        own = CAMPAIGN_DEVIATION * normal[:, 1] + by_advertiser[self.advertisers]
        self.creatives = own[:, np.newaxis] + CREATIVE_DEVIATION * normal[:, 2:]

        pilot = self._rows(_random(seed, 4), 0, np.linspace(0, 1, PILOT_ROWS, endpoint=False))[1]
        self.intercept = 0.0
        for _ in range(30):
            rate = self._probabilities(pilot).mean()
            self.intercept += math.log(click_rate / (1 - click_rate) * (1 - rate) / rate)

    def draw(self, day: int, start: int, stop: int, rows: int) -> tuple[pa.Table, np.ndarray]:
        """Some of a day's `rows`, in time order, and their probabilities."""
        random = _random(self.seed, 5, day, start)
        times = (np.arange(start, stop) + random.random_sample(stop - start)) / rows
        cells, scores = self._rows(random, day, times)
        p = self._probabilities(scores)
        return pa.table({**cells, "click": (random.random_sample(len(p)) < p).astype(np.int8)}), p

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-scores - self.intercept))

    def _rows(
        self, random: np.random.RandomState, day: int, times: np.ndarray
    ) -> tuple[dict[str, pa.Array], np.ndarray]:
        """The cells and the scores of rows at these shares of the day."""
        n = len(times)
        running = np.flatnonzero((self.starts <= day) & (day < self.ends))
        campaigns = running[_choose(random, self.budgets[running], n)]
        creatives = random.randint(CREATIVES, size=n)
        floor = np.exp(0.5 * random.standard_normal(n)).round(2) + 0.01
        scores = self.creatives[campaigns, creatives] + 0.4 * np.log(floor) + self.levels[day]
        scores += 0.15 * np.sin(2 * np.pi * times)
        seconds = ((day + times) * DAY_SECONDS).astype("timedelta64[s]")
        cells = {
            "time": pa.array(np.datetime64(FIRST_DAY, "s") + seconds),
            "advertiser": _named("advertiser", self.advertisers[campaigns]),
            "campaign": _named("campaign", campaigns),
            "creative": _named("creative", campaigns * CREATIVES + creatives),
        }
        turned = np.array([math.cos(DRIFT * day), math.sin(DRIFT * day)])
        for name, (values, exponent, _) in LASTING.items():
            drawn = _choose(random, np.arange(1, values + 1) ** -exponent, n)
            scores += (turned @ self.effects[name])[drawn]
            cells[name] = _named(name, drawn)
        return {**cells, "floor": pa.array(floor.round(2))}, scores


def _random(*seeds: int) -> np.random.RandomState:
    # RandomState's streams are frozen, so a seed outlives NumPy's versions.
    return np.random.RandomState(np.random.MT19937(seeds))


def _choose(random: np.random.RandomState, weights: np.ndarray, n: int) -> np.ndarray:
    return random.choice(len(weights), n, p=weights / weights.sum())


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    distinct, places = np.unique(numbers, return_inverse=True)
    return pa.array([f"{prefix}_{number}" for number in distinct.tolist()]).take(places)
