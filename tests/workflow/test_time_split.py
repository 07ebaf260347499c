from functools import reduce

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, create_split, out_of_core_training, run
from ctr_dask.dataset.times import TimeCounts

QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 12, "split.by": "time"}


def shuffled(n=3000, hours=200):
    rng = np.random.default_rng(0)
    shown = pd.Timestamp("2026-03-01") + pd.to_timedelta(rng.integers(0, hours, n), "h")
    site = rng.choice(["a", "b", "c"], n)
    return pd.DataFrame({"click": (rng.random(n) < 0.3) * 1, "shown": shown, "site": site})


def test_the_latest_rows_are_held_out_whatever_the_files_order(tmp_path):
    shuffled().to_csv(log := tmp_path / "log.csv", index=False)
    parts = [
        pd.read_csv(p) for p in create_split(log, tmp_path / "parts", blocksize=20_000, **QUIET)
    ]
    train, validation, test = (part.shown for part in parts)
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert list(map(len, parts)) == pytest.approx([2100, 450, 450], abs=20)
    metrics = run(log, **QUIET).metrics
    assert list(metrics["rows"].values()) == list(map(len, parts))
    assert metrics["test"]["click_rate"] == pytest.approx(parts[2].click.mean())
    assert validation.max() in " ".join(metrics["notes"])
    validated = out_of_core_training(log, **QUIET).results["validation"]
    assert validated["click_rate"] == pytest.approx(parts[2].click.mean())


def test_one_time_leaves_only_the_files_order():
    log = shuffled(hours=1)
    assert run(log, **QUIET).metrics["test"]["click_rate"] == pytest.approx(log.click[-450:].mean())


def test_several_time_columns_need_a_choice():
    log = shuffled().assign(joined=lambda rows: rows.shown[::-1].to_numpy())
    with pytest.raises(InputError, match=r"shown.*joined.*split\.column"):
        run(log, **QUIET)
    metrics = run(log, **QUIET, **{"split.column": "joined"}).metrics
    latest = log.nlargest(metrics["rows"]["test"], "joined")
    assert metrics["test"]["click_rate"] == pytest.approx(latest.click.mean())


@pytest.mark.parametrize(
    ("times", "ratios", "expected"),
    [
        ([1, 1, 1, 2], (70, 15, 15), (None, 1)),
        ([1, 2, *[3] * 98], (70, 15, 15), (1, 2)),
        ([*[1] * 98, 2, 3, np.nan], (70, 15, 15), (1, 2)),
        ([1, 2, 3, 4], (3, 1, 0), (3, np.inf)),
        ([1, 2, 3, 4], (1, 0, 1), (None, 2)),
    ],
)
def test_each_part_gets_a_time_of_its_own(times, ratios, expected):
    first, second = (TimeCounts.of(np.array(times[at::2], float)) for at in (0, 1))
    assert first.merge(second).result(ratios) == expected


def test_many_times_are_counted_in_bounded_memory_and_in_any_order(monkeypatch):
    monkeypatch.setattr("ctr_dask.dataset.times.MOST_TIMES", 500)
    times = 1.7e9 + np.random.default_rng(0).uniform(0, 1e6, 20_000)
    whole = TimeCounts.of(times)
    merged = reduce(TimeCounts.merge, map(TimeCounts.of, np.array_split(np.sort(times), 50)))
    assert len(whole.times) <= 500 and whole.times.tolist() == merged.times.tolist()
    assert np.cumsum(merged.rows).tolist() == [(times <= each).sum() for each in whole.times]
    assert whole.result((70, 15, 15)) == pytest.approx(np.quantile(times, [0.7, 0.85]), abs=3000)
