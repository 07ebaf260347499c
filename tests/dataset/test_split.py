import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

from ctr_dask.dataset.blocks import mixed_blocks
from ctr_dask.dataset.split import Splitter
from ctr_dask.settings import SplitSettings

POSITIONS = np.arange(200_000)


@pytest.mark.parametrize("ratios", [(70, 15, 15), (0.5, 0.1, 0.4), (9, 0, 1)])
def test_shares_follow_the_ratios(ratios):
    counts = np.bincount(Splitter(SplitSettings(ratios=ratios), 0).parts(POSITIONS), minlength=3)
    expected = np.array(ratios) / sum(ratios) * len(POSITIONS)
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.001


def test_seeds_and_neighbours_are_independent():
    first, second = (Splitter(SplitSettings(), seed).parts(POSITIONS) for seed in (0, 1))
    for a, b in (first, second), (first[1:], first[:-1]), (first[1:], second[:-1]):
        assert chi2_contingency(np.bincount(3 * a + b).reshape(3, 3)).pvalue > 0.001


def test_a_key_stays_on_one_side():
    keys = (POSITIONS % 1000).astype(np.uint32)
    parts = Splitter(SplitSettings(keys=("user",)), 0).parts(POSITIONS, keys).reshape(-1, 1000)
    assert (parts == parts[0]).all() and set(parts[0]) == {0, 1, 2}


def test_by_time_holds_out_the_last_rows():
    parts = Splitter(SplitSettings(by="time"), 0, total=20).parts(np.arange(20))
    assert parts.tolist() == [0] * 14 + [1] * 3 + [2] * 3


def test_cut_offs():
    settings = SplitSettings(column="day", validation_after=2, test_after=3)
    days = np.array([4, 1, 2, 3, np.nan])
    assert Splitter(settings, 0).parts(np.arange(5), moments=days).tolist() == [2, 0, 0, 1, 0]


@pytest.mark.parametrize(("rows", "blocks"), [(5, 1), (1000, 8), (100_003, 37)])
def test_mixed_blocks_hold_each_row_once(rows, blocks):
    ranges = mixed_blocks(rows, blocks, seed=3, epoch=1).reshape(-1, 2)
    assert sorted(np.concatenate([np.arange(*r) for r in ranges])) == list(range(rows))
