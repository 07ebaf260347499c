"""The pilot's roles, against those that a careful user would set by hand."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

from ctr_dask import InputError, out_of_core_training, read_log, run
from ctr_dask.features.roles.evidence import Integers, Labels
from ctr_dask.features.roles.patterns import find_sentinels

QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 16, "train.epochs": 1}
BY_HAND = {
    "numbers": ["zip", "height", "score", "bid", "rank"],
    "categories": ["slot", "rank", "visitor_name", "shop", "city"],
    "ids": ["trace"],
    "urls": ["page"],
    "multi_valued": {"topics": ";"},
    "missing": {"score": [-999]},
}


def clicks(rng, odds):
    return (rng.random(len(odds)) < 1 / (1 + np.exp(-odds))).astype(int)


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 12_000
    slot, rank, shop, host = (rng.integers(0, size, n) for size in (60, 40, 20, 15))
    zipped, height, score, bid = (
        rng.integers(1, 5000, n),
        rng.integers(140, 200, n),
        *rng.normal(size=(2, n)),
    )
    topics, late = rng.integers(0, 30, (n, 3)), np.arange(n) >= 5200
    odds = sum(rng.normal(0, 0.7, 60)[values] for values in (slot, rank, shop, host, *topics.T))
    odds += np.log(zipped) - 7.5 + (height - 170) / 40 + score / 2 + bid / 2
    rank = rank + 40 * rng.integers(0, 2, n) * (rng.random(n) < 0.1) * rng.integers(1, 9999, n)
    odds += 2 * (rank > 40)
    return pd.DataFrame(
        {
            "clk": clicks(rng, odds),
            "slot": 500 + slot,
            "zip": zipped,
            "rank": rank,
            "height": height,
            "score": np.where(rng.random(n) < 0.1, -999, (0.5 + score / 20).round(4)),
            "bid": np.where(late, np.exp(bid).round(3), np.nan),
            "shop": [f"s{s}" if late[i] else f"new{i}" for i, s in enumerate(shop)],
            "trace": [f"t{i * 7919 % 100_003}" for i in range(n)],
            "page": [f"https://H{h}.example.org/p/{i}?a=b" for i, h in enumerate(host)],
            "topics": [
                ";".join(f"t{t}" for t in row[: 1 + 2 * late[i]]) for i, row in enumerate(topics)
            ],
            "visitor_name": [f"Ann{a} Lee{b}" for a, b in rng.integers(0, 60, (n, 2))],
            "city": rng.choice(["New York", "York", "New Delhi", "Paris, Texas", "Paris"], n),
            "ts": 900_000_000 + 60 * np.arange(n),
        }
    )


@pytest.fixture(scope="module")
def piloted(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("piloted")
    frame.to_csv(folder / "log.csv", index=False)
    return folder, run(folder / "log.csv", folder / "out", **QUIET).predictor


def test_the_roles_are_those_set_by_hand(frame, piloted):
    folder, model = piloted
    by_hand = run(folder / "log.csv", columns=BY_HAND, **QUIET).predictor
    assert model.schema == by_hand.schema
    assert (model.schema.label, model.schema.named("time")) == ("clk", ["ts"])
    np.testing.assert_array_equal(model.predict(frame), by_hand.predict(frame))
    assert not [c for c in by_hand.results["pilot"] if c["setting"].startswith("columns.")]


def test_the_choices_are_explained_and_repeat_without_guessing(frame, piloted):
    folder, model = piloted
    choices = json.loads((folder / "out/metrics.json").read_text())["pilot"]
    (slot,) = (choice for choice in choices if choice["value"] == ["slot"])
    assert slot["setting"] == "columns.categories"
    assert slot["reason"] in (folder / "out/report.html").read_text()
    written = tomllib.loads((folder / "out/settings.toml").read_text())["columns"]
    assert {key: sorted(written[key]) for key in BY_HAND} == {
        k: sorted(v) for k, v in BY_HAND.items()
    }
    again = run(folder / "log.csv", config=folder / "out/settings.toml", progress="none").predictor
    assert not again.results["pilot"]
    np.testing.assert_array_equal(again.predict(frame), model.predict(frame))
    later = out_of_core_training(frame[-3000:], start=folder / "out", progress="none")
    assert later.schema == model.schema


@pytest.mark.parametrize("form", ["gzip", "parquet", "frame"])
def test_every_form_of_a_log_gives_the_same_model(frame, piloted, tmp_path, form):
    data = {"gzip": tmp_path / "log.csv.gz", "parquet": tmp_path / "log.parquet"}.get(form)
    if data:
        (frame.to_csv if form == "gzip" else frame.to_parquet)(data, index=False)
    model = run(data or frame, blocksize="200kB", **QUIET).predictor
    assert model.schema == piloted[1].schema
    np.testing.assert_array_equal(model.predict(frame), piloted[1].predict(frame))


def test_held_out_labels_decide_nothing(frame):
    # Only in the last rows, which are held out, does `slot` tell anything.
    rng, data = (
        np.random.default_rng(1),
        frame[["height"]].assign(slot=frame.slot, step=range(12_000)),
    )
    data["label"] = np.where(data.step >= 8000, data.slot % 2, rng.integers(0, 2, len(data)))
    split = {"by": "time", "column": "step", "validation_after": 7999.0, "test_after": 9999.0}
    assert run(data, split=split, **QUIET).predictor.schema["slot"].role == "number"
    assert run(data, **QUIET).predictor.schema["slot"].role == "category"


def test_settings_types_and_the_course_recipe_come_first(frame):
    data = frame[["clk", "slot", "height", "zip", "score"]]
    typed = data.assign(height=data.height.astype("category"), zip=data.zip.astype(str))
    schema = run(typed, columns={"numbers": ["slot", "score"]}, **QUIET).predictor.schema
    assert (schema.named("number"), schema.named("category")) == (
        ["slot", "score"],
        ["height", "zip"],
    )
    assert not schema["slot"].coded and not schema["score"].missing
    course = run(data, **QUIET, **{"features.recipe": "course"}).predictor
    assert course.schema.named("number") == ["slot", "height", "score"]


def test_a_word_that_the_sample_misses(frame):
    data = frame[["clk", "zip", "bid"]].astype(str).replace("nan", "")
    split = {"split.by": "time"}  # The last row is not one of training.
    data.loc[11_999, "zip"] = "EC1A"
    assert run(data, **QUIET, **split).predictor.schema.named("category") == ["zip"]
    data.loc[11_999, "bid"] = "oops"
    with pytest.raises(InputError, match="column 'bid' holds 'oops'"):
        run(data, **QUIET, **split)


def test_a_padded_folder_is_the_number_that_pandas_reads(frame, tmp_path):
    data = frame[["clk", "height"]].assign(part=np.repeat([7, 10], 6000))
    for part, rows in data.groupby("part"):
        (folder := tmp_path / f"part={part:02}").mkdir()
        rows.drop(columns="part").to_csv(folder / "rows.csv", index=False)
    read = read_log(tmp_path, columns={"categories": ["part"]}).compute()
    assert list(read.part) == list(data.part.astype(str))


@pytest.mark.parametrize("rate", [-5, -1])
def test_noise_is_no_evidence(rate):
    rng = np.random.default_rng(2)
    for size in [3, 30, 300, 3000] * 3:
        labels = Labels.of(clicks(rng, np.full(8000, rate)), rng.exponential(size=8000))
        integers = Integers.of(rng.integers(0, size, 8000).astype(float))
        crossed = integers.gain_in_a_cross([rng.integers(0, 5, 8000) for _ in range(5)], labels)
        assert not any(gain.clear for gain in (*integers.gains(labels), crossed))


def test_codes_that_matter_only_in_a_pair():
    rng, n = np.random.default_rng(3), 20_000
    a, b, c = rng.integers(0, [[30], [6], [6]], (3, n))
    table = rng.normal(size=(30, 6))
    labels = Labels.of(clicks(rng, (table - table.mean(1, keepdims=True))[a, b]), None)
    integers = Integers.of(a.astype(float))
    assert integers.gain_in_a_cross([c, b], labels).clear
    assert not integers.gain_in_a_cross([c], labels).clear


def test_sentinels_are_told_from_tails():
    rng = np.random.default_rng(4)
    ages, counts = rng.integers(18, 80, 5000), rng.geometric(0.1, 5000) - 1
    for values, ends in (ages, [-1]), (ages, [-9, -8]), (ages, [-999, 9999]), (counts, [99999]):
        assert find_sentinels(np.append(values, ends * 300).astype(float), False) == ends
    for values in (
        ages,
        counts,
        rng.zipf(1.5, 5000),
        rng.integers(-9, 10, 5000),
        rng.integers(0, 1000, 9000),
        np.append(ages, 10**6),
    ):
        assert find_sentinels(values.astype(float), False) == []


def test_integer_codes_that_matter_only_together_are_found():
    rng, n = np.random.default_rng(0), 9000
    user, liked = rng.integers(0, 300, n), rng.random(n) < 0.3
    item = np.where(liked, rng.integers(0, 500, (300, 2))[user, np.arange(n) % 2], 0)
    item[~liked] = rng.choice(item[liked], (~liked).sum())  # Negatives by popularity.
    log = pd.DataFrame({"click": liked, "who": user, "what": item, "price": rng.normal(size=n)})
    assert run(log, **QUIET).metrics["test"]["roc_auc"] > 0.9


def test_a_code_is_kept_where_the_sample_has_too_few_clicks_to_tell(monkeypatch):
    monkeypatch.setattr("ctr_dask.workflow.roles.SAMPLE_CELLS", 4000)
    rng, n = np.random.default_rng(0), 60_000
    channel, serial = rng.integers(0, 100, n), rng.integers(0, 10**9, n)
    clicked = clicks(rng, -5 + rng.normal(0, 1.2, 100)[channel])
    found = run(pd.DataFrame({"click": clicked, "channel": channel, "size": serial}), **QUIET)
    assert found.metrics["settings"]["columns"]["categories"] == ["channel"]
    assert found.metrics["test"]["roc_auc"] > 0.72
