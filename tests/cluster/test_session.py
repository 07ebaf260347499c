"""Sessions on a cluster that they start themselves, or borrow from the caller."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import dask
import psutil
import pytest
from distributed import Client, Security, rpc
from pydantic import ValidationError

from ctr_dask.cluster.scratch import in_memory
from ctr_dask.cluster.session import open_session, scratch_folder
from ctr_dask.errors import InputError
from ctr_dask.settings.cluster import ClusterSettings

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

PRELUDE = """
import sys, time
from ctr_dask.cluster.session import open_session, scratch_folder
from ctr_dask.settings.cluster import ClusterSettings
from ctr_dask.errors import InputError
"""


def quietly(**settings):
    return open_session(ClusterSettings(progress="none", **settings))


def script(folder, body):
    """Start a script that has no main guard, in a process group of its own."""
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(body))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, path], start_new_session=True, **pipes)


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in processes for each in process.net_connections()]
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(alive, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def state():
    return (
        {**dask.config.config, "distributed": repr(dask.config.get("distributed"))},
        dict(os.environ),
        [logging.getLogger(name).level for name in ("distributed", "distributed.client")],
        list(warnings.filters),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        sys.modules["__main__"],
        listening(),
    )


@pytest.mark.parametrize("workers", [None, 2])
def test_stays_on_loopback_and_leaves_nothing(workers, tmp_path, monkeypatch):
    def loopback_only(self, address, connect=socket.socket.connect):
        assert address[0] == "127.0.0.1"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", loopback_only)
    before = state()
    with quietly(workers=workers, threads=3, scratch=tmp_path) as session:
        assert list(session.workers().values()) == [3] * (workers or 1)
        assert {address.ip for address in listening() - before[-1]} == {"127.0.0.1"}
        folders = {
            session.client.submit(
                scratch_folder, session.scratch_name, tmp_path, workers=worker, pure=False
            ).result()
            for worker in 2 * list(session.workers())
        }
        assert len(folders) == (workers or 1)
        for folder in folders:
            assert folder.parent == tmp_path
            (folder / "part").write_text("rows")
    assert list(tmp_path.iterdir()) == []
    assert state() == before


def test_no_port_of_worker_processes_answers_without_the_runs_key():
    async def greet(scheme, port, security):
        keys = security.get_connection_args("client")
        async with rpc(f"{scheme}://127.0.0.1:{port}", timeout=2, connection_args=keys) as server:
            return (await asyncio.wait_for(server.identity(), 20))["type"]

    async def greet_all(scheme, security):
        greetings = (greet(scheme, port, security) for port in ports)
        return await asyncio.gather(*greetings, return_exceptions=True)

    before = listening()
    with quietly(workers=1, dashboard=False) as session:
        ports, ours = [address.port for address in listening() - before], session.client.security
        assert sorted(asyncio.run(greet_all("tls", ours))) == [
            "ChildWorker",
            "QuietNanny",
            "Scheduler",
        ]
        # It trusts the servers, so that any refusal is theirs.
        stranger = Security.temporary()
        stranger.tls_ca_file = ours.tls_ca_file
        for scheme, security in ("tcp", Security()), ("tls", stranger):
            answers = asyncio.run(greet_all(scheme, security))
            assert all(isinstance(answer, OSError) for answer in answers), answers


@posix_only
def test_dask_imports_from_no_folder_that_others_can_write_to():
    before = set(sys.path)
    with quietly():
        added = [Path(folder) for folder in set(sys.path) - before]
        assert added
        for folder in added:
            assert any(above.stat().st_mode & 0o77 == 0 for above in folder.parents)


@pytest.mark.skipif(not in_memory(Path("/dev/shm")), reason="needs a folder in memory")
def test_scratch_is_in_memory_only_when_asked(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram:
        monkeypatch.setattr(tempfile, "tempdir", ram)
        with quietly() as session:
            usual, asked = (
                session.client.submit(scratch_folder, session.scratch_name, setting).result()
                for setting in (None, ram)
            )
            assert usual.stat().st_dev != asked.stat().st_dev == os.stat(ram).st_dev


def test_a_folder_left_by_a_power_cut_goes_with_the_next_run(tmp_path):
    with quietly(scratch=tmp_path) as session:
        folder = session.client.submit(scratch_folder, session.scratch_name, tmp_path).result()
    folder.mkdir()
    with quietly(scratch=tmp_path):
        assert not folder.exists()


def test_without_a_dashboard_no_port_is_open():
    before = listening()
    with quietly(dashboard="off") as session:
        assert session.dashboard_url is None
        assert listening() == before
        assert dask.delayed(abs)(-1).compute() == 1


def test_a_taken_port_is_avoided_and_a_bare_port_means_loopback(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        before = listening()
        with open_session(ClusterSettings(dashboard=f":{port}")) as session:
            (address,) = listening() - before
            assert session.dashboard_url == f"http://127.0.0.1:{address.port}/ctr-dask"
            assert address.ip == "127.0.0.1"
            assert b"Rows per second" in urlopen(session.dashboard_url).read()
    assert capsys.readouterr().err == f"Dashboard: {session.dashboard_url}\n"


@pytest.mark.parametrize(
    "bad", [{"dashboard": "somewhere"}, {"dashboard": ":99999"}, {"workers": 0}, {"progress": "x"}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        ClusterSettings(**bad)


def test_the_callers_client_is_used_and_left_open(tmp_path):
    with quietly() as outer:
        with quietly() as inner:
            assert inner.client is outer.client
            mine, theirs = (
                inner.client.submit(scratch_folder, each.scratch_name, tmp_path).result()
                for each in (inner, outer)
            )
        assert theirs.is_dir() and not mine.exists()
        with pytest.raises(RuntimeError, match="has ended"):
            outer.client.submit(scratch_folder, inner.scratch_name, None).result()


def test_sessions_in_two_threads_do_not_share_a_cluster():
    before = state()
    first_open, second_open, first_closed = (threading.Event() for _ in range(3))

    def first():
        with quietly():
            first_open.set()
            second_open.wait(30)
        first_closed.set()

    def second():
        first_open.wait(30)
        with quietly() as session:
            second_open.set()
            first_closed.wait(30)
            return session.client.submit(abs, -2).result()

    with ThreadPoolExecutor(2) as pool:
        pool.submit(first)
        assert pool.submit(second).result() == 2
    assert state() == before
    with pytest.raises(ValueError):
        Client.current()


def test_the_callers_memory_does_not_pause_the_worker():
    with dask.config.set({"distributed.worker.memory.pause": 1e-6}), quietly() as session:
        time.sleep(0.3)
        assert session.client.submit(abs, -1).result(timeout=20) == 1


def test_an_unusable_scratch_folder_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with quietly() as session, pytest.raises(InputError, match="`scratch`"):
        session.client.submit(scratch_folder, session.scratch_name, tmp_path / "file").result()


def test_performance_report(tmp_path):
    with quietly(performance_report=tmp_path / "dask.html") as session:
        session.client.submit(abs, -1).result()
    assert "Dask Performance Report" in (tmp_path / "dask.html").read_text("utf-8")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("workers", [None, 1])
def test_an_unguarded_script_runs_once_and_hears_nothing_from_dask(tmp_path, workers):
    process = script(
        tmp_path,
        f"""
        def fail():
            raise InputError("line 3 is too short")

        print("started")
        try:
            with open_session(ClusterSettings(workers={workers}, progress="none")) as session:
                session.client.submit(len, bytes(20_000_000)).result()
                session.client.submit(fail).result()
        except InputError as error:
            print(error, "bokeh" in sys.modules)
        """,
    )
    assert process.communicate(timeout=90) == ("started\nline 3 is too short False\n", "")


BUSY = """
def work(name):
    (scratch_folder(name, {scratch!r}) / "part").write_text("rows")
    print("busy", flush=True)
    time.sleep(600)

