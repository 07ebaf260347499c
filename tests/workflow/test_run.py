import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB

from ctr_dask import (
    InputError,
    evaluate_predictor,
    generate_log,
    load_predictor,
    out_of_core_training,
    read_log,
    run,
)
from ctr_dask.dataset.split import TEST, TRAIN, VALIDATION, Splitter
from ctr_dask.settings import SplitSettings

QUIET = {"progress": "none"}


@pytest.fixture(scope="module")
def frame(log):
    return read_log(log).compute().reset_index(drop=True)


@pytest.fixture(scope="module")
def parts(frame):
    return Splitter(SplitSettings(), 0).parts(np.arange(len(frame)))


@pytest.fixture(scope="module")
def result(log, tmp_path_factory):
    return run(log, tmp_path_factory.mktemp("out"), **QUIET)


def shop(rows=6000, seed=0):
    """A small log with named columns, and the true probabilities of its clicks."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": rng.choice(["news", "games", "mail"], rows),
            "device": rng.choice(["phone", "desk"], rows),
            "user": [f"u{n}" for n in rng.integers(0, 300, rows)],
            "latitude": rng.uniform(40.1, 40.9, rows),
        }
    )
    odds = np.exp(-1.5 + 1.5 * (frame.site == "games") + 2 * (frame.latitude - 40.5))
    truth = (odds / (1 + odds)).to_numpy()
    return frame.assign(click=(rng.random(rows) < truth).astype(int)), truth


def test_metrics_are_scikit_learns_on_the_test_rows(result, frame, parts):
    saved = json.loads((result.report.parent / "metrics.json").read_text())
    assert list(saved["rows"].values()) == np.bincount(parts).tolist()
    rows = frame[parts == TEST]
    y, p = rows.label.to_numpy(), load_predictor(result.report.parent).predict(rows)
    test = saved["test"]
    assert test["log_loss"] == pytest.approx(sk.log_loss(y, p), abs=1e-9)
    assert test["roc_auc"] == pytest.approx(sk.roc_auc_score(y, p), abs=1e-9)
    assert list(test["confusion"].values()) == sk.confusion_matrix(y, p >= 0.5).ravel().tolist()
    constant = np.full(len(y), frame.label[parts == TRAIN].mean())
    assert saved["baselines"]["click_rate"]["log_loss"] == pytest.approx(sk.log_loss(y, constant))
    assert test["log_loss"] < sk.log_loss(y, constant) - 0.02


def test_evaluate_agrees_with_run(result, frame, parts):
    evaluation = evaluate_predictor(result.predictor, frame[parts == TEST], (0.5, 0.2), **QUIET)
    assert evaluation.log_loss == pytest.approx(result.metrics["test"]["log_loss"], abs=1e-12)
    assert evaluation.thresholds == result.metrics["test"]["thresholds"]
    assert evaluation.drift == []
    assert evaluation.table().loc["model", 0.2].tp == evaluation.thresholds[1]["confusion"]["tp"]


def test_the_model_is_the_same_bit_for_bit(result, log, tmp_path):
    run(log, tmp_path, workers=2, blocksize="300kB", **QUIET)
    assert (tmp_path / "model.ctr").read_bytes() == (
        result.report.parent / "model.ctr"
    ).read_bytes()


@pytest.mark.parametrize("form", ["parquet", "gzip", "pandas", "dask"])
def test_every_form_gives_the_same_model(result, frame, tmp_path, form):
    data = {"pandas": frame, "dask": dd.from_pandas(frame, 3)}.get(form)
    if form == "parquet":
        frame.to_parquet(data := tmp_path / "log.parquet", row_group_size=3000)
    if form == "gzip":
        frame.to_csv(data := tmp_path / "log.csv.gz", index=False)
    other = run(data, blocksize="1MiB", **QUIET)
    assert other.metrics["rows"] == result.metrics["rows"]
    np.testing.assert_array_equal(other.predictor.predict(frame), result.predictor.predict(frame))


def test_no_choice_looks_at_test_rows(result, frame, parts):
    changed = frame.copy()
    changed.loc[parts == TEST, ["label", "I1", "C1"]] = [1, 1e6, "other"]
    predictions = run(changed, **QUIET).predictor.predict(frame)
    np.testing.assert_array_equal(predictions, result.predictor.predict(frame))


@pytest.mark.parametrize("column", ["label", "C9"])
def test_a_sorted_log_trains_like_a_shuffled_one(frame, column):
    train, held_out = frame[:15_000], frame[15_000:]
    losses = [
        out_of_core_training(rows, held_out, **QUIET).results["validation"]["log_loss"]
        for rows in (train, train.sort_values(column))
    ]
    assert losses[1] == pytest.approx(losses[0], abs=0.002)


def test_fifty_distinct_rows_split_soundly(frame):
    repeated = pd.concat([frame[:50]] * 200)
    with pytest.raises(InputError, match="copies of training rows"):
        run(repeated, **QUIET)
    metrics = run(repeated, input={"copies": "allow"}, **QUIET).metrics
    assert metrics["rows"]["test"] == pytest.approx(1500, abs=120)
    assert metrics["test"]["click_rate"] == pytest.approx(frame.label[:50].mean(), abs=0.04)


def test_the_validation_rows_choose_and_stop(frame, parts):
    train = {"grid": {"eta0": [1e-4, 0.3]}, "epochs": 30}
    results = out_of_core_training(
        frame[parts == TRAIN], frame[parts == VALIDATION], {"train": train}, **QUIET
    ).results
    assert results["params"] == {"eta0": 0.3}
    losses = [epoch["log_loss"] for epoch in results["epochs"]]
    assert len(losses) < 10 and results["training"]["epochs"] == np.argmin(losses) + 1
    assert results["validation"]["log_loss"] == pytest.approx(min(losses), abs=1e-4)


def test_refit_learns_the_held_out_rows_after_scoring_them(result, log, frame, parts):
    refitted = run(log, refit=True, **QUIET)
    assert refitted.metrics["test"] == result.metrics["test"]
    rows = frame[parts == TEST]
    loss = sk.log_loss(rows.label, refitted.predictor.predict(rows))
    assert loss < result.metrics["test"]["log_loss"] - 0.01
    assert refitted.predictor.predict(frame).mean() == pytest.approx(frame.label.mean(), rel=0.05)


def test_down_sampling_is_corrected(tmp_path):
    log = generate_log(tmp_path / "rare.tsv", 100_000, click_rate=0.03)
    frame = read_log(log.path).compute()
    thinned = run(log.path, train={"keep_nonclicks": 0.1, "epochs": 1}, **QUIET)
    assert thinned.metrics["training"]["rows_seen"] < 10_000
    lucky = np.random.default_rng(0).random(len(frame)) < 0.1
    logged = run(frame[lucky | (frame.label == 1)], train={"logged_nonclicks": 0.1}, **QUIET)
    for each in thinned, logged:
        assert each.predictor.predict(frame).mean() == pytest.approx(log.click_rate, rel=0.12)
        assert each.metrics["test"]["click_rate"] == pytest.approx(log.click_rate, rel=0.15)


def test_row_weights_count_in_training_and_in_metrics():
    frame, _ = shop()
    frame["w"] = np.where(frame.click == 1, 3000.0, 1000.0)
    trained = run(frame, columns={"weight": "w"}, **QUIET)
    rows = frame[Splitter(SplitSettings(), 0).parts(np.arange(len(frame))) == TEST]
    p = trained.predictor.predict(rows)
    expected = sk.log_loss(rows.click, p, sample_weight=rows.w)
    assert trained.metrics["test"]["log_loss"] == pytest.approx(expected, abs=1e-9)
    rate = np.average(frame.click, weights=frame.w)
    assert np.average(p, weights=rows.w) == pytest.approx(rate, abs=0.04)


def test_it_finds_the_planted_effects_and_names_them():
    frame, truth = shop()
    trained = run(frame, **QUIET)
    assert np.abs(trained.predictor.predict(frame) - truth).mean() < 0.05
    learned = trained.metrics["learned"]
    assert [column["name"] for column in learned["columns"][:2]] == ["site", "latitude"]
    best = learned["values"][0]
    assert (best["column"], best["value"]) == ("site", "games")
    assert best["effect"] == pytest.approx(1.0, abs=0.25)  # 1.5, less the mean over the sites.


def test_crosses_and_many_valued_cells_carry_signal():
    frame, _ = shop()
    rng = np.random.default_rng(1)
    frame["tags"] = [list(rng.choice(list("abcdef"), n, False)) for n in rng.integers(0, 4, 6000)]
    either = (frame.site == "news") ^ (frame.device == "phone")
    frame["click"] = rng.random(6000) < 0.1 + 0.4 * either + 0.4 * frame.tags.map(
        lambda t: "a" in t
    )

    def loss(data, **options):
        return run(data, blocksize="40kB", **options, **QUIET).metrics["test"]["log_loss"]

    both = loss(frame, features={"crosses": ["site:device"]})
    assert both < loss(frame, features={"crosses": []}) - 0.03
    assert both < loss(frame.drop(columns="tags"), features={"crosses": ["site:device"]}) - 0.03


def test_splits_by_key_and_by_time():
    frame, _ = shop()
    frame["shown"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(6000), "min")
    by_user = run(frame, split={"keys": ["user"]}, evaluate={"by": "user"}, **QUIET).metrics
    sizes = frame.user.value_counts()
    assert all(group["rows"] == sizes[group["value"]] for group in by_user["by"]["groups"])
    assert "split by time" in by_user["notes"][0]
    by_time = run(frame, split={"column": "shown", "test_after": "2026-01-04"}, **QUIET).metrics
    assert by_time["rows"]["test"] == (frame.shown > "2026-01-04").sum() and not by_time["notes"]
    model, dotted = run(frame, **QUIET).predictor, frame.shown.dt.strftime("%d.%m.%Y %H:%M")
    told = {"columns": {"time_format": "%d.%m.%Y %H:%M"}, **QUIET}
    loss = evaluate_predictor(model, frame.assign(shown=dotted), **told).log_loss
    assert loss == evaluate_predictor(model, frame, **QUIET).log_loss
    with pytest.raises(InputError, match="no test rows"):
        run(frame, split={"column": "shown", "test_after": "2027-01-01"}, **QUIET)


@pytest.mark.parametrize("kind", ["copy", "amount", "id", "time"])
def test_a_column_that_gives_the_label_away_stops_the_run(kind):
    frame, _ = shop(2000)
    unique = np.random.default_rng(2).random(2000)
    frame["after"] = {
        "copy": frame.click.map({0: "left", 1: "stayed"}),
        "amount": frame.click * (1 + unique),
        "id": pd.Series([f"order{n}" for n in range(2000)]).where(frame.click == 1),
        "time": pd.Series(pd.to_datetime(1.7e9 + 1e6 * unique, unit="s")).where(frame.click == 1),
    }[kind]
    with pytest.raises(InputError, match=r"from 'after'\..*columns.ignore=after"):
        run(frame, **QUIET)
    assert run(frame, columns={"keep": ["after"]}, **QUIET).metrics["test"]["roc_auc"] > 0.99


def test_a_column_of_numbers_that_later_holds_codes(tmp_path):
    frame = shop(8000)[0].assign(zone=np.arange(8000) * 7 % 90).astype({"zone": str})
    frame.loc[7000, "zone"] = "oops"
    frame.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match="line 7002: column 'zone' holds 'oops'"):
        run(tmp_path / "log.csv", **QUIET)
    frame.loc[7000:7002, "zone"] = ["A1", "B2", "C3"]
    frame.to_csv(tmp_path / "log.csv", index=False)
    guessed = run(tmp_path / "log.csv", **QUIET).metrics
    assert "zone starts with whole numbers" in guessed["notes"][0]
    told = run(tmp_path / "log.csv", columns={"categories": ["zone"]}, **QUIET).metrics
    assert guessed["test"] == told["test"]


def test_a_column_that_is_the_amount_in_other_units_stops_the_run():
    frame = shop(500)[0].assign(cents=lambda rows: 100 * rows.latitude)
    with pytest.raises(InputError, match="from 'cents'"):
        run(frame, model="linear", label="latitude", **QUIET)


def test_the_most_profitable_threshold_is_stored_with_the_model():
    frame, _ = shop(20_000)
    prices = {"value_per_click": 1.0, "cost_per_impression": 0.3}
    trained = run(frame, evaluate=prices, **QUIET)
    assert trained.predictor.threshold == pytest.approx(0.3, abs=0.08)
    spend = evaluate_predictor(trained.predictor, frame, evaluate=prices, **QUIET).spend
    bids = trained.predictor.predict(frame) >= trained.predictor.threshold
    assert spend["chosen"]["profit"] == pytest.approx(frame.click[bids].sum() - 0.3 * bids.sum())
    assert spend["nothing"]["roi"] is None
    assert evaluate_predictor(trained.predictor, frame, **QUIET).spend == spend
    cheaper = prices | {"cost_per_impression": 0.1}
    assert evaluate_predictor(trained.predictor, frame, evaluate=cheaper).spend["threshold"] == 0.1


def test_numbers_close_together_far_from_zero_keep_their_information():
    frame, truth = shop()
    frame["latitude"] += 1e9
    frame.loc[5, "latitude"] = np.nan
    predictor = run(frame, **QUIET).predictor
    predictions = predictor.predict(frame)
    assert np.abs(predictions - truth).mean() < 0.05
    assert predictor.predict_one(frame.iloc[0].to_dict()) == pytest.approx(
        predictions[0], abs=1e-12
    )


def test_evaluate_names_the_columns_that_drifted():
    frame, _ = shop()
    later = frame.assign(site=frame.site.replace("mail", "video"))
    later.loc[::2, "latitude"] = np.nan
    found = evaluate_predictor(
        run(frame, **QUIET).predictor, later, evaluate={"by": "site"}, **QUIET
    )
    assert {(d["column"], d["kind"]) for d in found.drift} == {
        ("site", "unseen"),
        ("latitude", "missing"),
    }
    sizes = {group["value"]: group["rows"] for group in found.by["groups"]}
    assert sizes == later.site.value_counts().to_dict()


def test_any_classifier_with_partial_fit(tmp_path):
    frame, _ = shop()
    linear = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.01)
    assert run(frame, tmp_path, model=linear, **QUIET).metrics["test"]["roc_auc"] > 0.65
    assert run(frame, model=MultinomialNB(), **QUIET).metrics["test"]["roc_auc"] > 0.65
    with pytest.raises(InputError, match="no partial_fit"):
        run(frame, model=LogisticRegression(), **QUIET)


def test_divergence_is_an_error():
    with pytest.raises(InputError, match="diverged"):
        run(shop()[0], model={"eta0": 1e38}, **QUIET)


def test_several_classes(tmp_path):
    log = generate_log(tmp_path / "three.tsv", 20_000, classes=3).path
    trained = run(log, tmp_path, model="multinomial", **QUIET)
    evaluation = evaluate_predictor(tmp_path, log, **QUIET)
    assert np.sum(evaluation.confusion) == 20_000
    baseline = trained.metrics["baselines"]["class_shares"]["log_loss"]
    assert evaluation.log_loss < trained.metrics["test"]["log_loss"] < baseline - 0.02
