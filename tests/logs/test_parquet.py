"""Parquet, and tables in memory, as other tools write them."""

import tracemalloc
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask import create_split
from ctr_dask.errors import InputError
from ctr_dask.logs.opening import open_log
from ctr_dask.settings.input import InputSettings


def test_page_checksums_are_checked(read, tmp_path):
    path, table = tmp_path / "log.parquet", pa.table({"label": [0, 1], "site": ["abcd", "efgh"]})
    pq.write_table(
        table, path, compression="none", write_page_checksum=True, write_statistics=False
    )
    path.write_bytes(path.read_bytes().replace(b"abcd", b"abce"))
    with pytest.raises(InputError, match=r"cannot be read.*checksum"):
        read(path)


def test_int96_dates_do_not_wrap(read, tmp_path):
    times = [datetime(1500, 1, 2), datetime(9999, 12, 31, 5)]
    table = pa.table({"label": [0, 1], "at": times})
    pq.write_table(table, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path / "log.parquet", times=["at"]).columns["at"] == times


def test_a_large_row_group_is_never_held_whole(tmp_path):
    rng, rows, path = np.random.default_rng(0), 2_000_000, tmp_path / "log.parquet"
    table = pa.table({"label": rng.integers(2, size=rows), "n": rng.random(rows)})
    pq.write_table(table, path, rows, compression="none")
    log = open_log(path, InputSettings(blocksize=2**20))
    tracemalloc.start()  # The file's bytes are read by Python.
    try:
        assert sum(len(batch.table) for batch in log.pieces[0].batches(log.reading)) == rows
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_split_takes_string_views(tmp_path):
    pytest.importorskip("pyarrow", "21")  # Earlier ones cannot write such a file.
    sites = pa.array(["a", "b", "c", "d"] * 25, pa.string_view())
    tags = pa.array([["x"], []] * 50, pa.list_(pa.string_view()))
    table = pa.table({"label": [0, 1] * 50, "site": sites, "tags": tags})
    pq.write_table(table, tmp_path / "log.parquet", compression="lz4")
    files = create_split(tmp_path / "log.parquet", tmp_path / "parts", progress="none")
    written = [row for path in files for row in pq.read_table(path).to_pylist()]
    assert sorted(written, key=str) == sorted(table.to_pylist(), key=str)


def test_bands_from_pandas(read, tmp_path):
    frame = pd.DataFrame({"label": [0, 1, 0], "n": [0.5, 1.5, 7]})
    frame["band"] = pd.cut(frame["n"], [0, 1, 2])
    assert read(frame).columns["band"] == ["(0, 1]", "(1, 2]", ""]
    frame.astype({"band": "interval[float64]"}).to_parquet(tmp_path / "log.parquet")
    for data in (frame, tmp_path / "log.parquet"):
        assert list(read(data, ignore=["band"]).columns) == ["label", "n"]
