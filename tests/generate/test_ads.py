import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from ctr_dask import generate_ad_log, read_log


def test_clicks_follow_the_true_probabilities_and_campaigns_come_and_go(tmp_path):
    log = generate_ad_log(tmp_path, 30_000, seed=3, days=4)
    days = [pd.read_csv(path, parse_dates=["time"]) for path in log.days]
    rows, truth = pd.concat(days), pd.concat(map(pd.read_csv, log.truths)).probability.to_numpy()
    assert rows.time.is_monotonic_increasing and rows.time.dt.date.nunique() == 4
    assert truth[:30_000].mean() == pytest.approx(0.005, rel=0.05)
    assert log.log_loss == pytest.approx(log_loss(rows.click, truth))
    for half in truth > np.median(truth), truth <= np.median(truth):
        assert abs(rows.click[half].sum() - truth[half].sum()) < 4 * truth[half].sum() ** 0.5
    first, last = (set(days[at].campaign) for at in (0, -1))
    assert first - last and last - first and first & last
    assert list(read_log(tmp_path).columns) == list(rows.columns)


def test_a_day_is_the_same_whichever_others_are_written(tmp_path):
    week = generate_ad_log(tmp_path / "all", 500, days=3)
    (alone,) = generate_ad_log(tmp_path / "one", 500, days=1, day=1).days
    assert (alone.name, alone.read_bytes()) == (week.days[1].name, week.days[1].read_bytes())
