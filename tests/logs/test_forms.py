"""The same rows come back from every form of a log."""

import csv
import io
import pickle
import random
import tomllib
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ctr_dask.logs.opening import read_log

TOKENS = ["a", "b c", "007", "1e5", "", "NA", "é語", "x,y", "p;q", "u|v", 'say "hi"', "t\tu"]
BROKEN = ["one\ntwo", 'a\r\n"b",\n\nc']


def random_log(rng, rows, tokens=TOKENS):
    def number():
        return rng.choice([None, float(rng.randint(-5, 999)), rng.randint(-99, 99) / 4])

    return {
        "label": [rng.randint(0, 1) for _ in range(rows)],
        "price": [number() for _ in range(rows)],
        "site": ["a", *(rng.choice(tokens) for _ in range(rows - 1))],
        "count": [float(rng.randint(0, 9)) for _ in range(rows)],
        "word": ["a", *(rng.choice(tokens) for _ in range(rows - 1))],
    }


def as_text(log, separator=",", header=True, end="\n", quoting=csv.QUOTE_MINIMAL, decimal="."):
    def cell(value):
        return str(value).replace(".", decimal) if isinstance(value, float) else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([list(log)] if header else [])
    writer.writerows(map(cell, row) for row in zip(*log.values(), strict=True))
    return text.getvalue()


