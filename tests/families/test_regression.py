import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.metrics import r2_score

from ctr_dask import InputError, evaluate_predictor, load_predictor, out_of_core_training, run
from ctr_dask.dataset.split import TEST, TRAIN, Splitter
from ctr_dask.features.design import Design
from ctr_dask.settings import SplitSettings

N = 3000
PARTS = Splitter(SplitSettings(), 0).parts(np.arange(N))
COLUMNS = {"label": "spend", "others": "ignore", "numbers": ["price", "stamp", "age", "noise"]}
SIZES = ["s2", "s9", "s10"]


def fit(data, model="linear", out=None, columns=None, **options):
    columns = COLUMNS | {"categories": ["size"]} | (columns or {})
    config = {"columns": columns, "features": {"bits": 17}}
    return run(data, out, config, model=model, progress="none", **options)


def named(result):
    return {c["name"]: c["coefficient"] for c in result.metrics["learned"]["coefficients"]}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    store = rng.integers(150, size=N)
    frame = pd.DataFrame(
        {
            "price": rng.normal(0, 1e-3, N),
            "stamp": 1e9 + rng.normal(size=N),
            "age": np.where(rng.random(N) < 0.2, np.nan, rng.normal(40, 10, N)),
            "noise": rng.normal(size=N),
            "size": rng.choice(SIZES, N),
            "store": [f"store {number}" for number in store],
            "weight": rng.integers(4, size=N),
        }
    )
    spend = 2000 * frame.price + 3 * (frame.stamp - 1e9) + 0.1 * frame.age.fillna(70)
    spend += 4 * (frame["size"] == "s10") + rng.normal(size=N)
    return frame.assign(spend=spend, sales=spend + rng.normal(0, 5, 150)[store])


def by_hand(frame, weights=None):
    ages = frame.age[PARTS == TRAIN].dropna()
    mean = np.average(ages, weights=None if weights is None else weights[ages.index])
    columns = frame[COLUMNS["numbers"]].fillna(mean)
    columns["age is missing"] = frame.age.isna()
    for size in SIZES[1:]:
        columns[f"size={size}"] = frame["size"] == size
    return columns.astype(float)


@pytest.mark.parametrize("weighted", [False, True])
def test_linear_is_least_squares_in_the_logs_units(frame, weighted, tmp_path):
    weights = frame.weight if weighted else None
    result = fit(frame, out=tmp_path, columns={"weight": "weight"} if weighted else {})
    X, train, test = by_hand(frame, weights), PARTS == TRAIN, PARTS == TEST
    mass = frame.weight if weighted else np.ones(N)
    oracle = LinearRegression().fit(X[train], frame.spend[train], mass[train])
    expected = {"(intercept)": oracle.intercept_, **dict(zip(X, oracle.coef_, strict=True))}
    assert named(result) == pytest.approx(expected, rel=1e-5)
    predicted = load_predictor(tmp_path).predict(frame)
    np.testing.assert_allclose(predicted, oracle.predict(X), atol=1e-4)
    r2 = r2_score(frame.spend[test], predicted[test], sample_weight=mass[test])
    assert result.metrics["test"]["r2"] == pytest.approx(r2)


@pytest.mark.parametrize("standardize", [True, False])
def test_lasso_matches_scikit_learn(frame, standardize):
    given = {} if standardize else {"standardize": False}
    result = fit(frame, {"name": "lasso", "alpha": 0.2, **given})
    X = by_hand(frame)[PARTS == TRAIN]
    units = X.std(ddof=0) if standardize else 1
    oracle = Lasso(0.2, tol=1e-10).fit((X - X.mean()) / units, frame.spend[PARTS == TRAIN])
    assert 0 < np.count_nonzero(oracle.coef_) < X.shape[1]
    np.testing.assert_allclose(list(named(result).values())[1:], oracle.coef_ / units, rtol=1e-4)


@pytest.mark.parametrize("ratios", [(60, 20, 20), (60, 0, 40)])
def test_untuned_lasso_finds_a_few_columns_among_many(ratios):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 100))
    table = pd.DataFrame(X * np.geomspace(1e-4, 1e4, 100)).add_prefix("x")
    table["y"] = 500 * (X[:, 0] - X[:, 50] + X[:, 99] + rng.normal(0, 0.5, 200))
    options = {"label": "y", "split": {"ratios": ratios}, "progress": "none"}
    lasso, linear = (run(table, model=model, **options) for model in ("lasso", "linear"))
    assert lasso.metrics["test"]["r2"] > 0.85 > linear.metrics["test"]["r2"]


def test_a_grid_is_ranked_and_the_winner_refitted(frame):
    result = fit(frame, "lasso", train={"grid": {"alpha": [3.0, 0.001, 0.5]}, "refit": True})
    ranked = [row["params"]["alpha"] for row in result.metrics["search"]["candidates"]]
    assert ranked == [0.001, 0.5, 3.0]
    everything = fit(frame, {"name": "lasso", "alpha": 0.001}, split={"ratios": (1, 0, 0)})
    assert result.predictor.scorer.coefficients() == pytest.approx(named(everything))


