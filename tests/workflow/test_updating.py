"""`train --from`: what it scores, learns, remembers and leaves alone."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from ctr_dask import InputError, generate_ad_log, history, load_predictor, rollback
from ctr_dask import out_of_core_training as train

QUIET = {"progress": "none"}
SMALL = {"features": {"bits": 16}, "pilot": {"enabled": False}, "train.epochs": 1, **QUIET}


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    return generate_ad_log(tmp_path_factory.mktemp("ads"), 20_000, days=3, click_rate=0.03)


@pytest.fixture(scope="module")
def first(ads, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train(
        ads.days[0],
        out=folder,
        **SMALL,
        evaluate={"value_per_click": 1, "cost_per_impression": 0.03},
    )
    return folder


@pytest.fixture
def model(first, tmp_path):
    return shutil.copytree(first, tmp_path / "model")


def test_it_scores_then_learns_all_rows_and_can_be_undone(ads, first, model):
    day = pd.read_csv(ads.days[1])
    updated = train(day.assign(weather="fine"), start=model, out=model, **QUIET)
    results, old = updated.results, load_predictor(first)
    assert results["rows"]["train"] == results["training"]["rows_seen"] == len(day)
    assert results["next_day"]["log_loss"] == pytest.approx(log_loss(day.click, old.predict(day)))
    assert any("'weather'" in note for note in results["notes"])
    assert (updated.threshold, updated.prices) == (old.threshold, old.prices)
    one, two = history(model)
    assert one["next_day"] == results["next_day"] and one["logs"] == [ads.days[0].name]
    assert (two["continues"], two["current"], two["next_day"]) == (1, True, None)
    rollback(model)
    assert all((model / path.name).read_bytes() == path.read_bytes() for path in first.iterdir())


def test_no_day_is_learned_twice(ads, model, cli, tmp_path):
    alone = train(ads.days[1], start=model, **QUIET)
    both = train(ads.days[:2], start=model, out=model, **QUIET)
    rows = pd.read_csv(ads.days[2])
    assert np.array_equal(both.predict(rows), alone.predict(rows))
    assert both.results["logs"] == [ads.days[1].name]
    pd.read_csv(ads.days[0])[::-1].to_parquet(tmp_path / "again.parquet")
    status, out, _ = cli(
        "train", tmp_path / "again.parquet", "--from", model, "--out", tmp_path / "b"
    )
    assert status == 0 and "already learned" in out
    assert (tmp_path / "b/state.ctr").read_bytes() == (model / "state.ctr").read_bytes()
    with pytest.raises(InputError, match=r"already learned about \d\d% of these rows"):
        train(pd.concat([pd.read_csv(ads.days[1]), rows]), start=model, **QUIET)


def test_small_updates_leave_a_model_as_it_was_and_a_real_jump_is_followed(ads, model):
    rows, old = pd.read_csv(ads.days[1]).sample(frac=1, random_state=0), load_predictor(model)
    quiet_hour, lucky_hour = rows[rows.click == 0][:100], rows.sort_values("click")[-400:][::50]
    for update in quiet_hour, pd.concat([lucky_hour, rows[200:300]]):
        new = train(update, start=model, **QUIET)
        assert new.predict(rows).mean() == pytest.approx(old.predict(rows).mean(), rel=0.2)
    doubled = rows[(rows.click == 1) | (rows.index % 2 == 0)]
    new = train(doubled, start=model, **QUIET)
    assert new.predict(doubled).mean() == pytest.approx(doubled.click.mean(), rel=0.06)


def test_a_grid_is_chosen_on_some_rows_and_then_learns_all(ads, model):
    updated = train(
        ads.days[1], start=model, config={"train": {"grid": {"eta0": [0.1, 0.3]}}}, **QUIET
    )
    assert len(updated.results["search"]["candidates"]) == 2
    assert updated.learned.logs[-1].rows == 20_000


def test_a_state_beside_another_model_is_refused(ads, model):
    train(pd.read_csv(ads.days[1])[:500], start=model, **QUIET).save(model)
    with pytest.raises(InputError, match="belongs to another model"):
        train(ads.days[2], start=model, **QUIET)


@pytest.mark.parametrize("name", ["fm", "ffm"])
def test_tokens_that_become_frequent_take_over_vectors(name, tmp_path):
    def day(prefix, n, seed):
        """Only the pair of ad and site tells of a click."""
        rng = np.random.default_rng(seed)
        ad, site = rng.integers(4, size=(2, n))
        clicks = rng.random(n) < np.where((ad + site) % 2, 0.8, 0.2)
        return pd.DataFrame(
            {"ad": [f"{prefix}{a}" for a in ad], "site": list(map("s{}".format, site))}
        ).assign(click=clicks)

    features = {"bits": 12, "factor_slots": 8, "crosses": []}
    old = train(day("old", 5000, 0), out=tmp_path, model=name, features=features, **QUIET)
    new, test = (
        train(day("new", 40_000, 1), start=tmp_path, input={"shifted": "allow"}, **QUIET),
        day("new", 2000, 2),
    )
    assert log_loss(test.click, new.predict(test)) < 0.53
    assert new.scorer.pairwise["vectors"].shape == old.scorer.pairwise["vectors"].shape


@pytest.mark.parametrize(("name", "within"), [("adagrad", 1e-6), ("ffm", 0.05)])
def test_a_weekday_that_training_lacked_does_not_move_the_level(ads, name, within):
    model, monday = train(ads.days[0], model=name, **SMALL), pd.read_csv(ads.days[0])
    tuesday = monday.assign(time=monday.time.str.replace("01-05", "01-06"))
    assert model.predict(tuesday).mean() == pytest.approx(model.predict(monday).mean(), rel=within)