try:
    settings = ClusterSettings(workers={workers}, progress="none", scratch={scratch!r})
    with open_session(settings) as session:
        session.client.submit(work, session.scratch_name).result()
except KeyboardInterrupt:
    sys.exit(130)
"""


@posix_only
@pytest.mark.parametrize(
    ("name", "workers"), [("SIGINT", None), ("SIGINT", 1), ("SIGTERM", 1), ("SIGKILL", 2)]
)
def test_a_signal_leaves_no_process_and_no_scratch(tmp_path, name, workers):
    scratch, number = tmp_path / "scratch", getattr(signal, name)
    process = script(tmp_path, BUSY.format(workers=workers, scratch=str(scratch)))
    assert process.stdout.readline() == "busy\n"
    children = psutil.Process(process.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if name == "SIGINT" else os.kill)(process.pid, number)
    _, errors = process.communicate(timeout=60)
    assert_gone(children)
    if name != "SIGKILL":
        assert (process.returncode, errors) == (128 + number, "")
    assert list(scratch.iterdir()) == []


@posix_only
def test_ctrl_c_while_workers_are_starting(tmp_path):
    process = script(tmp_path, BUSY.format(workers=2, scratch=str(tmp_path / "scratch")))
    while len(children := psutil.Process(process.pid).children()) < 4:
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60)[1] == ""
    assert process.returncode == 130
    assert_gone(children)


def test_in_a_notebook():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    code = """
with open_session() as session, session.stage("train", rows=10) as stage:
    stage.advance(session.client.submit(abs, -10).result())
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PRELUDE + code)])
    nbclient.execute(notebook, timeout=90)
    text = "".join(output["text"] for output in notebook.cells[0].outputs)
    assert "Dashboard: http://127.0.0.1" in text and "━" in text and "10 rows" in text
    assert "Warning" not in text
