"""Logs in an object store, and reading on a cluster. Every server here is on loopback."""

import gzip

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from ctr_dask.errors import InputError
from ctr_dask.logs.opening import open_log
from ctr_dask.settings.input import InputSettings

SECRET = "not-for-printing"
TEXT = b"label,n\n" + b"0,1.5\n1,2\n" * 20


@pytest.fixture
def s3(monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.start()
    yield {
        "key": "tester",
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    server.stop()


def test_s3(s3, read):
    store = fsspec.filesystem("s3", **s3)
    store.mkdir("logs")
    store.pipe({"logs/text/day_2.csv": TEXT, "logs/text/day_10.csv.gz": gzip.compress(TEXT)})
    got = read("s3://logs/text", storage_options=s3, blocksize=100)
    assert got.columns == {"label": [0, 1] * 40, "n": [1.5, 2] * 40}
    assert SECRET not in repr((got.log, got.log.pieces, InputSettings(storage_options=s3)))
    with store.open("logs/all.parquet", "wb") as stream:
        pq.write_table(pa.table(got.columns), stream)
    assert read("s3://logs/*.parquet", storage_options=s3).table == got.table
    with pytest.raises(InputError, match="s3://logs/nope: no such file"):
        read("s3://logs/nope", storage_options=s3)


def test_a_password_in_a_url_is_never_shown(read):
    with pytest.raises(InputError) as error:
        read(f"nosuchscheme://ann:{SECRET}@127.0.0.1/log.csv")
    assert "127.0.0.1/log.csv" in str(error.value)
    assert SECRET not in str(error.value)


def rows_times(number, batches, factor):
    return number, factor * sum(len(batch.table) + len(batch.skipped) for batch in batches)


def test_tasks_on_a_cluster_take_futures(write):
    files = [write(TEXT + b"x,1\n", "a.csv"), write(TEXT, "b.csv"), write(TEXT, "c.csv.gz")]
    log = open_log(files, InputSettings(bad_rows="skip"))
    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=1, threads_per_worker=1, worker_dashboard_address="127.0.0.1:0", **options
    ) as client:
        tasks = log.tasks(rows_times, client.scatter(10), name="count", only=[2, 0])
        assert all(task.key[0].startswith("count") for task in tasks)
        assert client.gather(client.compute(tasks)) == [(2, 400), (0, 410)]
