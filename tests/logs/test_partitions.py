import dask
import dask.dataframe as dd
import pandas as pd

from ctr_dask.logs.log import partitions_of


def one_row(number):
    return pd.DataFrame({"x": [number]})


def test_a_partition_carries_its_own_task_alone():
    frame = dd.from_map(one_row, range(50), meta=one_row(0))
    doubled = frame.map_partitions(lambda rows: 2 * rows, meta=one_row(0))
    for whole, factor in (frame, 1), (doubled, 2):
        parts = partitions_of(whole)
        assert {len(part.__dask_graph__()) for part in parts} == {1}
        got = dask.compute(*parts, scheduler="sync")
        assert [rows["x"].item() for rows in got] == [factor * n for n in range(50)]
