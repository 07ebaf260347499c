"""A DataFrame over a file that cannot seek."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask import read_log
from ctr_dask.errors import InputError
from ctr_dask.logs.frames import Reading

NUMBERS = np.random.default_rng(0).random(60_000)


@pytest.fixture
def converted(monkeypatch):
    """The length of each table that is converted."""
    lengths, convert = [], Reading.convert

    def counted(self, table, where):
        lengths.append(len(table))
        return convert(self, table, where)

    monkeypatch.setattr(Reading, "convert", counted)
    return lengths


@pytest.mark.parametrize("name", ["log.csv.gz", "log.parquet"])
def test_partitions_in_any_order_read_the_file_once(name, write, converted, tmp_path):
    if name.endswith(".gz"):
        write("label,n\n" + "".join(f"{n > 0.5:d},{n}\n" for n in NUMBERS.tolist()), name)
    else:
        pq.write_table(pa.table({"label": NUMBERS > 0.5, "n": NUMBERS}), tmp_path / name)
    frame = read_log(tmp_path / name, blocksize=2**16)
    assert frame.npartitions > 5
    for seed in range(2):
        converted.clear()
        order = np.random.default_rng(seed).permutation(frame.npartitions).tolist()
        parts = {n: frame.partitions[n].compute()["n"].tolist() for n in order}
        assert [n for at in sorted(parts) for n in parts[at]] == NUMBERS.tolist()
        assert sum(converted) == len(NUMBERS)
    assert frame.compute()["n"].tolist() == NUMBERS.tolist()
    (tmp_path / name).write_bytes(b"")
    for number in (3, 1):
        with pytest.raises(InputError, match="changed"):
            frame.partitions[number].compute()
