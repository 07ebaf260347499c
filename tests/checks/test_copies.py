import json
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest

from ctr_dask.checks.copies import SAMPLE_ROWS, ContentSample, common_share, find_copies
from ctr_dask.checks.sketch import Sketch
from ctr_dask.features.rows import Rows


def crossing(rows, trained=None):
    """The copies across a random split, from a sample that was taken in parts."""
    rows, n = replace(rows, positions=np.arange(len(rows))), len(rows)
    trained = np.random.default_rng(0).random(n) < 0.7 if trained is None else trained
    parts = (ContentSample.of(rows.take(part), n) for part in np.array_split(np.arange(n), 5))
    sample = reduce(ContentSample.merge, parts).rows
    assert len(sample) < 1.2 * SAMPLE_ROWS
    training, held_out = (
        sample.take(np.flatnonzero(side[sample.positions])) for side in (trained, ~trained)
    )
    common = common_share(rows.take(np.flatnonzero(trained)[:50_000]), n)
    return find_copies(training, [held_out], common)


@pytest.mark.parametrize("level", [-1.5, -5.0])
@pytest.mark.parametrize(("share", "times"), [(1, 1), (0.3, 1), (0.5, 2)])
def test_the_share_of_held_out_rows_with_a_copy(shop, encode, level, share, times):
    frame = shop(level=level)
    doubled = pd.concat([frame, *[frame.sample(frac=share, random_state=1)] * times])
    trained = np.random.default_rng(0).random(len(doubled)) < 0.7
    exact = doubled.index[~trained].isin(doubled.index[trained]).mean()
    assert crossing(encode(doubled)[2]).share == pytest.approx(exact, abs=0.01)


def test_clicks_that_were_oversampled(shop, encode):
    frame = shop(level=-3)
    more = frame[frame.click == 1].sample(8000, replace=True, random_state=0)
    assert crossing(encode(pd.concat([frame, more]))[2])


def test_copies_on_one_side_do_no_harm(shop, encode):
    frame = shop()
    doubled = pd.concat([frame, frame])
    assert crossing(encode(doubled)[2], trained=doubled.index % 4 > 0) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", [0.0, -2.0, -6.0])
def test_rows_that_are_alike_by_nature_pass(shop, encode, seed, level):
    frame = shop([1500, 5000, 20_000][seed], seed, level)
    few = frame.drop(columns="price")
    decided = few.assign(click=(few.site < few.ad.str.replace("a", "s")) * 1)
    shown_twice = pd.concat([frame, frame.assign(click=np.roll(frame.click, 1))])
    bots = pd.concat([frame, *[frame[frame.click == 0][:300]] * 9])
    for log in few, decided, few[["click", "site"]], shown_twice, bots:
        assert crossing(encode(log)[2]) is None


def test_a_full_grid_of_few_columns_that_decide_the_label_passes(encode):
    hours = np.arange(6 * 168)
    grid = pd.DataFrame({"hour": hours % 24, "day": hours // 24 % 7})
    assert crossing(encode(grid.assign(click=(grid.hour > 3 * grid.day) * 1))[2]) is None


def test_a_log_of_natural_copies_given_twice(shop, encode):
    few = shop().drop(columns="price")
    assert crossing(encode(pd.concat([few, few]))[2])


def test_a_tenth_of_a_long_log_doubled():
    rng, n = np.random.default_rng(0), 2_000_000
    records = np.zeros(n, [("tokens", "u4", (2,)), ("numbers", "f4", (0,)), ("label", "i4")])
    records["tokens"], records["label"] = rng.integers(2**32, size=(n, 2)), rng.random(n) < 0.01
    rows = Rows(records, np.arange(n))
    assert crossing(rows) is None
    found = crossing(Rows.join([rows, rows.take(np.arange(0, n, 10))]))
    assert found.share == pytest.approx(0.7 * 2 / 11, abs=0.01)


def test_a_sketch_names_a_value_that_starts_late_and_survives_json(shop, encode):
    frame = shop(60_000)
    frame["ad"] = np.where(
        (frame.index > 54_000) & (frame.index % 2), "sale", frame.index.astype(str)
    )
    table, encoding, rows = encode(frame)
    for each in encoding, replace(encoding, group="ad"):
        parts = [
            Sketch.of(table.slice(at, 3000), rows.take(np.arange(at, at + 3000)), each, len(rows))
            for at in range(0, len(rows), 3000)
        ]
        sketch = reduce(Sketch.merge, parts)
        restored = Sketch.restore(json.loads(json.dumps(sketch.saved())))
        assert restored.values["ad"].result()[0] == "sale"
        assert set(restored.tokens()["site"]) == set(frame.site)
        assert (restored.contents.rows.records == sketch.contents.rows.records).all()