def test_held_out_values_get_no_dummies_and_count_as_average(frame):
    # So many, that the category would be wide if held-out rows counted.
    changed = frame.assign(size=frame["size"].where(PARTS == TRAIN, "a" + frame.store))
    result = fit(changed)
    assert [name for name in named(result) if "size" in name] == ["size=s9", "size=s10"]
    rows = frame[PARTS == TRAIN]
    seen, unseen = (result.predictor.predict(r).mean() for r in (rows, rows.assign(size="new")))
    assert unseen == pytest.approx(seen, abs=1e-4)


def test_times_give_named_hours_and_weekdays():
    times = pd.Series(pd.date_range("2024-01-01", periods=1000, freq="h"))
    table = pd.DataFrame(
        {"at": times, "y": 1.5 + 2 * times.dt.hour + 7 * (times.dt.day_of_week == 6)}
    )
    found = named(run(table, label="y", model="linear", progress="none"))
    expected = {"(intercept)": 1.5, "at.hour=10": 20, "at.weekday=Sunday": 7}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert len(found) == 1 + 23 + 6


@pytest.mark.parametrize("model", ["linear", "lasso"])
def test_wide_categories_are_learned_and_saved(frame, model, tmp_path):
    wide = {"label": "sales", "categories": ["size", "store"]}
    result = fit(frame, model, tmp_path, wide, train={"numbers_baseline": True})
    assert result.metrics["test"]["r2"] > 0.95
    assert result.metrics["baselines"]["numbers_only"]["r2"] < 0.5
    again = evaluate_predictor(tmp_path, frame[PARTS == TEST], progress="none")
    assert again.rmse == pytest.approx(result.metrics["test"]["rmse"])


@pytest.mark.parametrize("ratios", [(70, 15, 15), (80, 0, 20)])
def test_coefficients_hold_a_wide_category_equal(ratios):
    rng = np.random.default_rng(2)
    store, level = rng.integers(200, size=8000), rng.normal(0, 3, 200)
    x = rng.normal(size=8000) - 0.3 * level[store]  # Alone, its slope would seem to be 1.5.
    y = 10 + 3 * x + level[store] + rng.normal(size=8000)
    table = pd.DataFrame({"store": [f"s{number}" for number in store], "x": x, "y": y})
    result = run(table, label="y", model="linear", split={"ratios": ratios}, progress="none")
    assert named(result) == pytest.approx({"(intercept)": 10 + level.mean(), "x": 3}, abs=0.2)
    assert result.metrics["test"]["rmse"] < 1.15


def test_many_valued_cells_are_learned_by_a_refit_too(frame):
    tagged = frame.assign(tags=frame.store + "|any")
    columns = {"label": "sales", "multi_valued": {"tags": "|"}}
    predictor = fit(tagged, columns=columns, refit=True).predictor
    assert r2_score(frame.sales, predictor.predict(tagged)) > 0.95


def test_a_useless_wide_category_is_left_out_of_the_refit_too(frame):
    predictor = fit(frame, columns={"categories": ["size", "store"]}, refit=True).predictor
    assert predictor.scorer.hashed is None
    assert any("does not use store" in note for note in predictor.results["notes"])


def test_the_hashed_part_ignores_a_column_that_lasso_removed(frame):
    wide = {"label": "sales", "categories": ["size", "store"]}
    result = fit(frame, {"name": "lasso", "alpha": 0.4}, columns=wide)
    assert named(result)["noise"] == 0 and result.predictor.scorer.hashed is not None
    predict = result.predictor.predict
    np.testing.assert_array_equal(predict(frame), predict(frame.assign(noise=3.0)))


def test_block_size_changes_nothing(frame, tmp_path):
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    wide = {"label": "sales", "categories": ["size", "store"], "weight": "weight"}
    whole, cut = (fit(path, "lasso", columns=wide, blocksize=size) for size in (1 << 20, 1 << 15))
    assert whole.metrics["params"] == cut.metrics["params"]
    np.testing.assert_allclose(*(r.predictor.predict(frame) for r in (whole, cut)), atol=1e-4)


def test_what_cannot_work_is_refused(frame, tmp_path):
    with pytest.raises(InputError, match="alpha is -1"):
        fit(frame, {"name": "lasso", "alpha": -1})
    with pytest.raises(InputError, match=r"'noise' holds .* too large"):
        fit(frame.assign(noise=frame.noise * 1e200))
    with pytest.raises(InputError, match=r"strategy=.parallel"):
        fit(frame, columns={"categories": ["store"]}, strategy="parallel")
    design = fit(frame, out=tmp_path).predictor.scorer.design
    with pytest.raises(InputError, match="cannot continue training"):
        out_of_core_training(frame, start=tmp_path, progress="none")
    with pytest.raises(ValueError, match="inconsistent"):
        Design.restore(vars(design) | {"gaps": np.array([99])})


def test_bikeshare_gives_the_published_scores(data):
    metrics = run(data / "uci/day.csv", config="bikeshare", progress="none").metrics
    assert metrics["rows"] == {"train": 584, "validation": 0, "test": 147}
    assert metrics["training"]["r2"] == pytest.approx(0.731836, abs=1e-6)
    assert metrics["test"]["r2"] == pytest.approx(0.696773, abs=1e-6)
