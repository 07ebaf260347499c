import os
from copy import deepcopy
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.linear_model import LogisticRegression, Perceptron

import ctr_dask
from ctr_dask.cluster.tasks import WorkLostError
from ctr_dask.common.summaries import merge_all
from ctr_dask.errors import InputError
from ctr_dask.families.registry import family_named
from ctr_dask.selection.search import fit
from ctr_dask.settings.loading import load_settings
from ctr_dask.training.checkpoint import Checkpoint
from ctr_dask.training.family import Candidate
from ctr_dask.training.parallel import lbfgs, shards
from ctr_dask.training.parallel.replica import NarrowBlock, Replica
from ctr_dask.training.parallel.trainer import ShardedTrainer
from ctr_dask.workflow.job import open_job
from ctr_dask.workflow.request import Request

QUIET = {"progress": "none", "cluster.dashboard": False, "features.bits": 16}
PARALLEL = QUIET | {"strategy": "parallel", "train.shards": 3}
SGD = [Candidate(family_named("sgd"))]


class KilledError(Exception):
    pass


def run(data, out=None, **options):
    return ctr_dask.run(data, out, **(PARALLEL | options))


def arrays(result):
    scorer = result.predictor.scorer
    return [
        a.tobytes() for a in (scorer.weights, scorer.intercept, *(scorer.pairwise or {}).values())
    ]


def loss(result):
    return result.metrics["test"]["log_loss"]


@pytest.fixture(scope="module")
def undisturbed(log):
    return {model: run(log, model=model, **{"train.epochs": 1}) for model in ("sgd", "fm")}


@pytest.fixture
def problem(log):
    with open_job(Request(log, load_settings(None, PARALLEL), SGD)) as job:
        yield job.problem


@pytest.mark.parametrize(("n_rows", "n_shards", "n_rounds"), [(5, 32, 1), (9001, 7, 5), (70, 1, 3)])
def test_each_row_is_dealt_once_an_epoch(n_rows, n_shards, n_rounds):
    for epoch in range(2):
        steps = range(epoch * n_rounds, (epoch + 1) * n_rounds)
        dealt = [shards.deal(n_rows, n_shards, n_rounds, 0, step) for step in steps]
        rows = [row for each in dealt for shard in each for ends in shard for row in range(*ends)]
        assert sorted(rows) == list(range(n_rows))


