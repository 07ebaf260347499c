"""Every command on real `dask scheduler` and `dask worker` processes, and their failures."""

import json
import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from benchmarks.faults import Cluster, Watched, cluster, differences, eventually, faults, unlike
from ctr_dask import evaluate_predictor, generate_log, run
from ctr_dask.cluster.progress import Stage
from ctr_dask.cluster.session import Session
from ctr_dask.cluster.tasks import Tasks, WorkLostError
from ctr_dask.errors import InputError

QUIET = "--progress", "none", "--set", "cluster.dashboard=false", "--blocksize", "500kB"
SMALL = "--set", "features.bits=16", "--set", "train.epochs=2"
OPTIONS = {"blocksize": "500kB", "features": {"bits": 16}, "train": {"epochs": 2}}
OPTIONS |= {"cluster": {"progress": "none", "dashboard": False}}


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="module")
def alone(log, tmp_path_factory):
    """The results of a run on this machine."""
    out = tmp_path_factory.mktemp("alone")
    run(log, out, **OPTIONS)
    return out


@pytest.fixture
def both(cli, on, log, tmp_path, monkeypatch):
    """Run a command alone and on the cluster, with paths relative to the client's folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(log, "log.tsv")

    def call(*arguments, out=None):
        printed = []
        for side, extra in (("here", ()), ("there", ("--scheduler", on.file))):
            target = ("--out", out.format(side)) if out else ()
            status, stdout, stderr = cli(*arguments, *target, *QUIET, *extra)
            assert status == 0 or (status, arguments[0]) == (1, "compare"), stderr
            printed.append(stdout)
        return printed

    return call


def when_stage_begins(monkeypatch, name, action):
    stage, waiting = Session.stage, [action]

    def hooked(self, begun, rows=None):
        if begun == name and waiting:
            waiting.pop()()
        return stage(self, begun, rows)

    monkeypatch.setattr(Session, "stage", hooked)


@pytest.mark.parametrize(
    "command",
    [
        ["run"],
        ["train", "--model", "fm", "--validation", "held.tsv"],
        ["tune", "--set", "tune.space.sgd.eta0=[0.1, 0.3]"],
    ],
    ids=lambda command: command[0],
)
def test_training_gives_the_local_model(both, on, tmp_path, command):
    generate_log("held.tsv", 2000, seed=2)
    both(*command, "log.tsv", *SMALL, out="{}")
    assert differences(tmp_path / "here", tmp_path / "there") == []
    assert not list(on.folder.rglob("ctr-dask-scratch-*"))


@pytest.mark.parametrize("model", ["linear", "sgd"])
def test_fractional_sums_do_not_depend_on_where_rows_are(both, tmp_path, model):
    draw = np.random.default_rng(0)
    x, w = draw.normal(size=90_000), draw.lognormal(size=90_000)
    y = 2 * x + draw.normal(size=len(x))
    frame = pd.DataFrame({"y": y if model == "linear" else (y > 0) * 1, "x": x, "w": w})
    frame.to_csv("log.csv", index=False)
    options = "--label", "y", "--model", model, "--set", "columns.weight=w"
    both("run", "log.csv", *options, out="{}")
    assert differences(tmp_path / "here", tmp_path / "there") == []


@pytest.mark.parametrize("command", ["evaluate", "compare", "profile"])
def test_reading_gives_the_local_figures(both, alone, command):
    learned = "--set", "input.copies=allow"
    models = {"evaluate": [alone], "compare": [*learned, alone, alone], "profile": []}[command]
    here, there = map(json.loads, both(command, *models, "log.tsv", "--json"))
    assert here and list(unlike(here, there)) == []


def test_writing_gives_the_local_files(both, alone, tmp_path):
    both("split", "log.tsv", out="{}")
    both("predict", alone, "log.tsv", out="{}/scores.csv")
    here, there = (
        {path.name: path.read_bytes() for path in (tmp_path / side).iterdir()}
        for side in ("here", "there")
    )
    assert len(here) >= 4 and here == there


def test_a_relative_cache_is_the_clients_and_not_each_workers(cli, both, on, tmp_path):
    options = "--cache", "cache", "--scheduler", on.file, *SMALL, *QUIET
    assert cli("run", "log.tsv", "--out", "out", *options)[0] == 0
    assert list(tmp_path.glob("cache/pieces/*.rows")) and not list(on.folder.rglob("*.rows"))


def test_a_slow_transfer_is_not_started_again_and_again(on, monkeypatch):
    monkeypatch.setattr("ctr_dask.cluster.tasks.ROLL_CALL_SECONDS", 0.001)
    with Client(scheduler_file=str(on.file)) as client:
        tasks = Tasks(client)
        assert tasks.fetch(tasks.submit("big", np.ones, 5_000_000)).sum() == 5_000_000


def test_no_wait_for_a_worker_that_is_gone_or_paused(on, monkeypatch):
    monkeypatch.setattr("ctr_dask.cluster.tasks.STALL_SECONDS", 0.1)

    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = type(dask_worker.status)[name]

    with Client(scheduler_file=str(on.file)) as client:
        tasks, gone, worker = Tasks(client), "tcp://127.0.0.1:1", min(client.nthreads())
        with pytest.raises(WorkLostError):
            tasks.share(1, on=gone)
        with pytest.raises(WorkLostError):
            tasks.fetch(tasks.submit("late", abs, 1, on=gone))
        client.run(set_status, "paused", workers=[worker])
        try:
            with pytest.raises(InputError, match=f"{worker} has paused"):
                tasks.fetch(tasks.submit("late", abs, 1, on=worker))
        finally:
            client.run(set_status, "running", workers=[worker])


def test_a_worker_joins_midway_and_another_is_killed(on, log, alone, tmp_path, monkeypatch):
    def join():
        on.start("worker")
        on.wait()

    when_stage_begins(monkeypatch, "encode", join)
    when_stage_begins(monkeypatch, "statistics", lambda: on.kill(on.workers[0]))
    run(log, tmp_path, scheduler=str(on.file), **OPTIONS)
    assert differences(alone, tmp_path) == []


@pytest.mark.usefixtures("small_is_large")
def test_learning_from_the_text_outlives_the_trainer_and_the_held_out_rows(
    on, log, tmp_path, monkeypatch
):
    options, advance, doomed = OPTIONS | {"train": {"epochs": 1}}, Stage.advance, on.workers
    run(log, tmp_path / "alone", **options)

    def killing(self, rows, **losses):
        if losses and self.rows > 5000:
            on.kill(*doomed)
        advance(self, rows, **losses)

    for _ in range(3):
        on.start("worker")
    on.wait()
    monkeypatch.setattr(Stage, "advance", killing)
    when_stage_begins(monkeypatch, "validate", lambda: on.kill(on.workers[0]))
    found = run(log, tmp_path / "there", scheduler=str(on.file), **options)
    on.wait()
    assert "count" in found.metrics["timings"] and len(on.workers) == 2
    assert differences(tmp_path / "alone", tmp_path / "there") == []


def test_evaluate_outlives_a_worker(on, log, alone, monkeypatch):
    options = {"blocksize": "100kB", "cluster": OPTIONS["cluster"]}
    expected, advance, doomed = (
        evaluate_predictor(alone, log, **options),
        Stage.advance,
        on.workers[0],
    )

    def killing(self, rows):
        if self.rows > 5000:
            on.kill(doomed)
        advance(self, rows)

    monkeypatch.setattr(Stage, "advance", killing)
    on.start("worker")
    found = evaluate_predictor(alone, log, scheduler=str(on.file), **options)
    on.wait()
    assert doomed not in on.workers and list(unlike(expected, found)) == []


def test_a_latecomer_that_cannot_see_the_input_is_named(on, log, tmp_path, monkeypatch):
    # To each process this is another folder: its own working directory.
    own = "/proc/self/cwd"
    if not os.path.isdir(own):
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    for folder in (tmp_path, *on.folder.glob("worker-*")):
        (folder / "own.tsv").symlink_to(log)

    def join():
        on.start("worker")
        on.wait()

    when_stage_begins(monkeypatch, "encode", join)
    try:
        for _ in ("it joins late", "it is there from the start"):
            with pytest.raises(InputError, match=r"cluster, worker \S+ cannot read .*own.tsv"):
                run(f"{own}/own.tsv", scheduler=str(on.file), **OPTIONS)
    finally:
        on.kill(on.workers[-1])
        on.wait()


def test_kills_at_random_moments(on, log, tmp_path):
    found = list(faults(on, log, tmp_path, trials=2, seed=3))
    assert [fault.differences for fault in found] == [[], []]
    # A killed worker's folder is for the next worker on its machine to remove.
    homes = [on.folder / f"worker-{on.processes.index(worker)}" for worker in on.workers]
    eventually(lambda: not [path for home in homes for path in home.rglob("ctr-dask-scratch-*")])


def test_losing_every_worker_or_the_scheduler_ends_with_a_message(log, tmp_path, monkeypatch):
    with cluster(tmp_path, workers=1) as doomed:
        with Client(scheduler_file=str(doomed.file)) as client, monkeypatch.context() as patch:
            patch.setattr("ctr_dask.cluster.tasks.STALL_SECONDS", 0.1)
            doomed.kill(*doomed.workers)
            with pytest.raises(InputError, match="no worker left"):
                Tasks(client).fetch(client.submit(abs, 1))
        doomed.start("worker")
        when_stage_begins(monkeypatch, "train", lambda: doomed.kill(doomed.processes[0]))
        doomed.wait()
        brief = dask.config.set({"distributed.comm.timeouts.connect": "3s"})
        with brief, pytest.raises(InputError, match="scheduler was lost"):
            run(log, scheduler=str(doomed.file), **OPTIONS)


def test_across_network_namespaces(log, alone, tmp_path):
    if not shutil.which("ip") or os.geteuid() != 0:
        pytest.skip("making network namespaces needs root and iproute2")
    hub, *spokes = (f"ctr-dask-{os.getpid()}-{time.time_ns()}-{n}" for n in range(3))

    def ip(text):
        return subprocess.run(["ip", *text.split()], check=True, capture_output=True, text=True)

    def inside(name):
        return "ip", "netns", "exec", name

    with ExitStack() as stack:
        try:
            for name in (hub, *spokes):
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
                ip(f"-n {name} link set lo up")
            ip(f"-n {hub} link add switch up type bridge")
            ip(f"-n {hub} address add 10.77.0.1/24 dev switch")
            for n, name in enumerate(spokes, start=2):
                ip(f"-n {hub} link add port{n} type veth peer name wire netns {name}")
                ip(f"-n {hub} link set port{n} master switch up")
                ip(f"-n {name} address add 10.77.0.{n}/24 dev wire")
                ip(f"-n {name} link set wire up")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        apart = Cluster(tmp_path / "cluster", "10.77.0.1")
        stack.callback(lambda: apart.kill(*apart.processes))
        apart.start("scheduler", inside=inside(hub))
        for n, name in enumerate(spokes, start=2):
            apart.start("worker", host=f"10.77.0.{n}", inside=inside(name))
        logs = list(apart.folder.glob("worker-*/log.txt"))
        eventually(lambda: all("Registered to" in path.read_text() for path in logs))
        options = "--out", tmp_path / "out", "--scheduler", apart.file, "--blocksize", "500kB"
        Watched("run", log, *options, *SMALL, inside=inside(hub)).succeed()
    assert differences(alone, tmp_path / "out") == []
