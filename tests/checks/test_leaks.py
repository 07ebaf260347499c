from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ctr_dask.checks.leaks import find_leaks
from ctr_dask.features.encoding import Encoding


def either(after, leaked, usual):
    return np.where(after, leaked, usual)


LEAKS = {
    "amount": lambda after, u: after * (1 + 300 * u),
    "flag": lambda after, u: after * 1,
    "noisy flag": lambda after, u: (after | (u == u.max())) * 1,
    "presence": lambda after, u: either(after, u, np.nan),
    "absence": lambda after, u: either(after, np.nan, u),
    "range": lambda after, u: either(after, 10 + 99 * u, 5 * u),
    "low range": lambda after, u: either(after, -1 - u, u),
    "sentinel": lambda after, u: either(after, 0.5, u),
    "token": lambda after, u: either(after, "bought", either(u < 0.5, "seen", "hidden")),
    "token of many": lambda after, u: either(after, "thanks", (u * 900).astype(int).astype(str)),
    "id": lambda after, u: either(after, u.astype(str), either(u < 0.5, "none", "-")),
    "time": lambda after, u: pd.to_datetime(either(after, 1.7e9 + 1e6 * u, np.nan), unit="s"),
    "list": lambda after, u: [[str(x)] * int(a) for a, x in zip(after, u, strict=True)],
    "listed token": lambda after, u: [
        [f"t{int(x * 50)}", "paid" if a else f"t{int(x * 7)}"]
        for a, x in zip(after, u, strict=True)
    ],
}


def leaks(encode, frame, **options):
    _, encoding, rows = encode(frame)
    return find_leaks(rows, encoding, {"x": ["bought"]}, **options)


@pytest.mark.parametrize("kind", LEAKS)
@pytest.mark.parametrize(("level", "share"), [(-1.5, 0.1), (-5.0, 0.5), (0.5, 0.6)])
def test_a_partial_leak_is_named(shop, encode, kind, level, share):
    frame, rng = shop(level=level), np.random.default_rng(1)
    after = frame.click.to_numpy(bool) & (rng.random(len(frame)) < share)
    frame["x"] = LEAKS[kind](after, rng.random(len(frame)))
    (leak,) = leaks(encode, frame)
    assert leak.column == "x"
    if kind == "token":
        assert f"'bought', 'click' is 1 in {after.sum():,} of {after.sum():,}" in leak.evidence


@pytest.mark.parametrize("seed", range(6))
def test_strong_but_honest_columns_pass(encode, seed):
    rng, n = np.random.default_rng(seed), [400, 4000, 30_000][seed % 3]
    x, flag, site = rng.normal(size=n), rng.random(n) < 0.05, rng.integers(30, size=n)
    for cells, odds in (
        (x, -1 + 4 * x),
        (flag * 1, either(flag, 1.0, -4)),
        (site.astype(str), either(site == 0, 0.4, -5)),
        (site.astype(str), np.linspace(-6, 6, 30)[site]),
        (site, np.linspace(-6, 6, 30)[site]),
    ):
        frame = pd.DataFrame({"click": (rng.logistic(size=n) < odds) * 1, "x": cells})
        assert leaks(encode, frame.assign(other=rng.random(n))) == []


def test_nonclicks_that_stand_for_many_count_as_many(shop, encode):
    frame = shop()
    frame["x"] = (frame.click == 1) & (frame.index % 5 == 0) | (frame.index % 3000 == 1)
    frame["x"] *= 1
    assert leaks(encode, frame)
    assert not leaks(encode, frame, logged_nonclicks=0.01)
    assert not leaks(encode, frame.assign(w=either(frame.click, 1.0, 100.0)))


def test_a_column_that_narrows_down_many_classes_passes(encode):
    classes = np.random.default_rng(0).integers(40, size=4000)
    _, encoding, rows = encode(pd.DataFrame({"click": classes, "x": (classes // 4).astype(str)}))
    schema = replace(encoding.schema, task="multiclass", classes=tuple(map(str, range(40))))
    assert find_leaks(rows, Encoding(schema), {}) == []
