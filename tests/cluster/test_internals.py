"""What `cluster/internals.py` assumes of Dask. A failure here means that Dask has changed."""

import ast
import inspect
import tomllib
from pathlib import Path
from urllib.request import urlopen

import distributed
import pytest
from distributed import Nanny, Worker, get_worker
from distributed.batched import BatchedSend
from packaging.requirements import Requirement

import ctr_dask
from ctr_dask.cluster import internals
from ctr_dask.cluster.session import open_session
from ctr_dask.settings.cluster import ClusterSettings

PACKAGE = Path(ctr_dask.__file__).parent
DOCUMENTED = {
    *("dask", "dask.array", "dask.dataframe", "dask.delayed", "dask.optimization", "dask.sizeof"),
    *("dask.base", "dask.system", "dask.tokenize", "dask.utils", "distributed", "distributed.comm"),
    "dask.dataframe.utils",
}


@pytest.fixture(scope="module")
def session():
    with open_session(ClusterSettings(progress="none", dashboard="127.0.0.1:0")) as session:
        yield session


def test_this_dask_is_within_a_bound():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    wanted = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    for name in "dask", "distributed":
        assert distributed.__version__ in wanted[name] and "2999.1" not in wanted[name]


def test_no_other_file_reaches_into_dask():
    for path in set(PACKAGE.rglob("*.py")) - {Path(internals.__file__)}:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
        of_dask = {name for name in modules if name.split(".")[0] in ("dask", "distributed")}
        assert of_dask <= DOCUMENTED, path
        assert not any(getattr(node, "attr", "") == "_meta" for node in nodes), path


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        (Nanny, "await self.instantiate()"),
        (Worker, "self.start_http_server("),
        (BatchedSend, "self.interval"),
    ],
)
def test_what_is_overridden_is_still_used(owner, text):
    assert text in inspect.getsource(owner)


def test_the_variable_that_a_nanny_leaves_is_known():
    source = inspect.getsource(distributed.proctitle)
    assert any(f'"{name}"' in source for name in internals.PARENT_VARIABLES)


def test_the_address_in_this_process_is_loopback(session):
    assert session.client.scheduler.address.startswith("inproc://127.0.0.1/")


def test_a_worker_tells_what_it_is_running(session):
    task = session.client.submit(lambda: len(internals.running_tasks(get_worker())))
    assert task.result() == 1


def test_the_scheduler_can_call_the_workers(session, tmp_path):
    async def call(dask_scheduler):
        await internals.run_on_workers(dask_scheduler, Path.touch, tmp_path / "called")

    session.client.run_on_scheduler(call)
    assert (tmp_path / "called").exists()


def test_our_page_and_dasks_are_served(session):
    assert b"<title>ctr-dask" in urlopen(session.dashboard_url).read()
    assert b"bokeh" in urlopen(session.dashboard_url.replace("/ctr-dask", "/status")).read()
