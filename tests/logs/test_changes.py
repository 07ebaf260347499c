"""A file that changes between being found and being read gives its first rows, or an error."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask.errors import InputError
from ctr_dask.logs.opening import open_log
from ctr_dask.settings.input import InputSettings


def numbers(log):
    batches = (batch for piece in log.pieces for batch in piece.batches(log.reading))
    return [n for batch in batches for n in batch.table["n"].to_pylist()]


def save(path, rows, value):
    if path.suffix == ".parquet":
        return pq.write_table(pa.table({"label": [0, 1] * rows, "n": [value] * 2 * rows}), path, 50)
    with pa.output_stream(str(path)) as stream:
        stream.write(("label,n\n" + f"0,{value}\n1,{value}\n" * rows).encode())


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
@pytest.mark.parametrize("rows", [None, 150])
@pytest.mark.parametrize("change", ["emptied", "shorter", "longer", "same stamp", "renamed"])
def test_a_changed_file_is_refused(name, rows, change, tmp_path):
    save(path := tmp_path / name, 100, 1.5)
    log, before = open_log(path, InputSettings(blocksize=400, rows=rows)), path.stat()
    if change == "emptied":
        path.write_bytes(b"")
    elif change == "renamed":
        save(new := tmp_path / f"new.{name}", 100, 2.5)
        new.replace(path)
    else:
        save(path, {"shorter": 60, "longer": 300}.get(change, 100), 2.5)
    if change == "same stamp":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=f"{name} changed while it was being read"):
        numbers(log)


@pytest.mark.parametrize("blocksize", [7, 100, 10**6])
def test_a_growing_log_gives_the_rows_that_it_had_begun(blocksize, write):
    path = write("label,n\n" + "0,1.5\n1,2.5\n" * 20 + "1,3")
    log = open_log(path, InputSettings(blocksize=blocksize))
    with path.open("a") as stream:
        stream.write("4.5\n" + "0,9\n" * 100)
    path.chmod(0o600)
    assert numbers(log) == [1.5, 2.5] * 20 + [34.5]
