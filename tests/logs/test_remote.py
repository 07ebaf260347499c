"""Logs in an object store, and reading on a cluster. Every server here is on loopback."""

import gzip
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from ctr_dask.errors import InputError
from ctr_dask.logs.finding import find_files
from ctr_dask.logs.opening import open_log
from ctr_dask.settings.input import ColumnSettings, InputSettings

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


def rows_of(log):
    return sum(len(batch.table) for piece in log.pieces for batch in piece.batches(log.reading))


def test_s3_names_and_changes(s3, read):
    store = fsspec.filesystem("s3", **s3)
    store.mkdir("odd")
    store.pipe({"odd/d[1]/a[1].csv": TEXT, "odd/d[1]/a1.csv": TEXT[:-10], "odd/d1/a1.csv": TEXT})
    assert len(read("s3://odd/d[1]/a[1].csv", storage_options=s3).table) == 40
    assert len(read("s3://odd/d[1]/*.csv", storage_options=s3).table) == 78
    with pytest.raises(InputError, match="given twice"):
        read(["s3://odd/d1", "s3://odd/d1/a1.csv"], storage_options=s3)
    for content in (b"", TEXT.replace(b"2", b"3"), TEXT + b"1,1\n"):
        store.pipe("odd/log.csv", TEXT)
        log = open_log("s3://odd/log.csv", InputSettings(storage_options=s3))
        store.pipe("odd/log.csv", content)
        with pytest.raises(InputError, match="changed while it was being read"):
            rows_of(log)


def test_s3_sends_little_more_than_is_needed(s3, monkeypatch):
    import s3fs.core

    fetched, fetch = [], s3fs.core._fetch_range

    def counted(*arguments, **options):
        fetched.append(len(content := fetch(*arguments, **options)))
        return content

    monkeypatch.setattr("s3fs.core._fetch_range", counted)
    store = fsspec.filesystem("s3", **s3)
    store.mkdir("big")
    text = b"label,n,pad\n" + (b"0,1,%s\n1,2,b\n" % (b"a" * 400)) * 100_000
    store.pipe("big/log.csv", text)
    assert rows_of(open_log("s3://big/log.csv", InputSettings(storage_options=s3))) == 200_000
    assert len(text) <= sum(fetched) < 1.1 * len(text)

    rng, size = np.random.default_rng(0), 400_000
    table = {"label": rng.integers(2, size=size), "n": rng.random(size)}
    table |= {f"wide{n}": rng.random(size) for n in range(4)}
    with store.open("big/log.parquet", "wb") as stream:
        pq.write_table(pa.table(table), stream, 100_000, use_dictionary=False, data_page_size=2**16)
    with store.open("big/log.parquet") as stream:
        groups = map(pq.read_metadata(stream).row_group, range(4))
    needed = sum(group.column(n).total_compressed_size for group in groups for n in (0, 1))
    fetched.clear()
    columns = ColumnSettings(numbers=["n"], others="ignore")
    assert (
        rows_of(open_log("s3://big/log.parquet", InputSettings(storage_options=s3), columns))
        == size
    )
    assert needed <= sum(fetched) < 1.1 * needed


@contextmanager
def web_server(content, broken):
    """Sends only whole files, as the plainest servers do; or once `broken` is set, an error."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            if broken.is_set():
                return self.send_error(503)
            self.do_HEAD()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("copies", [1, 30_000])
def test_a_web_server_that_fails_midway(copies):
    broken = threading.Event()
    with web_server(b"0,1.5\n1,2\n" * 20 * copies, broken) as host:
        url = f"http://ann:{SECRET}@{host}/log.csv?signature={SECRET}%2F%3D"
        if copies == 1:
            assert rows_of(open_log(url)) == 40
        (file,) = find_files([url], {})
        broken.set()
        with (
            pytest.raises(InputError, match=r"log\.csv: cannot be .*503") as error,
            file.open() as stream,
        ):
            stream.read(10)
    assert SECRET not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    "arguments",
    [
        ["evaluate", f"https://ann:{SECRET}@127.0.0.1/model.ctr?sig={SECRET}", "log.csv"],
        ["evaluate", f"s3://bucket/model.ctr?X-Amz-Signature={SECRET}", "log.csv"],
        ["profile", "log.csv", "--config", f"https://127.0.0.1/a.toml?sig={SECRET}"],
        ["profile", "log.csv", "--config", f"s3://key:a/{SECRET}@bucket/a.toml"],
        ["profile", "log.csv", "--set", f'input.storage_options={{"secret": "{SECRET}"'],
        ["profile", "log.csv", "--set", f"input.storage_options={SECRET}"],
        ["profile", "log.csv", "--set", f'input.storage_options {{"sas": "{SECRET}=="}}'],
        ["profile", "log.csv", "--set", f'input.rows={{"sas": "{SECRET}"}}'],
    ],
)
def test_mistakes_show_no_secret(arguments, cli):
    status, out, err = cli(*arguments)
    assert status == 2 and SECRET not in out + err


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
