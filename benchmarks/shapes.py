"""Generated logs of shapes and forms that no default was tuned on."""

import gzip
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from ctr_dask import generate_log

BATCH = 100_000
CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
Columns = Callable[[np.random.Generator, np.ndarray], dict[str, Any]]


def _codes(rng: np.random.Generator, n: int, values: int) -> np.ndarray:
    """Heavy-tailed codes below `values`."""
    return (values ** rng.random(n)).astype(np.int64)


def _tokens(codes: np.ndarray, prefix: str) -> pa.Array:
    scrambled = pa.array(codes * 2654435761 % 10**7).cast(pa.string())
    return pc.binary_join_element_wise(prefix, scrambled, "")


def _made_up(columns: Columns) -> Callable[[Path, int], Path]:
    """A writer of CSV whose clicks depend on the `site` codes among `columns`."""

    def tables(n_rows: int) -> Iterator[pa.Table]:
        rng = np.random.default_rng(0)
        for first in range(0, n_rows, BATCH):
            positions = np.arange(first, min(first + BATCH, n_rows))
            sites = _codes(rng, len(positions), 5000)
            clicks = rng.random(len(sites)) < 0.17 + 0.12 * np.sin(sites)
            known = {"click": clicks.astype(np.int8), "site": _tokens(sites, "s")}
            yield pa.table(known | columns(rng, positions))

    return lambda folder, n_rows: _write_csv(folder / "log.csv", tables(n_rows), "none")


def _write_csv(path: Path, tables: Iterator[Any], quoting: str) -> Path:
    first = next(tables)
    with csv.CSVWriter(
        path, first.schema, write_options=csv.WriteOptions(quoting_style=quoting)
    ) as out:
        out.write(first)
        for table in tables:
            out.write(table)
    return path


def _avazu(rng: np.random.Generator, at: np.ndarray) -> dict[str, Any]:
    n, sizes = len(at), (7000, 26, 8000, 500, 36, 2 * 10**6, 6 * 10**6, 8000)
    return {
        "id": rng.integers(10**18, 2**64, n, dtype=np.uint64),
        "hour": 14102100 + at // 200_000 % 24 + 100 * (at // 4_800_000 % 9),
        **{f"device_{j}": _tokens(_codes(rng, n, size), "d") for j, size in enumerate(sizes)},
        **{f"C{j}": 1000 + _codes(rng, n, 8 * j) for j in range(10, 22)},
    }


def _wide(rng: np.random.Generator, at: np.ndarray) -> dict[str, Any]:
    numbers = {f"n{j}": _codes(rng, len(at), 300) for j in range(99)}
    return numbers | {f"t{j}": _tokens(_codes(rng, len(at), 1000), "t") for j in range(99)}


def _urls(rng: np.random.Generator, at: np.ndarray) -> dict[str, Any]:
    stem = "https://shop.example/catalogue/outdoor/tents?campaign=winter-sale&medium=banner&item="
    return {name: _tokens(_codes(rng, len(at), 10**6), stem) for name in ("page", "from", "to")}


def _criteo(folder: Path, n_rows: int) -> Path:
    return generate_log(folder / "log.tsv", n_rows).path


def _rewritten(rewrite: Callable[[Path], Path]) -> Callable[[Path, int], Path]:
    def write(folder: Path, n_rows: int) -> Path:
        log = _criteo(folder, n_rows)
        other = rewrite(log)
        log.unlink()
        return other

    return write


def _batches(log: Path) -> Any:
    types = {name: pa.string() if name[0] == "C" else pa.int64() for name in CRITEO}
    return csv.open_csv(
        log,
        csv.ReadOptions(column_names=CRITEO, block_size=32 << 20),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=types),
    )


def _parquet(log: Path) -> Path:
    batches = _batches(log)
    with parquet.ParquetWriter(log.with_suffix(".parquet"), batches.schema) as out:
        for batch in batches:
            out.write(batch)
    return log.with_suffix(".parquet")


def _gzip(log: Path) -> Path:
    with log.open("rb") as plain, gzip.open(f"{log}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed, 1 << 22)
    return Path(f"{log}.gz")


def _small_files(log: Path) -> Path:
    (folder := log.with_name("parts")).mkdir()
    with log.open("rb") as lines:
        size = -(-sum(1 for _ in lines) // 1000)
        lines.seek(0)
        for number in range(1000):
            (folder / f"part-{number}.tsv").write_bytes(b"".join(islice(lines, size)))
    return folder


SHAPES: dict[str, Callable[[Path, int], Path]] = {
    "Criteo": _criteo,
    "Avazu": _made_up(_avazu),
    "200 columns": _made_up(_wide),
    "URL tokens": _made_up(_urls),
    "0.1% clicks": lambda folder, n: generate_log(folder / "log.tsv", n, click_rate=0.001).path,
    "1,000 files": _rewritten(_small_files),
    "one gzip": _rewritten(_gzip),
    "quoted CSV": _rewritten(
        lambda log: _write_csv(log.with_suffix(".csv"), _batches(log), "needed")
    ),
    "Parquet": _rewritten(_parquet),
    "DataFrame": _rewritten(_parquet),
}
