import json

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from ctr_dask import InputError, compare, create_split, generate_ad_log, run

QUIET = {"progress": "none"}


@pytest.fixture(scope="module")
def ads(tmp_path_factory):
    return generate_ad_log(tmp_path_factory.mktemp("ads"), 6000, days=2, click_rate=0.1)


@pytest.fixture(scope="module")
def model(ads, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    run(ads.days[0], out, features={"bits": 16}, train={"epochs": 1}, **QUIET)
    return out


def test_learned_rows_are_refused_by_compare_and_named_by_evaluate(ads, model, cli, tmp_path):
    parts = create_split(ads.days[0], tmp_path, **QUIET)
    pd.read_csv(parts.train)[::-2].to_parquet(tmp_path / "some.parquet")
    status, _, err = cli("compare", model, model, tmp_path / "some.parquet")
    assert status == 2 and "OLD has learned" in err
    assert cli("compare", model, model, parts.test)[0] == 0
    assert "has learned about 70% of these rows" in cli("evaluate", model, ads.days[0])[1]


def test_another_tools_scores_are_the_old_side(ads, model, cli, tmp_path):
    truth, clicks = pd.read_csv(ads.truths[1]).probability, pd.read_csv(ads.days[1]).click
    truth.to_csv(tmp_path / "scores.txt", index=False, header=False)
    options = "--json", "--blocksize", "100kB"
    status, out, _ = cli(
        "compare", "--scores", tmp_path / "scores.txt", model, ads.days[1], *options
    )
    assert status == 1 and json.loads(out)["old"]["log_loss"] == pytest.approx(
        log_loss(clicks, truth)
    )
    shuffled = truth.sample(frac=1, random_state=0).to_frame()
    assert "in the log's order?" in compare(None, model, ads.days[1], scores=shuffled).verdict
    for scores, words in (
        (truth[:-1], "only 5,999 rows"),
        (pd.concat([truth, truth[:1]]), "6,001 rows"),
        (100 * truth, "row 1: the score is"),
    ):
        with pytest.raises(InputError, match=words):
            compare(None, model, ads.days[1], scores=scores.to_frame(), **QUIET)


def test_scores_line_up_by_id_and_past_bad_rows(ads, cli, tmp_path):
    for name, day in zip(("first.csv", "next.csv"), ads.days, strict=True):
        pd.read_csv(day)[:2000].to_csv(tmp_path / name, index_label="id")
    log, out, scores = tmp_path / "next.csv", tmp_path / "out", tmp_path / "scores.csv"
    run(tmp_path / "first.csv", out, features={"bits": 12}, train={"epochs": 1}, **QUIET)
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join([*lines[:900], "a,bad,row\n", *lines[900:]]))
    skip = "--set", "input.bad_rows=skip"
    cli("predict", out, log, "--out", scores, *skip)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        assert "the same predictions" in cli("compare", "--scores", scores, out, log, *skip)[1]
        pd.read_csv(scores, dtype=str)[::-1].to_csv(scores, index=False)
        assert "row 1: id is '1999'" in cli("compare", "--scores", scores, out, log, *skip)[2]
