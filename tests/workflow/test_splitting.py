import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

from ctr_dask import InputError, create_split, evaluate_predictor, run
from ctr_dask.dataset.split import Splitter
from ctr_dask.logs.writing import TextFiles
from ctr_dask.settings import SplitSettings

SMALL = {"progress": "none", "blocksize": "64KiB"}


@pytest.fixture(scope="module")
def lines(log):
    return log.read_bytes().splitlines(keepends=True)[:2000]


@pytest.fixture
def small(tmp_path, lines):
    (tmp_path / "log.txt").write_bytes(b"".join(lines))
    return tmp_path / "log.txt"


def expected(lines, header=b"", seed=0):
    parts = Splitter(SplitSettings(), seed).parts(np.arange(len(lines)))
    return [header + b"".join(lines[n] for n in np.flatnonzero(parts == p)) for p in range(3)]


def contents(files):
    return [pa.input_stream(str(path)).read() for path in files]


def shop(rows=3000):
    rng = np.random.default_rng(0)
    columns = {
        "id": np.arange(rows),
        "user": [f"u{n}" for n in rng.integers(0, 200, rows)],
        "price": rng.uniform(0, 9, rows).round(2),
        "when": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 240, rows), "h"),
        "click": rng.integers(0, 2, rows),
    }
    return pd.DataFrame(columns)


def test_the_command_writes_three_files_of_unchanged_rows(cli, small, lines, tmp_path):
    out = tmp_path / "parts"
    options = ["--seed", 3, "--blocksize", "50KiB", "--progress", "none"]
    status, text, _ = cli("split", small, "--out", out, *options)
    names = ["train.txt", "validation.txt", "test.txt"]
    assert status == 0 and sorted(os.listdir(out)) == sorted(names)
    wanted = expected(lines, seed=3)
    assert contents(out / name for name in names) == wanted
    assert f"{len(wanted[0].splitlines()):,} rows in {out / 'train.txt'}" in text


@pytest.mark.parametrize(
    "split",
    [
        {"ratios": (5, 2, 3)},
        {"keys": ["USER"]},
        {"keys": ["id", "price"]},
        {"by": "time"},
        {"column": "when", "test_after": "2026-01-09T00:00:00"},
        {"column": "price", "validation_after": 6, "test_after": 8},
    ],
)
def test_the_split_is_that_of_run(tmp_path, split):
    shop().to_csv(tmp_path / "shop.csv", index=False)
    options = {"progress": "none", "split": split, "rows": 2500}
    files = create_split(tmp_path / "shop.csv", tmp_path / "parts", blocksize="20KiB", **options)
    result = run(tmp_path / "shop.csv", features={"bits": 10}, train={"epochs": 1}, **options)
    assert files.rows == result.metrics["rows"]
    again = evaluate_predictor(result.predictor, files.test, progress="none")
    assert again.log_loss == pytest.approx(result.metrics["test"]["log_loss"], rel=1e-9)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst"])
