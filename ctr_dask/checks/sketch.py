"""The little that is noted of a whole log as it is encoded, so that no check needs a pass."""

import base64
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ctr_dask.checks.copies import ContentSample
from ctr_dask.features.encoding import Encoding
from ctr_dask.features.rows import Rows
from ctr_dask.scoring.values import FrequentValues

NAMING_ROWS = 8192  # Rows of a log, in runs, whose tokens are counted.
# Each table that has a run costs some milliseconds, so a long log has fewer and longer runs.
SHORT_RUN, LONG_RUN, LONG_LOG = 16, 192, 1 << 20
NAMED_TOKENS, FEW_TOKENS = 400, 100


@dataclass(frozen=True)
class Sketch:
    """A mergeable summary: a sample of `contents`, and each token column's frequent `values`.

    The encoding's `group` is counted in all rows, as are its `listed` columns if they are small.
    """

    contents: ContentSample
    values: dict[str, FrequentValues]

    @classmethod
    def of(cls, table: pa.Table, rows: Rows, encoding: Encoding, log_rows: int) -> Self:
        """Sketch a `table` and its encoded `rows`, which are part of a log of about `log_rows`."""
        values = {
            name: FrequentValues.of(table[name], NAMED_TOKENS)
            for name in encoding.listed
            if name != encoding.group and len(table[name][:NAMED_TOKENS].unique()) < FEW_TOKENS
        }
        if encoding.group:
            values[encoding.group] = FrequentValues.of(table[encoding.group])
        if (runs := _runs(table, rows, log_rows)) is not None:
            lists = {name: runs[name].combine_chunks().flatten() for name in encoding.bags}
            columns = dict(zip(encoding.tokens, encoding.token_columns(runs), strict=True)) | lists
            for name in columns.keys() - values.keys():
                values[name] = FrequentValues.of(columns[name], NAMED_TOKENS)
        return cls(ContentSample.of(rows, log_rows), values)

    def after(self, first: int) -> Self:
        """The same sketch, of rows that come after `first` others."""
        return replace(self, contents=self.contents.after(first))

    def merge(self, other: Self) -> Self:
        shared = self.values.keys() & other.values.keys()
        merged = {name: self.values[name].merge(other.values[name]) for name in shared}
        return type(self)(self.contents.merge(other.contents), self.values | other.values | merged)

    def tokens(self) -> dict[str, list[str]]:
        """Each column's frequent values, in alphabetical order."""
        return {name: sorted(self.values[name].counts) for name in sorted(self.values)}

    def saved(self) -> dict[str, Any]:
        """The sketch as JSON can hold it."""
        rows = self.contents.rows
        return {
            "rate": self.contents.rate,
            "checksum": self.contents.checksum,
            "fields": rows.records.dtype.descr,
            "records": base64.b64encode(rows.records.tobytes()).decode(),
            "positions": rows.positions.tolist(),
            "values": {name: vars(values) for name, values in self.values.items()},
        }

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        fields = np.dtype(list(map(tuple, saved["fields"])))
        records = np.frombuffer(base64.b64decode(saved["records"]), fields)
        rows = Rows(records, np.array(saved["positions"], np.int64))
        values = {name: FrequentValues(**each) for name, each in saved["values"].items()}
        return cls(ContentSample(rows, saved["rate"], saved["checksum"]), values)


def _runs(table: pa.Table, rows: Rows, log_rows: int) -> pa.Table | None:
    """This table's share of the rows that name tokens, if it has any."""
    run = LONG_RUN if log_rows > LONG_LOG else SHORT_RUN
    step = run * log_rows // NAMING_ROWS
    if step <= 2 * run:
        return table
    # The offset comes from the content, or every short table would give its first rows.
    starts = range(int(rows.words()[:SHORT_RUN].sum()) % step, len(table), step)
    return pa.concat_tables(table.slice(at, run) for at in starts) if starts else None