@pytest.mark.parametrize("seed", range(50))
def test_random_text(seed, read, write):
    rng = random.Random(seed)
    log = random_log(rng, rng.randint(30, 90), TOKENS + BROKEN * rng.randint(0, 1))
    separator, header, end = rng.choice("\t,;|"), rng.random() < 0.7, rng.choice(["\n", "\r\n"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    decimal = rng.choice(".,") if separator == ";" else "."
    text = as_text(log, separator, header, end, quoting, decimal)
    title = rng.choice(["", f"Clicks by day{end}{end}"]) if header else ""
    text = rng.choice(["", "\ufeff"]) + title + text.removesuffix(end) + end * rng.randint(0, 3)
    path = write(text, "log" + rng.choice([".txt", ".csv", "", ".csv.gz", ".bz2", ".tsv.zst"]))
    blocksize = rng.choice([rng.randint(20, 200), rng.randint(200, 3000)])

    got = read(path, blocksize=blocksize)
    assert list(got.columns.values()) == list(log.values())
    frame = got.log.frame().compute(scheduler="sync")
    assert pa.Table.from_pandas(frame, preserve_index=False).to_pydict() == got.columns
    rows = rng.randint(25, 100)
    assert read(path, blocksize=blocksize, rows=rows).table == got.table[:rows]

    raw = read(path, raw=True, blocksize=blocksize)
    copy = raw.log.copies.header + b"".join(row for b in raw.batches for row in b.raw.to_pylist())
    assert copy.decode().rstrip("\r\n") == text.rstrip("\r\n")


@pytest.mark.parametrize("blocksize", [23, 64, 150, 700])
def test_line_ends_in_quotes_that_first_come_late(blocksize, read, write, short_sample):
    rng = random.Random(blocksize)
    top, rest = random_log(rng, 60, ["a", "b"]), random_log(rng, 60, TOKENS + BROKEN)
    log = {name: top[name] + rest[name] for name in top}
    got = read(write(as_text(log)), blocksize=blocksize)
    assert len(got.log.pieces) > 1
    assert got.columns == log


@pytest.mark.parametrize("form", ["parquet", "groups", "pandas", "arrow", "dask"])
@pytest.mark.parametrize("blocksize", [300, 10**6])
def test_typed_forms(form, blocksize, read, tmp_path):
    log = random_log(random.Random(1), 100, TOKENS + BROKEN)
    data = table = pa.table(log)
    if form in ("parquet", "groups"):
        data = tmp_path / "log"
        pq.write_table(table, data, row_group_size=3 if form == "groups" else None)
    elif form != "arrow":
        data = table.to_pandas()
        data = dd.from_pandas(data, npartitions=4) if form == "dask" else data
    got = read(data, blocksize=blocksize)
    assert got.columns == log
    assert got.log.head(40) == got.table[:40]
    assert list(got.log.frame().compute(scheduler="sync")["word"]) == log["word"]
    assert read(data, blocksize=blocksize, rows=37).table == got.table[:37]
    raw = read(data, raw=True, blocksize=blocksize).batches
    assert pa.concat_tables(batch.raw for batch in raw).to_pydict() == log


def test_a_piece_of_a_table_travels_without_the_rest(read):
    table = pa.table(random_log(random.Random(1), 5000))
    piece = read(table, blocksize=table.nbytes // 20).log.pieces[3]
    assert len(pickle.dumps(piece)) < table.nbytes // 10


def test_spaces_after_separators(read, write):
    got = read(write('label, n, site\n1, 2, "a, b"\n\n0, 1e3, c d\n0, , \n'))
    assert got.columns == {"label": [1, 0, 0], "n": [2, 1000, None], "site": ["a, b", "c d", ""]}


def test_a_spreadsheets_title_and_empty_rows(read, write):
    got = read(write("Report;;\n;;\nLabel;n;site\n1;2,5;a\n;;\n0;3;b\n;;\n"))
    assert got.columns == {"Label": [1, 0], "n": [2.5, 3], "site": ["a", "b"]}


@pytest.mark.parametrize("blocksize", [17, 100])
def test_stripped_cells(blocksize, read, write):
    log = random_log(random.Random(2), 80, ["a", 'b"b', "", "", ""])
    text = "\n".join(line.rstrip("\t") for line in as_text(log, "\t").split("\n"))
    assert read(write(text), blocksize=blocksize).columns == log


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings(encoding, read, write):
    text = "label,café\n1,é\n0,ü\n"
    got = read(write(text.encode(encoding)), raw=True, encoding=encoding)
    assert got.columns == {"label": [1, 0], "café": ["é", "ü"]}
    assert got.log.copies.header + b"".join(got.batches[0].raw.to_pylist()) == text.encode(encoding)


def test_parts_in_natural_order_with_their_own_headers(read, write, tmp_path):
    write("label,n,site\n1,2,a\n", "logs/day_2.csv")
    write("SITE,Label,N\nc,0,10\n", "logs/day_10.csv.gz")
    write("0,3,b\n", "logs/day_3.csv")
    write("label,n,site\n", "logs/day_4.csv")
    for name in ("_SUCCESS", ".day_2.csv.crc", "_temporary/day_1.csv"):
        write("junk", f"logs/{name}")
    for data in (tmp_path / "logs", tmp_path / "logs/*"):
        assert read(data).columns == {"label": [1, 0, 0], "n": [2, 3, 10], "site": list("abc")}


def test_folders_give_columns(read, write, tmp_path):
    write("label,n\n1,2\n", "run=7/date=2026-01-01/land=de/a.csv")
    one = write("label,n\n0,3\n", "run=7/date=2026-01-02/land=a%20b/a.csv")
    got = read(tmp_path / "run=7", raw=True)
    assert got.roles == {"label": "label", "n": "number", "date": "time", "land": "category"}
    assert got.columns["land"] == ["de", "a b"]
    assert read(one, schema=got.log.schema).table == got.table[1:]
    copy = got.log.copies.header + b"".join(batch.raw[0].as_py() for batch in got.batches)
    assert read(write(copy), schema=got.log.schema).table == got.table


def test_a_large_compressed_file_is_read_in_bounded_parts(read, write):
    rng = random.Random(0)
    rows = [f"{rng.randint(0, 1)},{rng.random()}\n" for _ in range(40_000)]
    got = read(write("label,n\n" + "".join(rows), "log.csv.gz"), blocksize=50_000)
    assert len(got.log.pieces) == 1
    assert max(len(batch.table) for batch in got.batches) < 3000
    frame = got.log.frame()
    assert frame.map_partitions(len).compute(scheduler="sync").max() < 15_000
    assert list(frame.compute(scheduler="threads")["n"]) == got.columns["n"]


def test_fingerprints(read, write, tmp_path):
    def prints(**options):
        return [piece.fingerprint for piece in read(tmp_path, **options).log.pieces]

    write("label,n\n1,2\n0,3\n", "b.csv")
    [first] = prints()
    assert first not in prints(rows=1) + prints(categories=["n"]) + prints(bad_rows="skip")
    write("label,n\n0,5\n1,4\n", "a.csv")
    assert prints()[1] == first
    write("label,n\n1,2\n0,33\n", "b.csv")
    assert prints()[1] != first


def test_read_log_takes_unlabelled_rows_and_keeps_ids(write):
    frame = read_log(write("id,n,site\n7,1,a\n9,2,b\n"), blocksize="1KiB").compute()
    assert frame.to_dict("list") == {"id": ["7", "9"], "n": [1, 2], "site": ["a", "b"]}


def test_real_logs_equal_what_pandas_reads(data, read):
    path = data / "criteo/head_10k.tsv"
    expected = pd.read_csv(path, sep="\t", header=None, dtype=dict.fromkeys(range(14, 40), str))
    table = read(path, blocksize=500_000).table
    for place, column in enumerate(table.to_pandas().items()):
        wanted = expected[place].fillna("") if place > 13 else expected[place]
        pd.testing.assert_series_equal(column[1], wanted, check_names=False, check_dtype=False)
    assert read(data / "as_found/trailing_tabs_stripped.txt").table == table[:1000]
    assert read(data / "as_found/id_label_crlf.csv").table == table[:1999]


def test_sparks_parts_equal_the_text(data, read):
    text, parts = read(data / "criteo/uniform_137k.tsv"), read(data / "as_found/spark_parquet")
    assert parts.log.schema == text.log.schema
    assert parts.table == text.table


@pytest.mark.parametrize(
    ("name", "config", "rows", "rate"),
    [
        ("as_found/spark_csv", None, 2066, 0.2773),
        ("as_found/day_0.gz", "criteo", 1000, 0.021),
        ("as_found/pandas_floats.txt", None, 200, 0.245),
        ("avazu/train.csv", None, 8999, 0.1737),
        ("avazu/train.csv", "avazu", 8999, 0.1737),
        ("avazu/no_header.csv", "avazu", 1000, 0.143),
        ("uci/bank.csv", None, 4521, 0.1152),
    ],
)
def test_logs_as_found(name, config, rows, rate, data, read):
    path = Path(__file__).parents[2] / f"configs/{config}.toml"
    got = read(data / name, **(tomllib.loads(path.read_text())["columns"] if config else {}))
    clicks = got.columns[got.log.schema.label]
    assert (len(clicks), round(sum(clicks) / rows, 4)) == (rows, rate)
