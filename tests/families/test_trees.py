from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ctr_dask import load_predictor, out_of_core_training, run
from ctr_dask.common.archive import read_archive, write_archive
from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.families.trees.out_of_fold import SamplePlan, tree_sample
from ctr_dask.features.rates import PRIOR_CLICKS
from ctr_dask.selection.search import fit
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.family import Candidate
from ctr_dask.workflow.job import open_job
from ctr_dask.workflow.request import Request

QUICK = {"progress": "none", "features.bits": 16, "cluster.dashboard": False, "train.epochs": 1}
MODELS = ["tree", "forest", "boosted"]


def clicks(n_rows=4000, seed=0):
    """A pattern that no linear model can learn, beside a token that tells nothing."""
    rng = np.random.default_rng(seed)
    site, price = rng.integers(0, 2, n_rows), rng.uniform(1, 9, n_rows)
    rate = np.where(site, np.where(price > 5, 0.7, 0.1), np.where(price > 5, 0.1, 0.4))
    return pd.DataFrame(
        {
            "click": (rng.random(n_rows) < rate).astype(int),
            "site": np.array(["news", "games"])[site],
            "user": [f"u{user}" for user in rng.integers(0, n_rows // 2 + 1, n_rows)],
            "price": price,
        }
    )


def train(frame, model, **options):
    columns = {"columns.categories": [name for name in ("site", "user") if name in frame]}
    return run(frame, label="click", model=model, **QUICK | columns | options)


def job_on(frame, **options):
    settings = load_settings(QUICK, {"label": "click", "columns.categories": ["user"], **options})
    return open_job(Request(frame, settings, [Candidate(family_named("boosted"))]))


@pytest.fixture(scope="module")
def boosted(tmp_path_factory):
    out = tmp_path_factory.mktemp("boosted")
    return out, train(clicks(), "boosted", out=out)


@pytest.mark.parametrize("model", MODELS)
def test_trees_learn_an_interaction_and_survive_saving(model, tmp_path):
    result = train(clicks(), model, out=tmp_path)
    assert result.metrics["test"]["log_loss"] < 0.54  # The best is 0.48; additive models, 0.6.
    seen = result.metrics["training"]["rows_seen"]
    assert seen == result.metrics["rows"]["train"]
    assert any(f"all {seen:,} training rows" in note for note in result.metrics["notes"])
    new = clicks(300, seed=1).assign(price=lambda frame: frame.price.where(frame.index > 9))
    expected = result.predictor.predict(new)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(load_predictor(tmp_path).predict(new), expected)


def test_no_row_is_described_by_its_own_label():
    frame = clicks(1500).assign(price=np.arange(1500.0))

    def described(frame):
        with job_on(frame, **{"split.ratios": (1, 0, 0)}) as job:
            table = tree_sample(job.problem, SamplePlan(None, family_named("sgd"), False)).train
        values = np.concatenate(table.values)
        return values[np.argsort(values[:, -2])]

    before = described(frame)
    frame.loc[700, "click"] ^= 1
    after = described(frame)
    np.testing.assert_array_equal(before[700], after[700])
    assert 0.7 < np.mean(before[:, -1] != after[:, -1]) < 0.9  # The other folds did learn it.


def test_rates_match_pandas_and_come_from_all_rows_despite_the_sample():
    frame = clicks(1000).assign(w=np.tile([1.0, 3.0], 500))
    with job_on(frame, **{"split.ratios": (1, 0, 0), "columns.weight": "w"}) as job:
        fitted = fit(job.problem, [Candidate(family_named("tree"), {"sample_rows": 150})])
        rows = job.problem.train.on_sample("sample", lambda rows: rows)
    assert 120 < fitted.training["rows_seen"] <= 150
    assert "of the 1,000 training rows" in fitted.notes[0]
    found = fitted.scorer.inputs.table(rows, np.argsort(rows.positions))
    sums = frame.assign(seen=frame.w / 2, hits=frame.w / 2 * frame.click).groupby("site")
    seen, hits = sums.seen.transform("sum"), sums.hits.transform("sum")
    overall = fitted.scorer.click_rate
    assert overall == pytest.approx(np.average(frame.click, weights=frame.w), abs=1e-3)
    expected = (hits - overall * seen) / (seen + PRIOR_CLICKS / overall)
    np.testing.assert_allclose(found[:, :2], np.c_[expected, seen / 1000], rtol=1e-5)


def test_a_callers_own_folds_stay_held_out():
    with job_on(clicks(1000)) as job:
        inner = job.problem.train.fold(0, 5)[0]
        fitted = fit(replace(job.problem, train=inner), [Candidate(family_named("tree"))])
        assert fitted.training["rows_seen"] == inner.on_sample("sample", len)


def test_workers_and_pieces_change_no_bit(tmp_path):
    path = tmp_path / "log.csv"
    frame = clicks().assign(w=np.random.default_rng(0).uniform(0.1, 3, 4000))
    frame.to_csv(path, index=False)
    options = {"columns.weight": "w", "model.sample_rows": 900, "label": "click", **QUICK}
    one = run(path, model="boosted", **options).predictor
    two = run(path, model="boosted", workers=2, blocksize="32KiB", **options).predictor
    np.testing.assert_array_equal(one.predict(frame), two.predict(frame))


@pytest.mark.parametrize("model", ["forest", "boosted"])
def test_down_sampling_is_undone_without_calibration(model):
    options = {"train.keep_nonclicks": 0.3, "train.calibrate": False}
    metrics = train(clicks(8000), model, **options).metrics
    assert metrics["training"]["rows_seen"] < 0.6 * metrics["rows"]["train"]
    assert metrics["test"]["mean_prediction"] == pytest.approx(0.325, abs=0.03)


def test_weights_decide_between_rows_that_disagree():
    frame = clicks()
    frame["w"] = np.where(frame.click, 4e6, 1e6) * (frame.index % 10 > 0)
    options = {"columns.weight": "w", "train.calibrate": False}
    predicted = train(frame, "boosted", **options).predictor.predict(frame)
    poor = (frame.site == "news") & (frame.price > 5.5)
    assert predicted[poor].mean() == pytest.approx(0.4 / 1.3, abs=0.06)


def test_many_valued_cells_are_learned():
    rng = np.random.default_rng(0)
    tags = [[f"t{tag}" for tag in rng.choice(12, size, False)] for size in rng.integers(0, 5, 3000)]
    rate = np.array([0.8 if "t3" in each else 0.1 for each in tags])
    frame = pd.DataFrame({"click": (rng.random(3000) < rate).astype(int), "tags": tags})
    assert train(frame, "tree").metrics["test"]["log_loss"] < 0.42


@pytest.mark.parametrize("model", ["forest", "boosted"])
@pytest.mark.parametrize("column", ["site", "price"])
def test_one_kind_of_column_is_enough(model, column):
    options = {"train.numbers_baseline": True, "model.n_estimators": 20}
    metrics = train(clicks()[["click", column]], model, **options).metrics
    baseline = metrics["baselines"]["numbers_only"]["roc_auc"]
    assert metrics["test"]["roc_auc"] > 0.53
    assert baseline > 0.53 if column == "price" else baseline == 0.5


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_rows", [2, 12])
def test_a_tiny_log_with_one_click(model, n_rows):
    frame = clicks(n_rows).assign(click=[1] + [0] * (n_rows - 1))
    predicted = train(frame, model, **{"split.ratios": (1, 0, 0)}).predictor.predict(frame)
    assert np.all((predicted > 0) & (predicted < 1))


def test_a_grid_is_ranked_and_the_winner_is_refitted():
    grid = {"train.grid": {"max_depth": [1, 3]}, "train.refit": True}
    result = train(clicks(), "boosted", **grid)
    ranked = result.metrics["search"]["candidates"]
    assert [row["params"] for row in ranked] == [{"max_depth": 3}, {"max_depth": 1}]
    nodes = result.predictor.scorer.nodes
    assert len(nodes.roots) == result.predictor.params["n_estimators"] < 1000
    assert nodes.depths.max() == 3


def test_what_cannot_work_is_refused(boosted):
    with pytest.raises(InputError, match=r"strategy=.parallel"):
        train(clicks(200), "forest", strategy="parallel")
    with pytest.raises(InputError, match="train afresh"):
        out_of_core_training(clicks(200), start=boosted[0])


@pytest.mark.parametrize(
    ("part", "name", "spoil"),
    [
        ("nodes", "left", lambda array: array + np.uint32(1)),
        ("nodes", "column", lambda array: array + np.uint32(99)),
        ("nodes", "roots", lambda array: -1 - array.astype(int)),
        ("nodes", "depths", lambda array: array + np.uint32(10**9)),
        ("nodes", "value", lambda array: array[:-1]),
        ("nodes", "threshold", np.zeros_like),
        ("inputs", "rates", lambda array: array[:0]),
    ],
)
def test_a_damaged_model_is_an_error(boosted, tmp_path, part, name, spoil):
    saved = read_archive(boosted[0] / "model.ctr", "model")
    saved["scorer"][part][name] = spoil(saved["scorer"][part][name])
    write_archive(tmp_path / "model.ctr", "model", saved)
    with pytest.raises(InputError, match="damaged"):
        load_predictor(tmp_path)
