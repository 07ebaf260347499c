import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score

from ctr_dask import InputError, cross_validate, load_settings, run, tune
from ctr_dask.dataset.split import FOLDING, TEST, VALIDATION, Splitter
from ctr_dask.selection.folds import spread

QUICK = {"progress": "none", "features": {"bits": 14}, "cluster": {"dashboard": False}}
ROWS, FOLDS = 4000, 3


@pytest.fixture(scope="module")
def places():
    """The part and the fold of each row."""
    splitter, positions = Splitter(load_settings().split, 0), np.arange(ROWS)
    return splitter.parts(positions), (splitter.hashes(positions, None, FOLDING) % FOLDS).astype(
        int
    )


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=ROWS), rng.integers(5, size=ROWS)
    clicked = rng.logistic(size=ROWS) < x + site / 2 - 2
    return pd.DataFrame({"click": clicked.astype(int), "x": x, "site": [f"s{n}" for n in site]})


def test_folds_agree_with_scikit_learn(frame, places):
    frame = frame[["x"]].assign(price=frame.x + frame.click)
    split = {"ratios": [85, 0, 15]}
    found = cross_validate(frame, model="linear", label="price", folds=FOLDS, split=split, **QUICK)
    parts, folds = places
    kept, cv = frame[parts != TEST], PredefinedSplit(folds[parts != TEST])
    expected = cross_val_score(LinearRegression(), kept[["x"]], kept.price, cv=cv)
    assert found["r2"]["folds"] == pytest.approx(expected, abs=1e-5)
    assert found.table().loc["r2", "std"] == pytest.approx(expected.std(ddof=1), abs=1e-5)


def test_test_rows_change_nothing(frame, places):
    options = {"label": "click", "folds": FOLDS, **QUICK}
    before = cross_validate(frame, **options)
    assert {"log_loss", "roc_auc", "precision_weighted", "recall_weighted"} <= before.keys()
    assert before["roc_auc"]["mean"] > 0.7
    frame.loc[places[0] == TEST, ["click", "x"]] = 1, 50.0
    assert cross_validate(frame, **options) == before


def test_a_folds_labels_neither_train_nor_calibrate_its_model(frame, places):
    options = {"label": "click", "folds": FOLDS, **QUICK}
    before = cross_validate(frame, **options)
    flipped = places[1] == 0
    assert (places[0][flipped] == VALIDATION).any()
    frame.loc[flipped, "click"] = 1 - frame.click
    after = cross_validate(frame, **options)
    # The very same predictions, right wherever they were wrong.
    assert after["accuracy"]["folds"][0] == pytest.approx(1 - before["accuracy"]["folds"][0])
    rate = frame.click[flipped & (places[0] != TEST)].mean()
    predicted = before["calibration_ratio"]["folds"][0] * (1 - rate)
    assert after["calibration_ratio"]["folds"][0] * rate == pytest.approx(predicted, rel=1e-4)


def test_a_search_over_folds_ranks_by_the_mean(frame, tmp_path):
    options = {"label": "click", "folds": 2, **QUICK}
    found = tune(frame, tmp_path, space={"sgd": {"C": [0.001, 10.0]}}, **options)
    first, second = found.metrics["search"]["candidates"]
    assert first["log_loss"] == first["spread"]["log_loss"]["mean"] < second["log_loss"]
    assert first["spread"] == cross_validate(frame, model=first["params"], **options)
    again = run(frame, config=tmp_path / "best.toml", progress="none")
    assert again.metrics["test"] == found.metrics["test"]


def test_a_metric_that_one_fold_lacks_has_no_mean():
    assert spread([{"roc_auc": 0.7}, {"roc_auc": None}])["roc_auc"]["mean"] is None


def test_an_empty_fold_is_refused(frame):
    with pytest.raises(InputError, match="no rows to score"):
        cross_validate(frame, label="click", folds=20, split={"keys": ["site"]}, **QUICK)
