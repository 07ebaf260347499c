import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import log_loss, roc_auc_score

from ctr_dask.metrics import groups
from ctr_dask.metrics.groups import OTHER_VALUES, GroupSummary


@pytest.mark.parametrize(("rows", "tolerance"), [(2000, 1e-12), (200_000, 2e-5)])
def test_agrees_with_scikit_learn(summarise, clicks, weights, as_json, rows, tolerance):
    y, p = clicks(rows)
    names = {0: "a", 7: "b", 2**64 - 5: "c"}
    keys = np.random.default_rng(0).choice(np.array([*names], np.uint64), rows, p=[0.1, 0.6, 0.3])
    w = weights(rows)
    result = as_json(summarise(GroupSummary, keys, y, p, w, parts=3).result(names))

    assert [group["value"] for group in result] == ["b", "c", "a"]
    for key, name in names.items():
        own = keys == key
        own_w = None if w is None else w[own]
        assert next(group for group in result if group["value"] == name) == {
            "value": name,
            "rows": own.sum(),
            "weight": approx(own.sum() if w is None else own_w.sum()),
            "click_rate": approx(np.average(y[own], weights=own_w)),
            "mean_prediction": approx(np.average(p[own], weights=own_w)),
            "log_loss": approx(log_loss(y[own], p[own], sample_weight=own_w)),
            "roc_auc": approx(roc_auc_score(y[own], p[own], sample_weight=own_w), abs=tolerance),
            "complete": True,
        }


def test_unlisted_values_are_one_entry():
    summary = GroupSummary.of([1, 1, -2, 3], [0, 1, 1, 1], [0.5] * 4)
    listed = summary.result({1: "a", -2: "b"})
    assert [(g["value"], g["rows"]) for g in listed] == [("a", 2), ("b", 1), (OTHER_VALUES, 1)]
    assert [g["rows"] for g in summary.result({1: "a", -2: "b"}, limit=1)] == [2, 2]
    assert GroupSummary.of([], [], []).result({}) == []


def test_many_values_stay_bounded_and_say_what_is_incomplete(summarise, clicks, monkeypatch):
    monkeypatch.setattr(groups, "MOST_VALUES", 50)
    y, p = clicks(30_000)
    keys = np.random.default_rng(0).zipf(1.2, len(y))
    summary = summarise(GroupSummary, keys, y, p, parts=20)
    *listed, rest = summary.result({key: str(key) for key in keys.tolist()})

    assert len(listed) == 50
    assert sum(group["rows"] for group in listed) + rest["rows"] == len(y)
    assert listed[0]["complete"] and not all(group["complete"] for group in listed)
    for group in listed:
        own = keys == int(group["value"])
        if group["complete"]:
            assert group["rows"] == own.sum()
            assert group["roc_auc"] == approx(roc_auc_score(y[own], p[own]))
