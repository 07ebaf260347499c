"""Writing a saved model's prediction for each row of a log."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctr_dask.checks.shifts import RowSample
from ctr_dask.cluster.tasks import Tasks
from ctr_dask.common.outputs import SKIPPED_FILE
from ctr_dask.common.summaries import merge_all
from ctr_dask.errors import InputError
from ctr_dask.logs.cells import to_text
from ctr_dask.logs.names import find_name
from ctr_dask.logs.pieces import BadRow, Batch
from ctr_dask.logs.schema import Schema
from ctr_dask.logs.writing import Files, ParquetFiles, TextFiles, csv_records
from ctr_dask.predictor import Predictor, as_predictor
from ctr_dask.settings.loading import Config, load_settings
from ctr_dask.workflow.checking import refuse_broken, shifts_of
from ctr_dask.workflow.logs import check_writes, open_for_model, session_for, skipped_line
from ctr_dask.workflow.writing import Share, drafts_of, local_path, write_in_order

SLICE_ROWS = 1 << 14  # Encoded rows are still in the processor's cache when they are scored.


@dataclass(frozen=True)
class Predictions:
    """The file of predictions. Its `rows` include the `skipped` ones, which are empty."""

    path: Path
    rows: int
    skipped: int = 0
    skipped_file: Path | None = None

    def describe(self) -> str:
        note = skipped_line(self.skipped, self.skipped_file, "left empty")
        return f"Wrote {self.rows:,} rows to {self.path}.{note}"


def predict(
    model: Predictor | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str],
    config: Config = None,
    **options: Any,
) -> Predictions:
    """Write a row for each row of a log, in order: its id columns, then its prediction.

    That is a `probability`; for regression a `prediction`; and for several classes the likeliest
    `class` and a `probability_NAME` for each. A skipped bad row keeps its place, empty.

    Parameters
    ----------
    model
        A `Predictor`, or the folder or file that holds one.
    out
        A .csv or .parquet file. In CSV, an id that a spreadsheet would run as a formula gets
        an apostrophe in front; Parquet keeps every id as it is.
    data, config, **options
        As for `run`. The log need not have a label.
    """
    settings, path = load_settings(config, options), local_path(out)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot write predictions to {path}. End its name in .csv or .parquet.")
    predictor, asked = as_predictor(model), settings.columns.ids
    log = open_for_model(data, settings, predictor.schema, need_label=False, ids=True, extra=asked)
    log = log.bundled()
    ids = [c.name for c in log.columns if c.role == "id" or find_name(c.name, asked)]
    names = _names(ids, predictor.schema)
    side_file = path.with_name(f"{path.name}.{SKIPPED_FILE}")
    check_writes([log], settings, [path, side_file])

    def check(sample: RowSample) -> None:
        refuse_broken(shifts_of(predictor, sample.rows, sample.n_rows, None), settings, log.name)

    with drafts_of([path, side_file]) as drafts, session_for([log], settings) as session:
        session.check_visible([drafts[0].parent], writable=True)
        files: Files = ParquetFiles(drafts[:1])
        if path.suffix.lower() == ".csv":
            header = csv_records([pa.array([name]) for name in names])[0].as_py()
            files = TextFiles(drafts[:1], header.encode())
        streamed = [piece.streamed for piece in log.pieces]
        formatter = Tasks(session.client).keep(_Formatter(predictor, ids, names, files, streamed))
        work = log.tasks(_predict_piece, formatter, name="predict")
        rows, skipped = write_in_order(session, "predict", log, work, files, drafts[1], None, check)
    return Predictions(path, rows[0], skipped, side_file if skipped else None)


def _names(ids: list[str], schema: Schema) -> list[str]:
    """The output's columns. An id gives way to a result of the same name."""
    results = {
        "binary": ["probability"],
        "regression": ["prediction"],
        "multiclass": ["class", *(f"probability_{name}" for name in schema.classes)],
    }[schema.task]
    return [f"input_{name}" if name in results else name for name in ids] + results


@dataclass(frozen=True)
class _Formatter:
    """`streamed` says of each piece whether its output may be too large to hold."""

    model: Predictor
    ids: list[str]
    names: list[str]
    files: Files
    streamed: list[bool]

    def table(self, batch: Batch, above: int, samples: list[RowSample]) -> pa.Table:
        """The output for a batch. Its rows join the one sample in `samples`."""
        model, cells, parts = self.model, batch.table, []
        for at in range(0, max(len(cells), 1), SLICE_ROWS):
            rows = model.encoding.encode(cells.slice(at, SLICE_ROWS))
            parts.append(model.predict_encoded(rows))
            samples[:] = [merge_all(*samples, RowSample.of(rows))]
        scores = np.concatenate(parts)
        results = [scores]
        if model.schema.task == "multiclass":
            results = [pa.array(model.schema.classes).take(scores.argmax(axis=1)), *scores.T]
        table = pa.table([*(to_text(cells[name]) for name in self.ids), *results], self.names)
        if not batch.skipped:
            return table
        kept = np.ones(len(table) + len(batch.skipped), np.bool_)
        kept[[row.place - above for row in batch.skipped]] = False
        return table.take(pa.array(np.cumsum(kept) - 1, mask=~kept))


def _predict_piece(number: int, batches: Iterable[Batch], formatter: _Formatter) -> Share:
    rows, skipped, samples = np.zeros(1, np.int64), list[BadRow](), list[RowSample]()

    def written(batch: Batch) -> list[Any]:
        table = formatter.table(batch, int(rows[0]), samples)
        rows[0] += len(table)
        skipped.extend(batch.skipped)
        return [csv_records(table.columns) if isinstance(formatter.files, TextFiles) else table]

    segments = formatter.files.segments(map(written, batches), formatter.streamed[number])
    return Share(segments, rows, skipped, sample=samples[0])
