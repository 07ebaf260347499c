"""Rows that were learned are known again, and rows that are only alike by nature are not."""

import numpy as np
import pytest

from ctr_dask.checks.copies import ContentSample
from ctr_dask.checks.learned import LearnedLog, LearnedLogs
from ctr_dask.features.rows import Rows

RECORD = np.dtype([("tokens", "u4", (1,)), ("numbers", "f4", (0,)), ("label", "i4")])


def day(seed, kinds, rate, n=60_000):
    """Rows of so many `kinds`. With a `rate` of None, a row's kind decides its label."""
    rng, records = np.random.default_rng(seed), np.zeros(n, RECORD)
    kind = (kinds * rng.random(n) ** 2).astype(np.int64)
    records["tokens"][:, 0] = kind * 2654435761 % 2**32
    records["label"] = kind % 5 == 0 if rate is None else rng.random(n) < rate * (kind % 3)
    return Rows(records, np.arange(n))


def sampled(rows):
    return ContentSample.of(rows, len(rows))


def knowing(rows, share=1.0):
    sample, n = sampled(rows), int(share * len(rows))
    learned = sample.rows.take(np.flatnonzero(sample.rows.positions < n))
    known = LearnedLogs().adding(LearnedLog.of(sample, len(rows), learned, n))
    return LearnedLogs.restore(known.saved())


@pytest.mark.parametrize("kinds", [20, 3000, 100_000, 10**6, 10**9])
@pytest.mark.parametrize("rate", [0.005, 0.3, None])
def test_the_same_rows_are_known_in_any_order_and_other_days_are_not(kinds, rate):
    rows = day(0, kinds, rate)
    known, shuffled = knowing(rows), rows.take(np.random.default_rng(0).permutation(len(rows)))
    assert known.overlap(sampled(shuffled)).whole
    for seed, n in (1, 60_000), (2, 2000), (3, 200_000):
        assert known.overlap(sampled(day(seed, kinds, rate, n))).share == 0


@pytest.mark.parametrize("rate", [0.005, 0.3])
def test_parts_of_logs_are_known_but_not_rows_that_were_held_out(rate):
    rows = day(0, 10**9, rate)
    known = knowing(rows, share=0.7)
    assert known.overlap(sampled(rows.take(np.arange(5000)))).share > 0.95
    assert known.overlap(sampled(rows.take(np.arange(42_000, 60_000)))).share == 0
    mixed = known.overlap(sampled(Rows.join([rows, day(1, 10**9, rate)])))
    assert mixed.share == pytest.approx(0.35, abs=0.07) and not mixed.whole


def test_old_logs_take_less_room_and_are_still_known():
    first = day(0, 10**9, 0.3)
    known = knowing(first)
    (later,) = knowing(day(1, 10**9, 0.3)).logs
    for _ in range(100):
        known = known.adding(later)
    assert known.saved()["contents"].nbytes < 700_000
    assert known.overlap(sampled(first.take(np.arange(10_000)))).whole
