"""Every raw form of an ad log gives the model that its impressions give as plain rows."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

from ctr_dask import (
    InputError,
    compare,
    create_split,
    evaluate_predictor,
    out_of_core_training,
    predict,
    profile,
    run,
)

QUIET = {"progress": "none", "features": {"bits": 12}}
pytestmark = pytest.mark.usefixtures("shared_client")
HOUR, START = 3600, 1_767_225_600


@pytest.fixture(scope="module")
def plain():
    rng, n = np.random.default_rng(0), 3000
    site, price = rng.integers(6, size=n), rng.gamma(3, 1, n).round(2) + 0.001
    columns = {
        "request_id": [f"r{row}" for row in range(n)],
        "ts": START + 60 * np.arange(n),
        "page.site": [f"s{code}" for code in site],
        "ad.price": price,
        "click": (rng.random(n) < 0.04 * (1 + site) + 0.02 * price).astype(int),
    }
    return pd.DataFrame(columns)


def assert_same(model, expected, rows):
    np.testing.assert_allclose(model.predict(rows), expected.predict(rows), rtol=1e-5)
    assert model.predict(rows).std() > 0.01


def assert_ties_with_its_scores(model, log, folder, rows, options):
    found = compare(None, model, log, scores=folder / "p.csv", input={"copies": "allow"}, **options)
    assert found["new"]["rows"] == rows
    assert found["old"]["log_loss"] == pytest.approx(found["new"]["log_loss"])


def as_jsonl(rows, path):
    lines = (
        {"request_id": key, "ts": ts, "page": {"site": site}, "ad": {"price": price}, "click": y}
        for key, ts, site, price, y in rows.itertuples(index=False)
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def as_vw(rows, path):
    lines = (
        f"{2 * y - 1} {key}|page.site {site} |ad price:{price}\n"
        for key, _, site, price, y in rows.itertuples(index=False)
    )
    path.write_text("".join(lines))


@pytest.mark.parametrize(("write", "absent"), [(as_jsonl, []), (as_vw, ["ts"])])
def test_lines_that_name_their_columns(plain, tmp_path, write, absent):
    write(plain, log := tmp_path / "log")
    expected = run(plain.drop(columns=absent), **QUIET)
    found = run(log, blocksize="40kB", **QUIET)
    assert_same(found.predictor, expected.predictor, plain)
    files = create_split(log, tmp_path / "parts", **QUIET)
    test = evaluate_predictor(found.predictor, files.test, **QUIET)
    assert test["log_loss"] == pytest.approx(expected.metrics["test"]["log_loss"], rel=1e-5)
    scored = pd.read_csv(predict(found.predictor, log, tmp_path / "p.csv", **QUIET).path)
    assert scored.iloc[:, 0].tolist() == plain.request_id.tolist()
    np.testing.assert_allclose(scored.probability, found.predictor.predict(log))
    assert profile(log, **QUIET)["click_rate"] == plain.click.mean()


def test_tokens_without_a_namespace_count_as_columns(plain, tmp_path):
    from ctr_dask.logs.frames import conform

    rows = zip(plain.click, plain["page.site"], strict=True)
    lines = (f"{y} | {site} a b c |tags x y z t{site}\n" for y, site in rows)
    (tmp_path / "log.vw").write_text("".join(lines))
    model = run(tmp_path / "log.vw", **QUIET).predictor
    row = {"features": ["s1", "a", "b", "c"], "tags": ["x", "y", "z", "ts1"]}
    encoded = model.encoding.encode(conform([row], model.schema))
    values = model.scorer.featurizer.matrix(encoded, np.arange(1)).data
    assert values[:10].tolist() == [1, 1, 1, 1, 0, 0.5, 0.5, 0.5, 0.5, 0]
    assert model.predict_one(row) == pytest.approx(model.predict([row])[0])


def test_any_frame_is_a_log_and_can_be_scored(plain):
    frame = pl.from_pandas(plain).with_columns(pl.col("page.site").cast(pl.Categorical))
    model = run(frame, **QUIET).predictor
    assert_same(model, run(plain, **QUIET).predictor, plain)
    for rows in frame, frame.to_arrow().to_reader(), dd.from_pandas(plain, 3):
        np.testing.assert_array_equal(model.predict(rows), model.predict(plain))
    with pytest.raises(InputError, match="collect"):
        model.predict(frame.lazy())


@pytest.fixture(scope="module")
def clicks(plain):
    """A click after five minutes, some twice, ten of other impressions, and twenty too late."""
    hits, misses = (plain[plain.click == y][["request_id", "ts"]] for y in (1, 0))
    strays = pd.DataFrame({"request_id": [f"x{n}" for n in range(10)], "ts": START})
    delays = (hits, 300), (hits[::7], 3 * HOUR), (misses[:20], HOUR + 1), (strays, 0)
    rows = pd.concat(each.assign(ts=each.ts + delay) for each, delay in delays)
    return rows[rows.ts <= plain.ts.max()].sort_values("ts").assign(x_position=7)


def test_a_log_of_clicks_gives_the_labels(plain, clicks, tmp_path, cli):
    for name, rows in ("imps", plain.drop(columns="click")), ("clicks", clicks):
        (tmp_path / name).mkdir()
        for day, part in rows.groupby(rows.ts // (24 * HOUR)):
            part.to_csv(tmp_path / name / f"{day}.csv", index=False)
    old = plain[plain.ts + HOUR <= clicks.ts.max()]
    expected = run(old, **QUIET)
    joined = {"clicks": {"data": tmp_path / "clicks", "on": "request_id", "window": "1h"}, **QUIET}
    for _ in range(2):  # The second time, no piece is read for training.
        found = run(tmp_path / "imps", tmp_path / "out", cache=tmp_path / "cache", **joined)
        assert_same(found.predictor, expected.predictor, plain)
        note = f"10 matched no impression and 20 came after the window. {len(plain) - len(old)} imp"
        assert any(note in each for each in found.metrics["notes"])
    assert "x_position" not in repr(found.predictor.schema)

    files = create_split(tmp_path / "imps", tmp_path / "parts", **joined)
    test = evaluate_predictor(found.predictor, files.test, **QUIET)
    assert test["log_loss"] == pytest.approx(expected.metrics["test"]["log_loss"], rel=1e-5)
    options = "--clicks", tmp_path / "clicks", "--on", "request_id", "--set", "clicks.window=1h"
    for command in ["profile"], ["evaluate", tmp_path / "out"]:
        status, out, err = cli(*command, tmp_path / "imps", *options, "--json")
        assert status == 0, err
        assert (json.loads(out)["rows"], json.loads(out)["joined"]["late"]) == (len(old), 20)
    assert predict(found.predictor, tmp_path / "imps", tmp_path / "p.csv", **joined).rows == 3000
    assert_ties_with_its_scores(found.predictor, tmp_path / "imps", tmp_path, len(old), joined)


@pytest.mark.parametrize("form", ["json", "vw", "joined", "shuffled"])
def test_large_logs_are_learned_as_they_are_read(
    plain, clicks, tmp_path, small_is_large, monkeypatch, form
):
    monkeypatch.setattr("ctr_dask.logs.by_line.TAIL_LINES", 50)
    options, log, rows = {"train": {"epochs": 1}, **QUIET}, tmp_path / "log", plain
    if form in ("json", "vw"):
        {"json": as_jsonl, "vw": as_vw}[form](plain, log)
    else:
        noise = np.random.default_rng(0).normal(size=len(plain)) * (
            20 if form == "joined" else 2000
        )
        rows = plain.iloc[np.argsort(np.arange(len(plain)) + noise)]
        rows.drop(columns="click").to_csv(log, index=False)
        options["clicks"] = {"data": clicks, "on": "request_id", "window": "1h"}
    found, stored = run(log, **options), run(log, cache=tmp_path / "cache", **options)
    np.testing.assert_array_equal(found.predictor.predict(plain), stored.predictor.predict(plain))
    assert found.metrics["rows"] == stored.metrics["rows"]
    assert sorted(found.metrics["notes"]) == sorted(stored.metrics["notes"])
    assert ("encode" in found.metrics["timings"]) == (form == "shuffled")
    if form == "joined":
        options["clicks"]["data"] = clicks.assign(request_id=clicks.request_id.str.upper())
        with pytest.raises(InputError, match="match no impression"):
            run(log, **options)


def test_a_bare_list_of_keys_is_a_log_of_clicks(plain, tmp_path):
    plain.request_id[plain.click == 1].to_csv(tmp_path / "keys", index=False, header=False)
    found = profile(plain.drop(columns="click"), clicks=tmp_path / "keys", on="request_id", **QUIET)
    assert found["click_rate"] == plain.click.mean()


def test_frames_are_joined_by_several_keys_without_times(plain):
    rows = plain.assign(request_id=np.arange(len(plain)) // 2, slot=[1, 2] * 1500)
    hits = rows[rows.click == 1][["request_id", "slot"]].astype(float).rename(columns={"slot": "n"})
    imps = dd.from_pandas(rows.drop(columns="click"), 3)
    found = out_of_core_training(imps, clicks=hits, on="request_id,slot=n", **QUIET)
    assert_same(found, out_of_core_training(rows, **QUIET), rows)
    with pytest.raises(InputError, match="not one impression's alone"):
        profile(imps, clicks=hits, on="request_id", **QUIET)


@pytest.mark.parametrize(
    ("change", "window", "cause"),
    [
        (lambda c: c.assign(request_id=c.request_id.str.upper()), None, "match no impression"),
        (lambda c: c[c.ts < START + 24 * HOUR], None, "would all pass for non-clicks"),
        (lambda c: c.assign(clicked=np.arange(len(c)) % 2), None, "counts as a click"),
        (lambda c: c.drop(columns="ts"), "1h", "needs one column of times"),
        (lambda c: c, "7d", "All 3,000 impressions are too recent"),
    ],
)
def test_clicks_that_do_not_fit_stop_the_job(plain, clicks, change, window, cause):
    table = {"data": change(clicks), "on": "request_id", "window": window}
    with pytest.raises(InputError, match=cause):
        profile(plain.drop(columns="click"), clicks=table, **QUIET)


@pytest.fixture(scope="module")
def counts():
    rng, n = np.random.default_rng(1), 200
    site, trials = rng.integers(6, size=n), rng.geometric(1 / 30, n) - 1
    rows = {"site": [f"s{code}" for code in site], "bid": rng.random(n), "Impressions": trials}
    return pd.DataFrame(rows).assign(Clicks=rng.binomial(trials, 0.02 + 0.03 * site))


def impressions(counts):
    rows = counts.loc[counts.index.repeat(counts.Impressions)]
    place, n, k = rows.groupby(level=0).cumcount(), rows.Impressions, rows.Clicks
    clicked = ((place + 1) * k + n // 2) // n > (place * k + n // 2) // n  # Evenly spread.
    assert clicked.sum() == counts.Clicks.sum()
    return rows[["site", "bid"]].assign(Clicks=clicked.astype(int)).reset_index(drop=True)


def test_rows_of_counts_are_their_impressions(counts, tmp_path):
    counts.to_csv(log := tmp_path / "counts.csv", index=False)
    found, expected = run(log, blocksize="2kB", **QUIET), run(impressions(counts), **QUIET)
    assert_same(found.predictor, expected.predictor, counts)
    loss = pytest.approx(expected.metrics["test"]["log_loss"], rel=1e-5)
    assert found.metrics["test"]["log_loss"] == loss
    files = create_split(log, tmp_path / "parts", **QUIET)
    assert evaluate_predictor(found.predictor, files.test, **QUIET)["log_loss"] == loss
    assert predict(found.predictor, log, tmp_path / "p.csv", **QUIET).rows == len(counts)
    single = impressions(counts).rename(columns={"Clicks": "click"})
    assert evaluate_predictor(found.predictor, single, **QUIET)["rows"] == len(single)
    both = compare(expected.predictor, found.predictor, log, input={"copies": "allow"}, **QUIET)
    assert both["new"]["rows"] == counts.Impressions.sum()
    assert_ties_with_its_scores(found.predictor, log, tmp_path, len(single), QUIET)


def test_very_many_impressions_share_weighted_rows(counts, monkeypatch):
    from sklearn.metrics import log_loss

    rows = impressions(counts)
    monkeypatch.setattr("ctr_dask.logs.derived.counts.MOST_ROWS", 1500)
    named = counts.rename(columns={"Impressions": "n", "Clicks": "k"})
    model = run(named, label="k", trials="n", **QUIET).predictor
    found = evaluate_predictor(model, named, **QUIET)
    assert found["rows"] < len(rows) / 2
    assert found["log_loss"] == pytest.approx(log_loss(rows.Clicks, model.predict(rows)))
    assert model.predict(rows).mean() == pytest.approx(rows.Clicks.mean(), rel=0.1)
    described = profile(counts, **QUIET)
    assert (described["rows"], described["click_rate"]) == (len(rows), rows.Clicks.mean())
    site, bid = described["columns"]["site"]["frequent"][0], described["columns"]["bid"]
    own = rows.Clicks[rows.site == site["value"]]
    assert (site["rows"], site["click_rate"]) == (len(own), own.mean())
    assert bid["mean"] == pytest.approx(rows.bid.mean())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda c: c.assign(Clicks=c.Clicks.mask(c.index == 7, 999)),
            "line 9: 999 clicks are more",
        ),
        (lambda c: c.assign(Clicks=c.Clicks.mask(c.index == 7, -1)), "line 9: .*expected a count"),
        (lambda c: c.assign(spent=c.Clicks * (1 + c.bid)), "'spent' follows from the clicks"),
        (lambda c: c.assign(ctr=(c.Clicks / c.Impressions).map("{:.2%}".format)), "'ctr' follows"),
        (lambda c: pd.concat([c, c.iloc[:, 2:].sum().to_frame().T]), "row of totals"),
    ],
)
def test_counts_that_would_mislead_are_refused(counts, tmp_path, change, cause):
    change(counts).to_csv(tmp_path / "counts.csv", index=False)
    with pytest.raises(InputError, match=cause):
        run(tmp_path / "counts.csv", **QUIET)


def test_a_count_of_earlier_impressions_is_a_feature(plain):
    assert "impressions" in profile(plain.assign(impressions=plain.ts % 7 + 1), **QUIET)["columns"]
