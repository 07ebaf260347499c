"""Encoded rows that keep their text, so that a dataset's even sample can be read as a table."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctr_dask.common.jit import kernel
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.hashing import canonical, text_buffers
from ctr_dask.features.rows import Rows

LONGEST_TEXT = 1024


@dataclass(frozen=True)
class TextEncoding(Encoding):
    """Keeps raw numbers, and in place of each list's hashes its first `longest` bytes.

    The reader delivers a column as a list without a separator, which is the cell as it stands.
    """

    longest: int = LONGEST_TEXT

    def _fill_bag(self, table: pa.Table, records: np.ndarray) -> np.ndarray:
        texts = [text_buffers(pc.binary_join(table[name], "")) for name in self.bags]
        for j, (_, ends) in enumerate(texts):
            records["bag_size"][:, j] = -(-np.minimum(np.diff(ends), self.longest) // 4)
        sizes = records["bag_size"].astype(np.int64)
        starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
        records["bag_start"], bag = starts[:, 0], np.zeros(sizes.sum(), np.uint32)
        for j, (text, ends) in enumerate(texts):
            _copy_cells(text, ends, self.longest, bag.view(np.uint8), 4 * starts[:, j])
        return bag

    def table(self, rows: Rows) -> pa.Table:
        """The numbers, and each cell's canonical text, which drops the zeros that padded it."""
        ends = np.append(0, np.cumsum(rows.bag_sizes(), dtype=np.int64) * 4).astype(np.int32)
        buffers = map(pa.py_buffer, (ends, rows.bag))
        cells = canonical(pa.StringArray.from_buffers(len(ends) - 1, *buffers))
        columns = {
            name: cells.take(np.arange(j, len(cells), len(self.bags)))
            for j, name in enumerate(self.bags)
        }
        for name, values in zip(self.numbers, rows["numbers"].T, strict=True):
            columns[name] = pa.array(np.ascontiguousarray(values), from_pandas=True)
        return pa.table(columns)


@kernel
def _copy_cells(
    text: np.ndarray, ends: np.ndarray, longest: int, target: np.ndarray, starts: np.ndarray
) -> None:
    for i in range(len(starts)):
        stop = min(ends[i + 1], ends[i] + longest)
        while ends[i] < stop < ends[i + 1] and text[stop] >> 6 == 2:  # Inside a character.
            stop -= 1
        for k in range(stop - ends[i]):
            target[starts[i] + k] = text[ends[i] + k]