def test_compressed_parts_give_compressed_files(tmp_path, lines, suffix):
    for day, part in ((2, lines[:700]), (10, lines[700:])):
        with pa.output_stream(str(tmp_path / f"day_{day}.tsv.{suffix}")) as stream:
            stream.write(b"".join(part))
    files = create_split(tmp_path / "day_*", tmp_path / "parts", **SMALL)
    assert files.train.name == f"train.tsv.{suffix}"
    assert contents(files) == expected(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_header_quotes_and_line_ends_survive(tmp_path, encoding):
    header = "click;note;price\r\n"
    rows = [f'{n % 2};"é;\r\n{n % 7}";{n % 9},5\r\n' for n in range(400)]
    (tmp_path / "log.csv").write_bytes((header + "".join(rows)).rstrip().encode(encoding))
    files = create_split(
        tmp_path / "log.csv", tmp_path / "p", input={"encoding": encoding}, **SMALL
    )
    found = [text.decode(encoding).encode() for text in contents(files)]
    assert found == expected([row.encode() for row in rows], header.encode())


def test_an_unlabelled_log(tmp_path, lines):
    bare = [line[2:] for line in lines]
    (tmp_path / "log.tsv").write_bytes(b"".join(bare))
    assert contents(create_split(tmp_path / "log.tsv", tmp_path / "p", **SMALL)) == expected(bare)


@pytest.mark.parametrize("form", ["parquet", "pandas", "dask"])
def test_tables_give_parquet(tmp_path, form):
    frame = shop()
    frame.to_parquet(tmp_path / "log.parquet", row_group_size=700, compression="zstd")
    data = {"parquet": tmp_path / "log.parquet", "pandas": frame, "dask": dd.from_pandas(frame, 4)}
    files = create_split(data[form], tmp_path / "parts", progress="none", blocksize="20KiB")
    parts = Splitter(SplitSettings(), 0).parts(np.arange(len(frame)))
    for part, path in enumerate(files):
        wanted = frame[parts == part].reset_index(drop=True)
        pd.testing.assert_frame_equal(pd.read_parquet(path), wanted, check_dtype=form != "dask")
    codec = pq.read_metadata(files.test).row_group(0).column(0).compression
    assert codec == ("ZSTD" if form == "parquet" else "SNAPPY")
    assert len(os.listdir(tmp_path / "parts")) == 3


def test_bad_rows_stop_it_or_are_skipped(small, lines, tmp_path):
    out = tmp_path / "parts"
    before = contents(create_split(small, out, seed=5, **SMALL))
    bad = [b"7" + lines[0][1:], b"1\t2\n"]
    small.write_bytes(b"".join([*lines[:1500], *bad, b"\n", *lines[1500:]]))
    with pytest.raises(InputError, match="line 150"):
        create_split(small, out, **SMALL)
    assert sorted(contents(out.iterdir())) == sorted(before)
    files = create_split(small, out, input={"bad_rows": "skip"}, **SMALL)
    assert contents(files) == expected(lines)
    assert pd.read_csv(files.skipped_file).line.tolist() == [1501, 1502]
    late = create_split(small, out, input={"bad_rows": "skip"}, split={"by": "time"}, **SMALL)
    assert contents(late)[2] == b"".join(lines[-300:])
    small.write_bytes(b"".join(lines))
    create_split(small, out, **SMALL)
    assert len(os.listdir(out)) == 3


def test_other_files_are_never_lost_or_left_beside_a_split(small, lines, tmp_path):
    files = create_split(small, tmp_path / "parts", **SMALL)
    (tmp_path / "link.txt").symlink_to(files.train)
    for source in (files.train, tmp_path / "link.txt", tmp_path / "parts"):
        with pytest.raises(InputError, match="is the input"):
            create_split(source, tmp_path / "parts", **SMALL)
    with pytest.raises(InputError, match=r"train\.txt, validation\.txt, test\.txt"):
        create_split(shop(), tmp_path / "parts", **SMALL)
    assert contents(files) == expected(lines)
    files.validation.unlink()
    with pytest.raises(InputError, match="be replaced"):
        create_split(small, tmp_path / "parts", **SMALL)
    with pytest.raises(InputError, match="not a URL"):
        create_split(small, "memory://parts", **SMALL)


def test_an_interruption_leaves_nothing(small, tmp_path, monkeypatch):
    def interrupt(self, rows):
        raise KeyboardInterrupt

    monkeypatch.setattr("ctr_dask.cluster.progress.Stage.advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        create_split(small, tmp_path / "parts", **SMALL)
    assert not (tmp_path / "parts").exists()


def test_a_worker_lost_midway_costs_only_time(small, lines, tmp_path, monkeypatch):
    append, calls = TextFiles.append, []

    def twice(self, segments, ends):
        calls.append(append(self, segments, ends))
        return append(self, segments, ends)

    def lose_one(self, rows):
        if len(calls) > 1 and len(workers) > 1:
            client.sync(workers.pop().close, executor_wait=False)

    monkeypatch.setattr(TextFiles, "append", twice)
    monkeypatch.setattr("ctr_dask.cluster.progress.Stage.advance", lose_one)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=False, **local) as cluster, Client(cluster) as client:
        workers = list(cluster.workers.values())
        files = create_split(small, tmp_path / "parts", **SMALL)
    assert len(workers) == 1 and contents(files) == expected(lines)


def test_old_drafts_of_a_killed_process_are_removed(small, tmp_path):
    old, recent = (tmp_path / "parts" / f".ctr-dask-drafts-{name}" for name in "ab")
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    create_split(small, tmp_path / "parts", **SMALL)
    assert (old.exists(), recent.exists()) == (False, True)
