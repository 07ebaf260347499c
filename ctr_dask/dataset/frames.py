"""A caller's own DataFrame as a source, on whichever scheduler Dask is set to use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import delayed

from ctr_dask.common.summaries import merge_all
from ctr_dask.dataset.source import Filters, OnChunks
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.logs.log import Log
from ctr_dask.logs.pieces import Batch

SAMPLED_PARTITIONS = 8


@dataclass
class FrameSource:
    """Its rows are not counted, so they have no positions and every scan takes them all."""

    log: Log
    encoding: Encoding
    n_rows: int = 0

    def scan(self, stage: str, task: OnChunks, filters: Filters, share: float, cost: int) -> Any:
        level = self.log.tasks(partial(_scan, self.encoding, task), name=stage)
        merge = delayed(merge_all, name=stage)
        while len(level) > 1:
            level = [merge(*level[at : at + 2]) for at in range(0, len(level), 2)]
        return level[0].compute()

    def on_sample(self, stage: str, task: Callable[..., Any], filters: Filters, rows: int) -> Any:
        numbers = np.unique(np.linspace(0, len(self.log.pieces) - 1, SAMPLED_PARTITIONS, dtype=int))
        sample = partial(_sample, self.encoding, rows // len(numbers))
        parts = self.log.tasks(sample, name=stage, only=numbers.tolist())
        return delayed(partial(_on_joined, task), name=stage)(parts).compute()


def _scan(encoding: Encoding, task: OnChunks, number: int, batches: Iterable[Batch]) -> Any:
    return task(encoding.encode(batch.table) for batch in batches)


def _sample(encoding: Encoding, most: int, number: int, batches: Iterable[Batch]) -> Rows:
    table = next(iter(batches)).table
    return encoding.encode(table.take(np.arange(0, len(table), len(table) // most + 1)))


def _on_joined(task: Callable[..., Any], parts: list[Rows]) -> Any:
    return task(Rows.join(parts))
