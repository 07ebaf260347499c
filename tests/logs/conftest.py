import dask
import pyarrow as pa
import pytest

from ctr_dask.logs.opening import open_log
from ctr_dask.settings.input import ColumnSettings, InputSettings


class Read:
    """A log read through its tasks. Keywords go to whichever settings or argument they name."""

    def __init__(self, data, raw=False, **options):
        def settings(kind):
            return kind(
                **{name: options.pop(name) for name in kind.model_fields if name in options}
            )

        self.log = open_log(data, settings(InputSettings), settings(ColumnSettings), **options)
        make = self.log.raw_tasks if raw else self.log.tasks
        results = dask.compute(*make(lambda _, batches: list(batches), name="t"), scheduler="sync")
        self.batches = [batch for result in results for batch in result]
        self.table = pa.concat_tables(batch.table for batch in self.batches)
        self.columns = self.table.to_pydict()
        self.skipped = [row for batch in self.batches for row in batch.skipped]
        self.roles = {column.name: column.role for column in self.log.schema.columns}


@pytest.fixture
def read():
    return Read


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a new file, compressed as its name says."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with pa.output_stream(str(path)) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def short_sample(monkeypatch):
    """Make all but a file's first few rows come as a surprise."""
    monkeypatch.setattr("ctr_dask.logs.source.SAMPLE_ROWS", 20)
    monkeypatch.setattr("ctr_dask.logs.text.layout.TOP_BYTES", 200)
