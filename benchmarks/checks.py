"""The processor time that the checks' sketch adds to reading and encoding Criteo-shaped text."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from ctr_dask import generate_log
from ctr_dask.checks.sketch import Sketch
from ctr_dask.features.encoding import Encoding
from ctr_dask.logs.opening import open_log

SLICE_ROWS = 1 << 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="rows to time")
    parser.add_argument("--of", type=int, default=45_840_617, help="rows of the whole log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = open_log(generate_log(Path(folder, "log.tsv"), options.rows).path)
        encoding, head = Encoding(log.schema), log.head(1000)
        whole = Sketch.of(head, encoding.encode(head), encoding, options.of)
        sketching, start = 0.0, time.process_time()
        for batch in (batch for piece in log.pieces for batch in piece.batches(log.reading)):
            sketch = None
            for first in range(0, len(batch.table), SLICE_ROWS):
                table = batch.table.slice(first, SLICE_ROWS)
                rows = encoding.encode(table)
                sketching -= time.process_time()
                part = Sketch.of(table, rows, encoding, options.of)
                sketch = sketch.merge(part) if sketch else part
                sketching += time.process_time()
            sketching -= time.process_time()
            whole = whole.merge(Sketch.restore(json.loads(json.dumps(sketch.saved()))))
            sketching += time.process_time()
        reading = time.process_time() - start - sketching
    for name, seconds in ("read and encode", reading), ("sketch", sketching):
        print(f"{name}: {1e9 * seconds / options.rows:.0f} ns a row")


if __name__ == "__main__":
    main()
