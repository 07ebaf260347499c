"""Training straight from the text, on a log that counts as large."""

import gzip

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental

from ctr_dask import InputError, run
from ctr_dask.training.learner import Learner

ROWS = 6000
QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 12, "train.epochs": 1}
pytestmark = pytest.mark.usefixtures("small_is_large")


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    site, age = rng.integers(0, 30, ROWS), rng.integers(18, 80, ROWS)
    click = rng.random(ROWS) < 1 / (1 + np.exp(2 - site % 3 - age / 80))
    columns = {"site": [f"s{n}" for n in site], "age": age, "price": rng.lognormal(size=ROWS)}
    return pd.DataFrame({"click": click * 1, **columns}).round(4)


def trained(log, out=None, **options):
    """The model's scores, and whether the log was stored first."""
    result = run(log, out, **QUIET, **options)
    probe = pd.DataFrame({"site": [f"s{n}" for n in range(30)], "age": 40, "price": 1.5})
    return result.predictor.predict(probe).tolist(), result.metrics


def is_direct(metrics):
    return "count" in metrics["timings"] and "encode" not in metrics["timings"]


@pytest.fixture
def log(rows, tmp_path):
    rows.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_the_model_is_the_same_from_text_the_store_and_parquet(rows, log, tmp_path):
    scores, metrics = trained(log)
    assert is_direct(metrics) and metrics["test"]["roc_auc"] > 0.65
    rows.to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(log.read_bytes()))
    for other in ("log.parquet", "log.csv.gz"):
        other_scores, other_metrics = trained(tmp_path / other)
        assert not is_direct(other_metrics) and other_scores == scores
        assert other_metrics["rows"] == metrics["rows"]
        assert other_metrics["test"]["log_loss"] == pytest.approx(metrics["test"]["log_loss"])


def test_files_line_ends_and_threads_change_nothing(rows, log, tmp_path):
    (folder := tmp_path / "days").mkdir()
    for day, (start, stop) in enumerate([(0, 2499), (2499, 2500), (2500, 2500), (2500, ROWS)]):
        text = rows[start:stop].to_csv(index=False, lineterminator="\r\n")
        (folder / f"{day}.csv").write_bytes(("\ufeff" + text).rstrip().encode())
    scores, metrics = trained(folder, **{"cluster.threads": 3})
    assert is_direct(metrics) and scores == trained(log)[0]


def test_every_training_row_goes_from_the_dataframe_to_incremental(log, monkeypatch):
    frames, learned = [], []
    map_partitions, partial_fit = dd.DataFrame.map_partitions, Incremental.partial_fit

    def mapped(frame, *args, **options):
        frames.append(frame)
        return map_partitions(frame, *args, **options)

    def fitted(incremental, X, y, **options):
        learned.append(len(y))
        return partial_fit(incremental, X, y, **options)

    monkeypatch.setattr(dd.DataFrame, "map_partitions", mapped)
    monkeypatch.setattr(Incremental, "partial_fit", fitted)
    _, metrics = trained(log, **{"model.eta0": 0.3, "features.crosses": []})
    blocks = frames[-1].map_partitions(lambda part: part.assign(block=part.index[0])).compute()
    assert sorted(blocks.index) == list(range(ROWS))
    spans = blocks.reset_index(names="row").groupby("block").row.agg(["min", "max"])
    assert (spans["min"] < ROWS * 0.05).all() and (spans["max"] > ROWS * 0.95).all()
    assert sum(learned[-len(spans) :]) == metrics["rows"]["train"]


def test_a_bad_row_names_its_line(log):
    lines = log.read_text().splitlines()
    lines[5432] = "maybe" + lines[5432][1:]
    log.write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"log\.csv, line 5,?433"):
        trained(log)


@pytest.mark.parametrize("change", ["blank line", "line end in quotes", "late codes"])
def test_odd_rows_late_in_the_log_give_the_stores_model(rows, log, tmp_path, change):
    odd = rows.astype({"age": object})
    if change == "late codes":
        odd.loc[[5801, 5802, 5803], "age"] = ["x1", "x2", "x3"]
    elif change == "line end in quotes":
        odd.loc[5801, "site"] = "two\nlines"
    text = odd.to_csv(index=False)
    log.write_text(text[:-500] + text[-500:].replace("\n", "\n\n", change == "blank line"))
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(log.read_bytes()))
    scores, metrics = trained(log, tmp_path / "out", **{"train.checkpoint_seconds": 0})
    assert scores == trained(tmp_path / "log.csv.gz")[0]
    assert sum(metrics["rows"].values()) == ROWS


def test_copies_are_refused_once_all_rows_are_seen(rows, log, tmp_path):
    pd.concat([rows, rows]).to_csv(log, index=False)
    with pytest.raises(InputError, match="copies of training"):
        trained(log, tmp_path / "out")
    assert not (tmp_path / "out" / "model.ctr").exists()


def test_a_resumed_run_gives_the_undisturbed_model(log, tmp_path, monkeypatch):
    often, learn = {"train.checkpoint_seconds": 0}, Learner.learn

    def stopping(learner, block, step, n_blocks):
        if step == 5 and list(tmp_path.glob("out/checkpoint*")):
            raise InputError("stopped")
        return learn(learner, block, step, n_blocks)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="stopped"):
        patch.setattr(Learner, "learn", stopping)
        trained(log, tmp_path / "out", **often)
    scores, metrics = trained(log, tmp_path / "out", resume=True, **often)
    undisturbed, expected = trained(log)
    assert "count" in metrics["timings"] and scores == undisturbed
    assert metrics["test"]["log_loss"] == pytest.approx(expected["test"]["log_loss"])