def test_each_shard_takes_rows_from_all_over_the_log():
    for stripes in shards.deal(1_000_000, 32, 10, seed=0, step=3):
        assert set(stripes[:, 0] // 100_000) == set(range(10))


@pytest.mark.parametrize("model", ["adagrad", "ftrl", "fm", "ffm"])
def test_narrow_copies_merge_as_whole_ones_do(problem, model):
    trainer = ShardedTrainer(problem)
    candidate = Candidate(family_named(model))
    recipe, learner = trainer.feed(candidate).recipe, trainer.learner(candidate)
    rows = problem.train.on_sample("load", lambda sample: sample, rows=3000)
    first, *indexes = np.array_split(np.arange(len(rows)), 3)
    learner.partial_fit(recipe.block(rows, first))
    copies = [deepcopy(learner.estimator).partial_fit(*recipe.block(rows, i)[:2]) for i in indexes]
    deltas = [each.delta(learner.estimator) for each in copies]
    summed = {name: sum(delta[name] for delta in deltas) for name in deltas[0]}
    expected = deepcopy(learner.estimator).apply_delta(summed).scoring_arrays()

    replica = Replica([learner], n_rounds=1)
    changes = [
        replica.changes(0, NarrowBlock.of(rows, index, recipe), 1, False) for index in indexes
    ]
    replica.take_over(0, merge_all(*changes), True)
    for name, array in learner.estimator.scoring_arrays().items():
        np.testing.assert_allclose(array, expected[name], atol=1e-6)
    with pytest.raises(WorkLostError):
        replica.take_over(0, merge_all(*changes), True)


def test_lbfgs_reaches_the_optimum_of_scikit_learn(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    site, ad, weight = rng.integers(0, 30, 3000), rng.integers(0, 9, 3000), rng.random(3000) + 0.1
    click = rng.random(3000) < 0.1 + 0.4 * (site % 2) + 0.03 * ad
    frame = pd.DataFrame({"click": click * 1, "site": site, "ad": ad, "w": weight})
    frame.astype({"site": str, "ad": str}).to_parquet(tmp_path / "log.parquet")
    columns = {"label": "click", "columns.weight": "w", "columns.categories": ["site", "ad"]}
    settings = load_settings(None, PARALLEL | columns)
    monkeypatch.setattr(lbfgs, "BLIND_ITERATIONS", 40)
    with open_job(Request(tmp_path / "log.parquet", settings, SGD)) as job:
        problem = replace(job.problem, validation=None)
        scorer = fit(problem, SGD).scorer
        rows = problem.train.on_sample("load", lambda sample: sample)
    matrix = scorer.featurizer.matrix(rows, np.arange(len(rows)))
    X, weight = matrix.to_scipy(len(scorer.weights)), rows["weight"] / rows["weight"].mean()
    X = X[:, np.unique(X.indices)].astype(float)
    oracle = LogisticRegression(C=1 / lbfgs.RIDGE, tol=1e-9).fit(X, rows["label"], weight)
    np.testing.assert_allclose(
        scorer.of_matrix(matrix)[:, 0], oracle.decision_function(X), atol=2e-3
    )


@pytest.mark.parametrize("model", ["sgd", "fm"])
def test_the_model_does_not_depend_on_threads_or_block_size(log, undisturbed, model):
    options = {"train.epochs": 1, "cluster.threads": 1}
    other = run(log, model=model, blocksize="300KiB", **options)
    assert arrays(other) == arrays(undisturbed[model])


@pytest.mark.parametrize(
    ("model", "owner", "method", "rows"),
    [("fm", shards.Shards, "ranges", "dataset"), ("sgd", lbfgs.Objective, "__call__", "train")],
)
def test_a_killed_worker_costs_only_time(log, undisturbed, monkeypatch, model, owner, method, rows):
    original, calls = getattr(owner, method), count()

    def disturbed(self, *args):
        if next(calls) == 4:
            pids = getattr(self, rows).encoded.session.client.run(os.getpid)
            psutil.Process(min(set(pids.values()) - {os.getpid()})).kill()
        return original(self, *args)

    monkeypatch.setattr(owner, method, disturbed)
    result = run(log, model=model, workers=2, blocksize="1MiB", **{"train.epochs": 1})
    assert next(calls) > 5
    assert arrays(result) == arrays(undisturbed[model])


@pytest.mark.parametrize(("model", "saves"), [("fm", 2), ("sgd", 5), ("sgd", 12)])
def test_resuming_gives_the_undisturbed_model(
    log, undisturbed, tmp_path, monkeypatch, model, saves
):
    save, calls = Checkpoint.save, count(1)

    def save_and_die(*args):
        save(*args)
        if next(calls) == saves:
            raise KilledError

    options = {"model": model, "train.epochs": 1, "train.checkpoint_seconds": 0}
    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(Checkpoint, "save", save_and_die)
        run(log, tmp_path, **options, **{"train.shards": None, "cluster.threads": 3})
    with pytest.raises(InputError, match=r"train\.shards was 3 and is now 2"):
        run(log, tmp_path, resume=True, **options, **{"train.shards": None, "cluster.threads": 2})
    resumed = run(log, tmp_path, resume=True, **options)
    assert arrays(resumed) == arrays(undisturbed[model])
    assert resumed.metrics["training"] == undisturbed[model].metrics["training"]


def test_a_log_sorted_by_label_trains_as_well_as_sequentially(log, tmp_path):
    (path := tmp_path / "sorted.tsv").write_text("".join(sorted(log.read_text().splitlines(True))))
    result = run(path, **{"train.shards": 8})
    assert loss(result) < loss(ctr_dask.run(path, **QUIET)) + 0.001
    assert result.metrics["training"]["rows_seen"] == result.metrics["rows"]["train"]
    assert result.metrics["training"]["passes"] > 1


def test_ftrl_stays_sparse_and_the_grid_is_searched(log):
    result = run(log, model="ftrl", **{"train.grid": {"l1": [300.0, 2.0]}})
    assert result.metrics["params"]["l1"] == 2.0
    best, other = result.metrics["search"]["candidates"]
    assert best["log_loss"] == pytest.approx(result.metrics["validation"]["log_loss"], abs=1e-4)
    assert best["log_loss"] < other["log_loss"]
    assert 50 < np.count_nonzero(result.predictor.scorer.weights) < 5000


@pytest.mark.parametrize("model", ["sgd", "ftrl", "fm"])
def test_a_model_learns_on_from_where_it_stopped(log, tmp_path, model):
    lines = log.read_text().splitlines(True)
    first, second, held = (tmp_path / name for name in ("first.tsv", "second.tsv", "held.tsv"))
    for path, part in (
        (first, lines[:12_000]),
        (second, lines[12_000:14_000]),
        (held, lines[14_000:]),
    ):
        path.write_text("".join(part))

    def train(data, **options):
        predictor = ctr_dask.out_of_core_training(data, held, model=model, **PARALLEL, **options)
        return predictor.results["validation"]["log_loss"]

    earlier = train(first, out=tmp_path / "model")
    assert train(second, start=tmp_path / "model") < min(earlier + 0.001, train(second) - 0.005)


def test_more_shards_than_rows(log):
    result = run(log, rows=40, **{"train.shards": 50, "train.refit": True})
    assert result.metrics["training"]["rows_seen"] == result.metrics["rows"]["train"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"model": Perceptron()}, "not Perceptron"), ({"model.loss": "hinge"}, "not 'hinge'")],
)
def test_what_cannot_merge_is_refused(log, options, reason):
    with pytest.raises(InputError, match=f"{reason}. Use strategy=.sequential"):
        run(log, rows=500, **options)


def test_many_shards_match_sequential_training_on_real_rows(data):
    path, options = data / "criteo" / "uniform_137k.tsv", {"features.bits": 22}
    sequential = ctr_dask.run(path, **(QUIET | options))
    assert loss(run(path, **options, **{"train.shards": 32})) <= loss(sequential) + 0.0005
