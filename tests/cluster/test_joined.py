"""Sessions on real `dask scheduler` and `dask worker` processes."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from urllib.request import urlopen

import dask
import psutil
import pytest
from distributed import Client, Security

from ctr_dask.cluster.session import open_session, scratch_folder
from ctr_dask.errors import InputError
from ctr_dask.settings.cluster import ClusterSettings


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def running(command, folder, *arguments, env=None):
    folder.mkdir(exist_ok=True)
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    process = subprocess.Popen(
        [sys.executable, "-m", f"distributed.cli.dask_{command}", *loopback, *arguments],
        cwd=folder,
        env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder), **(env or {})},
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def cluster(folder, workers, env=None):
    file = folder / "scheduler.json"
    shared = ["--scheduler-file", str(file)]
    with ExitStack() as stack:
        stack.enter_context(running("scheduler", folder, *shared, "--port", "0", env=env))
        options = [*shared, "--no-nanny", "--nthreads", "1"]
        for name in workers:
            stack.enter_context(running("worker", folder / name, *options, env=env))
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        yield str(file)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def settings(home):
    with cluster(home, "ab") as file:
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(2, timeout=60)
        yield ClusterSettings(scheduler=file, progress="none")


def scratch_folders(home):
    return list(home.glob("*/*/*/ctr-dask-scratch-*"))


def test_joins_by_file_by_address_or_through_the_callers_client(settings):
    with open_session(settings) as session:
        address, workers = session.client.scheduler.address, session.workers()
    assert list(workers.values()) == [1, 1]
    with open_session(settings.model_copy(update={"scheduler": address})) as session:
        assert session.workers() == workers
    with Client(address) as client:
        with open_session(ClusterSettings(progress="none")) as session:
            assert session.client is client
        assert client.submit(abs, -1).result() == 1
        assert session.scratch_name not in client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.plugins)
        )


def test_the_page_is_served_by_the_remote_scheduler(settings):
    with open_session(settings) as session, session.stage("train", rows=10) as stage:
        stage.advance(4, log_loss=0.47, baseline=0.57)
    run = json.load(urlopen(f"{session.dashboard_url}.json"))["runs"][-1]
    assert (run["state"], run["workers"], run["latest"]) == ("done", 2, [0.47, 0.57])
    assert b"<title>ctr-dask" in urlopen(session.dashboard_url).read()


def test_a_worker_that_cannot_see_the_input_is_named(settings, home):
    (home / "a" / "only-here.tsv").touch()
    with open_session(settings) as session:
        folders = session.client.run(os.getcwd)
        session.check_visible([home / "a" / "only-here.tsv", home])
        with pytest.raises(InputError, match=r"cannot read only-here.tsv \(not found\)") as caught:
            session.check_visible([home, "only-here.tsv"])
    for address, folder in folders.items():
        assert (address in str(caught.value)) == folder.endswith("b")


def test_an_output_must_be_shared_and_not_merely_exist(settings, tmp_path):
    with open_session(settings) as session:
        session.check_visible([tmp_path / "new" / "scores.csv", tmp_path], writable=True)
        with pytest.raises(InputError, match="cannot write to memory://out") as caught:
            session.check_visible(["memory://out"], writable=True)
        assert all(address in str(caught.value) for address in session.workers())
        with pytest.raises(InputError) as caught:
            session.check_visible(["memory://me:secret@bucket/log?signature=secret"])
        assert "secret" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("import sys; sys.modules['ctr_dask'] = None", "cannot import it"),
        ("import ctr_dask.cluster.checks as c; c.VERSION = 'version 0.0'", "has version 0.0"),
        ("import ctr_dask.cluster.checks as c; c.LIBRARIES['scikit-learn'] = '1.0'", "has 1.0"),
    ],
)
def test_a_worker_without_this_package_is_named(settings, home, damage, message):
    options = ["--scheduler-file", settings.scheduler, "--no-nanny", "--preload", damage + "\n"]
    with Client(scheduler_file=settings.scheduler) as client:
        good = set(client.nthreads())
        with running("worker", home / "odd", *options):
            client.wait_for_workers(3, timeout=60)
            (odd,) = set(client.nthreads()) - good
            with pytest.raises(InputError, match=f"but worker {odd} {message}"):
                open_session(settings).__enter__()
        eventually(lambda: len(client.nthreads()) == 2)


def test_scratch_goes_after_a_failure_even_if_a_task_writes_late(settings, home):
    def straggle(name):
        folder = scratch_folder(name, None)
        while folder.exists():
            time.sleep(0.02)
        time.sleep(0.2)
        (folder / "late").mkdir(parents=True)
        (home / "wrote").touch()

    with pytest.raises(KeyError), open_session(settings) as session:
        future = session.client.submit(straggle, session.scratch_name)
        eventually(lambda: any(path.is_dir() for path in scratch_folders(home)))
        raise KeyError(future.key)
    eventually((home / "wrote").exists)
    eventually(lambda: not scratch_folders(home))


def test_scratch_goes_when_the_client_is_killed(settings, home):
    code = f"""
from ctr_dask.cluster.session import ClusterSettings, open_session, scratch_folder
with open_session(ClusterSettings(scheduler={settings.scheduler!r}, progress="none")) as session:
    for worker in session.workers():
        name = session.scratch_name
        session.client.submit(scratch_folder, name, None, workers=worker, pure=False).result()
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as client:
        client.stdout.readline()
        assert sum(path.is_dir() for path in scratch_folders(home)) == 2
        client.kill()
    eventually(lambda: not scratch_folders(home))


def test_an_unreachable_scheduler_is_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("ctr_dask.cluster.session.CONNECT_SECONDS", 0.3)
    (tmp_path / "empty.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        for scheduler in (
            address,
            f"odd://{address}",
            tmp_path / "no.json",
            tmp_path / "empty.json",
        ):
            with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
                open_session(ClusterSettings(scheduler=str(scheduler))).__enter__()


def test_tls_settings_are_honoured_and_the_wait_for_workers_is_bounded(tmp_path, monkeypatch):
    pytest.importorskip("cryptography")
    monkeypatch.setattr("ctr_dask.cluster.session.WORKER_SECONDS", 0.2)
    security, pem = Security.temporary(), tmp_path / "tls.pem"
    pem.write_text(security.tls_client_key + security.tls_client_cert)
    names = ["ca-file", "client.cert", "scheduler.cert"]
    config = {f"distributed.comm.tls.{name}": str(pem) for name in names}
    config["distributed.comm.require-encryption"] = "True"
    env = {"DASK_" + key.replace(".", "__").upper(): value for key, value in config.items()}
    with (
        cluster(tmp_path, "", env) as file,
        dask.config.set(config),
        pytest.raises(InputError, match=r"tls://127.* has had no worker"),
    ):
        open_session(ClusterSettings(scheduler=file, progress="none")).__enter__()


def test_losing_the_scheduler_is_one_message_and_leaves_no_scratch(tmp_path):
    scratch = tmp_path / "scratch"
    with cluster(tmp_path, "a") as file:
        settings = ClusterSettings(scheduler=file, progress="none")
        with pytest.raises(InputError, match="was lost"), open_session(settings) as session:
            session.client.submit(scratch_folder, session.scratch_name, scratch).result()
            future = session.client.submit(time.sleep, 1)
            psutil.Process(session.client.run_on_scheduler(os.getpid)).kill()
            future.result()
        eventually(lambda: not list(scratch.iterdir()))
