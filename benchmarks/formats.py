"""Raw forms of a log beside their yardsticks, on generated rows: python -m benchmarks.formats

At full size it needs 10 GB of disk.
"""

import sys
import timeit
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks import peer
from benchmarks.common import for_peer, gigabytes, header, parser, row, train, warm_up, work_folder
from benchmarks.harness import measure
from ctr_dask import generate_log, load_predictor
from ctr_dask.logs.criteo import COUNTS, TOKENS

NAMES = ["label", *COUNTS, *TOKENS]
START, ROWS_A_SECOND = 1_767_225_600, 10
READ_JSON = "import sys, pyarrow.json as j\nfor batch in j.open_json(sys.argv[1]): pass"
CANDIDATES, OWN = 500, ["C1", "C2", "C3", "C4", "I1"]


def tables(log: Path) -> Iterator[pa.RecordBatch]:
    """The log's cells as text, null where empty."""
    text = csv.ConvertOptions(
        column_types=dict.fromkeys(NAMES, pa.string()), strings_can_be_null=True
    )
    yield from csv.open_csv(
        log, csv.ReadOptions(column_names=NAMES), csv.ParseOptions(delimiter="\t"), text
    )


def write_json_lines(log: Path, path: Path) -> Path:
    with path.open("wb") as file:
        for table in tables(log):
            pairs = [
                pc.binary_join_element_wise(f',"{name}":{quote}', table[name], quote, "")
                for name in NAMES[1:]
                for quote in ['"' * (name in TOKENS)]
            ]
            cells = '{"label":', table["label"], *(pair.fill_null("") for pair in pairs), "}\n"
            lines = pc.binary_join_element_wise(*cells, "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return path


def write_unjoined(log: Path, folder: Path) -> list[Path]:
    """With a request's id and time: the labelled rows, the impressions, and the clicks."""
    paths = [folder / f"{name}.csv" for name in ("labelled", "impressions", "clicks")]
    writers, first = list[Any](), 0
    with ExitStack() as stack:
        for cells in tables(log):
            places, first = np.arange(first, first + len(cells)), first + len(cells)
            keys = pa.array(
                places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(4)
            )
            ids = pc.binary_join_element_wise("r", keys.cast(pa.string()), "")
            times = START + places // ROWS_A_SECOND
            table = cells.append_column("request_id", ids).append_column("ts", pa.array(times))
            clicks = pa.table({"request_id": ids, "ts": times + 5})
            parts = table, table.drop_columns("label"), clicks.filter(pc.equal(table["label"], "1"))
            options = csv.WriteOptions(quoting_style="none")
            writers = writers or [
                stack.enter_context(csv.CSVWriter(path, part.schema, write_options=options))
                for path, part in zip(paths, parts, strict=True)
            ]
            for writer, part in zip(writers, parts, strict=True):
                writer.write(part)
    return paths


def show(name: str, cost: Any, yardstick: Any, loss: float | None = None) -> None:
    times = f"{cost.wall_seconds:.1f}", f"{cost.wall_seconds / yardstick.wall_seconds:.2f}"
    row(name, *times, f"{cost.cpu_seconds:.1f}", gigabytes(cost), f"{loss:.4f}" if loss else "")


def ours(name: str, log: Path, yardstick: Any, *options: Any) -> Any:
    cost, metrics = train(log, log.with_name("out"), *options)
    show(name, cost, yardstick or cost, metrics["test"]["log_loss"])
    return cost


def json_lines(log: Path) -> None:
    path = write_json_lines(log, log.with_name("log.jsonl"))
    reader = measure([sys.executable, "-c", READ_JSON, path])
    show("Arrow's JSON reader alone", reader, reader)
    ours("`run` on JSON Lines", path, reader)
    path.unlink()


def join(log: Path) -> None:
    labelled, impressions, clicks = paths = write_unjoined(log, log.parent)
    plain = ours("`run` on labelled rows", labelled, None)
    joining = "--clicks", clicks, "--on", "request_id", "--set", "clicks.window=1m"
    ours("`run` with `--clicks`", impressions, plain, *joining)
    for path in paths:
        path.unlink()


def vowpal_wabbit(log: Path) -> None:
    files = for_peer(log, log.with_name("peer"))
    theirs = peer.run(files)
    show("Vowpal Wabbit", theirs, theirs, theirs.test_log_loss)
    ours("`run` on its text", files.train.parent, theirs)
    files.train.unlink()
    files.held_out.unlink()


def ranking(log: Path) -> None:
    train(log, model := log.with_name("ranker"), "--rows", 200_000)
    predictor, first = load_predictor(model), next(tables(log))
    numbers = {name: first[name].cast(pa.float64()) for name in COUNTS}
    rows = pa.table(numbers | {name: first[name] for name in TOKENS})[:CANDIDATES].to_pylist()
    own = [{name: cells[name] for name in OWN} for cells in rows]
    context = {name: cell for name, cell in rows[0].items() if name not in OWN}
    header(f"{CANDIDATES} candidates, {len(OWN)} of 39 cells their own", "Milliseconds")
    for name, candidates in ("Dicts", own), ("A pandas DataFrame", pd.DataFrame(own)):
        call = partial(predictor.predict, candidates, context=context)
        row(name, f"{np.median(timeit.repeat(call, number=1, repeat=500)) * 1e3:.3f}")


PARTS = {"jsonl": json_lines, "join": join, "vw": vowpal_wabbit, "ranking": ranking}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = arguments.parse_args()
    with work_folder(options.work) as folder:
        warm_up(folder)
        small, impressions, clicks = write_unjoined(folder / "warm.tsv", folder)
        train(impressions, small.with_name("warm"), "--clicks", clicks, "--on", "request_id")
        log = generate_log(folder / "log.tsv", options.rows).path
        columns = "Seconds", "Ratio", "CPU seconds", "Peak GB", "Test log loss"
        header(f"{options.rows:,} rows", *columns)
        for name in filter(options.only.__contains__, PARTS):
            PARTS[name](log)


if __name__ == "__main__":
    main()
