"""`--model auto`: its blend, and all that a blend must survive."""

import numpy as np
import pytest
from scipy.special import expit, logit

from ctr_dask import InputError, load_predictor, run
from ctr_dask.families.factorization import FFM
from tests.selection.test_pilot import QUIET, planted

QUICK = QUIET | {"model.name": "auto", "train.epochs": 2}


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    planted(3000, alone=0.5, paired=1.5, columns="abd").to_csv(folder / "log.csv", index=False)
    return folder, run(folder / "log.csv", folder / "out", **QUICK).predictor


def test_a_blend_is_the_weighted_mean_of_the_models_trained_alone(blend):
    (folder, model), rows = blend, planted(200, 1, columns="abd")
    weights, odds = model.params["weights"], 0
    assert len(weights) > 1
    for name, weight in weights.items():
        config = folder / "out/settings.toml"
        alone = run(folder / "log.csv", config=config, model=name, progress="none").predictor
        odds += weight * (logit(alone.predict(rows)) - alone.link.shift) / alone.link.slope
    np.testing.assert_allclose(model.predict(rows), expit(model.link.line(odds)), rtol=1e-6)
    steps = [each["setting"] for each in model.results["pilot"] if "rates" in each["setting"]]
    assert steps.count("pilot.rates.sgd.eta0") == 1
    assert "The model blends" in (folder / "out/report.html").read_text(encoding="utf-8")


def test_a_blend_is_saved_and_repeats_from_its_best_settings(blend):
    (folder, model), rows = blend, planted(200, 1, columns="abd")
    saved = load_predictor(folder / "out")
    np.testing.assert_array_equal(saved.predict(rows), model.predict(rows))
    assert saved.predict_one(rows.iloc[0].to_dict()) == model.predict(rows)[0]
    again = run(folder / "log.csv", config=folder / "out/best.toml", progress="none").predictor
    np.testing.assert_allclose(again.predict(rows), model.predict(rows), rtol=1e-6)


def test_the_trees_see_the_found_crosses(blend):
    inputs = blend[1].scorer.parts[-1].inputs
    assert inputs.crossing.crosses == inputs.linear.featurizer.crosses == ((1, 2),)


def test_a_clear_winner_stands_alone_and_a_wide_log_skips_ffm(monkeypatch):
    monkeypatch.setattr(FFM, "most_fields", 2)
    log = planted(4000, paired=3, columns="abd")
    found = run(log, refit=True, **QUICK, **{"features.crosses": [], "model.sgd.eta0": 1e-4})
    assert found.metrics["model"] == "boosted"
    assert "The log has too many columns for ffm." in found.metrics["notes"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"model.weights.forest": 1}, "the models of auto are"),
        ({"model.weights.sgd": -1}, "above 0"),
        ({"model.ffm": 3}, "must be a table"),
        ({"model.ffm.depth": 3}, "parameters of ffm are"),
        ({"split.ratios": [80, 0, 20]}, "chooses on validation rows"),
    ],
)
def test_what_cannot_work_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        run(planted(300), **QUICK, **setting)
