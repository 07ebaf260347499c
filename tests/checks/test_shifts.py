from functools import reduce

import numpy as np
import pandas as pd
import pytest

from ctr_dask.checks.baseline import Baseline
from ctr_dask.checks.shifts import RowSample, find_lost_clicks, find_shifts
from ctr_dask.metrics.binary import BinarySummary


@pytest.fixture(scope="module")
def feed(shop):
    """A day's log, or several, with columns of the kinds that change for good reasons."""

    def make(n, days, seed):
        frame, rng = shop(n, seed), np.random.default_rng(seed + 50)
        day, site = np.sort(rng.choice(days, n)), frame.site.str[1:].astype(int)
        return frame.assign(
            day=np.char.add("d", day.astype(str)),
            day_number=day,
            hour=rng.integers(24, size=n),
            at=pd.to_datetime(1.7e9 + 86_400 * (day + rng.random(n)), unit="s"),
            session=[f"{seed}-{i // 6}" for i in range(n)],
            site_rank=1.5 ** site.astype(float),
            app=frame.ad.where(site > 4, ""),
            age=rng.normal(40, 9, n).round(1),
            tags=[[f"t{i}", f"t{i // 3}"] for i in rng.integers(40, size=n)],
        )

    return make


@pytest.fixture(scope="module", params=["in order", "shuffled"])
def broken(feed, encode, request):
    training = feed(12_000, range(1, 8), 0)
    _, encoding, rows = encode(
        training.sample(frac=1, random_state=0) if request.param == "shuffled" else training
    )
    baseline = Baseline.restore(Baseline.of(rows, encoding).saved())

    def find(frame):
        rows = encode(frame, encoding)[2]
        parts = np.array_split(np.arange(len(rows)), 3)
        sample = reduce(RowSample.merge, (RowSample.of(rows.take(part)) for part in parts))
        shifts = find_shifts(baseline, sample.rows, encoding, sample.n_rows)
        return {(shift["column"], shift["kind"]) for shift in shifts if shift["broken"]}

    return find


@pytest.mark.parametrize("n", [150, 5000])
@pytest.mark.parametrize(
    ("column", "kind", "change"),
    [
        ("price", "scale", lambda log: log.price * 1e6),
        ("price", "scale", lambda log: log.price / 100),
        ("price", "scale", lambda log: log.price * np.where(log.index % 4, 1, 1e6)),
        ("age", "scale", lambda log: log.age * 12),
        ("price", "constant", lambda log: 0.0),
        ("age", "constant", lambda log: 40.0),
        ("price", "missing", lambda log: np.nan),
        ("site", "missing", lambda log: ""),
        ("app", "missing", lambda log: ""),
        ("at", "missing", lambda log: log["at"].where(log.index < 0)),
        ("tags", "missing", lambda log: log.tags.map(lambda tags: tags[:0])),
        ("tags", "unseen", lambda log: log.tags.map(lambda tags: [tag.upper() for tag in tags])),
        ("site", "unseen", lambda log: log.site.str.upper()),
        ("ad", "unseen", lambda log: "unknown"),
    ],
)
def test_a_broken_column_is_named(feed, broken, n, column, kind, change):
    assert broken(feed(n, [8], 1).assign(**{column: change})) == {(column, kind)}


def test_swapped_columns(feed, broken):
    log = feed(3000, [8], 1)
    assert broken(log.assign(age=log.hour, hour=log.age)) == {
        (n, "swapped") for n in ("age", "hour")
    }
    assert broken(log.assign(site=log.ad, ad=log.site)) == {("site", "unseen"), ("ad", "unseen")}


@pytest.mark.parametrize("seed", [1, 2])
def test_ordinary_change_passes(feed, broken, seed):
    log = feed(8000, [7 + seed], seed)
    ordinary = [
        log,
        log.assign(ad=log.ad.where(log.index % 10 == 0, "new" + log.ad)),
        log.assign(price=log.price * 1.5),
        *(log[log.site == site] for site in ("s0", "s7", "s19")),
        *(log[log.hour == hour] for hour in (0, 13)),
        *(log[:n] for n in (1, 6, 40, 300)),
    ]
    assert [broken(each) for each in ordinary] == [set()] * len(ordinary)


@pytest.mark.parametrize(
    ("n", "predicted", "seen", "lost"),
    [
        (5000, 0.2, 0.1, True),
        (100, 0.2, 0.0, True),
        (100_000, 0.002, 0.001, True),
        (5000, 0.2, 0.8, True),
        (5000, 0.2, 0.17, False),
        (5000, 0.05, 0.05, False),  # A site with few clicks, as the model knows.
        (10, 0.2, 0.0, False),
    ],
)
def test_lost_clicks(n, predicted, seen, lost):
    metrics = BinarySummary.of(np.arange(n) < seen * n, np.full(n, predicted)).result()
    assert bool(find_lost_clicks("click", metrics, 0.002 if n > 5000 else 0.2)) == lost
