"""What release 0.1.0 saved opens, scores alike, continues and resumes. `make.py` wrote it."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctr_dask import (
    export,
    history,
    load_predictor,
    load_settings,
    out_of_core_training,
    predict,
    rollback,
    run,
)
from tests.released.make import CHECKPOINTED, MODELS, OFTEN, QUIET, SMALL, in_memory

SAVED = Path(__file__).parent / "0.1.0"
SCORES = json.loads((SAVED / "scores.json").read_text())
ROWS = pd.read_csv(SAVED / "scored.csv.gz", dtype=str, keep_default_na=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_scores_as_it_did(name, tmp_path):
    model, expected = load_predictor(SAVED / name), np.array(SCORES["saved"][name])
    assert model.predict(ROWS) == pytest.approx(expected, rel=1e-6)
    one_by_one = np.array([model.predict_one(row) for row in ROWS.to_dict("records")])
    assert one_by_one == pytest.approx(expected, rel=1e-5)
    model.save(tmp_path)
    assert load_predictor(tmp_path).predict(ROWS) == pytest.approx(expected, rel=1e-6)


def test_a_model_scores_a_file_as_it_did(tmp_path):
    out = predict(SAVED / "sgd", SAVED / "scored.csv.gz", tmp_path / "scores.csv", **QUIET).path
    assert list(pd.read_csv(out).probability) == pytest.approx(SCORES["saved"]["sgd"], rel=1e-6)


def test_a_model_keeps_its_prices():
    model = load_predictor(SAVED / "sgd")
    assert model.prices == MODELS["sgd"]["evaluate"]
    assert 0 < model.threshold < 1


@pytest.mark.parametrize("name", SCORES["continued"])
def test_a_model_continues(name, tmp_path):
    out = shutil.copytree(SAVED / name, tmp_path / "out")
    later = out_of_core_training(SAVED / "second.csv.gz", start=out, out=out, **QUIET)
    now, then, before = later.predict(ROWS), SCORES["continued"][name], SCORES["saved"][name]
    # It learns all rows, which 0.1.0 did not, and is calibrated more steadily.
    assert np.corrcoef(np.ravel(now), np.ravel(then))[0, 1] > 0.97
    assert 0 < np.abs(now - before).mean() < np.abs(np.subtract(then, before)).mean()
    assert [each["version"] for each in history(out)] == [1, 2]
    rollback(out)
    assert (out / "state.ctr").read_bytes() == (SAVED / name / "state.ctr").read_bytes()


@pytest.mark.parametrize("name", CHECKPOINTED)
def test_a_checkpoint_resumes(name, tmp_path, capsys):
    out = shutil.copytree(SAVED / f"interrupted_{name}", tmp_path / "out")
    options = {"model": name, **SMALL, **OFTEN, **CHECKPOINTED[name], **QUIET, "progress": "auto"}
    model = run(in_memory(SAVED / "first.csv.gz"), out, resume=True, **options).predictor
    assert "Resuming after" in capsys.readouterr().err
    assert model.predict(ROWS) == pytest.approx(SCORES["resumed"][name], rel=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_settings_open(name):
    settings = load_settings(SAVED / name / "settings.toml")
    assert (settings.model.name, settings.features.bits) == (name.split("_")[0], 10)


def test_settings_run():
    config = SAVED / "sgd_crossed" / "settings.toml"
    scores = run(SAVED / "first.csv.gz", config=config, **QUIET).predictor.predict(ROWS)
    assert np.corrcoef(scores, SCORES["saved"]["sgd_crossed"])[0, 1] > 0.9


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("name", ["sgd_crossed", "ffm"])
def test_an_export_scores_as_it_did(name, tmp_path):
    scorer = Path(__file__).parents[1] / "scoring" / "score.mjs"
    for path in SAVED / name / "export.json", export(SAVED / name, tmp_path / "again.json"):
        rows = json.dumps(ROWS.to_dict("records"))
        done = subprocess.run(
            ["node", scorer, path], input=rows, capture_output=True, text=True, check=True
        )
        scores = [each["prediction"] for each in json.loads(done.stdout)]
        assert scores == pytest.approx(SCORES["saved"][name], rel=1e-5)
