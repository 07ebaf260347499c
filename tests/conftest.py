import os
import signal
from pathlib import Path

import pytest

# A background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of real logs, which is not part of the project."""
    folder = os.environ.get("CTR_DASK_DATA")
    if not folder:
        pytest.skip("set CTR_DASK_DATA to the folder of real logs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    """A generated Criteo-shaped log of 20,000 rows. Do not change it."""
    from ctr_dask import generate_log

    return generate_log(tmp_path_factory.mktemp("log") / "log.tsv", 20_000, seed=1).path


@pytest.fixture
def small_is_large(monkeypatch):
    """A few thousand rows get sampled statistics, and are learned straight from their text."""
    limits = {"LARGE_LOG": 2000, "FEWEST_ROWS": 1000, "FEWEST_OF_A_CLASS": 100}
    for name, value in limits.items():
        monkeypatch.setattr(f"ctr_dask.training.statistics.{name}", value)
    monkeypatch.setattr("ctr_dask.workflow.sources.SMALLEST_FILE", 0)


@pytest.fixture(scope="module")
def shared_client():
    """One cluster in this process for all of a module's jobs, which would each start their own."""
    from distributed import Client

    address = "127.0.0.1:0"
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=address):
        yield


@pytest.fixture
def cli(capsys):
    """Run the command in this process: cli("run", path, ...) gives status, stdout and stderr."""
    from ctr_dask.cli import dispatch

    def call(*arguments):
        capsys.readouterr()
        status = dispatch([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
